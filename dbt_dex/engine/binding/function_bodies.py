"""Binds the body of a function against its declared arguments and return type."""

import re
from collections.abc import Mapping

from dbt_dex.base.errors import QueryError
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.binding.function_calls import has_one_signature
from dbt_dex.engine.binding.results import Binding, Problem
from dbt_dex.engine.binding.steps import Steps
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.effects import Name, read_effects
from dbt_dex.sql.type_families import family


def bind_function(project: ProjectGraph, steps: Steps, function: Node, inputs: Mapping[Name, Node]) -> Binding:
    database, warehouse = project.database, project.database.warehouse
    body = re.sub(r";\s*\Z", "", steps.render(function, inputs))
    if _is_created_otherwise(project):
        return Binding(unchecked="the project or its adapter creates functions with macros of its own")
    if not warehouse.creates_functions:
        message = f"dbt cannot create functions on {database.type}"
        return Binding(problem=Problem("unknown_materialization", message, "Write it as a macro."))
    if not warehouse.takes_as_argument:
        return Binding(unchecked=f"{database.type} checks a function and its calls only once it is created")
    effects = read_effects(body, warehouse.dialect)
    if not has_one_signature(function) or effects.writes or len(effects.verbs) > 1:
        return Binding(unchecked="only a scalar function with one signature and one select can be bound")
    steps.require_one_select(function, body)
    arguments, returned = function.dbt.arguments, function.dbt.returns.data_type
    if any(each.data_type.lower().startswith("any") for each in arguments):
        return Binding(unchecked="the types of its arguments are known only when it is called")
    names = {str(at): each.name for at, each in enumerate(arguments, 1)}
    body = re.sub(r"(?<![\w$])\$(\d+)", lambda found: names.get(found[1], found[0]), body)
    given = [f"{_default(each.default_value, each.data_type)} as {each.name}" for each in arguments]
    sql = (
        f"select dex_body.*, {warehouse.typed_null(returned)} as dex_declared"
        f" from (select {', '.join(given)}) as {database.quote(function.place.name)}, lateral ({body}\n) as dex_body"
    )
    *results, declared = steps.describe(function, sql, inputs)
    if len(results) != 1 and family(declared.type) == "other":
        return Binding(unchecked="it returns a row, whose fields were not compared with its body's")
    try:
        fits = len(results) == 1 and warehouse.can_store(database, results[0].type, declared.type) is not False
    except QueryError as error:
        return Binding(unchecked=str(error))
    if not fits:
        message = f"it is declared to return {returned}, and its body gives {', '.join(c.type for c in results)}"
        return Binding(problem=Problem("bind_failed", message, "Select one value of that type, or correct `returns`."))
    return Binding((Column(function.place.name, declared.type),))


def _default(value: object, kind: str) -> str:
    return f"cast({'null' if value is None else value} as {kind})"


def _is_created_otherwise(project: ProjectGraph) -> bool:
    calls, creating = project.macro_calls, re.compile(r"scalar_function_(create|sql|body)|materialization_function_")
    # A later adapter may have learnt to create them.
    own = (
        (project.name,)
        if project.database.warehouse.creates_functions
        else (project.name, f"dbt_{project.database.type}")
    )
    return any(key.split(".")[1] in own and creating.search(key) for key in calls.code)
