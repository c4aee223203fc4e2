"""The API's methods for the authoring commands."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike, fspath

from dbt_dex.commands import imports, init, model_tests, new, scaffold
from dbt_dex.edits import Edit
from dbt_dex.report import Report
from dbt_dex.scope import Scope

StrPath = str | PathLike[str]
Amount = float | str | None


class Authoring:
    """Where a method takes a `budget`, giving one agrees to spend it on a metered warehouse."""

    scope: Scope

    def init(
        self,
        name: str,
        connector: str | None = None,
        *,
        path: StrPath | None = None,
        database: str | None = None,
        schema: str | None = None,
        layered_schemas: bool = False,
    ) -> Report:
        return init.init(
            self.scope,
            name,
            connector,
            path=_text(path),
            database=database,
            schema=schema,
            layered_schemas=layered_schemas,
        )

    def scaffold(
        self, *tables: str, intent: str = "stage raw tables", edits: Sequence[Edit] = (), budget: Amount = None
    ) -> Report:
        """`transform plan --scaffold`."""
        return scaffold.scaffold(self._agreeing(budget), intent, tables, edits)

    def new(
        self,
        name: str,
        *,
        layer: str | None = None,
        sql: str | None = None,
        bridge: str | None = None,
        key: str | None = None,
        if_exists: str | None = None,
        description: str | None = None,
        build: bool = False,
        budget: Amount = None,
    ) -> Report:
        """`sql` is the select itself, not a file."""
        return new.new(
            self._agreeing(budget),
            name,
            layer=layer,
            sql=sql,
            bridge=bridge,
            key=key,
            if_exists=if_exists,
            description=description,
            build=build,
        )

    def test(
        self,
        *,
        scaffold: str | None = None,
        mutate: str | None = None,
        max_mutants: int | None = None,
        budget: Amount = None,
    ) -> Report:
        return model_tests.test(self._agreeing(budget), scaffold=scaffold, mutate=mutate, max_mutants=max_mutants)

    def cdm(self, folder: StrPath, *, mapping: StrPath | None = None, budget: Amount = None) -> Report:
        """`transform import cdm`."""
        return imports.cdm(self._agreeing(budget), fspath(folder), mapping=_text(mapping))

    def metabase(
        self, file: StrPath, *, tags: StrPath | None = None, skip_unsupported: bool = False, confirm: bool = False
    ) -> Report:
        """`transform import metabase`."""
        scope = replace(self.scope, spend=replace(self.scope.spend, confirm=True)) if confirm else self.scope
        return imports.metabase(scope, fspath(file), tags=_text(tags), skip_unsupported=skip_unsupported)

    def _agreeing(self, budget: Amount) -> Scope:
        spend = self.scope.spend if budget is None else replace(self.scope.spend, confirm=True, budget=budget)
        return replace(self.scope, spend=spend)


def _text(path: StrPath | None) -> str | None:
    return None if path is None else fspath(path)
