"""Finds the least that a stored table needs so that production gets what the branch means."""

import re
from collections.abc import Iterator, Sequence

from dbt_dex.base.errors import QueryError
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Column, Node
from dbt_dex.ci.rehearsal.gaps import Gap, is_current, meta_column
from dbt_dex.ci.rehearsal.next_run import NextRun
from dbt_dex.ci.rehearsal.steps import Cure, Names, Statement
from dbt_dex.engine.rendering import reading, render
from dbt_dex.lineage.tracing import snapshot_columns
from dbt_dex.plans.migrations import Migration, Migrations
from dbt_dex.rows.comparison import Comparison, Side
from dbt_dex.rows.declared import plain_columns
from dbt_dex.rows.increments import Increments, is_microbatch

_ROLES = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted")


class Cures:
    """For one node. It goes by the two full refreshes, the base's and the branch's."""

    def __init__(self, run: NextRun, node: Node) -> None:
        self._run, self._node, self._project = run, node, run.project
        self._new_table, self._old_table = run.refreshed.table(node), run.base_full(node)
        database = self._database = run.stage.reading(self._new_table, *filter(None, [self._old_table]))
        meta = snapshot_columns(node) | snapshot_columns(run.base.project.nodes.get(node.id, node))
        self._stored, self._new, self._old = (
            [each for each in (database.columns_of(name) if name else None) or () if each.name.lower() not in meta]
            for name in (run.stored[node], self._new_table, self._old_table)
        )
        self.renames, self._migrations = self._renames(), Migrations(run.project, node)

    def of_model(self, gap: Gap | None, *, whole: bool) -> Cure:
        """`gap` is `None` if the run fails. With `whole`, nothing less than a refresh is tried."""
        node = self._node
        changes = Column.changes(self._old, self._new)
        only_renamed = self.renames and len(self.renames) == len(changes.added) == len(changes.removed)
        if not whole and only_renamed and not changes.retyped and not self._differing():
            return Cure(self._placed(self._renaming()))
        if not whole and is_microbatch(node) and gap and gap.days and not (gap.lacking or changes.removed):
            return Cure(days=gap.days)
        return Cure(refresh=node.config.get("full_refresh") is not False)

    def of_snapshot(self) -> Cure:
        migrations, changes = self._migrations, Column.changes(self._stored, self._new)
        first = [*self._renaming(), *self._meta_columns()]
        added = [column for column in changes.added if column.name not in self.renames.values()]
        first += [migrations.adding(each, f"Add `{each.name}` to the snapshot `{self._node.name}`.") for each in added]
        for column in Column.changes(self._old, self._new).retyped:
            first += migrations.converting(column) if column in changes.retyped else []
        return Cure(self._placed(first), [*self._filling([*(column.name for column in added), *self._differing()])])

    def _renames(self) -> dict[str, str]:
        """A lost column and a gained one, in the same order, that hold the same values."""
        changes, stored = Column.changes(self._old, self._new), {column.name.lower() for column in self._stored}
        gained, pairs = [each for each in changes.added if each.name.lower() not in stored], dict[str, str]()
        for lost in (each for each in changes.removed if each.name.lower() in stored):
            alike = (each.name for each in gained if each.type == lost.type and each.name not in pairs.values())
            if new := next((name for name in alike if not self._compare({**pairs, lost.name: name}, [name])), None):
                pairs[lost.name] = new
        return pairs

    def _differing(self) -> list[str]:
        kept = {self.renames.get(column.name, column.name).lower() for column in self._old}
        clocks = self._run.origins.reading_the_clock(self._node)
        return self._compare(self.renames, [each.name for each in self._new if each.name.lower() in kept - clocks])

    def _compare(self, renames: dict[str, str], names: Sequence[str]) -> list[str]:
        """Those of the new columns whose values differ."""
        if not (self._old_table and names):
            return []
        database, was = self._database, {renames.get(each.name, each.name).lower(): each.name for each in self._old}
        key = [name for name in self._key if name in was]
        wanted = [each.name for each in self._new if each.name in names or each.name.lower() in key]
        old = ", ".join(f"{database.quote(was[name.lower()])} as {database.quote(name)}" for name in wanted)
        selects = (
            f"select {old} from {self._old_table} as dex_table",
            f"select {', '.join(map(database.quote, wanted))} from {self._new_table} as dex_table",
        )
        try:
            before, after = (Side(sql, database.describe(sql)) for sql in selects)
            found = Comparison(database, before, after, key).run()
        except QueryError:
            return list(names)
        keys = [name for name in names if name.lower() in key] if found.added and found.removed else []
        return [name for name in names if name in found.columns or name in keys]

    @property
    def _key(self) -> Sequence[str]:
        node = self._node
        return (
            plain_columns(node.config.get("unique_key"))
            if node.kind == "snapshot"
            else Increments(self._run.origins, node).key
        )

    def _renaming(self) -> list[Migration]:
        return [step for old, new in self.renames.items() for step in self._migrations.renaming(old, new)]

    def _placed(self, steps: Sequence[Migration]) -> list[Statement]:
        def placed(step: Migration) -> Statement:
            return lambda names: step(names(self._node))

        return [*map(placed, steps)]

    def _meta_columns(self) -> Iterator[Migration]:
        node, database = self._node, self._database
        was = self._run.base.project.nodes.get(node.id, node)
        stored, wanted = (
            {each.name.lower(): each for each in database.columns_of(name) or ()}
            for name in (self._run.stored[node], self._new_table)
        )
        for role in _ROLES:
            old, new = stored.get(meta_column(was, role).lower()), wanted.get(meta_column(node, role).lower())
            if not new or new.name.lower() in stored:
                continue
            if old:
                yield from self._migrations.renaming(old.name, new.name)
            elif role == "dbt_is_deleted":
                yield self._migrations.adding(new, f"Add `{new.name}` to `{node.name}`.")
                marking = f"{database.quote(new.name)} = 'False'"
                yield self._migrations.setting(marking, "Mark its versions as not deleted.")

    def _filling(self, columns: Sequence[str]) -> Iterator[Statement]:
        """Its select is rendered for this target, so one that depends on the target is of no use."""
        node, project, quote = self._node, self._project, self._database.quote
        spelled = {column.name.lower(): quote(column.name) for column in self._new}
        columns, sql = [name for name in columns if name.lower() not in self._key], render(project, node)
        inlined = reachable([node], lambda each: [p for p in project.parents(each) if p.materialized == "ephemeral"])
        varies = re.search(
            r"\b(target|env_var)\b", project.macro_calls.with_own_macros(" ".join(each.code for each in inlined))
        )
        if not (columns and sql and self._key) or varies or not spelled.keys() >= set(self._key):
            return
        matched = " and ".join(
            [*(f"t.{spelled[name]} = s.{spelled[name]}" for name in self._key), is_current(node, "t")]
        )
        values = ", ".join(f"{quote(name)} = s.{quote(name)}" for name in columns)
        listed = ", ".join(f"`{name}`" for name in columns)
        why = f"Give the current versions in `{node.name}` their {listed}, so that they do not count as changed."

        def select(of: Node, names: Names) -> str:
            written = (render(project, of) or "").strip()
            parents = {
                each: f"({select(each, names)})" if each.materialized == "ephemeral" else names(each)
                for each in project.parents(of)
                if each.relation or each.materialized == "ephemeral"
            }
            return reading(project, written, parents) + ("\n" if "--" in written else "")

        yield lambda names: self._migrations.filling(names(node), select(node, names), matched, values, why)
