"""What edits to dbt's semantic YAML define, update and remove, and whether the command that was used allows it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.engine import dbt_version
from dbt_dex.engine.semantic_rules import reads_yaml_on_models, shape_fault
from dbt_dex.semantic.dbt_names import NAMED, Names, model_files
from dbt_dex.semantic.dbt_yaml import Written

Mode = Literal["define", "update", "plan"]
_MIXED = "`semantic plan` takes new and changed names together."


class SemanticEdits:
    def __init__(self, root: Path, texts: Mapping[str, str | None]) -> None:
        """`texts` has the new text of each edited file. It is given whole, so most of its names may be untouched."""
        stored = model_files(root)
        self.after = Names({**stored, **texts})
        self._before = [(path, each) for path, each in Names(stored).written if each.kind in NAMED]
        old = {_key(each): each for _, each in self._before}
        kept = {_key(each) for _, each in self.after.written}
        named = [(path, each) for path, each in self.after.written if each.kind in NAMED]
        self.given = [(path, each) for path, each in named if path in texts]
        self._elsewhere = {_key(each): path for path, each in named if path not in texts}
        self.defined = [placed for placed in self.given if _key(placed[1]) not in old]
        self.updated = [
            (path, each) for path, each in self.given if _key(each) in old and each.content != old[_key(each)].content
        ]
        self.removed = [(path, each) for path, each in self._before if _key(each) not in kept]

    def summary(self) -> dict[str, list[dict[str, str]]]:
        groups = {"defined": self.defined, "updated": self.updated, "undefined": self.removed}
        return {
            key: [{"kind": each.kind, "name": each.name, "path": path} for path, each in group]
            for key, group in groups.items()
        }

    def findings(self, mode: Mode) -> Iterator[Finding]:
        was_here = {(path, _key(each)) for path, each in self._before}
        # With nothing new in it, a `define` can only have meant the names that are there.
        taken = (self.updated if self.defined else self.updated or self.given) if mode == "define" else []
        for path, each in self.given:
            label, at = f"The {each.kind} `{each.name}`", (path, each.line)
            if (other := self._elsewhere.get(_key(each))) and (path, _key(each)) not in was_here:
                fix = f"Choose another name, or edit {other} with `semantic update`."
                yield Finding("semantic_name_taken", "error", f"{label} is already defined in {other}.", fix, *at)
            elif (path, each) in taken:
                fix = f"Change it with `semantic update`. {_MIXED}"
                yield Finding("semantic_name_taken", "error", f"{label} already exists.", fix, *at)
            elif mode == "update" and (path, each) in self.defined:
                fix = did_you_mean(each.name, (old.name for _, old in self._before if old.kind == each.kind)) or ""
                fix = f"{fix} Add it with `semantic define`. {_MIXED}".strip()
                yield Finding("semantic_name_unknown", "error", f"{label} does not exist yet.", fix, *at)
            elif (each.kind, each.section) == ("semantic model", "models") and not reads_yaml_on_models():
                message = f"{label} is written on its model, which dbt {dbt_version()} does not read."
                fix = "Write it under `semantic_models:`, or move to dbt 1.12."
                yield Finding("semantic_invalid", "error", message, fix, *at)
        for path in dict.fromkeys(path for path, _ in self.removed):
            gone = ", ".join(f"{each.kind} `{each.name}`" for file, each in self.removed if file == path)
            message = f"This would remove the {gone}."
            fix = "An edit replaces the whole file, so keep in `content` all that should stay."
            yield Finding("semantic_removed", "error" if mode == "define" else "warning", message, fix, path)

    def misshapen(self) -> Iterator[Finding]:
        """Validate each definition against dbt's schemas, without dbt's parser."""
        for path, each in (*self.defined, *self.updated):
            stands_alone = each.section == {"saved query": "saved_queries"}.get(each.kind, f"{_key(each)[0]}s")
            if stands_alone and (fault := shape_fault(each.kind, each.content)):
                message = f"The {each.kind} `{each.name}` is not valid: {fault}."
                yield Finding("semantic_invalid", "error", message, None, path, each.line)


def _key(each: Written) -> tuple[str, str]:
    return each.kind.replace(" ", "_"), each.name
