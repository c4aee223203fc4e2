"""Reads a warehouse's error message: what kind of fault it is, which name it is about, and on which line."""

import re
from dataclasses import dataclass

from dbt_dex.engine.binding.stand_ins import STAND_IN_PREFIX

_NAME = r"""(?:["'`]?[\w$]+["'`]?\.)*(?:"([^"]+)"|'([^']+)'|`([^`]+)`|([\w$]+))"""
_KINDS = [
    ("ambiguous_column", rf"ambiguous (?:reference to )?column name {_NAME}"),
    ("ambiguous_column", rf"(?:column(?: reference| name)?|reference|identifier) {_NAME} is ambiguous"),
    ("unknown_column", rf"column {_NAME} (?:[\w ]{{0,30}})?(?:not found|does not exist|cannot be resolved)"),
    ("unknown_column", rf"(?:column named|invalid identifier|unrecognized name:|missing columns:) {_NAME}"),
    ("unknown_column", rf"unknown (?:expression )?(?:or function )?identifier:? {_NAME}"),
    ("unknown_column", rf"name {_NAME} (?:not found inside|cannot be resolved)"),
    ("unknown_relation", rf"(?:table|view|relation|object|catalog|schema)(?: with name)? {_NAME} (?:does not|cannot)"),
    ("unknown_relation", rf"(?:not found: table|unknown table(?: expression identifier)?) {_NAME}"),
    ("unknown_function", rf"(?:function|type)(?: with name)? {_NAME}(?:\(.*\))? (?:does not exist|not registered)"),
    (
        "unknown_function",
        rf"(?:function not found:|unknown (?:user-defined )?functions?|resolve (?:routine|function)) {_NAME}",
    ),
    ("unknown_variable", rf"session variable {_NAME} does not exist"),
    ("other", rf"(?:column|at or near|referenced table|for table|argument types) {_NAME}"),
]
_LINE = re.compile(r"\bline (\d+)|\bat \[(\d+):", re.IGNORECASE)
_DETAIL = re.compile(r"^\s*(LINE \d+:|Candidate|Did you mean|HINT:|Stack trace|compiled code at)", re.MULTILINE)


@dataclass(frozen=True)
class Diagnosis:
    kind: str
    headline: str
    name: str | None
    line: int | None
    suggested: list[str]
    """Names that the warehouse itself offers."""


def diagnose(message: str) -> Diagnosis:
    message = STAND_IN_PREFIX.sub("", message)
    headline = " ".join(_DETAIL.split(message)[0].split())[:400]
    headline = re.sub(r"^(\w+ Error:? )+", "", headline)
    kind, name = "other", None
    for candidate, pattern in _KINDS:
        if found := re.search(pattern, headline, re.IGNORECASE):
            kind, name = candidate, next(filter(None, found.groups())).partition("(")[0].rpartition(".")[2]
            break
    line = _LINE.search(message)
    offered = re.findall(r"(?m)^\s*(?:Candidate bindings|Did you mean|HINT)(.*)", message)
    suggested = [word.rpartition(".")[2] for word in re.findall(r'"([\w.]+)"', " ".join(offered))]
    return Diagnosis(kind, headline, name, int(line[1] or line[2]) if line else None, suggested)
