"""The HTML report: one file, which loads nothing. The project's text reaches it only as JSON."""

import json
from base64 import b64encode
from dataclasses import asdict
from hashlib import sha256
from html import escape
from importlib.resources import files
from math import isfinite
from string import Template
from typing import Any

from dbt_dex.base.version import __version__
from dbt_dex.reports.digest import CLASSES, FAILED, Digest, name_of
from dbt_dex.reports.masking import visible

_STYLES = [f"{name}.css" for name in "page controls graph charts diffs".split()]
_SCRIPTS = [f"{name}.js" for name in "dom lineage layout stage cards search graph charts diffs sections page".split()]


def page(digest: Digest) -> bytes:
    style, script = ("\n".join(map(_source, names)) for names in (_STYLES, _SCRIPTS))
    data = json.dumps(_data(digest), separators=(",", ":"), default=str).replace("<", "\\u003c")
    html = Template(_source("page.html")).substitute(
        title=escape(visible(f"{digest.verdict.headline} · {digest.title}")),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=data,
    )
    return html.encode()


def _source(name: str) -> str:
    return files("dbt_dex.reports").joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"sha256-{b64encode(sha256(text.encode()).digest()).decode()}"


def _data(digest: Digest) -> dict[str, Any]:
    report = digest.report
    planned = report.data.get("columns") if report.graph else None
    return {
        "version": __version__,
        "command": digest.command,
        "verdict": asdict(digest.verdict),
        "facts": digest.facts,
        "errors": report.errors,
        "limits": report.warnings,
        "output": digest.output,
        "findings": [
            {**vars(finding), "data": None, "place": digest.place(finding), "breaks": finding.data.get("broken_models")}
            for finding in digest.findings
        ],
        "classes": CLASSES,
        "models": digest.models,
        "deploy": digest.deploy,
        "rows": digest.rows,
        "unmeasured": digest.unmeasured,
        "metrics": [{key: _finite(value) for key, value in metric.items()} for metric in digest.metrics],
        "results": [
            {**result, "name": name_of(result["node"]), "failed": result["status"] in FAILED}
            for result in digest.results
        ],
        "checks": [{**check, "name": name_of(check["node"])} for check in digest.checks],
        "cost": {"facts": digest.cost, **{key: _finite((report.cost or {}).get(key)) for key in ("spent", "budget")}},
        "folder": digest.folder,
        "diffs": [asdict(diff) for diff in report.diffs],
        "graph": report.graph or [],
        "reshaped": planned if isinstance(planned, dict) else {},
        "impact": report.data.get("impact") or {},
    }


def _finite(value: Any) -> Any:
    """JSON has no word for infinity."""
    return str(value) if isinstance(value, float) and not isfinite(value) else value
