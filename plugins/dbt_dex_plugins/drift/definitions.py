"""Finds models, declarations and semantic definitions that differ from the baseline's."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dbt_dex import Finding, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Drift, Layer
    from dbt_dex.base.findings import Severity

_ACCEPT = "If that is meant, accept it: dbt-dex maintain snapshot --project-only"
Said = Mapping[str, Mapping[str, Any]]


@hookimpl
def dex_drift(drift: Drift) -> Iterator[Finding]:
    if "semantic" not in drift.axes:
        return
    before, after = drift.baseline.project, drift.definitions
    for key, verb, fields in _differences(before.models, after.models):
        if drift.is_wanted(key):
            what = (
                f"changed its {' and '.join('SQL' if name == 'sql' else name for name in fields)}"
                if fields
                else f"was {verb}"
            )
            message = f"The {_label(key)} {what}."
            yield _about(
                drift, f"model_{verb}", key, message, **({"field": fields[0], "fields": fields} if fields else {})
            )
    # A declaration that came or went with its model is no news.
    models = before.models.keys() ^ after.models.keys()
    for key, verb, fields in _differences(before.declarations, after.declarations):
        for field in (fields or [""]) if drift.is_wanted(key) and key not in models else ():
            change = _change(field, before.declarations.get(key, {}), after.declarations.get(key, {}))
            message = f"The declaration of the {_label(key)} {change.pop('text', f'was {verb}')}."
            column = field.split(".")[1] if field.startswith("columns.") else None
            yield _about(drift, f"declaration_{verb}", key, message, column=column, **change)
    if before.layers and after.layers and not before.layers.keys() & after.layers.keys():
        message = f"The semantic layer was {', '.join(before.layers)} and is now {', '.join(after.layers)}."
        yield _plain("semantic_vendor_changed", f"{message} Its definitions were not compared.")
    else:
        for vendor in sorted({*before.layers, *after.layers}):
            layer = next((each for each in drift.layers if each.vendor == vendor), None)
            part = drift.part_of(layer) if layer else None
            if part or not drift.chosen:
                yield from (found for found in _layer(drift, vendor, layer) if part is None or _concerns(found, part))


def _concerns(finding: Finding, part: set[str]) -> bool:
    """A field that was removed is no longer in the layer, and is known by its dataset."""
    key = finding.data.get("definition")
    return not key or key in part or key.replace("field:", "dataset:", 1).rpartition(".")[0] in part


def _layer(drift: Drift, vendor: str, layer: Layer | None) -> Iterator[Finding]:
    before, after = drift.baseline.project.layers.get(vendor), drift.definitions.layers.get(vendor)
    if before and after and before.format != after.format:
        message = f"The {vendor} layer's format was {before.format} and is now {after.format}."
        yield _plain("semantic_format_changed", f"{message} Its definitions were not compared.")
        return
    old_files, new_files = (side.unread if side else {} for side in (before, after))
    for path in sorted(path for path in {*old_files, *new_files} if old_files.get(path) != new_files.get(path)):
        message = "This file changed, and since it cannot be read, how is unknown."
        yield replace(_plain("compiled_only_changed", message), path=path)
    old, new = (side.definitions if side else {} for side in (before, after))
    defined = {each.id: each for each in layer.definitions} if layer else {}
    for key, verb, fields in _differences(old, new):
        # What is missing may stand in a file that could be read before and cannot now.
        if verb == "removed" and new_files.keys() - old_files.keys():
            continue
        for field in fields or [""]:
            change = _change(field, old.get(key, {}), new.get(key, {}))
            message = f"The {vendor} {_label(key)} {change.pop('text', f'was {verb}')}."
            own = [key.partition(":")[2]] if verb == "removed" and key.startswith("metric:") else []
            metrics = drift.metrics_on(vendor, key) or own
            found = _plain(f"definition_{verb}", message, definition=key, impacted_metrics=metrics, **change)
            yield replace(found, path=defined[key].path, line=defined[key].line) if key in defined else found


def _differences(before: Said, after: Said) -> Iterator[tuple[str, str, list[str]]]:
    for key in sorted({*before, *after}):
        old, new = before.get(key), after.get(key)
        if old is None or new is None:
            yield key, "added" if old is None else "removed", []
        elif old != new:
            yield key, "changed", sorted(field for field in {*old, *new} if old.get(field) != new.get(field))


def _change(field: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    if not field:
        return {}
    was, now = before.get(field), after.get(field)
    shown = ["nothing" if value is None else json.dumps(value, ensure_ascii=False)[:120] for value in (was, now)]
    return {"field": field, "before": was, "after": now, "text": f"changed `{field}` from {shown[0]} to {shown[1]}"}


def _label(key: str) -> str:
    return "{} `{}`".format(*key.split(":", 1))


def _about(drift: Drift, code: str, key: str, message: str, **data: Any) -> Finding:
    severity: Severity = "info" if code.endswith("_added") else "warning"
    return drift.finding("semantic", code, severity, drift.nodes.get(key), message, _ACCEPT, **data)


def _plain(code: str, message: str, **data: Any) -> Finding:
    data = {"axis": "semantic", "impacted_models": [], "impacted_metrics": [], **data}
    return Finding(code, "info" if code.endswith("_added") else "warning", message, _ACCEPT, data=data)
