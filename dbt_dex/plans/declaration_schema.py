"""The shape of a declaration."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Value = str | int | float | bool | None


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Filter(Part):
    column: str
    includes: list[Value] | None = Field(None, min_length=1)
    excludes: list[Value] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.includes is None and self.excludes is None:
            raise ValueError("a filter needs `includes` or `excludes`")
        return self


class Parent(Part):
    model: str
    key: dict[str, str] = Field(min_length=1)
    """This model's columns, each with the parent's."""
    where: str | None = None


class Population(Part):
    rule: str | None = None
    filters: list[Filter] = []
    parent: Parent | None = None


class ColumnMeaning(Part):
    description: str | None = None
    role: Literal["key", "foreign_key", "dimension", "time", "measure", "attribute"] | None = None
    aggregation: str | None = None
    additivity: Literal["additive", "semi_additive", "non_additive"] | None = None
    unit: str | None = None


class History(Part):
    snapshot: str
    entity: str
    status: str
    at: str | None = None
    first_observation: Literal["baseline", "transition"] = "baseline"
    null_status: Literal["ignore", "state"] = "state"
    entities: Literal["changed", "all"] = "changed"
    time: Literal["business", "capture"] | None = None


class Assumption(Part):
    decision: str
    chosen: str
    evidence: Literal["request", "contract", "precedent", "data", "default"]
    detail: str | None = None


class Declaration(Part):
    model: str
    description: str | None = None
    grain: list[str] = []
    population: Population | None = None
    columns: dict[str, ColumnMeaning] = {}
    history: History | None = None
    assumptions: list[Assumption] = []

    def meta(self) -> dict[str, Any]:
        """What goes under `meta.dex` of the model."""
        return self.model_dump(include={"grain", "population", "history", "assumptions"}, exclude_defaults=True)


KEYS = [key for part in Part.__subclasses__() for key in part.model_fields]
