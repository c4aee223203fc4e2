"""The few families that any warehouse's column types fall into."""

import re
from functools import cache
from typing import Literal

Family = Literal["float", "number", "timestamp", "date", "boolean", "text", "other"]

_FAMILIES: dict[Family, str] = {
    "other": r".*[\[<].*|(array|struct|map|row|tuple|union|nested)\b.*",
    "float": r"(double|float|real)\w*.*",
    "number": r"u?(tiny|small|big|huge)?int(eger|\d*)|(decimal|numeric|bignumeric|number|fixed)\d*(\(.*)?",
    "timestamp": r"(timestamp|datetime).*",
    "date": r"date(32)?",
    "boolean": r"bool(ean)?",
    "text": r"(n?varchar|n?char|character|bpchar|text|string|fixedstring|enum|uuid).*",
}


@cache
def family(type_name: str) -> Family:
    name = type_name.lower()
    while wrapped := re.fullmatch(r"(?:nullable|lowcardinality)\((.*)\)", name):
        name = wrapped[1]
    return next((kind for kind, pattern in _FAMILIES.items() if re.fullmatch(pattern, name)), "other")


def is_single_precision(type_name: str, dialect: str | None) -> bool:
    name = type_name.lower()
    return (
        "float32" in name
        or name == "float4"
        or (name == "float" and dialect in ("duckdb", "databricks"))
        or (name == "real" and dialect != "snowflake")
    )


def fraction_digits(timestamp_type: str) -> int:
    name = timestamp_type.lower()
    if given := re.search(r"\((\d)", name):
        return int(given[1])
    return {"timestamp_s": 0, "timestamp_ms": 3, "timestamp_ns": 9}.get(name, 6)


def may_hold_words(type_name: str) -> bool:
    return family(type_name) in ("text", "other")
