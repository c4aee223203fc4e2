"""dbt's graph of nodes, made and cut down with less work. The graphs are the ones that it would get."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from networkx import is_directed_acyclic_graph  # type: ignore[import-untyped]

from dbt_dex.base.graphs import reachable
from dbt_dex.engine.patches import declared


@contextmanager
def quick_linking() -> Iterator[None]:
    with (
        declared.FIND_CYCLES.applied(_only_if_there_is_one),
        declared.GRAPH_SUMMARY.applied(_reading_only_kinds),
        declared.EDGES_FROM_TESTS.applied(lambda _: _add_test_edges),
        declared.SUBSET_GRAPH.applied(_from_what_lies_between),
    ):
        yield


def _only_if_there_is_one(find: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda linker: None if is_directed_acyclic_graph(linker.graph) else find(linker)


def _reading_only_kinds(summarize: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """It serializes each node whole, twice, to read its kind."""

    def summary(linker: Any, manifest: Any) -> Any:
        def expect(key: str) -> Any:
            return SimpleNamespace(to_dict=lambda **_: {"resource_type": manifest.expect(key).resource_type.value})

        return summarize(linker, SimpleNamespace(expect=expect))

    return summary


def _add_test_edges(linker: Any, manifest: Any) -> None:
    """A node waits for each test that reads nothing but its ancestors."""
    graph, nodes, edges = linker.graph, manifest.nodes, []
    parents = {key: list(before) for key, before in graph.pred.items()}
    tests = {key: [each for each in below if each.startswith("test.")] for key, below in manifest.child_map.items()}
    for key in (key for key in graph if key in nodes and nodes[key].resource_type != "test"):
        above = set(reachable(parents[key], parents.__getitem__))
        reading = (test for ancestor in above for test in tests.get(ancestor, ()))
        edges += [(test, key) for test in reading if above.issuperset(nodes[test].depends_on_nodes)]
    graph.add_edges_from(edges, edge_type="parent_test")


def _from_what_lies_between(subset: Callable[[Any, Any], Any]) -> Callable[[Any, Iterable[str]], Any]:
    """It copies the whole graph, and then prunes it to the nodes on a path from one selected node to another."""

    def subset_graph(whole: Any, selected: Iterable[str]) -> Any:
        graph, wanted = whole.graph, set(selected)
        if 2 * len(wanted) > len(graph) or not all(key in graph for key in wanted):
            return subset(whole, wanted)
        above = set(reachable(wanted, graph.predecessors))
        between = set(reachable(wanted, lambda key: above.intersection(graph.successors(key))))
        part = type(graph)()
        part.add_nodes_from((key, graph.nodes[key]) for key in graph if key in between)
        part.add_edges_from(edge for edge in graph.out_edges(list(part), data=True) if edge[1] in between)
        return subset(type(whole)(part), wanted)

    return subset_graph
