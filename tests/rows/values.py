"""For every column type, SQL for values that differ from each other. Many are ones that a hash or `=` confuses."""


def _cast(kind, *texts):
    return kind, [f"cast('{text}' as {kind})" for text in texts]


def _whole(kind, bits, signed=True):
    top = 2 ** (bits - signed) - 1
    return _cast(kind, 0, 1, top, top - 1, *([-1, -top] if signed else []), *([2**64, 2**64 + 1] if bits > 64 else []))


_DOUBLES = (0, 1e-300, 2e-300, 1e-7, 2e-7, -0.5, -2, 10_000_000, 10_000_000.01, 1e308, -1e308, "inf", "-inf", "nan")
_SINGLES = (0, 1e-7, 2e-7, 100_000, 100_001, -1, "inf", "nan")
_TEXTS = ("", " ", "a", "A", "a ", "á", "NULL")
_MOMENTS = ("2025-01-01 00:00:00", "2025-01-01 00:00:00.000001", "2025-01-01 00:00:00.0005", "infinity", "-infinity")
_SHARED = [
    _cast("boolean", "true", "false"),
    _whole("smallint", 16),
    _whole("integer", 32),
    _whole("bigint", 64),
    _cast("double precision", *_DOUBLES),
    _cast("real", *_SINGLES),
    _cast("decimal(9,2)", 0, -1, -0.01, 0.01),
    _cast("decimal(38,0)", 0, -1, 10**37, 10**37 + 1),
    _cast("decimal(38,10)", 0, "-0.0000000001", "0.0000000001", -1),
    _cast("varchar", *_TEXTS),
    _cast("date", "2025-01-01", "2025-01-02", "infinity"),
    _cast("time", "00:00:00", "00:00:00.000001", "24:00:00"),
    _cast("timetz", "12:00:00+00", "13:00:00+01", "12:00:00+01"),
    _cast("timestamp", *_MOMENTS),
    _cast("timestamptz", *_MOMENTS),
    _cast("interval", "1 month", "30 days", "720 hours", "0 days"),
    _cast("uuid", *(f"{first}0000000-0000-0000-0000-00000000000{last}" for first in "08" for last in "01")),
    _cast("json", "{}", "[]", "null", '"a"', '"A"', '{"a": 1}'),
]
TYPES = {
    "duckdb": [
        *_SHARED,
        _whole("tinyint", 8),
        _whole("hugeint", 128),
        *(_whole(f"u{name}", bits, False) for name, bits in (("tinyint", 8), ("smallint", 16), ("integer", 32))),
        _whole("ubigint", 64, False),
        _whole("uhugeint", 128, False),
        _cast("bignum", 0, -1, 10**50, 10**50 + 1),
        _cast("blob", "", "a", "A", r"\x00"),
        _cast("bit", "0", "00", "1"),
        _cast("timestamp_s", "2025-01-01 00:00:00", "2025-01-01 00:00:01"),
        _cast("timestamp_ms", "2025-01-01 00:00:00", "2025-01-01 00:00:00.001"),
        _cast("timestamp_ns", "2025-01-01 00:00:00", "2025-01-01 00:00:00.000000001"),
        _cast("timestamptz_ns", "2025-01-01 00:00:00", "2025-01-01 00:00:00.000000001"),
        _cast("time_ns", "00:00:00", "00:00:00.000000001"),
        _cast("enum('a', 'A')", "a", "A"),
        _cast("geometry", "POINT(0 0)", "POINT(0 1)"),
        ("varchar", [f"'{text}' collate nocase" for text in _TEXTS]),
        ("varchar", [f"'{text}' collate noaccent" for text in _TEXTS]),
        ("varchar[]", ["[]::varchar[]", "[null]::varchar[]", "['']", "['NULL']", "['a, b']", "['a', 'b']", "['A']"]),
        ("varchar[]", ["['a' collate nocase]", "['A' collate nocase]"]),
        ("hugeint[]", ["[0::hugeint]", "[-1::hugeint]"]),
        _cast("double[]", "[]", "[1e-7]", "[2e-7]", "[null]", "[nan]", "[1, 2]", "[2, 1]"),
        _cast("integer[2]", "[1, 2]", "[2, 1]", "[null, null]"),
        _cast("struct(a hugeint, b double)", "{a: 0, b: 0}", "{a: -1, b: 0}", "{a: 0, b: 1e-9}", "{a: null, b: null}"),
        (
            "struct(a varchar, b double)",
            ["{'a': 'a' collate nocase, 'b': 1::double}", "{'a': 'A' collate nocase, 'b': 1::double}"],
        ),
        (
            "struct(a interval, b double)",
            ["{'a': interval 1 month, 'b': 1::double}", "{'a': interval 30 day, 'b': 1::double}"],
        ),
        _cast("map(varchar, integer)", "{}", "{a=1}", "{A=1}", "{a=null}"),
        (
            "union(n integer, t varchar)",
            [f"cast({each} as union(n integer, t varchar))" for each in ("1", "2", "'1'::varchar")],
        ),
        ("variant", ["1::variant", "2::variant", "'1'::variant"]),
    ],
    "postgres": [
        *_SHARED,
        _cast("numeric", 0, "1e-40", 10**40, 10**40 + 1, "NaN"),
        _cast("text", *_TEXTS),
        _cast("char(3)", "", "a", "A"),
        _cast("bpchar", "a", "a  "),
        _cast('"char"', "a", "A"),
        _cast("name", "a", "A"),
        ("text", [f"'{text}' collate dex_nocase" for text in _TEXTS]),
        ("text[]", ["array['a' collate dex_nocase]", "array['A' collate dex_nocase]"]),
        _cast("citext", "a", "A"),
        _cast("dex_mood", "a", "A"),
        _cast("dex_pair", "(1,a)", "(1,A)", "(,)"),
        _cast("bytea", "", "a", r"\x00"),
        _cast("money", 0, 0.01),
        _cast("jsonb", "{}", "[]", "null", '"a"', '"A"'),
        _cast("jsonpath", "$.a", "$.A"),
        _cast("xml", "<a/>", "<A/>"),
        _cast("bit(2)", "00", "01"),
        _cast("varbit", "0", "00"),
        _cast("inet", "192.0.2.1", "192.0.2.1/24"),
        _cast("cidr", "192.0.2.0/24", "192.0.2.0/25"),
        _cast("macaddr", "00:00:5e:00:53:00", "00:00:5e:00:53:01"),
        _cast("macaddr8", "00:00:5e:ef:10:00:00:00", "00:00:5e:ef:10:00:00:01"),
        _cast("point", "(0,0)", "(0,1e-7)"),
        _cast("line", "{1,1,0}", "{1,1,1}"),
        _cast("lseg", "((0,0),(1,1))", "((0,0),(1,2))"),
        _cast("box", "((0,0),(1,1))", "((1,1),(2,2))"),
        _cast("path", "[(0,0),(1,1)]", "[(0,0),(2,2)]"),
        _cast("polygon", "((0,0),(1,1),(1,0))", "((0,0),(2,2),(1,0))"),
        _cast("circle", "<(0,0),1>", "<(1,1),1>"),
        _cast("tsvector", "a", "A"),
        _cast("tsquery", "a", "a & b"),
        _cast("int4range", "empty", "[1,2)", "[1,3)"),
        _cast("int4multirange", "{}", "{[1,2)}"),
        _cast("oid", 1, 2),
        _cast("pg_lsn", "0/1", "0/2"),
        _cast("text[]", "{}", "{NULL}", '{"NULL"}', '{"a,b"}', "{a,b}", "{{a},{b}}"),
        _cast("double precision[]", "{}", "{1e-7}", "{2e-7}", "{NULL}", "{1,2}", "{{1},{2}}"),
    ],
}
POSTGRES_TYPES = """
create extension citext; create type dex_mood as enum ('a', 'A'); create type dex_pair as (n int, t text);
create collation dex_nocase (provider = icu, locale = 'und-u-ks-level1', deterministic = false)
"""
