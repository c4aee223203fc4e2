"""Binds calls of the project's functions by their declared signatures, so that they need not be built."""

import re
from collections.abc import Iterator
from functools import cached_property

from dbt_dex.base.errors import QueryError, Unreachable
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.results import Binding, Problem, Stop
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.calls import Call, calls_of
from dbt_dex.sql.effects import Name

_MISSING = re.compile(
    r"(?i)not (found|exist|registered)|unknown (user-defined )?function|cannot resolve|unresolved_routine"
)


def has_one_signature(function: Node) -> bool:
    """Whether it gives one value for each row, of a type that its YAML names."""
    returned = function.dbt.returns.data_type.lower()
    sets = returned.startswith(("table", "setof", "record", "void", "trigger", "any"))
    return not (sets or function.manifest_entry.get("overloads")) and function.config.get("type") == "scalar"


def signature(function: Node) -> str:
    return f"{function.name}({', '.join(f'{each.name} {each.data_type}' for each in function.dbt.arguments)})"


class FunctionCalls:
    def __init__(self, project: ProjectGraph) -> None:
        self._project, self._database, self._warehouse = project, project.database, project.database.warehouse
        self.taken_on_trust: list[Node] = []
        """The functions that were called with arguments of types that they may not take."""

    def describe(self, query: str) -> tuple[Column, ...]:
        """`Database.describe`, with a value of the declared type in place of each call."""
        called = self._called_in(query)
        if not called:
            return self._database.describe(query)
        if not self._warehouse.takes_as_argument:
            if self._project.unbuilt.isdisjoint(function.id for function in called):
                try:  # Only the stored function checks the types of its arguments.
                    return self._database.describe(query)
                except QueryError as error:
                    if not _MISSING.search(str(error)):
                        raise
            columns = self._database.describe(self._without_calls(query, None))
            self.taken_on_trust += [function for function in called if function not in self.taken_on_trust]
            return columns
        try:
            return self._database.describe(self._without_calls(query, called))
        except Unreachable:
            raise
        except QueryError:
            self._database.describe(self._without_calls(query, None))
        raise self._mistyped(query, called)

    def argument_counts(self, function: Node, sql: str) -> set[int]:
        """How many arguments the calls of a function give."""
        return {len(call.arguments) for call in self._calls(sql) if self._functions[call.name] is function}

    def _mistyped(self, query: str, called: list[Node]) -> Stop:
        for function in called[:-1]:
            try:
                self._database.describe(self._without_calls(query, [function]))
            except QueryError:
                break
        else:
            function = called[-1]
        message = f"it gives `{signature(function)}` an argument of another type"
        return Stop(Binding(problem=Problem("bind_failed", message, "Cast the argument.", function.name)))

    def _called_in(self, query: str) -> list[Node]:
        return list(dict.fromkeys(self._functions[call.name] for call in self._calls(query)))

    def _calls(self, query: str) -> Iterator[Call]:
        if any(name[-1] in query.lower() for name in self._functions):
            yield from calls_of(query, self._functions, self._warehouse.dialect)

    def _without_calls(self, sql: str, strict: list[Node] | None) -> str:
        """The types of the arguments are checked for the functions in `strict`. Each line stays where it is."""
        pieces, copied = [], 0
        for call in self._calls(sql):
            if call.start < copied:
                continue
            function = self._functions[call.name]
            conditions = ["1 = 0"]
            for declared, given in _paired(function, call):
                template = self._warehouse.takes_as_argument if function in (strict or ()) else None
                value = self._without_calls(given, strict)
                conditions.append((template or "({value}) is null").format(value=value, type=declared))
            returned = function.dbt.returns.data_type
            text = f"cast(case when {' and '.join(conditions)} then {self._warehouse.typed_null(returned)} end"
            text += f" as {returned})" + (f" as {self._database.quote(function.place.name)}" if call.is_column else "")
            pieces += [
                sql[copied : call.start],
                text,
                "\n" * (sql.count("\n", call.start, call.end) - text.count("\n")),
            ]
            copied = call.end
        return "".join(pieces) + sql[copied:]

    @cached_property
    def _declared(self) -> list[Node]:
        nodes = self._project.nodes
        return [
            nodes[key] for key in self._project.manifest.functions if key in nodes and has_one_signature(nodes[key])
        ]

    @property
    def _functions(self) -> dict[Name, Node]:
        names = {self._project.name_in_sql(function): function for function in self._declared}
        return {name[-2:]: function for name, function in names.items()} | names


def _paired(function: Node, call: Call) -> list[tuple[str, str]]:
    """The declared type and the SQL of each argument that is given."""
    declared = {each.name.lower(): each for each in function.dbt.arguments}
    in_order = [*declared, *[""] * len(call.arguments)]
    given = {name or in_order[at]: sql for at, (name, sql) in enumerate(call.arguments)}
    missing = [name for name, each in declared.items() if name not in given and each.default_value is None]
    if missing or given.keys() - declared.keys() or len(given) < len(call.arguments):
        fault = f"without `{missing[0]}`" if missing else "with an argument that it does not have"
        message, fix = (
            f"it calls `{signature(function)}` {fault}",
            "Make the call and the function's `arguments` agree.",
        )
        raise Stop(Binding(problem=Problem("bind_failed", message, fix, function.name)))
    return [(declared[name].data_type, sql) for name, sql in given.items()]
