"""Which commands an agent gets, with which arguments. What is not named here is out of its reach."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Hint = Literal["reads", "plans", "destructive"]
"""Only reads; also stores a plan, which changes no project file; or may overwrite files or dev tables."""


@dataclass(frozen=True)
class Offer:
    hint: Hint
    arguments: str = ""
    """Click's names for them. `verify` is the shared flag."""
    described: Mapping[str, str] = field(default_factory=dict)
    """For arguments whose help is missing, or speaks of a terminal."""
    summary: str | None = None
    """In place of a help text that speaks of flags."""
    required: tuple[str, ...] = ()
    """Where the command would take "the latest", which may be somebody else's, or nothing at all."""
    flags: tuple[str, ...] = ()
    """Always passed."""
    layers: tuple[str, ...] = ()
    """Groups with a twin of the command, which the argument `layer` chooses."""


_NAMES = {"objects": "Models, seeds or source.table; all by default."}
_INTENT = {"intent": "What the change is for, in a few words."}

OFFERED = {
    "explore map": Offer("reads", "full verify"),
    "explore profile": Offer("reads", "objects", {"objects": "Models, seeds, source.table or schema.table."}),
    "explore relationships": Offer("reads", "verify", {"verify": "Count the matches of each join."}),
    "explore query": Offer("reads", "sql limit", {"sql": "It may name models and source.table directly."}),
    "explore semantic list": Offer("reads"),
    "explore semantic query": Offer("reads", "metrics group_by where order_by limit"),
    "transform references": Offer("reads", "names kind usage"),
    "transform lineage": Offer("reads", "name upstream downstream depth", {"name": "A model, or model.column."}),
    "transform plan": Offer(
        "plans",
        "intent edits_file tables verify",
        _INTENT | {"scaffold": "Raw tables, as schema.table, to add staging models for."},
        "Check edits against dbt and the warehouse: what would break downstream, and which rows would change. "
        "Stores a plan, and writes no file until transform_apply.",
    ),
    "transform rename": Offer("plans", "kind old new"),
    "transform remove": Offer("plans", "kind name edits_file", {"edits": "Edits that remove its reads."}),
    "transform place": Offer("plans", "column targets expr explain"),
    "transform new": Offer("plans", "name layer file bridge key if_exists description", {"sql": "The select."}),
    "transform test": Offer("plans", "scaffold mutate max_mutants"),
    "transform import cdm": Offer("plans", "folder mapping"),
    "transform import metabase": Offer("plans", "file tags skip_unsupported"),
    "semantic plan": Offer(
        "plans", "intent edits_file", {"layer": "For a layer other than dbt's."}, layers=("ossie", "slayer", "cube")
    ),
    "transform plans": Offer("reads"),
    "transform show": Offer("reads", "plan_id"),
    "transform apply": Offer(
        "destructive", "plan_id", summary="Write a plan's files, all or none.", required=("plan_id",)
    ),
    "transform undo": Offer(
        "destructive", "plan_id", summary="Put back the files of a plan that you made.", required=("plan_id",)
    ),
    "transform build": Offer(
        "destructive",
        "select exclude full_refresh verify detach",
        summary="Run `dbt build` on the dev target, and report how columns and rows changed.",
        flags=("--quiet",),
    ),
    "transform deps": Offer("destructive"),
    "transform drop-table": Offer("destructive", "model", flags=("--yes",)),
    "runs list": Offer("reads", "model status limit offset"),
    "runs show": Offer(
        "reads", "run_id wait timeout", {"wait": "Wait for its end."}, "Show one run; without run_id, the latest."
    ),
    "runs cancel": Offer("destructive", "run_id", required=("run_id",)),
    "jobs list": Offer("reads"),
    "jobs models": Offer("reads", "name"),
    "jobs run": Offer("destructive", "name force_refresh detach", required=("name",)),
    "review": Offer("reads", "base verify"),
    "ci": Offer("destructive", "base fail_on"),
    "diff": Offer("reads", "model base sample"),
    "maintain verify": Offer(
        "reads",
        "objects verify",
        _NAMES,
        "Check what is built: keys, joins that multiply or lose rows, empty columns and declarations.",
    ),
    "maintain check": Offer("reads", "objects verify", _NAMES),
    "maintain reconcile": Offer(
        "plans", "axis", {"axis": "Only schema, volume, grain or semantic."}, "Plan the edits that answer drift."
    ),
    "maintain snapshot": Offer("destructive"),
    "doctor": Offer("reads"),
}

LEFT_OUT = {
    "It is a person's decision": ["demo", "mcp", "setup", "transform init", "transform discard", "transform macro"],
    "It is about deployment": ["jobs set-active", "jobs export"],
    "It says nothing that helps an agent": ["plugins", "completion", "explore diagram", "worker status", "worker stop"],
    "Another tool covers it": [
        "transform dependencies",
        *(f"maintain {axis}" for axis in ("schema", "volume", "grain", "semantic")),
        *(f"semantic {layer}{mode}" for layer in ("", "ossie ", "slayer ", "cube ") for mode in ("define", "update")),
    ],
}
