"""Random templates against Jinja, and random hand-written YAML against PyYAML. FUZZ_SEEDS=20000 runs longer."""

import copy
import itertools
import json
import os
import random
import re

import jinja2
import pytest
import yaml
from jinja2 import nodes

from dbt_dex.lineage.mentions import in_jinja
from dbt_dex.sql.alignment import align
from dbt_dex.sql.splices import Splice, splice
from dbt_dex.sql.templates import Template
from dbt_dex.yaml import splices as yaml_edits
from dbt_dex.yaml.document import Document
from dbt_dex.yaml.key_edits import UnsafeEdit, entry_at, set_key

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", "250")))
JINJA = jinja2.Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])
LEAVES = [
    *["@", "@,\n  é😀 @", "'@\u2028\x0c@'", "\n", ", ", "\t", "@\n\n@", "\xa0@", "} @ %}"],
    *["{{ 'made' }}", "{{- ' made\n' -}}", "{{ '' }}", "{{ '}}' }}", "{{ {'a': {'b': 'made'}}['a'].b }}"],
    *[
        "{{ ref('#') }}",
        '{{ ref(\n"#"\n) }}',
        "{{ ref('pkg', '#', v=2) }}",
        "{% do ref( '#' ) %}",
        "{{ [ref('#')][0] }}",
    ],
    *["{# @ ref('no') #}", "{#- {{ @ -#}", "{% raw %}{{ @ }}{% endraw %}", "{%- raw -%} {% @ {%- endraw -%}"],
    *["{% set v = '%}' | trim %}", "{%+ set v = 1 +%}"],
]
BLOCKS = [
    "{% if C %}A{% endif %}",
    "{%- if C -%}A{%- else -%}A{%- endif -%}",
    "{% if C %}A{% elif C %}A{% else %}A{% endif %}",
    "{% for i in [1, 2] %}A{% if not loop.last %},{% endif %}{% endfor %}",
    "{% for i in range(C) %}A{% else %}A{% endfor %}",
    "{% for i in [1, 2, 3] %}A{% if i == 2 %}{% break %}{% endif %}A{% endfor %}",
    "{% for i in [1, 2] %}A{% if i == 1 %}{% continue %}{% endif %}A{% endfor %}",
    "{% set v %}A{% endset %}",
    "{% set v | indent(width=2) %}A{% endset %}",
    "{% macro m(a=1) %}A{% endmacro %}",
    "{% with a = 1 %}A{% endwith %}",
]


def a_template(rng):
    numbers = itertools.count()

    def body(depth):
        return rng.choice(["", " ", "\n"]).join(part(depth) for _ in range(rng.randrange(4)))

    def part(depth):
        if depth == 0 or rng.random() < 0.6:
            return re.sub("@|(?<=['\"])#", lambda m: f"{'wr'[m[0] == '#']}{next(numbers)}_", rng.choice(LEAVES))
        fill = {"A": lambda: body(depth - 1), "C": lambda: f"{rng.randrange(2)} * {next(numbers) + 1} % 2"}
        return re.sub("[AC]", lambda m: fill[m[0]](), rng.choice(BLOCKS))

    endings = rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
    return rng.choice(["", "\ufeff"]) + re.sub("\n", lambda _: rng.choice(endings), body(3) + body(3))


def rendered(source):
    return JINJA.from_string(source).render(ref=lambda *names, **version: "made")


def each_seed(check):
    for seed in SEEDS:
        try:
            check(random.Random(seed))
        except Exception as error:
            error.add_note(f"Seed {seed}")
            raise


def template_positions(rng):
    source = a_template(rng)
    output, template = rendered(source), Template(source)
    alignment = align(template, output)
    for word in re.finditer(r"w\d+_|made", output):
        span = alignment.literal(word.span())
        if word[0] == "made":
            assert span is None and alignment.makers(word.span()), source
        else:
            assert span and source[slice(*span)] == word[0], source
    if word := re.search(r"w\d+_", output):
        edited = splice(source, [Splice(*alignment.literal(word.span()), "new")])
        assert rendered(edited) == output.replace(word[0], "new"), source

    calls = [call for call in JINJA.parse(source).find_all(nodes.Call) if getattr(call.node, "name", "") == "ref"]
    found = [source[each.start : each.end] for each in in_jinja(source) if each.kind == "ref"]
    assert sorted(found) == sorted(call.args[-1].value for call in calls), source

    for piece in template.pieces:
        words = re.findall(r"w\d+_", source[piece.start : piece.end])
        if piece.kind == "text" and words and not piece.in_loop and (piece.silent or piece.branches):
            assert (words[0] in rendered(template.forcing(dict(piece.branches)))) != piece.silent, source


