"""JUnit XML, for the test tab of any CI service. It holds a failure only when the command failed."""

from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from dbt_dex.reports.digest import FAILED, Digest, name_of
from dbt_dex.reports.masking import visible

_COUNTED = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def junit(digest: Digest) -> bytes:
    root = Element("testsuites", name=visible(digest.title))
    suites = {"verdict": _verdict, "findings": _findings, "checked": _checked, "dbt": _results, "rows": _checks}
    for name, cases in suites.items():
        suite, seen = Element("testsuite", name=f"dbt-dex {name}"), Counter[str]()
        for case in cases(digest):
            # Services keep only one of several cases with the same name.
            seen[title := case.attrib["name"]] += 1
            case.attrib |= {"name": f"{title} ({seen[title]})" if seen[title] > 1 else title}
            case.attrib["classname"] = f"dbt-dex.{name}"
            suite.append(case)
        root.extend([_tallied(suite)] if len(suite) else [])
    indent(_tallied(root))
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _tallied(element: Element) -> Element:
    cases = list(element.iter("testcase"))
    element.set("tests", str(len(cases)))
    element.attrib |= {name: str(len(list(element.iter(tag)))) for tag, name in _COUNTED.items()}
    element.set("time", f"{sum(float(case.attrib['time']) for case in cases):.3f}")
    return element


def _case(name: str, outcome: str | None = None, text: str = "", seconds: float = 0) -> Element:
    case, lines = Element("testcase", name=visible(name), time=f"{seconds:.3f}"), list(map(visible, text.split("\n")))
    if outcome:
        SubElement(case, outcome, {"message": lines[0]} if outcome in _COUNTED else {}).text = "\n".join(lines)
    return case


def _verdict(digest: Digest) -> Iterator[Element]:
    report = digest.report
    outcome = "error" if report.errors else "system-out" if report.ok else "failure"
    yield _case(digest.title, outcome, "\n".join([*report.errors, digest.verdict.headline, *report.warnings]))


def _findings(digest: Digest) -> Iterator[Element]:
    for finding in digest.findings:
        outcome = "failure" if finding.severity == "error" else "skipped" if finding.code == "unchecked" else None
        subject = name_of(finding.node) if finding.node else finding.path
        name = ": ".join(filter(None, (".".join(filter(None, (subject, finding.column))), finding.code)))
        text = "\n".join(filter(None, (finding.message, finding.fix, digest.place(finding))))
        case = _case(name, outcome or "system-out", text)
        case.attrib |= {"file": visible(digest.folder + finding.path)} if finding.path else {}
        case.attrib |= {"line": str(finding.line)} if finding.line else {}
        yield case


def _checked(digest: Digest) -> Iterator[Element]:
    """The nodes that a plan was checked against with nothing found."""
    doubted = [found for found in digest.findings if found.severity == "error" or found.code == "unchecked"]
    named = {key for found in doubted for key in (found.node, *found.data.get("nodes", ()))}
    return (_case(name_of(key)) for key in digest.report.data.get("checked", ()) if key not in named)


def _results(digest: Digest) -> Iterator[Element]:
    for result in digest.results:
        status, failing = result["status"], f", with {result['failures']:,} rows" if result.get("failures") else ""
        outcome = _failure(digest) if status in FAILED else {"skipped": "skipped", "warn": "system-out"}.get(status)
        yield _case(name_of(result["node"]), outcome, f"dbt's status is {status}{failing}", result.get("seconds") or 0)


def _checks(digest: Digest) -> Iterator[Element]:
    """A check that is contradicted is among the findings."""
    for check in digest.checks:
        if check["status"] in ("satisfied", "unchecked"):
            name = f"{name_of(check['node'])}: {check['check']} {check['subject']}"
            yield _case(name, "skipped" if check["status"] == "unchecked" else None, check["reason"])


def _failure(digest: Digest) -> str:
    """`ci` passes a branch over a node that failed before it."""
    return "skipped" if digest.report.ok else "failure"
