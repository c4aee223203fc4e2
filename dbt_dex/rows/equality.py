"""When two values of a column are the same. It is exact, but for the noise of floats and of a coarser clock."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from dbt_dex.base.nodes import Column
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.rows.nested_floats import with_floats_rounded
from dbt_dex.sql.type_families import family, fraction_digits, is_single_precision

SAME, NOISE, TINY, OTHER = range(4)
"""How far apart two values are. `TINY` is noise only in a column of much larger values."""
LARGEST_NOISE = 1e-9


@dataclass(frozen=True)
class Pair:
    """A column that both sides have, as expressions of one type."""

    name: str
    alias: str
    type: str
    old: str
    new: str
    rounded: Callable[[str], str] | None = None
    """For a column that can be noisy: what near values share, unless an edge of the rounding lies between them."""
    near: Callable[[str, str], str] | None = None
    exact: Callable[[str], str] = str
    """For a list or a struct, whose own equality may ignore letter case, and whose hash ignores a lone null."""
    digits: int | None = None
    """Of a float, those that count."""
    floor: float = 0
    """A difference below this is noise, however small the two values are."""

    @property
    def grouped(self) -> str:
        return self.rounded(self.alias) if self.rounded else self.alias

    def coarse(self, value: str) -> str:
        """As `grouped`, with so few digits that noise hardly ever crosses an edge."""
        if self.digits:
            return _rounded(f"case when abs({value}) < {LARGEST_NOISE!r} then 0 else {value} end", self.digits * 2 // 3)
        return self.rounded(value) if self.rounded else value

    def distance(self, a: str, b: str) -> str:
        cases = [f"{self.exact(a)} = {self.exact(b)} or ({a} is null and {b} is null) then {SAME}"]
        if self.digits:
            # Some warehouses take NaN for unequal to itself, and some fail on a difference that overflows.
            cases += [f"{a} <> {a} and {b} <> {b} then {SAME}", f"{self._near_floats(a, b)} then {NOISE}"]
            cases += [f"abs({a}) > 1e300 or abs({b}) > 1e300 then {OTHER}"]
            cases += [f"abs({a} - {b}) < {self.floor!r} then {NOISE}"] if self.floor else []
            cases += [] if self.floor else [f"abs({a} - {b}) < {LARGEST_NOISE!r} then {TINY}"]
        elif self.rounded:
            cases += [f"{self.near(a, b) if self.near else f'{self.rounded(a)} = {self.rounded(b)}'} then {NOISE}"]
        return f"case when {' when '.join(cases)} else {OTHER} end"

    def at_scale(self, largest: float) -> "Pair":
        """What is left when large values cancel out is noise, although it is far from zero in relative terms."""
        floor = largest / 10 ** (self.digits or 0)
        return replace(self, floor=floor if floor < LARGEST_NOISE else LARGEST_NOISE)

    def _near_floats(self, a: str, b: str) -> str:
        apart = f"case when sign({a}) * sign({b}) = 1 then abs(ln(abs({a})) - ln(abs({b}))) end"
        return f"{apart} < 1e-{self.digits}"


def pair_of(database: DbtDatabase, alias: str, was: Column, now: Column) -> Pair:
    warehouse, families = database.warehouse, {family(was.type), family(now.type)}
    old, new = database.quote(was.name), database.quote(now.name)
    plain, retyped = Pair(now.name, alias, now.type, old, new), was.type != now.type

    def digits(*types: str) -> int:
        return 6 if any(is_single_precision(kind, warehouse.dialect) for kind in types) else 12

    def as_text(form: Callable[[str], str] = str) -> Pair:
        texts = form(warehouse.exact_text(old, was.type)), form(warehouse.exact_text(new, now.type))
        return Pair(now.name, alias, warehouse.text_type, *texts)

    if families <= {"float", "number"} and "float" in families:
        counting = digits(was.type, now.type)
        floats = Pair(now.name, alias, warehouse.float_type, warehouse.as_float(old), warehouse.as_float(new))
        return replace(floats, rounded=lambda value: _rounded(value, counting), digits=counting)
    if families == {"timestamp"} and retyped and (seconds := warehouse.epoch_seconds):
        coarser = min(was.type, now.type, key=fraction_digits)
        places = fraction_digits(coarser)
        if places < 6 and fraction_digits(was.type) != fraction_digits(now.type):
            cast = f"cast({{0}} as {coarser})" if warehouse.exact_types else "{0}"
            near = f"abs({seconds.format('{0}')} - {seconds.format('{1}')}) < 0.9995e-{places}".format
            return replace(plain, rounded=f"floor({seconds.format(cast)} * 1e{places} + 1e-4)".format, near=near)
    if families == {"number"} and retyped and any(warehouse.hashable(old, each.type) != old for each in (was, now)):
        # DuckDB has no type that holds both, and would take a float.
        return as_text(lambda text: rf"regexp_replace({text}, '(\.\d*[1-9])0+$|\.0+$', '\1')")
    if families == {"number"} and warehouse.free_scale_type in (was.type, now.type):
        return replace(plain, rounded=str, exact=lambda value: warehouse.as_text(value, now.type))
    if families == {"other"} and not retyped:
        nested = with_floats_rounded(
            now.type, warehouse.dialect, lambda value, kind: _rounded(warehouse.as_float(value), digits(kind))
        )
        if nested:
            return replace(
                plain,
                rounded=lambda value: warehouse.uncollated.format(nested(value)),
                exact=lambda value: warehouse.exact_text(value, now.type),
            )
    if families <= {"date", "timestamp"} and retyped:
        return replace(plain, old=warehouse.as_moment(old), new=warehouse.as_moment(new))
    if families <= {"date", "timestamp"} or families in ({"number"}, {"boolean"}):
        return plain
    return as_text()


def _rounded(value: str, digits: int) -> str:
    """By the logarithm, so that small values keep as many digits as large ones. No float's is below -750."""
    return f"case when {value} = 0 then 0 else sign({value}) * floor((750 + ln(abs({value}))) * 1e{digits} + 0.5) end"
