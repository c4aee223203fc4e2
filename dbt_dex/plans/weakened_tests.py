"""Reports the tests that a change removes or weakens, since afterwards nothing runs them as they were."""

import re
from collections.abc import Iterator
from math import inf
from numbers import Real
from typing import Any

from dbt_dex.base.findings import Finding, some
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.plans.node_changes import TESTS, NodeChanges
from dbt_dex.plans.target_dependent_edits import tested_by_target
from dbt_dex.sql.cosmetic_changes import renamed_words
from dbt_dex.sql.implication import finds_as_much

_THRESHOLD = re.compile(r"\s*(>=|>|!=|<>)\s*(\d+)\s*")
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
    dialect = after.database.warehouse.dialect
    for was in suspects:
        tested = was.tested_node or next(iter(was.parents), "")
        # A test goes with what it tests.
        if tested not in after.nodes or not after.nodes.keys() >= set(was.parents):
            continue
        gone = _columns_gone(before, after, was)
        if (was.tested_column or "").strip('"`').lower() in gone:
            continue
        others = [test for test in kept.get(_subject(was), ()) if test.id == was.id or test.id not in before.nodes]
        if not (others or was.test_name):  # Its file may have another name.
            others = [test for test in after.children(after.nodes[tested]) if _is_renamed(before, was, test)]
        ways = [_other_settings(was, test, dialect) or _other_query(changes, was, test, gone) for test in others]
        if all(ways):
            lost.setdefault(tested, []).append(f"`{was.name}` {ways[0] if ways else 'is removed or disabled'}")
    for node, setting in tested_by_target(after, changes.files):
        lost.setdefault(node.id, []).append(f"a test's `{setting}` now depends on the target")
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


def _is_renamed(before: Project, was: Node, test: Node) -> bool:
    return test.kind == was.kind == "test" and test.id not in before.nodes and test.code == was.code


def _other_settings(was: Node, test: Node, dialect: str | None) -> str:
    old, new = was.config, test.config
    if str(new.get("severity")).lower() == "warn" != str(old.get("severity")).lower():
        return "only warns"
    fails = str(new.get("severity")).lower() == "error"
    least = [_least_failures(new.get(key)) for key in ("warn_if", "error_if")]
    wheres = (f"select 1 from t where {each.get('where') or '1 = 1'}" for each in (old, new))
    kept = {
        "where": not new.get("where") or (old.get("where") and finds_as_much(next(wheres), next(wheres), dialect)),
        "warn_if": least[0] <= _least_failures(old.get("warn_if")) != inf or (least[1] <= 1 and fails),
        "error_if": least[1] <= _least_failures(old.get("error_if")) != inf,
        "limit": not new.get("limit") or new["limit"] >= max(least),
        "fail_calc": False,
    }
    return next((f"has another `{key}`" for key, fine in kept.items() if new.get(key) != old.get(key) and not fine), "")


def _least_failures(threshold: Any) -> float:
    found = _THRESHOLD.fullmatch(str(threshold or "!= 0"))
    if not found or (found[1] in ("!=", "<>") and int(found[2])):
        return inf
    return int(found[2]) + (found[1] != ">=")


def _other_query(changes: NodeChanges, was: Node, test: Node, gone: set[str]) -> str:
    """Empty where it is shown to find at least as much."""
    assert changes.before
    before, after = changes.before, changes.after
    generic = test.test_name and test.id not in changes.through_names  # Its code is only a call, and its settings.
    if test.kind == "unit_test" or ((generic or changes.same_code(test)) and was.test_arguments == test.test_arguments):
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
    return isinstance(old, Real) and direction * float(new) >= direction * float(old)
