"""Finds the tables that the project's code names without a `ref`. It goes by words, since too many is safe."""

import re
from collections.abc import Iterator
from functools import cached_property

from dbt_dex.engine.project import Project
from dbt_dex.sql.tables import tables_named

_WORD = re.compile(r"\w+")
_JINJA = re.compile(r"(?s)\{\{.*?\}\}|\{%.*?%\}")
_DECLARED = re.compile(r"\b(?:ref|source)\s*\([^()]*\)")
# `{{ this }}_log` and `'log_' ~ day` make names of which only an end is written.
_SUFFIX = re.compile(r"""(?:\}\}|~\s*['"]|\+\s*['"])(\w{2,})""")
_PREFIX = re.compile(r"""\b(\w{2,})(?:\{\{|['"]\s*[~+])""")
_WRITES = re.compile(r"(?i)\b(?:create\s[\w\s]{0,30}(?:table|view)|insert\s+into|merge\s+into)\b")


class Mentions:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._nodes = [*project.nodes.values(), *project.disabled]

    def why_needed(self, schema: str, name: str) -> str | None:
        name = name.lower()
        for subject, code, words, suffixes, prefixes in self._writers:
            if name in words or (not _WORD.fullmatch(name) and name in code):
                return f"{subject} names it"
            if name.endswith(suffixes) or name.startswith(prefixes):
                return f"{subject} may make it"
        if name in self._values:
            return "a var names it"
        for subject, code in self._readers:
            if name in code and self._reads(code, schema.lower(), name):
                return f"{subject} names it without a `ref`"
        return None

    def _reads(self, code: str, schema: str, name: str) -> bool:
        """A bare word would not do: a CTE or a column often has the name of a model that is gone."""
        word = re.escape(name)
        if re.search(rf"""(?:\}}\}}|\b{re.escape(schema)})["`]?\.["`]?{word}(?!\w)""", code):
            return True
        if any(re.search(rf"""['".]{word}['"]""", tag) for tag in _JINJA.findall(_DECLARED.sub("", code))):
            return True
        return any(table.parts == (name,) for table in tables_named(code, self._project.database.warehouse.dialect))

    @cached_property
    def _writers(self) -> list[tuple[str, str, set[str], tuple[str, ...], tuple[str, ...]]]:
        return [
            (subject, code, set(_WORD.findall(code)), tuple(_SUFFIX.findall(code)), tuple(_PREFIX.findall(code)))
            for subject, code in ((subject, code.lower()) for subject, code in self._writing_code())
        ]

    def _writing_code(self) -> Iterator[tuple[str, str]]:
        project, calls = self._project, self._project.macro_calls
        hooks = {hook: f"a hook of the {node.label}" for node in self._nodes for hook in node.hooks}
        hooks |= {node.code: "an on-run hook" for node in self._nodes if node.kind == "operation"}
        for hook, subject in hooks.items():
            yield subject, " ".join([hook, *(calls.own[key] for key in calls.mentioned(hook) if key in calls.own)])
        # For `run-operation`, and a materialization that keeps a second table.
        for key, code in calls.own.items():
            if _WRITES.search(code):
                yield f"the macro `{project.macros[key].name}`", code

    @cached_property
    def _readers(self) -> list[tuple[str, str]]:
        project = self._project
        macros = [macro for macro in project.macros.values() if macro.package == project.name]
        found = [(f"the {node.label}", f"{node.code} {node.test_arguments or ''}".lower()) for node in self._nodes]
        return found + [(f"the macro `{macro.name}`", macro.code.lower()) for macro in macros]

    @cached_property
    def _values(self) -> set[str]:
        project = self._project
        pending: list[object] = [project.vars, project.cli_vars, project.env_vars]
        for value in pending:
            pending += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return {value.lower().rpartition(".")[2].strip('"`') for value in pending if isinstance(value, str)}
