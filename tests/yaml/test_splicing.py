import csv
import io
import re

import jinja2
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dbt_dex.lineage.mentions import csv_header, in_jinja
from dbt_dex.sql.alignment import align
from dbt_dex.sql.splices import Overlap, Splice, splice
from dbt_dex.sql.templates import Template
from dbt_dex.yaml import splices as yaml_edits
from dbt_dex.yaml.document import Document
from dbt_dex.yaml.key_edits import UnsafeEdit, append_item, remove_item, set_key

ENDINGS = st.sampled_from(["\n", "\r\n"])
TEXT = st.text("ab é😀:#'\"{,-\n", max_size=6)
KEYS = st.text("abc", min_size=1, max_size=2)
VALUES = st.recursive(
    TEXT | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
PARTS = st.recursive(
    st.sampled_from(
        ["@", "@,\n  é @", "{{ 'made' }}", "{{- ' made ' -}}", "{# @ #}", "\n", ", ", "{% set v %}@{% endset %}"]
    ),
    lambda inner: st.builds(
        lambda form, parts, other: form.replace("A", " ".join(parts)).replace("B", other),
        st.sampled_from(
            [
                "{% if 1 %} A {% else %} B {% endif %}",
                "{%- if 0 %} A {% elif 1 %} B {% endif -%}",
                "{% for i in [1, 2] %} A {% endfor %} B",
            ]
        ),
        st.lists(inner, max_size=3),
        inner,
    ),
    max_leaves=10,
)


@given(st.lists(PARTS, max_size=5), ENDINGS)
def test_each_written_word_of_the_output_is_found_in_the_template(parts, ending):
    numbers = iter(range(1000))
    source = re.sub("@", lambda _: f"w{next(numbers)}_", " ".join(parts)).replace("\n", ending)
    output = jinja2.Environment().from_string(source).render()
    alignment = align(Template(source), output)
    for word in re.finditer(r"w\d+_|made", output):
        span = alignment.literal(word.span())
        assert span is None if word[0] == "made" else source[slice(*span)] == word[0]


def dumped(data, flow, ending, bom):
    text = yaml.safe_dump(
        {"root": data, "last": 1}, default_flow_style=flow, allow_unicode=True, sort_keys=False, width=20
    )
    return f"{bom}# é😀\n{text}# end".replace("\n", ending)


STYLES = (st.sampled_from([False, True, None]), ENDINGS, st.sampled_from(["", "\ufeff"]))


@given(st.dictionaries(KEYS, VALUES, max_size=3), VALUES, *STYLES)
def test_adding_a_key_only_inserts(data, value, flow, ending, bom):
    text = dumped(data, flow, ending, bom)
    change = yaml_edits.add_key(Document(text).root["root"], "new", value)
    edited = splice(text, [change])
    assert change.start == change.end and yaml.safe_load(edited) == {"root": {**data, "new": value}, "last": 1}
    assert ending == "\n" or "\n" not in edited.replace("\r\n", "")


@given(st.lists(VALUES, min_size=2, max_size=4), st.integers(0, 3), VALUES, *STYLES)
def test_adding_and_removing_items(items, at, value, flow, ending, bom):
    text, at = dumped(items, flow, ending, bom), at % len(items)
    listed = Document(text).root["root"]
    removed = splice(text, [yaml_edits.remove(list(listed)[at])])
    assert yaml.safe_load(removed) == {"root": items[:at] + items[at + 1 :], "last": 1}
    assert removed.startswith(f"{bom}# é😀") and removed.endswith("# end")
    assert yaml.safe_load(splice(text, [yaml_edits.add_item(listed, value)]))["root"] == [*items, value]


@given(st.dictionaries(KEYS, VALUES, min_size=2, max_size=4), st.integers(0, 3), *STYLES)
def test_removing_a_key(data, at, flow, ending, bom):
    text, key = dumped([data], flow, ending, bom), list(data)[at % len(data)]
    entry = next(iter(Document(text).root["root"]))[key]
    assert yaml.safe_load(splice(text, [yaml_edits.remove(entry)]))["root"] == [
        {k: v for k, v in data.items() if k != key}
    ]


def test_an_edit_that_would_leak_through_an_anchor_is_refused():
    root = Document("a: &shared {k: 1}\nb: *shared\nc: {<<: *shared, own: 2}\n").root
    with pytest.raises(yaml_edits.SharedEntry):
        yaml_edits.add_key(root["b"], "new", 1)
    assert root["c"]["k"].value == "1" and yaml_edits.add_key(root["c"], "new", 1).text == ", new: 1"


BY_HAND = [
    "a: &first {k: 1}\nlist:\n  - x\n  - *first\nmap: *first\n",
    "list:\n- # a well-known one\n  k: 1\n\n- &my-name y  # kept?\n\nmap:  # note\n  k: [1]\n        # far in\n",
    "list:\n  - |\n    text\n  -\n    k: 1\nmap:\n     \nend: |\n  no line end",
    "---\nbase: &base {own: 0}\nmap:\n  <<: *base\nlist: [ x, {k: 1}, ]\n...\n",
    "{list: [x], map}",
    "  list:\n  - x\n  'map' : {}\n  other: 1",
]


@given(st.sampled_from(BY_HAND), VALUES, st.integers(0, 1), ENDINGS)
def test_yaml_as_people_write_it_takes_every_edit(text, value, at, ending):
    before, text = yaml.safe_load(text), text.replace("\n", ending)
    items, at = before["list"], at % len(before["list"])
    edits = [
        (append_item(text, "f", "list", value), {"list": [*items, value]}),
        (remove_item(text, "f", ["list"], at), {"list": items[:at] + items[at + 1 :]}),
        (set_key(text, "f", ["map"], value), {"map": value}),
        (set_key(text, "f", ["new", "k"], value), {"new": {"k": value}}),
    ]
    if "map: *" not in text:
        edits.append((set_key(text, "f", ["map", "own"], value), {"map": (before["map"] or {}) | {"own": value}}))
    for edited, changed in edits:
        assert yaml.safe_load(edited) | {"end": 0} == before | changed | {"end": 0}
        assert all(comment in edited for comment in ("# note", "# far in") if comment in text)
        assert "\r" not in text or edited.count("\r\n") == edited.count("\n")


def test_new_text_follows_the_files_layout():
    text = "models:\n  - name: a\n\n  - name: b  # two\n    config: {}\n"
    assert append_item(text, "f", "models", {"name": "c"}) == f"{text}\n  - name: c\n"
    assert remove_item(text, "f", ["models"], 1) == "models:\n  - name: a\n"
    assert set_key(text, "f", ["models", 1, "config", "k"], 1) == text.replace(" {}", "\n      k: 1")
    described = set_key(text, "f", ["models", 1, "description"], "One.\nTwo.", after="name")
    assert described == text.replace("two\n", "two\n    description: |-\n      One.\n      Two.\n")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a: &x {k: 1}\nb: *x\n", "anchor"),
        ("a: {k: 1}\na: {k: 2}\n", "written in a way"),
        ("a: 1\n", "written in a way"),
    ],
)
def test_an_edit_that_would_mean_something_else_is_refused_with_the_reason(text, reason):
    with pytest.raises(UnsafeEdit, match=reason):
        set_key(text, "f", ["a", "k"], 3)
    with pytest.raises(UnsafeEdit):
        set_key(text, "f", ["absent", 1, "k"], 3)


