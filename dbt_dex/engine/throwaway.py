"""Has dbt build a parsed project in temporary schemas, and drops them afterwards."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from dbt.adapters.factory import FACTORY
from dbt.artifacts.schemas.results import NodeStatus

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node, Place
from dbt_dex.engine.gate import Refused
from dbt_dex.engine.patches import declared
from dbt_dex.engine.project import Project
from dbt_dex.engine.session import release_files
from dbt_dex.engine.warehouse.listing import Listing

# With these, a model writes to the same path or dataset whatever its schema is.
FIXED_PLACES = ("location", "location_root", "external_location", "grant_access_to")


class Only:
    """Exactly these nodes, in place of what a command's arguments select."""

    def __init__(self, project: Project, ids: Collection[str]) -> None:
        self.ids = set(ids)
        sources = {key: [each for each in project.parents(project.nodes[key]) if each.kind == "source"] for key in ids}
        seeds = {key: [seed.id for each in found for seed in project.inputs(each)] for key, found in sources.items()}
        self.seeds_first = {key: found for key, found in seeds.items() if found}
        """The seeds that each must wait for. dbt does not know that a seed loads a source."""


@contextmanager
def selecting_only(only: Only) -> Iterator[None]:
    """Inside, that is what dbt 1 selects."""

    def ordered(load: Any, context: Any, *args: Any, **kwargs: Any) -> None:
        load(context, *args, **kwargs)
        for key, seeds in only.seeds_first.items():
            waits_for = context.obj["manifest"].expect(key).depends_on.nodes
            waits_for += [seed for seed in seeds if seed not in waits_for]

    with (
        declared.SETUP_MANIFEST.applied(lambda load: partial(ordered, load)),
        # No selector names one node only: a model's name also selects a folder of that name.
        declared.SELECT_NODES.applied(lambda _: lambda *_, **__: (set(only.ids), set())),
    ):
        yield


@contextmanager
def building_only(project: Project, ids: Collection[str], target_schema: str) -> Iterator[None]:
    """Inside, `dbt build` parses nothing and runs exactly these nodes, and a failed test skips none of them."""
    for node in project.nodes.values():
        _make_ready(node, node.id in ids)

    def retargeted(load: Any, context: Any, *args: Any, **kwargs: Any) -> None:
        context.obj["manifest"], config = project.manifest, context.obj["runtime_config"]
        config.load_dependencies()
        # Hooks put their functions and logs in `target.schema`.
        target = {**config.to_target_dict(), "schema": target_schema}
        target |= {"dataset": target_schema} if "dataset" in target else {}
        declared.TARGET.install(lambda _: target.copy, config)
        load(context, *args, **kwargs)

    with (
        declared.SETUP_MANIFEST.applied(lambda load: partial(retargeted, load)),
        selecting_only(Only(project, ids)),
        declared.TEST_EDGES.applied(lambda _: lambda *_, **__: None),
        declared.BLOCKING_STATUSES.applied(lambda usual: [status for status in usual if status != NodeStatus.Fail]),
    ):
        yield


def _make_ready(node: Node, selected: bool) -> None:
    resource = node.dbt
    if getattr(resource, "compiled", False):
        # dbt writes ephemeral parents into a node only once.
        resource.compiled, resource.extra_ctes_injected, resource.extra_ctes = False, False, []
    if selected and node.has_columns:
        extra = resource.config.extra
        for settings in (extra, extra.get("properties")):
            for key in FIXED_PLACES if isinstance(settings, dict) else ():
                settings.pop(key, None)
        if node.materialized == "external":
            resource.config.materialized = "table"


