"""The pieces of work that several benchmarks time on a generated project."""

import json
from itertools import count
from pathlib import Path

MODEL, STAGING, COLUMN = "fct_d000_orders", "stg_d000_orders", "status"
BUILD = ("build", "--select", MODEL)
REFERENCES = ("transform", "references", f"{STAGING}.{COLUMN}")
RENAME = ("transform", "rename", "column", f"{STAGING}.{COLUMN}", "state")
_EDITED = f"models/staging/d000/{STAGING}.sql"
_serial = count()


def new_plan(project: Path) -> tuple[str | Path, ...]:
    """Adds a column at the root of the graph: another each time, so that no cache has seen the edit."""
    added = f"    {COLUMN},\n    id + 1 as added_{next(_serial)},\n"
    content = (project / _EDITED).read_text().replace(f"    {COLUMN},\n", added)
    payload = project.parent / "edits.json"
    payload.write_text(json.dumps({"edits": [{"path": _EDITED, "kind": "model_sql", "content": content}]}))
    return "transform", "plan", "bench", "--edits-file", payload
