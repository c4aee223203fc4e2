"""The project's definitions as a baseline stores them: the same on every checkout and target."""

import json
from hashlib import sha256
from typing import Any

from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Node
from dbt_dex.drift.baseline import Definitions, LayerState
from dbt_dex.engine.project import Project
from dbt_dex.files.inputs import read_leniently
from dbt_dex.privacy import is_secret_variable, without_secrets
from dbt_dex.semantic.model import Layer

_DECIDING_ROWS = (
    *("materialized", "unique_key", "incremental_strategy", "incremental_predicates", "event_time"),
    *("strategy", "updated_at", "check_cols", "hard_deletes"),
)


def key_of(project: Project, node: Node) -> str:
    """A name that outlasts a move of the file, a rename of the project and a change of target."""
    return f"{node.kind}:{'' if node.package == project.name else f'{node.package}.'}{node.name}"


def definitions_of(project: Project, layers: list[Layer]) -> Definitions:
    nodes = [node for node in project.nodes.values() if node.has_columns]
    return Definitions(
        models={key_of(project, node): _model(project, node) for node in nodes if node.kind in ("model", "snapshot")},
        declarations={key_of(project, node): said for node in nodes if (said := _declaration(project, node))},
        layers={layer.vendor: _layer(project, layer) for layer in layers},
    )


def _model(project: Project, node: Node) -> dict[str, Any]:
    written = node.written_config
    every = project.macros
    # By what dbt recorded, since committed baselines hold the digest.
    macros = reachable(node.macros, lambda key: every[key].macros if key in every else ())
    # dbt's own macros change with its version, which is not the project's doing.
    code = sorted(every[key].code for key in macros if key.split(".")[1] == project.name)
    return {
        "sql": _digest(node.code),
        **({"macros": _digest("".join(code))} if code else {}),
        **{name: _plain(project, written[name]) for name in _DECIDING_ROWS if written.get(name)},
    }


def _declaration(project: Project, node: Node) -> dict[str, Any]:
    columns = {f"columns.{name}.{key}": said for name, meta in node.column_meta.items() for key, said in meta.items()}
    return dict(_plain(project, {**node.dex_meta, **columns}))


def _layer(project: Project, layer: Layer) -> LayerState:
    return LayerState(
        format=layer.format,
        definitions={each.id: _plain(project, each.says) for each in layer.definitions},
        unread={path: _digest(read_leniently(project.root / path)) for path in layer.unread},
    )


def _plain(project: Project, value: Any) -> Any:
    """As JSON holds it. A setting may be made from a secret variable, and the baseline is committed."""
    secrets = [text for name, text in project.env_vars.items() if is_secret_variable(name)]

    def masked(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: masked(inner) for key, inner in part.items()}
        if isinstance(part, list):
            return list(map(masked, part))
        return without_secrets(part, secrets) if isinstance(part, str) else part

    return masked(json.loads(json.dumps(value, default=str)))


def _digest(text: str) -> str:
    """Git may check a file out with other line ends."""
    return sha256(text.removeprefix("\ufeff").replace("\r\n", "\n").strip().encode()).hexdigest()[:16]
