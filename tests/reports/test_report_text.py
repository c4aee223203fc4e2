"""Whatever a project calls things, it stays text."""

import io
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from dbt_dex import Finding, Report
from dbt_dex.base.edits import Diff, FileChange
from dbt_dex.reports import actions, markdown
from dbt_dex.reports.console import Defusing, defused_json
from dbt_dex.reports.digest import Digest
from dbt_dex.reports.junit import junit
from dbt_dex.reports.masking import masked
from dbt_dex.reports.page import page
from dbt_dex.reports.verdict import verdict_of

PIECES = [
    *(
        "<script>",
        "</script>",
        "<img src=x>",
        "</details>",
        "<!--",
        "-->",
        "]]>",
        "&amp;",
        "[a](http://b.c)",
        "![",
        "www.a.b",
    ),
    *(
        "@team",
        "#12",
        "GH-1",
        ":smile:",
        "$x$",
        "**",
        "_",
        "__",
        "~~",
        "`",
        "``",
        "```",
        "|",
        "\\",
        "# ",
        "- ",
        "1. ",
        "---",
    ),
    *(
        "::",
        ":",
        "::error::",
        "##[",
        "#",
        "[",
        "]",
        "%0A",
        ",",
        "\n",
        "\r",
        "\n\n",
        " ",
        "    ",
        "\t",
        "a",
        "(",
        ")",
        "'",
    ),
    *("\x00", "\x1b[31m", "\x85", "\xa0", "\u2028", "\u202e", "\ud800", "\uffff", "é"),
]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def saying(text):
    """A report with the text wherever a project's own words can be."""
    node = f"model.shop.{text}"
    difference = {"rows_before": 2, "rows_after": 1, "removed": 1, "added": 0, "changed": 1, "columns": {text: 1}}
    data = {
        "intent": text,
        "affected": [node],
        "models": [{"node": node, "name": text, "class": "data", "reasons": [text]}],
        "nodes": [{"node": node, "status": "error", "failures": None, "seconds": 1.0}],
        "value_diff": {node: difference},
        "metric_values": {text: {"changed": True, "new": False, "before": text, "after": 1.5, "period": text}},
    }
    findings = [Finding(text, level, f"{text} `{text}`", text, text, 3, node, text) for level in ("error", "info")]
    diffs = [Diff(text, "create", f"@@ -0,0 +1 @@\n+{text}\n")]
    return Digest(Report(data, findings, diffs, None, [text], [text], view="ci"), "ci", None, text)


def commands_in(output):
    """As GitHub's runner reads a log."""
    lines = [line.lstrip() for line in re.split(r"\r\n|\r|\n", output)]
    return [line for line in lines if (line.startswith("::") and "::" in line[2:]) or "##[" in line]


def structure(text):
    """The markup that a reader gets, and the words outside code, where GitHub looks for mentions and links."""
    blocks = GITHUB.parse(text)
    inline = [token for block in blocks for token in block.children or ()]
    markup = [token for token in (*blocks, *inline) if token.type not in ("text", "code_inline")]
    words = " ".join(token.content for token in inline if token.type == "text")
    return [(token.type, token.content.strip() * token.type.startswith("html")) for token in markup], words


@given(texts.filter(str.strip))
def test_markdown_keeps_its_structure_and_pings_nobody(text):
    markup, words = structure(markdown.comment(saying(text)).encode().decode())
    assert markup == PLAIN
    assert not re.search(r"@|#\d|GH-\d|://|www\.|:\w+:|\$|[\x00-\x1f\u202e]", words)


PLAIN = structure(markdown.comment(saying("plain")))[0]


@pytest.mark.parametrize("name", ["<b>a</b>", "a|b", "a\\|b", "`a`", "@team *a*"])
def test_a_name_reads_in_a_table_as_it_was_written(name):
    blocks = GITHUB.parse(markdown.comment(saying(name)))
    cell = next(blocks[at + 1] for at, block in enumerate(blocks) if block.type == "td_open")
    assert [(token.type, token.content) for token in cell.children] == [("code_inline", name)]


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.found = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.found.append((tag, attrs))


