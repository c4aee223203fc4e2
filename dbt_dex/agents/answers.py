"""Shortens a JSON envelope to what an agent needs. The agent can fetch the rest with `read_more`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from dbt_dex.agents.paging import Pages

_FINE = ("success", "pass", "no-op", "satisfied")
_SEVERITIES = ("error", "warning", "info")
# What a plan's findings already say, or what is seldom wanted.
_PLAN_DETAILS = ("checked", "declarations", "row_attribution", "impact")
_OUTSIDE = "An agent reads files only in the project's folders. A person can add one: `dbt-dex mcp --allow-dir`."


def answer(tool: str, arguments: Mapping[str, Any], envelope: dict[str, Any], pages: Pages) -> dict[str, Any]:
    data, warnings = dict(envelope["data"]), list(envelope["warnings"])
    aside = {key: data.pop(key) for key in _PLAN_DETAILS if key in data} if "changed" in data else {}
    if isinstance(data.get("offer"), dict):
        data["offer"] = data["offer"] | {"flags": "verify: true"}
    if tool == "transform_build" and data.get("status") == "succeeded" and not data["nodes"]:
        warnings.append("Nothing was built: no enabled node matches the selection.")
    if tool == "explore_map" and "tables" in data:
        data["tables"] = [_outline(table) for table in data["tables"]]
    if tool == "explore_profile" and "tables" in data:
        data["tables"] = [table | {"columns": [*map(_column, table["columns"])]} for table in data["tables"]]
    if tool == "explore_semantic_list" and "layers" in data:
        aside["layers"], data["layers"] = data["layers"], [*map(_layer, data["layers"])]
    if "runs" in data:
        data["runs"] = [_filled(_run(run)) for run in data["runs"]]
    if "run_id" in data:
        data = _run(data)
    if tool in ("transform_build", "maintain_verify", "runs_show", "jobs_run", "ci"):
        data = _counting_the_fine(data, aside)
    diffs = envelope["diffs"]
    aside["diffs"] = [
        diff for diff in diffs if envelope["status"] != "needs_confirmation" and _is_known(tool, arguments, diff)
    ]
    aside = _filled(aside)
    findings = sorted(envelope["findings"], key=lambda finding: _SEVERITIES.index(finding["severity"]))
    shown = {
        "status": envelope["status"],
        "errors": envelope["errors"],
        "findings": [*map(_finding, findings)],
        "data": {key: value for key, value in data.items() if value not in (None, {})},
        "diffs": [diff for diff in diffs if diff not in aside.get("diffs", ())],
        "cost": envelope["cost"] and _filled(envelope["cost"]),
        "warnings": warnings,
        "left_out": aside and {"parts": list(aside), "cursor": pages.keep("left_out", aside)},
    }
    return pages.capped(_filled(shown))


def _counting_the_fine(data: dict[str, Any], aside: dict[str, Any]) -> dict[str, Any]:
    """List only the nodes and checks that need attention, and count the others."""
    shown = {}
    for key, value in data.items():
        if key == "verification" and isinstance(value, dict):
            shown[key] = _counting_the_fine(value, aside)
        elif value and isinstance(value, list) and all(isinstance(item, dict) and "status" in item for item in value):
            aside[key] = value
            problems = [item for item in value if item["status"] not in _FINE]
            shown[key] = _filled({**Counter(item["status"] for item in value), "attention": problems})
        else:
            shown[key] = value
    return shown


def _finding(finding: Mapping[str, Any]) -> dict[str, Any]:
    fenced = "file system operations are disabled" in finding["message"]
    return _filled({**finding, "fix": _OUTSIDE} if fenced else finding)


def _outline(table: Mapping[str, Any]) -> dict[str, Any]:
    """The warehouse map without its statistics, which explore_profile gives."""
    columns = (f"{c['name']} {c['type']}{' (personal)' if c['personal'] else ''}" for c in table.get("columns", ()))
    outline = {key: table.get(key) for key in ("name", "kind", "rows", "keys", "broken_keys")}
    return _filled(outline | {"columns": ", ".join(columns) or None})


def _layer(layer: Mapping[str, Any]) -> dict[str, Any]:
    """Only what an agent needs to query a metric and to find its definition."""
    fields: dict[str, list[str]] = {}
    for field in layer["fields"]:
        fields.setdefault(field["role"], []).append(field["name"])
    return {
        "vendor": layer["vendor"],
        "datasets": [{key: dataset[key] for key in ("name", "path", "key")} for dataset in layer["datasets"]],
        "fields": fields,
        "joins": [f"{join['left']} to {join['right']}" for join in layer["joins"]],
        "metrics": [{"name": metric["name"], "path": metric["path"], **metric["says"]} for metric in layer["metrics"]],
    }


def _run(run: Mapping[str, Any]) -> dict[str, Any]:
    """The log is dbt's own, and can quote rows: an agent is not sent there."""
    return {key: value for key, value in run.items() if key not in ("log", "pid", "admitted")}


def _column(column: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in column.items() if value or key not in ("personal", "null_rate")}


def _is_known(tool: str, arguments: Mapping[str, Any], diff: Mapping[str, Any]) -> bool:
    """Whether the agent wrote or saw this itself. A rewritten file's diff is news: it shows what was dropped."""
    edits = [edit for edit in arguments.get("edits") or () if edit["path"] == diff["path"]]
    spelled_out = bool(edits) and (diff["op"] != "update" or "old" in edits[0])
    only_sql = diff["path"].endswith(".sql") or not arguments.get("declarations")
    return tool in ("transform_apply", "transform_undo") or (spelled_out and only_sql)


def _filled(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value not in (None, [], {})}