@given(
    st.lists(
        st.text('ab é,;"\n', min_size=1, max_size=5).filter(lambda name: name == name.strip()), min_size=1, max_size=4
    ),
    st.sampled_from(",;\t"),
    ENDINGS,
)
def test_a_csv_header_is_read_as_the_csv_module_writes_it(names, delimiter, ending):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, lineterminator=ending).writerows([names, names])
    text = f"\ufeff{file.getvalue()}"
    assert [(name, text[start:end].replace('""', '"')) for name, start, end in csv_header(text, delimiter)] == [
        (n, n) for n in names
    ]


def test_splices_that_overlap_are_an_error_and_repeats_are_not():
    assert splice("abc", [Splice(0, 1, "x"), Splice(0, 1, "x"), Splice(1, 1, "!")]) == "x!bc"
    with pytest.raises(Overlap):
        splice("abc", [Splice(0, 2, "x"), Splice(1, 3, "y")])


def test_calls_are_found_in_tags_and_hooks_but_not_in_comments():
    text = """{# ref('no') #} ref('nor') {{ config(post_hook="{{ ref('hooked') }}", unique_key=['id'], partition_by={'field': 'day', 'data_type': 'date'}) }}
    {{ ref('pkg', 'm', v=2) }} {{ ref('a' ~ b) }} {% if var("v", 1) %}{{ source('s', 't') }}{% endif %}"""
    found = [(m.kind, m.name, text[m.start : m.end]) for m in in_jinja(text) if m.kind != "macro"]
    assert found == [
        *[
            ("ref", "hooked", "hooked"),
            ("column", "id", "id"),
            ("column", "day", "day"),
            ("ref", "m", "m"),
            ("ref", "", ""),
        ],
        *[("var", "v", "v"), ("source", "s", "s"), ("source", "s.t", "t")],
    ]