@settings(max_examples=80)
@given(texts)
def test_xml_html_and_annotations_keep_their_structure(text):
    digest, plain = saying(text), saying("plain")
    assert [e.tag for e in ElementTree.fromstring(junit(digest)).iter()] == [
        e.tag for e in ElementTree.fromstring(junit(plain)).iter()
    ]
    html = page(digest).decode()
    data = html.partition('id="data">')[2].partition("</script>")[0]
    assert Tags(html).found == Tags(page(plain).decode()).found
    assert "<" not in data and json.loads(data)["models"][0]["name"] == text
    lines = commands_in("\n".join(actions.annotations(digest)).encode().decode())
    assert len(lines) == 3 and "##[" not in "".join(lines)
    assert re.fullmatch(r"::error file=[^:,]+,line=3,title=[^:,]+::.*", lines[1])


@given(st.lists(texts, max_size=6))
def test_no_command_gets_through_the_console_however_it_is_cut(pieces):
    whole = "".join(pieces) + "\n"
    for cut in ([*pieces, "\n"], list(whole), [whole]):
        stream = io.StringIO(newline="")
        console = Defusing(stream)
        for piece in cut:
            console.write(piece)
        assert commands_in(stream.getvalue()) == []
        assert stream.getvalue().replace("\\", "") == whole.replace("\\", "")
    assert commands_in(whole) or stream.getvalue() == whole
    line = defused_json(json.dumps({"text": whole}))
    assert commands_in(line) == [] and json.loads(line) == {"text": whole}


def test_a_huge_report_fits_and_says_what_was_cut(tmp_path, monkeypatch):
    findings = [Finding("c", level, "é " * 900, None, f"m{n}.sql") for level in ("info", "error") for n in range(150)]
    diffs = [FileChange(f"m{n}.sql", "model_sql", None, "select 1\n" * 300).diff() for n in range(400)]
    digest = Digest(Report({"affected": ["model.a.last"]}, findings, diffs, view="review"), "review", None, "")
    text = markdown.comment(digest)
    assert 55_000 < len(text.encode()) <= 60_000 and text.count("<details>") == text.count("</details>")
    errors = text.partition("### Errors")[2].partition("###")[0].count("\n- ")
    assert f"**Left out to fit GitHub's limit:** {150 - errors} errors, " in text and errors > 5
    assert "`last`" in text and "and 101 more lines" in text and "more characters" in text
    assert "Left out" not in markdown.comment(saying("plain"))

    lines = actions.annotations(digest)
    assert len(lines) == 20 and "141 more are in the step summary" in lines[9]
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    for _ in range(2):
        actions.add_step_summary(digest)
    assert 900_000 < (tmp_path / "summary").stat().st_size <= 1024 * 1024


def test_masking_keeps_what_ties_a_report_together(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "test")
    monkeypatch.setenv("DBT_ENV_SECRET_PEM", "first line\nsecond line")
    diffs = [FileChange("a", "", None, text).diff() for text in ("bo@example.com\n", "first line\nsecond line\n")]
    graph = [{"id": "model.a.b", "description": "Ask bo@example.com at https://bo:pw@host"}]
    report = masked(Report({"checked": ["test.a.b"], "intent": "log in with test"}, diffs=diffs, graph=graph))
    assert report.data == {"checked": ["test.a.b"], "intent": "log in with *****"}
    assert report.diffs[0].unified.endswith("\n+*****\n") and "line" not in report.diffs[1].unified
    assert report.graph[0]["description"] == "Ask ***** at https://*****@host"


@pytest.mark.parametrize(
    ("report", "tone", "words"),
    [
        (Report(view="drift"), "pass", "No drift"),
        (Report({"axes_not_scanned": ["grain"]}, view="drift"), "warn", "not all of it"),
        (Report({"grain": [{"status": "unchecked"}]}, view="verify"), "warn", "not all of it"),
        (Report(view="ci"), "pass", "No dbt file has changed"),
        (Report(needs_confirmation=True), "warn", "needs confirmation"),
        (Report(dbt_exit_code=1, view="run"), "fail", "Failed"),
        (Report({"plan_id": None}, [Finding("c", "error", "")], view="plan"), "fail", "refused"),
        (Report(findings=[Finding("c", "warning", "", data={"severity": "error"})], view="ci"), "warn", "--fail-on"),
    ],
)
def test_the_verdict_never_takes_unknown_for_clean(report, tone, words):
    verdict = verdict_of(report)
    assert verdict.tone == tone and words in verdict.headline
