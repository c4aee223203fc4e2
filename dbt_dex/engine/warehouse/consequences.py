"""Follows a statement's writes to all that they reach: through views, cascades, triggers and stored code."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from dbt_dex.base.nodes import Relation
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.engine.warehouse.names import NameResolver
from dbt_dex.sql.effects import Effects, Name, read_effects
from dbt_dex.sql.routines import routines_in
from dbt_dex.warehouses.writes import Target

_BACKUP, _SCRATCH = "__dbt_backup", "__dbt_tmp"


@dataclass
class Reach:
    writes: list[Target] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    opaque: list[str] = field(default_factory=list)


class Consequences:
    """Asks the catalog each time, on the statement's own connection: only that shows its open transaction."""

    def __init__(self, database: DbtDatabase, names: NameResolver) -> None:
        self._database, self._names = database, names
        self._defined: list[tuple[Name, str]] = []
        self._cleared_backups: set[Relation] = set()

    def named(self, effects: Effects, node_id: str | None) -> Reach:
        """What the text alone says."""
        return Reach(self._names.targets(effects, node_id)[0], _files(effects), list(effects.opaque))

    def follow(self, sql: str, effects: Effects, node_id: str | None) -> Reach:
        lasting, temporary = self._names.targets(effects, node_id)
        reach = Reach(lasting, _files(effects), list(effects.opaque))
        views = [(self._names.relations(view), self._names.relations(table)) for view, table in effects.views]
        renames = [(self._names.relations(new), self._names.relations(old)) for old, new in effects.renames]
        pending: list[tuple[Target | str, Target]] = [
            (write, write) for write in self._worth_asking([*lasting, *temporary], renames)
        ]
        pending += self._called(sql)
        seen = set[Target | str]()
        while pending:
            step, origin = pending.pop()
            if step in seen:
                continue
            seen.add(step)
            if isinstance(step, str):
                found = further = [*self._read(step, reach), *(code for code, _ in self._called(step))]
            else:
                # The catalog does not know yet what this same script makes.
                links = [*renames, *(views if step.changes_rows else ())]
                linked = [replace(step, relation=to) for names, tos in links if step.relation in names for to in tos]
                stored = [] if step.server else self._database.warehouse.consequences(self._database, step)
                found = [*linked, *stored]
                further = [*linked, *(each for each in stored if isinstance(each, str) or each.changes_rows)]
            written = (each for each in found if isinstance(each, Target) and each.relation != origin.relation)
            reach.writes += [replace(each, via=origin) for each in written]
            pending += [(each, origin) for each in further if isinstance(each, str) or not each.spares_contents]
        return reach

    def _worth_asking(
        self, writes: list[Target], renames: list[tuple[list[Relation], list[Relation]]]
    ) -> Iterator[Target]:
        """dbt replaces a relation by a rename to a backup, which it drops once it is too late to go back."""
        backups = {
            old: new for news, olds in renames for new, old in zip(news, olds, strict=False) if _is(new, _BACKUP)
        }
        fresh = {new for news, _ in renames for new in news} - {old for _, olds in renames for old in olds}
        for write in writes:
            place = write.relation
            if write.verb == "alter" and place in backups:
                self._cleared_backups.add(backups[place])
                yield replace(write, verb="drop", cascade=True)
            elif write.verb == "drop" and place in self._cleared_backups:
                self._cleared_backups.discard(place)
            elif write.verb == "alter" and not write.cascade and (place in fresh or _is(place, _SCRATCH)):
                continue
            elif not write.spares_contents:
                yield write

    def _read(self, code: str, reach: Reach) -> list[Target | str]:
        effects = read_effects(code, self._database.warehouse.dialect)
        reach.files += _files(effects)
        reach.opaque += [f"{word} in stored code" for word in effects.opaque if word in ("execute", "call")]
        return [*self._names.targets(effects, None)[0]]

    def names_a_routine(self, text: str) -> bool:
        lowered = text.lower()
        return any(name[-1] in lowered for name, _ in (*(self._routines or ()), *self._defined))

    def _called(self, sql: str) -> list[tuple[str, Target]]:
        """The code of the stored functions and procedures that a statement calls."""
        if "(" not in sql or (stored := self._routines) is None or not ("$" in sql or self.names_a_routine(sql)):
            return []
        known = [*stored, *self._defined]
        called, defined = routines_in(sql, self._database.warehouse.dialect)
        self._defined += defined  # Another connection would not see a new one until its node commits.
        return [
            (f"do $dex${body}$dex$", Target("call", "relation", Relation(None, None, f"{'.'.join(name)}()")))
            for name, body in (*known, *defined)
            if any(name[-2:] == call[-2:] or (1 in (len(name), len(call)) and name[-1] == call[-1]) for call in called)
        ]

    @cached_property
    def _routines(self) -> list[tuple[Name, str]] | None:
        return self._database.warehouse.routines(self._database)


def _files(effects: Effects) -> list[str]:
    return [write.path for write in effects.writes if write.level == "file"]


def _is(place: Relation, suffix: str) -> bool:
    return suffix in (place.name or "")
