"""Feeds a model its inputs as they would have arrived, and compares the result with one full build."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Column, Node, Place
from dbt_dex.ci.rehearsal.tables import Compared, compared
from dbt_dex.ci.stage import Stage, World
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.moving import name_at
from dbt_dex.engine.throwaway import copy_table, create_view
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.declared import unique_key_of
from dbt_dex.rows.increments import NAMED_LIKE_A_LOAD, NAMED_LIKE_AN_UPDATE, Increments, is_time
from dbt_dex.rows.profiles import NAMED_LIKE_A_KEY
from dbt_dex.sql.type_families import family

_SLICES = 3
_SERIAL = count()
Feed = Callable[[Node, Column], str]
"""A select of what an input holds at one time, given the column in whose order its rows arrive."""


@dataclass(frozen=True)
class _Scene:
    name: str
    told: str
    fix: str
    feeds: list[Feed]
    """One for each run but the last, which reads all."""
    is_made_up: bool = False
    """Whether nothing shows that rows do arrive this way."""


def second_run_finding(project: Project, node: Node, change: Compared, scene: str = "again") -> Finding:
    message = f"A second run of the {node.label}, with no new input, changes it: {change}"
    data, where = {"rows": change.rows, "scene": scene}, project.locate(node)
    if node.kind == "snapshot":
        fix = "Check only columns that do not read the clock, and give it a `unique_key` that is unique and never null."
        return Finding("snapshot_rewritten", "error", message, fix, data=data, **where)
    fix = "Have its incremental filter take whole groups, and give it a `unique_key` that is never null."
    return Finding("incremental_diverges", "error", message, fix, data=data, **where)


class Replay:
    def __init__(self, stage: Stage, world: World, node: Node, prefix: str) -> None:
        """`world` has its inputs."""
        stage.reconnect()
        self._stage, self._inputs, self._node, self._project = stage, world, node, world.project
        self._schema, self._origins = f"{prefix}_replay{next(_SERIAL)}", Origins(world.project)
        self._increments = Increments(self._origins, node)
        self.tried = ["again"]

    def findings(self, *, strict: bool) -> list[Finding]:
        """Unless `strict`, what only a made-up row shows is a warning."""
        node, stage = self._node, self._stage
        is_meant = self._increments.captures_each_run
        self._arrivals = self._increments.arrivals()
        scenes, views = list(self._scenes()), dict[Place, str]()
        fed = [[self._fed(feed, views) for feed in scene.feeds] for scene in scenes]
        world = self._inputs.moving([node.id], self._schema)
        whole = world.place(node)._replace(name="dex_whole")

        def make_views(writer: Project) -> None:
            for place, sql in views.items():
                create_view(writer, place, sql)

        if failed := self._failure(world, "Its first run", make_views):
            return [failed]
        if failed := self._failure(world, "A second run", lambda writer: copy_table(writer, world.table(node), whole)):
            return [failed]
        if is_meant:
            return []
        reference = name_at(self._project, node, whole)
        if (change := compared(stage, self._origins, node, reference, world.table(node))).found.moved:
            return [second_run_finding(self._project, node, change)]
        found = []
        for scene, stages in zip(scenes, fed, strict=True):
            self.tried.append(scene.name)
            found += list(self._play(scene, stages, world, reference, strict))
            if found and scene.name == "slices":
                break  # The other scenes would show the same.
        return found

    def _play(
        self, scene: _Scene, stages: list[dict[str, Place]], world: World, reference: str, strict: bool
    ) -> Iterator[Finding]:
        node = self._node
        own = {node.id: world.place(node)._replace(schema=f"{self._schema}_{scene.name}")}
        for inputs in (*stages, {}):
            world = replace(world, places={**self._inputs.places, **inputs, **own})
            if failed := self._failure(world, f"{scene.told}, a run"):
                yield failed
                return
        change = compared(self._stage, self._origins, node, reference, world.table(node))
        # A lookback says how late a row may be, and ours may be later.
        chosen = scene.is_made_up and self._increments.looks_back and change.found.delta <= 0
        if change.found.moved and not chosen:
            message = f"{scene.told}, the {node.label} ends up unlike a full build: {change}"
            data, where = {"rows": change.rows, "scene": scene.name}, self._project.locate(node)
            mild = scene.is_made_up and not strict
            yield Finding(
                "incremental_diverges", "warning" if mild else "error", message, scene.fix, data=data, **where
            )

    def _failure(self, world: World, which: str, first: Callable[[Project], None] | None = None) -> Finding | None:
        node = self._node
        self._stage.run(world, [node.id], first=first)
        if node.id in world.succeeded:
            return None
        cause = world.failures[node.id].message if node.id in world.failures else "It did not finish."
        where = self._project.locate(node)
        return Finding("next_run_fails", "error", f"{which} fails. {cause}", data={"scene": self.tried[-1]}, **where)

    def _fed(self, feed: Feed, views: dict[Place, str]) -> dict[str, Place]:
        places = {}
        for parent, column in self._arrivals.items():
            place = Place(self._inputs.place(self._node).database, f"{self._schema}_feed", f"dex_{len(views)}")
            views[place], places[parent.id] = feed(parent, column), place
        return places

    def _scenes(self) -> Iterator[_Scene]:
        if not self._arrivals:
            return
        database = self._stage.reading(*map(self._inputs.table, self._arrivals))
        lead, column = next(iter(self._arrivals.items()))
        each = (
            f"select {database.quote(by.name)} as v from {self._inputs.table(n)} as dex_table"
            for n, by in self._arrivals.items()
        )
        times = f"select distinct v from ({' union all '.join(each)}) as dex_all"
        ranked = f"ntile({_SLICES}) over (order by v) as part, row_number() over (order by v desc) as age"
        parts = database.scan(
            "select max(v), max(case when age = 2 then v end), min(v)"
            f" from (select v, {ranked} from ({times}) as dex_times where v is not null) as dex_ranked"
            " group by part order by part"
        )
        if len(parts) < 2:
            return
        ends = [self._literal(row[0], column) for row in parts]
        previous = self._literal(max(row[1] for row in parts if row[1] is not None), column)
        fix = "Have its incremental filter take whole groups and every new row, and windows read all that they need."
        yield _Scene("slices", f"Fed by `{column.name}` in {len(ends)} slices", fix, [*map(self._until, ends[:-1])])
        if not is_time(column):
            return
        keyed, updated = bool(unique_key_of(self._node)), "When a row is updated"
        if NAMED_LIKE_AN_UPDATE.search(column.name) or (keyed and NAMED_LIKE_A_LOAD.search(column.name)):
            earlier = self._changing(lambda _, by: by, ends[-1], lambda _: previous)
            yield _Scene(
                "updated",
                updated,
                "Give it a `unique_key`, and a strategy that uses it.",
                [earlier],
                self._increments.is_a_log,
            )
        elif not NAMED_LIKE_A_LOAD.search(column.name):
            fix = "Filter by the time of loading, or look back further and give it a `unique_key`."
            yield _Scene("late", "When a row arrives late", fix, [self._without(previous)], True)
            if keyed and (amount := self._amount(lead)):
                tracked = any(map(NAMED_LIKE_AN_UPDATE.search, (c.name for c in self._columns(lead) if is_time(c))))
                moment = self._literal(parts[0][2], column) if tracked else ends[-1]
                other = self._changing(lambda parent, _: amount if parent is lead else None, moment, "{} + 1".format)
                yield _Scene("updated", updated, "Filter by the time of the last update.", [other], True)

    def _until(self, end: str) -> Feed:
        return self._where(lambda time: f"{time} <= {end}")

    def _without(self, moment: str) -> Feed:
        return self._where(lambda time: f"{time} <> {moment}")

    def _where(self, kept: Callable[[str], str]) -> Feed:
        def feed(parent: Node, column: Column) -> str:
            time = self._project.database.quote(column.name)
            return f"select * from {self._inputs.table(parent)} as dex_table where {time} is null or {kept(time)}"

        return feed

    def _changing(self, which: Callable[[Node, Column], Column | None], moment: str, to: Callable[[str], str]) -> Feed:
        """The rows of one moment, as an earlier version with another value in one column."""
        quote = self._project.database.quote

        def feed(parent: Node, by: Column) -> str:
            def value(column: Column) -> str:
                name = quote(column.name)
                other = f"case when {quote(by.name)} = {moment} then {to(name)} else {name} end as {name}"
                return other if column == which(parent, by) else name

            return (
                f"select {', '.join(map(value, self._columns(parent)))} from {self._inputs.table(parent)} as dex_table"
            )

        return feed

    def _amount(self, parent: Node) -> Column | None:
        """A number that the model reads, and that identifies no row."""
        origins, key = self._origins, unique_key_of(self._node)

        def feeding(names: Iterator[str]) -> set[str]:
            return {name.lower() for each in names for _, name, _ in origins.made_from(self._node, each)}

        read = feeding(column.name for column in self._columns(self._node)) - feeding(iter(key))
        numbers = (each for each in self._columns(parent) if family(each.type) in ("number", "float"))
        return next(
            (each for each in numbers if each.name.lower() in read and not NAMED_LIKE_A_KEY.search(each.name)), None
        )

    def _columns(self, node: Node) -> tuple[Column, ...]:
        return self._project.columns(node) or ()

    def _literal(self, value: object, column: Column) -> str:
        return f"cast({self._project.database.literal(str(value))} as {column.type})"
