"""No files import each other in a circle. Imports for type checking and those inside functions count too."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[1]


def imports(*packages):
    """The modules that each module of these packages imports from them."""
    files = {
        ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): file
        for package in packages
        for file in package.rglob("*.py")
    }

    def named(module, file):
        package = module if file.stem == "__init__" else module.rpartition(".")[0]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                yield from (inner if (inner := f"{source}.{alias.name}") in files else source for alias in node.names)

    return {module: set(named(module, file)) & files.keys() - {module} for module, file in files.items()}


def circle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][:0:-1]
    return []


def test_no_files_import_each_other_in_a_circle():
    graph = imports(REPO / "dbt_dex", REPO / "plugins/dbt_dex_plugins")
    assert "dbt_dex.engine.graph" in graph["dbt_dex.engine.project"]
    assert circle(graph) == []


@pytest.mark.parametrize(
    "back",
    ["import shop.a", "from . import a", "if TYPE_CHECKING:\n from shop.a import A", "def f():\n from shop import a"],
)
def test_a_circle_is_found(tmp_path, back):
    (package := tmp_path / "shop").mkdir()
    for name, text in {"__init__": "", "a": "from shop.b import B", "b": "from shop import c", "c": ""}.items():
        (package / f"{name}.py").write_text(text)
    assert circle(imports(package)) == []
    (package / "c.py").write_text(back)
    assert sorted(circle(imports(package))) == ["shop.a", "shop.b", "shop.c"]
