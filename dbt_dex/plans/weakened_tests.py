"""Reports the tests that a change removes or weakens, since afterwards nothing runs them as they were."""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from numbers import Real
from typing import Any

from dbt_dex.base.findings import Finding, some
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.mentions import sql_names
from dbt_dex.plans.node_changes import TESTS, NodeChanges
from dbt_dex.plans.renamed_columns import RenamedColumns
from dbt_dex.plans.target_dependent_edits import tested_by_target
from dbt_dex.sql.cosmetic_changes import renamed_words
from dbt_dex.sql.implication import finds_as_much
from dbt_dex.sql.splices import Splice, splice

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
        kept.setdefault(_subject(test, {}), []).append(test)
    lost: dict[str, list[str]] = {}
    dialect, columns = after.database.warehouse.dialect, RenamedColumns(before, after)
    for was in suspects:
        tested = was.tested_node or next(iter(was.parents), "")
        # A test goes with what it tests.
        if tested not in after.nodes or not after.nodes.keys() >= set(was.parents):
            continue
        gone = _columns_gone(before, after, was)
        # A renamed column takes its tests along, and a dropped one takes them away.
        own = columns.of(after.nodes[tested])
        if (was.tested_column or "").strip('"`').lower() in gone - own.keys():
            continue
        alike = kept.get(_subject(was, own), ())
        others = [test for test in alike if test.id == was.id or test.id not in before.nodes]
        if not (others or was.test_name):  # Its file may have another name.
            others = [test for test in after.children(after.nodes[tested]) if _is_renamed(before, was, test)]
        ways = [
            _other_settings(was, test, own, dialect) or _other_query(changes, was, test, gone, columns)
            for test in others
        ]
        if all(ways):
            lost.setdefault(tested, []).append(f"`{was.name}` {ways[0] if ways else 'is removed or disabled'}")
    for node, setting in tested_by_target(after, changes.files):
        lost.setdefault(node.id, []).append(f"a test's `{setting}` now depends on the target")
    for key, told in lost.items():
        node = after.nodes[key]
        message = f"The {node.label} is tested less than before: {some(sorted(told), 5)}."
        yield Finding("test_weakened", "warning", message, path=node.yaml_path, node=key)


def _subject(test: Node, renamed: Mapping[str, str]) -> Any:
    """A generic test gets another id with other arguments."""
    column = re.sub('["`]', "", _with_names(test.tested_column or "", renamed)).lower()
    return (test.test_name, column, test.tested_node or (*test.parents,)) if test.test_name else test.id


def _with_names(sql: str, renamed: Mapping[str, str]) -> str:
    named = (each for each in sql_names(sql) if each[0].lower() in renamed)
    return splice(sql, [Splice(start, end, renamed[name.lower()]) for name, start, end in named])


def _columns_gone(before: Project, after: Project, test: Node) -> set[str]:
    gone = set[str]()
    for was in (parent for parent in before.parents(test) if parent.has_columns):
        old, new = before.columns(was), after.columns(after.nodes[was.id])
        gone |= {each.name.lower() for each in old} - {each.name.lower() for each in new} if old and new else set()
    return gone


def _is_renamed(before: Project, was: Node, test: Node) -> bool:
    return test.kind == was.kind == "test" and test.id not in before.nodes and test.code == was.code


def _other_settings(was: Node, test: Node, renamed: Mapping[str, str], dialect: str | None) -> str:
    old, new = dict(was.config), test.config
    edited = [key for key in ("where", "fail_calc") if old.get(key) and old[key] != new.get(key)]
    old |= {key: _with_names(old[key], renamed) for key in edited}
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


def _other_query(changes: NodeChanges, was: Node, test: Node, gone: set[str], columns: RenamedColumns) -> str:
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
        renamed = _renamed_for(after.parents(test), columns)
        replaced = gone - {word for word, _ in renamed}
        if words is not None and all(pair in renamed or pair[0] in replaced for pair in words):
            return ""
        if any(finds_as_much(sql, new_sql, dialect) for sql in {old_sql, _with_names(old_sql, dict(renamed))}):
            return ""
    elif was.code == test.code and not edited:
        return ""
    return f"has {f'another `{edited[0]}`' if edited else 'other SQL'}, which may find fewer rows"


def _renamed_for(parents: Sequence[Node], columns: RenamedColumns) -> set[tuple[str, str]]:
    """The old and new names of their columns, and of the table of one that is a new version."""
    earlier = ((columns.earlier(node), node) for node in parents if node.has_columns)
    tables = {(was.place.name.lower(), now.place.name.lower()) for was, now in earlier if was and was.id != now.id}
    return tables.union(*(columns.of(node).items() for node in parents))


def _stricter(argument: str, old: Any, new: Any) -> bool:
    """For the arguments that common tests share."""
    if argument == "combination_of_columns" and isinstance(old, list) and isinstance(new, list):
        return all(column in old for column in new)
    direction = {"min_value": 1, "at_least": 1, "max_value": -1, "at_most": -1}.get(argument)
    if not (direction and isinstance(new, Real)):
        return False
    return isinstance(old, Real) and direction * float(new) >= direction * float(old)
