"""Reports the tests that a change removes or weakens, since afterwards nothing runs them as they were."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

from dbt_dex.base.findings import Finding, some
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.plans.node_changes import TESTS, NodeChanges
from dbt_dex.sql.cosmetic_changes import renamed_words
from dbt_dex.sql.implication import finds_as_much

_NARROWING = ("where", "error_if", "fail_calc", "limit")
_SUBJECT = ("model", "column_name")


def weakened_tests(changes: NodeChanges) -> Iterator[Finding]:
    before, after = changes.before, changes.after
    if not before:
        return
    touched = {node.id for node in changes.changed} | (before.nodes.keys() - after.nodes.keys())
    suspects = [node for key in sorted(touched) if (node := before.nodes.get(key)) and node.kind in TESTS]
    kept: dict[Any, list[Node]] = {}
    for test in (node for node in after.nodes.values() if node.kind in TESTS) if suspects else ():
        kept.setdefault(_subject(test), []).append(test)
    lost: dict[str, list[str]] = {}
    for was in suspects:
        tested = was.tested_node or next(iter(was.parents), "")
        # A test goes with what it tests.
        if tested not in after.nodes or not after.nodes.keys() >= set(was.parents):
            continue
        gone = _columns_gone(before, after, was)
        if (was.tested_column or "").strip('"`').lower() in gone:
            continue
        others = [test for test in kept.get(_subject(was), ()) if test.id == was.id or test.id not in before.nodes]
        ways = [_other_settings(was, test) or _other_query(changes, was, test, gone) for test in others]
        if all(ways):
            lost.setdefault(tested, []).append(f"`{was.name}` {ways[0] if ways else 'is removed or disabled'}")
    for key, told in lost.items():
        node = after.nodes[key]
        message = f"The {node.label} is tested less than before: {some(sorted(told), 5)}."
        yield Finding("test_weakened", "warning", message, path=node.yaml_path, node=key)


def _subject(test: Node) -> Any:
    """A generic test gets another id with other arguments."""
    return (test.test_name, test.tested_column, test.tested_node or (*test.parents,)) if test.test_name else test.id


def _columns_gone(before: Project, after: Project, test: Node) -> set[str]:
    gone = set[str]()
    for was in (parent for parent in before.parents(test) if parent.has_columns):
        old, new = before.columns(was), after.columns(after.nodes[was.id])
        gone |= {each.name.lower() for each in old} - {each.name.lower() for each in new} if old and new else set()
    return gone


def _other_settings(was: Node, test: Node) -> str:
    old, new = was.config, test.config
    if str(new.get("severity")).lower() == "warn" != str(old.get("severity")).lower():
        return "only warns"
    narrowed = (key for key in _NARROWING if new.get(key) != old.get(key) and new.get(key) not in (None, "!= 0"))
    return next((f"has another `{key}`" for key in narrowed), "")


def _other_query(changes: NodeChanges, was: Node, test: Node, gone: set[str]) -> str:
    """Empty where it is shown to find at least as much."""
    assert changes.before
    before, after = changes.before, changes.after
    if test.kind == "unit_test" or (changes.same_code(test) and was.test_arguments == test.test_arguments):
        return ""
    old, new = was.test_arguments, test.test_arguments
    edited = [key for key in sorted({*old, *new}) if key not in _SUBJECT and old.get(key) != new.get(key)]
    if edited and all(_stricter(key, old.get(key), new.get(key)) for key in edited):
        return ""
    old_sql, new_sql, dialect = before.bind(was).sql, after.bind(test).sql, after.database.warehouse.dialect
    if before.bind(was).problem or after.bind(test).problem:
        return ""  # It did not run before, or validation says that it will not.
    if old_sql and new_sql:
        words = renamed_words(old_sql, new_sql, dialect)
        if (words is not None and {word for word, _ in words} <= gone) or finds_as_much(old_sql, new_sql, dialect):
            return ""
    elif was.code == test.code and not edited:
        return ""
    return f"has {f'another `{edited[0]}`' if edited else 'other SQL'}, which may find fewer rows"


def _stricter(argument: str, old: Any, new: Any) -> bool:
    """For the arguments that common tests share."""
    if argument == "combination_of_columns" and isinstance(old, list) and isinstance(new, list):
        return all(column in old for column in new)
    direction = {"min_value": 1, "at_least": 1, "max_value": -1, "at_most": -1}.get(argument)
    if not (direction and isinstance(new, Real)):
        return False
    return old is None or (isinstance(old, Real) and direction * float(new) >= direction * float(old))
