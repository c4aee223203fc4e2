"""Makes `dbt test` a read-only command when its target is production."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dbt.adapters.factory import get_adapter_class_by_name
from dbt.mp_context import get_mp_context

from dbt_dex.base.findings import counted
from dbt_dex.engine.gate import Gate
from dbt_dex.engine.patches import declared
from dbt_dex.engine.project import Invocation, Project
from dbt_dex.engine.session import Session


@contextmanager
def read_only_on_production(session: Session, invocation: Invocation) -> Iterator[None]:
    """Around a dbt command. It is decided once the profile is read, before anything is parsed or connected to."""
    with ExitStack() as stack:

        def deciding(load: Callable[..., None]) -> Callable[..., None]:
            def decided(context: Any, *args: Any, **kwargs: Any) -> None:
                config = context.obj["runtime_config"]
                if _is_production(session, config):
                    invocation.read_only = invocation.data["read_only"] = True
                    left_out = _LeftOut(context.obj["flags"])
                    stack.callback(lambda: invocation.warnings.extend(left_out.notes(config.target_name)))
                    stack.enter_context(declared.COMMENT_CONTEXT.applied(_without_package_guard))
                    stack.enter_context(declared.RUN_HOOKS.applied(left_out.without_hooks))
                    stack.enter_context(declared.SELECTION.applied(left_out.only_reading))
                load(context, *args, **kwargs)

            return decided

        if invocation.command == "test":
            stack.enter_context(declared.SETUP_MANIFEST.applied(deciding))
        yield


def _is_production(session: Session, config: Any) -> bool:
    """Asked with an adapter of its own: the run's must know whether it may write before it first connects."""
    adapter = get_adapter_class_by_name(config.credentials.type)(config, get_mp_context())
    gate = Gate(Invocation("test", [], True, session.config, session.root), session.plugins)
    gate.install(adapter)
    try:
        return is_production(Project(session, gate, config, None))
    finally:
        if adapter.connections.get_if_exists():
            adapter.connections.cleanup_all()


def is_production(project: Project) -> bool:
    home = project.database.warehouse.destination(project.database.profile)
    protected = home and project.policy.protects(home.namespace)
    return bool(project.policy.why_production(project.target) or protected or project.production_twin())


def _without_package_guard(generate: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """The package refuses `test` from `query-comment`, since under plain dbt nothing keeps it from writing."""

    def generated(*args: Any, **kwargs: Any) -> dict[str, Any]:
        context = generate(*args, **kwargs)
        if "dbt_dex" in context:
            context["dbt_dex"] = {**context["dbt_dex"], "guard_connection": lambda *_, **__: ""}
        return context

    return generated


class _LeftOut:
    """What `dbt test` would write. The gate refuses whatever else tries to."""

    def __init__(self, flags: Any) -> None:
        self._store_all = bool(flags.STORE_FAILURES)
        vars(flags).update(STORE_FAILURES=False, store_failures=False)
        self._hooks, self._unit_tests, self._storing = set[str](), set[str](), set[str]()

    def without_hooks(self, find: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
        def none(*args: Any, **kwargs: Any) -> list[Any]:
            self._hooks |= {hook.unique_id for hook in find(*args, **kwargs) if hook.package_name != "dbt_dex"}
            return []

        return none

    def only_reading(self, select: Callable[..., set[str]]) -> Callable[..., set[str]]:
        # Configs change only after the selection, which may go by them.
        def selected(selector: Any, *args: Any, **kwargs: Any) -> set[str]:
            ids, manifest = select(selector, *args, **kwargs), selector.manifest
            self._unit_tests |= ids & manifest.unit_tests.keys()
            for test in (manifest.nodes[key] for key in ids if key.startswith("test.")):
                if test.config.store_failures or (self._store_all and test.config.store_failures is None):
                    self._storing.add(test.unique_id)
                test.config.store_failures, test.config.store_failures_as, test.relation_name = False, "ephemeral", None
            return ids - self._unit_tests

        return selected

    def notes(self, target: str) -> Iterator[str]:
        why = f"`test` only reads on `{target}`, so it"
        if self._hooks:
            yield f"{why} left out {counted(len(self._hooks), 'hook')} of on-run-start and on-run-end."
        if self._unit_tests:
            count = counted(len(self._unit_tests), "unit test")
            yield f"{why} left out {count}: those create temporary tables. Run them on a dev target."
        if self._storing:
            yield f"{why} did not store the failures of {counted(len(self._storing), 'test')}."
