"""What dbt 1 is given in place of YAML that only dbt 2 can load: the same, with as little as possible left out."""

import re
from collections.abc import Sequence
from typing import Any

import yaml

from dbt_dex.base.errors import DexError
from dbt_dex.engine.parsing.code_stand_ins import PLACING
from dbt_dex.engine.parsing.dbt_2_reading import Resource
from dbt_dex.files.inputs import load_yaml_mapping

_ENTRY = re.compile(r"""@ (\w+): \{'name': ['"](.+?)['"][,}]""")
_ABOUT_METRICS = re.compile(r"(?i)\bmetrics?\b|saved.quer|semantic")
_NODES = ("models", "seeds", "snapshots", "analyses")
_OTHER_CONFIGS = ("enabled", "access", "group", "pre_hook", "post_hook", "pre-hook", "post-hook", "sql_header")


class ReducedYaml:
    """Each method leaves out more, and says whether there was any more."""

    def __init__(self, text: str, sources: Sequence[Resource]) -> None:
        """`sources` are those that dbt 2 finds in the file."""
        self._sources = sources
        self.left_out: list[Any] = []
        self.stripped: set[str] | None = set()
        """The names of the nodes and sources whose entries lost something. `None` is all of the file's."""
        self.lost_metrics = False
        try:
            self._content = load_yaml_mapping(text, "it")
        except DexError:
            names = dict.fromkeys(source["source_name"] for source in sources)
            self._content = {"sources": [self._source(name) for name in names]}
            self.left_out, self.stripped = [text], None

    @property
    def text(self) -> str:
        return yaml.safe_dump(self._content, sort_keys=False)

    def without_empty_sections(self) -> bool:
        return self._become({key: value for key, value in self._content.items() if value is not None})

    def without_newer_metrics(self) -> bool:
        return any("type_params" not in entry for entry in self._entries("metrics")) and self._without_metrics()

    def without_cause_of(self, message: str) -> bool:
        named = _ENTRY.search(message)
        if named and named[1] not in ("metrics", "saved_queries") and self._strip(named[1], named[2]):
            return True
        if _ABOUT_METRICS.search(message) and self._without_metrics():
            return True
        # What hangs on a node goes before any node's own entry does.
        for sections in ([key for key in self._content if key not in (*_NODES, "sources")], list(self._content)):
            if sum(self._strip(section) for section in sections):
                return True
        return False

    def _without_metrics(self) -> bool:
        kept = {key: value for key, value in self._content.items() if key not in ("metrics", "saved_queries")}
        if exposures := self._entries("exposures"):
            kept["exposures"] = [
                each | {"depends_on": [call for call in each["depends_on"] if "metric(" not in str(call)]}
                if each.get("depends_on")
                else each
                for each in exposures
            ]
        reduced = self._become(kept)
        self.lost_metrics |= reduced
        return reduced

    def _strip(self, section: str, name: str | None = None) -> bool:
        """Of a node's entry only what places it stays. Any other entry goes."""
        if not (entries := self._entries(section)) or section == "groups":
            return False
        kept = []
        for entry in entries:
            bare = self._bare(section, entry) if name in (None, entry.get("name")) else entry
            kept += [bare] if bare else []
            if bare != entry:
                self.left_out.append(entry)
                if bare and self.stripped is not None:
                    self.stripped.add(str(entry.get("name")))
        return self._become(self._content | {section: kept})

    def _bare(self, section: str, entry: dict[str, Any]) -> dict[str, Any] | None:
        if section == "sources":
            return self._source(str(entry.get("name")))
        if section not in _NODES:
            return None
        bare = _only(entry, "name", "access", "relation", "latest_version")
        if config := _only(entry.get("config"), *PLACING, *_OTHER_CONFIGS):
            bare["config"] = config
        if isinstance(entry.get("versions"), list):
            bare["versions"] = [_only(version, "v", "defined_in") for version in entry["versions"]]
        return bare

    def _source(self, name: str) -> dict[str, Any]:
        tables = [source for source in self._sources if source["source_name"] == name]
        place = _only(next(iter(tables), None), "database", "schema")
        return {"name": name, **place, "tables": [_only(table, "name", "identifier") for table in tables]}

    def _entries(self, section: str) -> list[dict[str, Any]]:
        listed = self._content.get(section)
        return [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []

    def _become(self, content: dict[str, Any]) -> bool:
        differs, self._content = content != self._content, content
        return differs


def _only(mapping: Any, *keys: str) -> dict[str, Any]:
    return {key: mapping[key] for key in keys if mapping.get(key) is not None} if isinstance(mapping, dict) else {}
