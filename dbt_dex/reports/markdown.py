"""The pull-request comment and the step summary, in GitHub's Markdown."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from dbt_dex.base.edits import Diff
from dbt_dex.base.findings import Finding, counted, some
from dbt_dex.reports.digest import CLASSES, FAILED, Digest, name_of
from dbt_dex.reports.masking import visible

COMMENT_BYTES = 60_000
"""GitHub takes 65,536 characters. The rest is room for a line of the workflow's own."""
_MOST_CHARACTERS, _MOST_LINES, _FOLDED_FROM = 1500, 200, 12
_SIGNS = {"pass": "✅", "warn": "⚠️", "fail": "❌"}
_PLAIN_WORD = re.compile(r"""[("']*[-+]*[^\W_]+(?:(?:_+|[-.,'/(])[^\W_]+)*[%)"',.:;?!]*|[-+=,.:;()?]+""")
_LINKED = re.compile(r"(?i)www\.|gh-\d")


@dataclass
class _Section:
    title: str
    noun: str
    """What its items are, for saying how many were cut."""
    items: Sequence[str]
    header: str = ""
    folded: bool = False

    def text(self, count: int) -> str:
        body = self.header + "".join(self.items[:count])
        if self.folded:
            return f"\n<details><summary>{self.title} ({len(self.items):,})</summary>\n\n{body}\n</details>\n"
        return f"\n### {self.title}\n\n{body}"


def marker(digest: Digest) -> str:
    """The first line. It differs by command and by project, so that each updates its own comment."""
    words = (quote(word, safe="/").replace("-", "%2D") for word in (*digest.command.split(), digest.folder[:-1]))
    return f"<!-- {' '.join(filter(None, ('dbt-dex', *words)))} -->"


def comment(digest: Digest, limit: int = COMMENT_BYTES) -> str:
    verdict = digest.verdict
    facts = [code(digest.title), verdict.tally, *(f"{label.lower()} {code(text, 200)}" for label, text in digest.facts)]
    top = f"{marker(digest)}\n## {_SIGNS[verdict.tone]} {verdict.headline}\n\n{' · '.join(filter(None, facts))}\n"
    sections = [section for section in _sections(digest) if section.items]
    counts = _fitting(sections, limit - _size(top) - 600)
    shown = list(zip(sections, counts, strict=True))
    text = top + "".join(section.text(count) for section, count in shown if count)
    if cut := [counted(len(each.items) - count, each.noun) for each, count in shown if count < len(each.items)]:
        text += f"\n**Left out to fit GitHub's limit:** {', '.join(cut)}. `report.html` and `report.json` have all.\n"
    return text


