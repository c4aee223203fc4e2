"""The part of Jinja that dbt 1 and dbt 2 render alike, before a run as during it. Only that is judged beforehand."""

from collections.abc import Container

from jinja2 import nodes

_NAMES = frozenset(
    "ref source var env_var execute is_incremental invocation_id run_started_at project_name schemas database_schemas"
    " adapter dbt return log print exceptions range loop caller varargs kwargs".split()
)
_ATTRIBUTES = {
    "this": "name identifier table schema database include render".split(),
    "model": "name alias schema database unique_id package_name".split(),
    "target": "name profile_name type schema database dbname dataset project catalog user role warehouse".split(),
}
_FILTERS = "lower upper trim join replace length list string first last unique default as_text".split()
_TESTS = "none defined undefined string".split()
_SILENT = ("log", "print", "config")


def dotted(node: nodes.Node) -> str:
    if isinstance(node, nodes.Getattr):
        return f"{dotted(node.node)}.{node.attr}".removeprefix("dbt.")
    return node.name if isinstance(node, nodes.Name) else ""


def beyond_the_common(tree: nodes.Node, macros: Container[str]) -> str | None:
    """The first thing in it that is outside that part. `macros` has the names of packages too."""
    assigned = {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}
    fine = {id(call.node) for call in tree.find_all(nodes.Call) if dotted(call.node) == "config"}
    for each in tree.find_all(nodes.Getattr):
        if (owner := dotted(each.node)) in _ATTRIBUTES.keys() - assigned:
            if each.attr not in _ATTRIBUTES[owner]:
                return dotted(each)
            fine.add(id(each.node))
    for name in (each.name for each in tree.find_all(nodes.Name) if id(each) not in fine):
        if not (name in _NAMES or name in assigned or name == "this" or (name in macros and name != "config")):
            return name
    if any(len(each.ops) > 1 for each in tree.find_all(nodes.Compare)):
        return "a < b < c"
    used = [each.name for each in tree.find_all(nodes.Filter)] + [each.name for each in tree.find_all(nodes.Test)]
    return next((name for name in used if name not in (*_FILTERS, *_TESTS)), None)


def emits_a_value(tree: nodes.Node, macros: Container[str]) -> bool:
    """Whether more than its own text can come out. What a macro that it calls gives is that macro's affair."""
    calls = tree.find_all(nodes.Call)
    returned = [value for call in calls if dotted(call.node) == "return" for value in call.args]
    printed = [each for output in tree.find_all(nodes.Output) for each in output.nodes]
    return not all(_is_silent(each, macros) for each in (*returned, *printed))


def _is_silent(node: nodes.Node, macros: Container[str]) -> bool:
    if not isinstance(node, nodes.Call):
        return isinstance(node, nodes.TemplateData | nodes.Const)
    name = dotted(node.node.node if isinstance(node.node, nodes.Call) else node.node)
    quiet = name in (*_SILENT, "return", "adapter.dispatch") or name.startswith("exceptions.")
    return quiet or name.rpartition(".")[2] in macros
