"""What dbt 1 is given in place of a file of code that only dbt 2 can load. None of it can run."""

from collections.abc import Sequence
from typing import Any

import jinja2
from dbt.artifacts.resources import Hook
from dbt.contracts.files import FileHash
from dbt_common.clients.jinja import extract_toplevel_blocks, get_environment

from dbt_dex.engine.parsing.dbt_2_reading import Resource

_REFUSAL = "{% if execute %}{{ exceptions.raise_compiler_error('Only dbt 2 can compile this.') }}{% endif %}"
# Where it is built, and what dbt 1 wants of a snapshot.
PLACING = tuple(
    "materialized database schema alias tags target_database target_schema strategy unique_key updated_at"
    " check_cols".split()
)


def for_nodes(nodes: Sequence[Resource]) -> str:
    """Of one file."""
    if nodes[0].get("language") == "python":
        return "def model(dbt, session):\n    raise NotImplementedError\n    return None\n"
    return "\n".join(map(_for_node, nodes))


def _for_node(node: Resource) -> str:
    kind, config = node["resource_type"], node["config"]
    kept = {key: value for key, value in config.items() if key in PLACING and value} | {"enabled": True}
    code = f"{{{{ config({kept!r}) }}}}{_REFUSAL}"
    return f"{{% snapshot {node['name']} %}}{code}{{% endsnapshot %}}" if kind == "snapshot" else code


def restore(ours: Any, theirs: Resource) -> None:
    """Give dbt 1's node of a stand-in the real code and hooks: an edit to them must show, and the guard reads them."""
    ours.raw_code, config = str(theirs.get("raw_code") or "").strip(), theirs["config"]
    ours.checksum = FileHash.from_contents(ours.raw_code or theirs["checksum"]["checksum"])
    for when in ("pre", "post") if hasattr(ours.config, "pre_hook") else ():
        hooks = config.get(f"{when}-hook") or config.get(f"{when}_hook") or ()
        setattr(ours.config, f"{when}_hook", [Hook(hook["sql"], hook.get("transaction", True)) for hook in hooks])
    if config.get("sql_header"):
        ours.config["sql_header"] = config["sql_header"]


def for_macros(macros: Sequence[Resource]) -> tuple[str, dict[str, str]]:
    """Of one file. Also the real code of those that dbt 1 cannot read, by id."""
    lost = {macro["unique_id"]: macro["macro_sql"] for macro in macros if not _is_one_macro(macro["macro_sql"])}
    texts = (
        # Naming these three makes it take any arguments.
        f"{{% macro {macro['name']}() %}}{{% set _ = [varargs, kwargs, caller] %}}{_REFUSAL}{{% endmacro %}}"
        if macro["unique_id"] in lost
        else macro["macro_sql"]
        for macro in macros
    )
    return "\n".join(texts), lost


def _is_one_macro(code: str) -> bool:
    try:
        blocks = extract_toplevel_blocks(code, {"macro", "materialization", "test", "data_test"}, False)
        tree = get_environment().parse(code)
    except Exception:  # Jinja's and dbt's own.
        return False
    return len(blocks) == 1 and len(list(tree.find_all(jinja2.nodes.Macro))) == 1
