"""Style rules that ruff does not have."""

import ast
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[1]


def is_boolean(node):
    """As far as the syntax tells: a bare name may be a count."""
    if isinstance(node, ast.BoolOp):
        return any(map(is_boolean, node.values))
    if isinstance(node, ast.Call | ast.Attribute):
        name = ast.unparse(getattr(node, "func", node)).rpartition(".")[2].lstrip("_")
        return name in ("bool", "any", "all", "startswith", "endswith") or name.startswith(("is_", "has_"))
    return isinstance(node, ast.Compare) or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not))


def times_boolean(code):
    """The lines that multiply anything but a literal number by a boolean."""
    return [
        node.lineno
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
        for one, other in ((node.left, node.right), (node.right, node.left))
        if is_boolean(one) and not isinstance(getattr(other, "value", None), int | float)
    ]


@pytest.mark.parametrize("code", ["'s' * (n != 1)", "[a] * bool(b)", "(not a) * text", "f\"{'x' * a.is_new}\""])
def test_the_pattern_is_found(code):
    assert times_boolean(code) == [1]


def test_no_text_or_list_is_multiplied_by_a_boolean():
    files = [file for folder in ("dbt_dex", "plugins") for file in (REPO / folder).rglob("*.py")]
    found = [f"{file.relative_to(REPO)}:{line}" for file in files for line in times_boolean(file.read_text("utf-8"))]
    assert found == [], "Write a conditional."
