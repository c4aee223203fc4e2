"""Judges, before dbt 2 starts, all that it will send. Where that cannot be known, it raises `NeedsTheGate`.

dbt's own macros write only to the selected nodes' relations. So what is left to judge is what those writes reach, the
hooks, and any other code of the project that is more than a select.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.nodes import Macro, Node, Place
from dbt_dex.engine.binding.results import Stop
from dbt_dex.engine.drivers.program import NeedsTheGate
from dbt_dex.engine.drivers.program.manifest import Manifest
from dbt_dex.engine.drivers.program.reading import OF_THE_COMMAND, Reader
from dbt_dex.engine.macro_calls import called_as
from dbt_dex.engine.project import Invocation, Project
from dbt_dex.engine.throwaway import FIXED_PLACES
from dbt_dex.sql.effects import Effects, read_effects

_HOOKS = ("pre-hook", "post-hook", "pre_hook", "post_hook", "sql_header")
_NO_SQL = {*_HOOKS, "meta", "docs", "tags", "grants", "description", "alias", "schema", "database", "labels"}
_NAMING = re.compile(r"generate_\w+_name")
_SHAPING_SELECTS = re.compile(r"ref|source|test_\w+|get_where_subquery|collect_freshness\w*")
_PLAIN = ("table", "view", "incremental", "ephemeral", "seed", "snapshot", "test", "unit", "function", "analysis")
_REFRESHED = ("materialized_view", "dynamic_table", "streaming_table")
# After one of these, a later write may reach what the catalog does not show yet.
_TIES_RELATIONS = re.compile(r"(?i)\b(trigger|rule|inherits?|partition\s+of|attach|references)\b")


class Foresight:
    def __init__(self, invocation: Invocation, project: Project, manifest: Manifest, selected: Collection[str]) -> None:
        self._invocation, self._project, self._manifest, self._selected = invocation, project, manifest, selected
        self._gate, self._dialect = project.gate, project.database.warehouse.dialect
        packages = project.packages - {key.split(".")[1] for key in project.macro_calls.built_in}
        self._own = {key: macro for key, macro in manifest.macros.items() if macro.package in packages}
        calls = (lambda _: False) if invocation.read_only else self._gate.may_call_stored_code
        self._reader = Reader(manifest.macros, set(self._own), _variables(project), calls)

    def findings(self, inline: str | None) -> list[Finding]:
        manifest, found = self._manifest, list[Finding]()
        self._require_dbts_own_macros()
        if inline is not None:
            self._require_only_reading("--inline", None, [inline], opens=True)
        for key in manifest.compiled_for(self._selected):
            found += self._of_code(key)
        hooks = [key for key, entry in manifest.entries.items() if entry["resource_type"] == "operation"]
        for key in (key for key in hooks if manifest.entries[key]["package_name"] != "dbt_dex"):
            found += self._of_hook(key, "hook", manifest.entries[key]["raw_code"])
        for key in sorted(self._selected):
            config = manifest.config(key)
            for name in _HOOKS if not self._invocation.read_only else _HOOKS[-1:]:
                for code in _strings(config.get(name)):
                    found += self._of_hook(key, name, code)
        if not (self._invocation.read_only or has_errors(found)):
            self._require_harmless_builds()
        return list({(each.code, each.message): each for each in found}.values())

    def _require_dbts_own_macros(self) -> None:
        """A project's macro replaces dbt's of the same name, wherever dbt calls that."""
        built_in = [macro for key, macro in self._manifest.macros.items() if key not in self._own]
        names = {name for macro in built_in for name in called_as(macro.name)} | {"ref", "source"}
        helpers = {name for macro in built_in if "utils" in macro.path for name in called_as(macro.name)}
        orders = (each["search_order"] for each in self._project.dispatch if each["macro_namespace"] == "dbt")
        dispatched = {name for order in orders for name in order}
        for macro in self._own.values():
            replaced = called_as(macro.name) & names if macro.package in (self._project.name, *dispatched) else set()
            if _NAMING.fullmatch(macro.name.rpartition("__")[2]):
                if self._reader.read(macro.code).varies & OF_THE_COMMAND:
                    raise NeedsTheGate(f"`{macro.name}` goes by the command, which the manifest does not")
            elif not replaced or is_our_statement(macro) or macro.name.startswith("materialization_"):
                continue
            elif not (replaced & helpers or any(map(_SHAPING_SELECTS.fullmatch, replaced))):
                raise NeedsTheGate(f"the macro `{macro.name}` replaces one of dbt's own")
            self._require_only_reading(f"the macro `{macro.name}`", None, [macro.code])

    def _of_code(self, key: str) -> list[Finding]:
        entry, config, node = self._manifest.entries[key], self._manifest.config(key), self._manifest.known(key)
        label = self._label(key)
        if key in self._selected and not self._invocation.read_only:
            self._require_plain(label, config)
        if entry.get("language") == "python":
            self._require_only_reading(label, None, _phrases({k: config[k] for k in config.keys() - _NO_SQL}))
            runs = key in self._selected and not self._invocation.read_only
            return self._gate.judge("-- python", Effects(opaque=["a Python model"]), key, follow=False) if runs else []
        settings = {name: value for name, value in config.items() if name not in _NO_SQL}
        parts = [settings, (entry.get("test_metadata") or {}).get("kwargs"), entry.get("overrides")]
        parts += [[each.get("rows") for each in entry.get("given") or () if each.get("format") == "sql"]]
        self._require_only_reading(label, None, _phrases(parts))
        if code := entry.get("raw_code"):
            shown = self._invocation.command == "show" and key in self._selected
            self._require_only_reading(label, node, [code], opens=shown)
        elif entry["resource_type"] in ("model", "snapshot", "test"):
            raise NeedsTheGate(f"dbt 2's manifest lacks the code of {label}")
        return []

    def _require_plain(self, label: str, config: Mapping[str, Any]) -> None:
        kind, strategies = config.get("materialized"), (config.get("incremental_strategy"), config.get("strategy"))
        custom = (
            f"materialization_{kind}_",
            f"get_incremental_{strategies[0]}_sql",
            f"snapshot_{strategies[1]}_strategy",
        )
        if kind not in (*_PLAIN, *_REFRESHED, None) or any(
            macro.name.startswith(custom) for macro in self._own.values()
        ):
            raise NeedsTheGate(f"{label} is built by a materialization or a strategy that may write elsewhere")
        if name := next((name for name in (*FIXED_PLACES, "properties") if config.get(name)), None):
            raise NeedsTheGate(f"{label} has `{name}`, and so may write outside its schema")

    def _require_only_reading(self, label: str, node: Node | None, texts: list[str], *, opens: bool = False) -> None:
        """With a `node`, its one text is rendered if it looks as if it wrote. `opens`: dbt puts nothing before it."""
        reading = self._reader.read(*texts)
        if reading.blind:
            raise NeedsTheGate(f"{label} {reading.blind}")
        if reading.configured_by_command:
            raise NeedsTheGate(f"the config of {label} goes by the command")
        if opens and not re.match(r"(?i)[\s(]*(select|with|from|values)\b", reading.words) and not node:
            raise NeedsTheGate(f"{label} may be no select")
        if not self._reader.may_write(*texts):
            return
        if not node or reading.queries:
            raise NeedsTheGate(f"{label} may write as it is compiled or run")
        for sql in self._rendered(label, node, texts[0], whole=True):
            effects = read_effects(sql, self._dialect)
            if not effects.read_only or self._gate.judge(sql, effects, node.id, follow=True):
                raise NeedsTheGate(f"{label} is more than a select")

    def _of_hook(self, key: str, kind: str, code: str) -> Iterator[Finding]:
        label = self._label(key) if kind == "hook" else f"a `{kind}` of {self._label(key)}"
        reading, node = self._reader.read(code), self._manifest.known(key)
        if reading.blind or reading.queries:
            raise NeedsTheGate(f"{label} {reading.blind or 'runs queries to make its SQL'}")
        if (reading.varies or reading.unlike) and not (reading.emits or self._reader.may_write(code)):
            return
        if not node:
            raise NeedsTheGate(f"only dbt 2 knows {label}")
        if reading.refs and self._may_defer and any(each.id not in self._selected for each in self._refable(node)):
            raise NeedsTheGate(f"{label} names a node that may be deferred")
        for sql in self._rendered(label, node, code):
            effects = read_effects(sql, self._dialect)
            findings = self._gate.judge(sql, effects, node.id, follow=True)
            if has_errors(findings) and self._invocation.read_only:
                raise NeedsTheGate(f"{label} writes, and dbt 2 would run it even for `{self._invocation.command}`")
            if not has_errors(findings) and (why := self._changes_reach(sql, effects, node)):
                raise NeedsTheGate(f"{label} {why}")
            yield from findings

    def _refable(self, node: Node) -> list[Node]:
        return [parent for parent in self._project.parents(node) if parent.kind != "source"]

    @cached_property
    def _may_defer(self) -> bool:
        """dbt 2 needs no `--defer` for that, and gets a state from the dbt platform by itself."""
        project = self._project
        return bool(project.dbt_config.dbt_cloud) or any(map(project.flag, ("defer", "state", "defer_state")))

    def _changes_reach(self, sql: str, effects: Effects, node: Node) -> str | None:
        if effects.search_path or effects.attached:
            return "changes what later names mean"
        if effects.views or effects.renames or (effects.writes and _TIES_RELATIONS.search(sql)):
            return "changes what later writes reach"
        changed = [write.relation for write in self._gate.names.targets(effects, node.id)[0] if write.changes_rows]
        if any(relation.overlaps(view) for relation in changed for view in self._views):
            return "writes through a view that this run builds"
        return None

    def _rendered(self, label: str, node: Node, code: str, *, whole: bool = False) -> set[str]:
        """By dbt 1, both as a first run and as a later one has it."""
        project, reading = self._project, self._reader.read(code)
        if "{" not in code:
            return {code}
        if varying := sorted(reading.varies - {"is_incremental"}):
            raise NeedsTheGate(f"{label} may write, and what it sends depends on `{varying[0]}`")
        if reading.unlike:
            raise NeedsTheGate(f"{label} may write, and dbt 1 may render its `{reading.unlike}` otherwise")
        theirs = (self._own[key] for key in reading.named & self._own.keys())
        ours = project.macro_calls.code
        if any(ours.get(f"macro.{each.package}.{each.name}", "").split() != each.code.split() for each in theirs):
            raise NeedsTheGate(f"{label} may write, through a macro that dbt 1 reads otherwise")
        states: list[dict[Any, Node]] = [{}]
        if reading.varies and node.materialized == "incremental":
            if not project.bind(node).columns:
                raise NeedsTheGate(f"{label} may write, and cannot be rendered as a later run has it")
            states.append({project.name_in_sql(node): node})
        try:
            rendered = (project.binder.steps.render(node, inputs, code, batched=not whole) for inputs in states)
            return {sql.strip() for sql in rendered} - {""}
        except Stop:
            raise NeedsTheGate(f"{label} cannot be rendered beforehand") from None

    def _require_harmless_builds(self) -> None:
        """dbt drops or fills a node's relation, which may reach others. The gate knows which of the two it does."""
        project, manifest, database = self._project, self._manifest, self._project.database
        nodes = [node for key in self._selected if (node := manifest.known(key)) and node.has_columns and node.relation]
        statements = {}
        for node in map(project.nodes.__getitem__, database.catalog(nodes)):
            keeps_rows = node.materialized in ("incremental", "snapshot", "seed")
            fills = f"; truncate {node.relation_name}; delete from {node.relation_name}" if keeps_rows else ""
            statements[node.id] = f"drop table {node.relation_name} cascade{fills}"
        for key in self._selected:
            if place := self._also_built(key):
                statements[key] = f"drop table {self._name(place)} cascade; {statements.get(key, '')}"
        for key, sql in statements.items():
            if has_errors(self._gate.judge(sql, read_effects(sql, self._dialect), key, follow=True)):
                raise NeedsTheGate(f"building {self._label(key)} may reach a relation that is guarded")

    def _also_built(self, key: str) -> Place | None:
        """The table of a test's failures, or the view that points to a model's latest version."""
        entry, config, place = self._manifest.entries[key], self._manifest.config(key), self._manifest.place(key)
        if entry["resource_type"] == "test":
            return place if config.get("store_failures") or self._project.flag("store_failures") else None
        pointer = config.get("latest_version_pointer") or {}
        if entry.get("version") is None or pointer.get("enabled") is False:
            return None
        return place._replace(name=pointer.get("alias") or entry["name"])

    def _name(self, place: Place) -> str:
        return ".".join(self._project.database.quote(part) for part in place if part)

    def _label(self, key: str) -> str:
        entry = self._manifest.entries[key]
        return f"the {entry['resource_type'].replace('operation', 'hook').replace('_', ' ')} `{entry['name']}`"

    @cached_property
    def _views(self) -> list[Any]:
        nodes = filter(None, map(self._manifest.known, self._selected))
        return [node.relation for node in nodes if node.materialized == "view" and node.relation]


def is_our_statement(macro: Macro) -> bool:
    return "".join(macro.code.split()).endswith("{{dbt_dex.capped_statement(caller,*varargs,**kwargs)}}{%endmacro%}")


def _variables(project: Project) -> dict[str, str]:
    """Each var with all the values that any package or the command gives it."""
    found: dict[str, list[str]] = {}
    scopes = [each.vars.to_dict() for each in project.dbt_config.dependencies.values()]
    scopes += [value for scope in scopes for value in scope.values() if isinstance(value, dict)]
    for scope in (*scopes, project.cli_vars):
        for name, value in scope.items():
            found.setdefault(str(name), []).extend(_strings(value))
    return {name: "\n,".join(texts) for name, texts in found.items()}


def _phrases(value: Any) -> list[str]:
    """A single word, such as the strategy `merge`, is no statement."""
    return [text for text in _strings(value) if not re.fullmatch(r"[\w+]+", text)]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(each)