def code(text: str, most: int = _MOST_CHARACTERS) -> str:
    """Inside a code span GitHub sees no markup, link, mention or emoji."""
    text = _line(text, most) or " "
    fence = "`" * (_longest_run(text) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"


def prose(text: str) -> str:
    """Escape a message: `names` stay code, and any word that GitHub could interpret becomes code."""
    words = re.findall(r"(?:`[^`]+`|\S)+", _line(text, _MOST_CHARACTERS))
    return " ".join(map(_word, words))


def _word(word: str) -> str:
    if named := re.fullmatch(r"""([("']*)`([^`]+)`((?:'s)?[)"',.:;?]*)""", word):
        return named[1] + code(named[2]) + named[3]
    if _PLAIN_WORD.fullmatch(word) and not _LINKED.search(word):
        return word
    return code(word)


def _line(text: str, most: int) -> str:
    line = visible(re.sub(r"[ \t\r\n]+", " ", text)).strip()
    return line if len(line) <= most else f"{line[:most]}… ({len(line) - most:,} more characters)"


def _longest_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _fenced(text: str, language: str, *, whole: bool = False) -> str:
    """A command is kept `whole`, since a part of it may do something else."""
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    kept = [visible(line[:300]) + ("…" if len(line) > 300 else "") for line in lines[:_MOST_LINES]]
    kept += [f"… and {counted(len(lines) - _MOST_LINES, 'more line')}"] if len(lines) > _MOST_LINES else []
    body = "\n".join(map(visible, lines) if whole else kept)
    fence = "`" * max(3, _longest_run(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}\n"


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def _table(title: str, noun: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> _Section:
    """A heading that ends in a space marks a numeric column."""
    top = _row(*map(str.strip, header)) + _row(*("--:" if name.endswith(" ") else "---" for name in header))
    items = [_row(*cells) for cells in rows]
    return _Section(title, noun, items, top, len(items) > _FOLDED_FROM)


def _sections(digest: Digest) -> Iterator[_Section]:
    """The most urgent first: that is also the order in which they get room."""
    report = digest.report

    def findings(severity: str) -> list[str]:
        return [_finding(digest, finding) for finding in digest.findings if finding.severity == severity]

    yield _Section("Why", "cause", [f"- **Error:** {prose(error)}\n" for error in report.errors])
    yield _Section("Errors", "error", findings("error"))
    yield _Section("To deploy", "deploy step", [_step(*numbered) for numbered in enumerate(digest.deploy, 1)])
    classed = ([code(m["name"]), CLASSES[m["class"]], prose(" ".join(m["reasons"]))] for m in digest.models)
    yield _table("Changed models", "changed model", ("Model", "Class", "Why"), classed)
    warnings = findings("warning")
    yield _Section("Warnings", "warning", warnings, folded=len(warnings) > _FOLDED_FROM)
    header = ("Model", "Rows before ", "Rows after ", "Change ", "Values that change")
    yield _table("Rows and values", "row count", header, (_rows(row) for row in digest.rows if row["moved"]))
    yield _table("Metrics", "metric", ("Metric", "Before ", "After ", "Period"), map(_metric, digest.metrics))
    yield _Section("Limits of this answer", "limit", [f"- **Note:** {prose(note)}\n" for note in report.warnings])
    yield _Section("Output", "output", [_fenced(digest.output, "text")] if digest.output else [])
    yield _Section("Summary", "summary line", list(_summary(digest)))
    yield _Section("Notes", "note", findings("info"), folded=True)
    yield _Section("Files", "file diff", [_diff(digest, diff) for diff in report.diffs], folded=True)


def _finding(digest: Digest, finding: Finding) -> str:
    place = f"{code(digest.place(finding))}: " if finding.path else ""
    fix = f"\n  **Fix:** {prose(finding.fix)}" if finding.fix else ""
    return f"- {place or code(finding.code) + ': '}{prose(finding.message)}{f'<br>{fix}' if fix else ''}\n"


def _step(number: int, step: dict[str, Any]) -> str:
    untried = "" if step["rehearsed"] or step["kind"] == "drop" else " Not rehearsed to the end."
    return f"**{number}.** {prose(step['why'])}{untried}\n\n{_fenced(step['command'], step['language'], whole=True)}\n"


def _rows(row: dict[str, Any]) -> list[str]:
    before, after = row["rows_before"], row["rows_after"]
    share = f" ({(after - before) / before:+.1%})" if before and after != before else ""
    columns = [f"{code(name)} in {count:,}" for name, count in row["columns"]]
    change = f"{after - before:+,}{share}" if after != before else "0"
    if row["added"] and row["removed"]:
        change += f": {row['added']:,} added, {row['removed']:,} removed"
    return [code(row["name"]), f"{before:,}", f"{after:,}", change, some(columns, 6)]


def _metric(metric: dict[str, Any]) -> list[str]:
    def shown(value: Any) -> str:
        if metric.get("withheld"):
            return "withheld"
        return f"{value:,.12g}" if isinstance(value, int | float) else "" if value is None else code(str(value))

    return [code(metric["name"]), shown(metric["before"]), shown(metric["after"]), prose(metric["period"] or "all")]


def _summary(digest: Digest) -> Iterator[str]:
    def named(names: Iterable[str]) -> str:
        return some([code(name, 100) for name in names], 10)

    if affected := digest.report.data.get("affected"):
        yield f"- **Downstream:** {named(map(name_of, affected))}\n"
    for reason, names in digest.unmeasured:
        yield f"- **Rows not compared** for {named(names)}, because {prose(reason)}.\n"
    for label, entries in (("dbt ran", digest.results), ("Checks of rows", digest.checks)):
        if counts := Counter(entry["status"].replace("_", " ") for entry in entries):
            yield f"- **{label}:** {prose(', '.join(f'{n:,} {status}' for status, n in counts.most_common()))}\n"
    if failed := [result["node"] for result in digest.results if result["status"] in FAILED]:
        yield f"- **Failed:** {named(map(name_of, failed))}\n"
    if digest.cost:
        yield f"- **Cost:** {prose('; '.join(f'{label.lower()} {text}' for label, text in digest.cost))}\n"


def _diff(digest: Digest, diff: Diff) -> str:
    body = re.sub(r"\A--- .*\n\+\+\+ .*\n", "", diff.unified)
    return f"{code(digest.folder + diff.path)} ({diff.op}d)\n\n{_fenced(body, 'diff')}\n"


def _size(text: str) -> int:
    return len(text.encode())


def _fitting(sections: Sequence[_Section], room: int) -> list[int]:
    """How many items of each section fit. Each gets a share first, so that a long one cannot crowd out the rest."""
    counts = [0] * len(sections)
    for share in (room // (2 * len(sections) or 1), room):
        for at, section in enumerate(sections):
            allowed = min(share, room)
            for item in section.items[counts[at] :]:
                size = _size(item) + (0 if counts[at] else _size(section.text(0)))
                if size > allowed:
                    break
                counts[at], allowed, room = counts[at] + 1, allowed - size, room - size
    return counts
