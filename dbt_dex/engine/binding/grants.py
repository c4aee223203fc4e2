"""Whether the roles and privileges of a grant exist."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.engine.binding.results import Binding, Problem, Stop
from dbt_dex.engine.graph import ProjectGraph

_ITEM = re.compile(r'(?:"[^"]*"|\([^)]*\)|[^,])+')
_ANYONE = ("public", "current_user", "current_role", "session_user")


class Grants:
    """Each method raises `Stop`, with a problem or with the reason that it cannot tell."""

    def __init__(self, project: ProjectGraph) -> None:
        self._project, self._database = project, project.database

    def check(self, privileges: str, grantee: str) -> Binding | None:
        """One pair of a `grants` config, as dbt writes it into a statement. `None` if nothing stands in its way."""
        try:
            self.require_privileges(privileges)
            self.require_roles(grantee)
        except Stop as stop:
            return stop.binding
        return None

    def require_privileges(self, written: str) -> None:
        known = self._privileges
        if known is None:
            raise Stop(Binding(unchecked=self._why_unlisted))
        for item in _items(written):
            name = " ".join(item.partition("(")[0].lower().split())
            if name not in known:
                fix = did_you_mean(name, known) or f"Use one of: {', '.join(known)}."
                raise Stop(Binding(problem=Problem("grant_invalid", f"a table has no privilege `{name}`", fix, name)))

    def require_roles(self, written: str) -> None:
        known = self._roles
        if known is None:
            raise Stop(Binding(unchecked=self._why_unlisted))
        for item in _items(written):
            item = re.sub(r"(?i)^group\s+|\s+with\s+grant\s+option$", "", item)
            quoted = item.startswith('"')
            name = item[1:-1].replace('""', '"') if quoted else self._database.warehouse.folded(item.lower())
            if name in _ANYONE or (name in known and (quoted or re.fullmatch(r"[^\W\d][\w$]*", name))):
                continue
            if item in known:
                message = f"the role `{item}` needs quotes, and dbt adds none"
                raise Stop(Binding(problem=Problem("grant_invalid", message, f"""Write it as '"{item}"'.""", item)))
            shown = self._database.redact(name)
            if self._hooks_create_roles:
                raise Stop(Binding(unchecked=f"the role `{shown}` does not exist yet, and a hook may create it"))
            # A role may be named after a person's address.
            fix = did_you_mean(name, (role for role in known if self._database.redact(role) == role))
            problem = Problem("grant_invalid", f"there is no role `{shown}`", fix or "Create it, or remove it.", shown)
            raise Stop(Binding(problem=problem))

    @property
    def _why_unlisted(self) -> str:
        return (
            self._database.cut or f"dbt-dex cannot list the roles and privileges of this {self._database.type} target"
        )

    @cached_property
    def _roles(self) -> Collection[str] | None:
        try:
            return self._database.warehouse.roles(self._database)
        except QueryError:
            return None

    @cached_property
    def _privileges(self) -> Collection[str] | None:
        try:
            return self._database.warehouse.table_privileges(self._database)
        except QueryError:
            return None

    @cached_property
    def _hooks_create_roles(self) -> bool:
        nodes = [node for node in self._project.nodes.values() if node.kind != "source"]
        hooks = {hook for node in nodes for hook in ([node.code] if node.kind == "operation" else node.hooks)}
        code = self._project.macro_calls.with_own_macros(" ".join(hooks))
        return bool(re.search(r"(?i)\bcreate\s+(role|user|group)\b", code))


def _items(written: str) -> Iterable[str]:
    return (item.strip() for item in _ITEM.findall(written))