def pass_over(project: Project, code: str) -> None:
    """Skip a statement that is refused only with this finding, and let its node continue."""

    def passing_over(execute: Any, sql: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return execute(sql, *args, **kwargs)
        except Refused as refusal:
            if {finding.code for finding in refusal.findings} != {code}:
                raise
            return execute("select 1 as left_out", *args, **kwargs)

    declared.EXECUTE.install(lambda execute: partial(passing_over, execute), project.database.adapter.connections)


def create_schema(project: Project, name: str) -> None:
    database = project.database
    with database.querying():
        database.adapter.create_schema(_schema(project, name, {}))


def kind_at(project: Project, place: Place) -> str | None:
    """What the warehouse has there, such as `table` or `view`."""
    with project.database.querying():
        found = project.database.adapter.get_relation(*place)
    return found and str(found.type)


def copy_table(project: Project, source: str, place: Place) -> None:
    """A clone where the warehouse has one, and else a real copy. It is never a view."""
    database, target = project.database, _made_room(project, place)
    *better, plain = database.warehouse.ways_to_copy(database, source, target)
    for statements in better:
        with suppress(QueryError):
            return send(project, *statements)
        send(project, f"drop table if exists {target}")
    return send(project, *plain)


def create_view(project: Project, place: Place, select: str) -> None:
    send(project, f"create view {_made_room(project, place)} as {project.database.rewriting.sendable(select)}")


def send(project: Project, *statements: str) -> None:
    """Within a build, on its budget."""
    adapter = project.database.adapter
    try:
        with project.database.querying(metered=True):
            for statement in statements:
                adapter.execute(statement, auto_begin=True)
            adapter.commit_if_has_connection()
    except QueryError:
        # dbt would take the transaction, which is rolled back, for open.
        if connection := adapter.connections.get_if_exists():
            connection.transaction_open = False
        raise


def _made_room(project: Project, place: Place) -> str:
    """Make its schema, and return its name in SQL."""
    create_schema(project, place.schema)
    return str(_schema(project, place.schema, {}).incorporate(path={"identifier": place.name}))


def drop_throwaways(project: Project, prefix: str) -> tuple[list[str], list[Finding]]:
    """Returns the schemas that there were, and an error if any is left."""
    try:
        made, left = _drop_schemas(project, prefix)
    except QueryError as error:
        made, left = [], {f"{prefix}*": str(error)}
    if not left:
        return made, []
    reason = " ".join(next(iter(left.values())).split()).rstrip(".")
    message = f"The throwaway schemas {', '.join(left)} could not be dropped: {reason}."
    return made, [Finding("schema_left", "error", message, "Drop them by hand.", data={"schemas": list(left)})]


def _drop_schemas(project: Project, prefix: str) -> tuple[list[str], dict[str, str]]:
    """Drop every schema of the target's database whose name starts so. Returns those, and why any is left."""
    database = project.database

    def ours() -> list[str]:
        return [name for name in Listing(database).schemas if name.lower().startswith(prefix)]

    project.activate()
    disconnect(project)
    # A cancel may have ended any session of the build, the kept one too. Under this name the login is a new one.
    database.adapter.acquire_connection("drop-throwaway-schemas")
    database._unreachable = None
    # The guards still judge each statement, since `drop_schema` is a macro that a branch can replace.
    project.gate.closed = None
    made, reasons = ours(), {}
    for name in made:
        try:
            with database.querying():
                database.adapter.drop_schema(_schema(project, name, {"schema": True}))
        except QueryError as error:
            reasons[name] = str(error)
    left = {name: reasons.get(name, "`drop_schema` did not drop it") for name in (ours() if made else ())}
    disconnect(project)
    return made, left


def step_aside(project: Project) -> None:
    """For a read-only connection, before dbt builds."""
    disconnect(project)
    project.gate.spend_anew()
    FACTORY.adapters.clear()  # The build's gate would take over any adapter that it finds there.
    release_files()


def reconnect(project: Project) -> None:
    """After that build."""
    disconnect(project)
    release_files()
    project.activate()
    project.database.forget_columns()


def disconnect(project: Project) -> None:
    """An open transaction would hold its locks on what it has read."""
    with suppress(Exception):
        project.database.adapter.cleanup_connections()


def _schema(project: Project, name: str, quoting: dict[str, bool]) -> Any:
    config = project.dbt_config
    policy = {**config.quoting, **quoting}
    return project.database.adapter.Relation.create(config.credentials.database, name, quote_policy=policy)