class Writer:
    """YAML in all the styles that people mix, with a numbered word in each value and comment."""

    def __init__(self, rng):
        self.rng, self.numbers, self.anchors = rng, itertools.count(), []

    def word(self, letter):
        return f"{letter}{next(self.numbers)}_"

    def comment(self):
        return self.rng.choice(["", "", "", "  ", f" # {self.word('c')} é: - [&"])

    def gap(self, indent):
        return self.rng.choice(["", "", "", "\n", f"{' ' * self.rng.choice([0, indent])}# {self.word('c')}\n"])

    def flow(self, indent, depth):
        rng, pad = self.rng, "\n" + " " * (indent + 1)
        if self.anchors and rng.random() < 0.05:
            return f"*{rng.choice(self.anchors)} "
        if depth <= 0 or rng.random() < 0.5:
            forms = [
                "@",
                "é😀 @",
                "'it''s # @'",
                '"\\"@\\n"',
                f"@{pad}more",
                f'"a{pad}@"',
                "!!str @",
                "12",
                "null",
                "''",
            ]
            return rng.choice(forms).replace("@", self.word("v"))
        is_list = rng.random() < 0.5
        parts = [
            ("" if is_list else f"{self.word('k')}: ") + self.flow(indent, depth - 1) for _ in range(rng.randrange(4))
        ]
        comma = rng.choice([", ", ",", f",{pad}", f",  # note{pad}", f"{pad}, "])
        inner = comma.join(parts) + rng.choice(["", "", " ", pad, comma if parts else ""])
        return f"[{inner}]" if is_list else f"{{{inner}}}"

    def value(self, indent, depth, after_dash):
        rng = self.rng
        anchor, choice = self.word("a") if rng.random() < 0.08 else "", rng.random()
        start, deeper = f" &{anchor}" * bool(anchor), indent + rng.choice([2, 2, 3, 4])
        if choice < 0.05:
            text = f"{start}{self.comment()}\n"
        elif choice < 0.17:
            lines = "".join(f"{' ' * deeper}{line}\n" for line in [self.word("v"), "# text"][: rng.randint(1, 2)])
            text = f"{start} {rng.choice(['|', '>', '|-', '>-'])}{self.comment()}\n{lines}"
        elif choice < 0.55 or depth <= 0:
            inner = self.flow(indent, min(depth, 2))
            text = f"{'' if inner[0] == '*' else start} {inner}{self.comment()}\n"
            anchor *= inner[0] != "*"
        else:
            is_list = rng.random() < 0.5
            inner = self.block(
                indent if is_list and not after_dash and rng.random() < 0.4 else deeper, depth - 1, is_list
            )
            compact = after_dash and not anchor and rng.random() < 0.7
            text = inner[indent + 1 :] if compact else f"{start}{self.comment()}\n{inner}"
        self.anchors += [anchor] * bool(anchor)
        return text

    def block(self, indent, depth, is_list):
        def head():
            return "-" if is_list else self.rng.choice(["@:", "@:", "'@':", '"@" :']).replace("@", self.word("k"))

        return "".join(
            f"{' ' * indent}{head()}{self.value(indent, depth, is_list)}{self.gap(indent)}"
            for _ in range(self.rng.randint(1, 3))
        )

    def document(self):
        rng = self.rng
        text = rng.choice(["", "---\n", "# é😀\n"]) + self.block(0, 3, False)
        text += rng.choice(["last: 1", "last: 1\n", "", "\n\n", "...\n"])
        return rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n", "\r"]))


NEW = [
    "x",
    "",
    "no",
    "1.0",
    "a: b # c",
    "é😀",
    "one\ntwo\n",
    " lead\n\ntail",
    "{{ doc('a') }}",
    "a\x85b",
    "...",
    1e20,
    3,
]
NEW += [None, True, [], {}, ["a", "b, c"], {"name": "n", "tests": [{"a": "one\ntwo"}]}, [["a"], {}]]


def ways(value, way=()):
    yield way, value
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from ways(inner, (*way, key))


def at(data, way):
    return at(data[way[0]], way[1:]) if way else data


def yaml_splices(rng):
    text = Writer(rng).document()
    data = json.loads(json.dumps(yaml.safe_load(text)))  # No two places are one object any more.
    root, places = Document(text).root, list(ways(data))
    for way, value in rng.sample(places, min(len(places), 4)):
        entry, new = entry_at(root, way), rng.choice(NEW)
        if isinstance(value, str) and (word := re.search(r"v\d+_", value)):
            assert entry.offset_of(*word.span()) == text.index(word[0]), text

        for edit in ("add", "set", "remove", "set_key"):
            wanted = copy.deepcopy(data)
            try:
                if edit == "add" and isinstance(value, list):
                    edited = splice(text, [yaml_edits.add_item(entry, new)])
                    at(wanted, way).append(new)
                elif edit == "add" and isinstance(value, dict):
                    edited = splice(text, [yaml_edits.add_key(entry, "new", new, after=next(iter(value), None))])
                    at(wanted, way)["new"] = new
                elif edit == "set" and way and isinstance(way[-1], str):
                    edited = splice(text, [yaml_edits.set_value(entry, new)])
                    at(wanted, way[:-1])[way[-1]] = new
                elif edit == "set_key" and isinstance(value, dict):
                    edited = set_key(text, "f", [*way, "new", "inner"], new)
                    at(wanted, way)["new"] = {"inner": new}
                elif edit == "remove" and way and isinstance(way[-1], int):
                    edited = splice(text, yaml_edits.remove_keeping_list(entry))
                    del at(wanted, way[:-1])[way[-1]]
                elif edit == "remove" and way and len(at(data, way[:-1])) > 1:
                    edited = splice(text, [yaml_edits.remove(entry)])
                    del at(wanted, way[:-1])[way[-1]]
                else:
                    continue
            except (yaml_edits.SharedEntry, UnsafeEdit):
                assert "*a" in text, (edit, way, new, text)
                continue
            case = f"{edit} {way} {new!r}\n{text!r}\n{edited!r}"
            try:
                assert yaml.safe_load(edited) == wanted, case
            except yaml.YAMLError:
                pytest.fail(case)
            assert len(set(re.findall(r"\r\n?|\n", edited))) <= 1, case
            assert edited.startswith("\ufeff") == text.startswith("\ufeff"), case
            if edit in ("add", "set_key"):
                assert set(re.findall(r"c\d+_", text)) == set(re.findall(r"c\d+_", edited)), case


@pytest.mark.parametrize("check", [template_positions, yaml_splices])
def test_at_random(check):
    each_seed(check)
