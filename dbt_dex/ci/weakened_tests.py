"""Reports the tests that a branch removes or weakens, since a review runs only the branch's tests."""

from collections.abc import Iterator
from typing import Any

from dbt_dex.base.findings import Finding, some
from dbt_dex.base.nodes import Node
from dbt_dex.ci.selection import TESTS, Selection

_NARROWING = ("where", "error_if", "fail_calc", "limit")


def weakened_tests(selection: Selection) -> Iterator[Finding]:
    before, after = selection.before, selection.after
    kept: dict[Any, list[Node]] = {}
    for test in (node for node in after.nodes.values() if node.kind in TESTS):
        kept.setdefault(_subject(test), []).append(test)
    lost: dict[str, list[str]] = {}
    for was in (node for node in before.nodes.values() if node.kind in TESTS) if before else ():
        tested = was.tested_node or next(iter(was.parents), "")
        # A test goes with what it tests.
        if tested not in after.nodes or not after.nodes.keys() >= set(was.parents):
            continue
        ways = [_how_weaker(was, test) for test in kept.get(_subject(was), ())] or ["is removed or disabled"]
        if all(ways):
            lost.setdefault(tested, []).append(f"`{was.name}` {ways[0]}")
    for key, told in lost.items():
        node = after.nodes[key]
        message = f"The {node.label} is tested less than on the base: {some(sorted(told), 5)}."
        yield Finding("test_weakened", "warning", message, path=node.yaml_path, node=key)


def _subject(test: Node) -> Any:
    """A generic test gets another id with other arguments."""
    return (test.test_name, test.tested_column, test.tested_node or (*test.parents,)) if test.test_name else test.id


def _how_weaker(was: Node, test: Node) -> str:
    old, new = was.config, test.config
    if str(new.get("severity")).lower() == "warn" != str(old.get("severity")).lower():
        return "only warns"
    narrowed = (key for key in _NARROWING if new.get(key) != old.get(key) and new.get(key) not in (None, "!= 0"))
    return next((f"has another `{key}`" for key in narrowed), "")
