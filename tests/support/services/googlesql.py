"""Google's own analyzer and reference evaluator, ZetaSQL, with the features that BigQuery documents."""

import base64
import ctypes
import datetime as dt
import re
import sys
from decimal import Decimal
from pathlib import Path

import wasmtime
from zetasql.core.exceptions import ServerError
from zetasql.core.wasm_client import WasmClient
from zetasql.wasi import get_wasm_path
from zetasql.wasi._pb2.zetasql.local_service import local_service_pb2 as service
from zetasql.wasi._pb2.zetasql.proto import options_pb2
from zetasql.wasi._pb2.zetasql.public import options_pb2 as public
from zetasql.wasi._pb2.zetasql.public import type_pb2

# ZetaSQL has these, and BigQuery's reference does not.
_LACKING = "AGGREGATE_FILTERING LATERAL_JOIN LATERAL_COLUMN_REFERENCES JSON_TYPE_COMPARISON ARRAY_ORDERING MAP_TYPE"
_LACKING += " UUID_TYPE TYPEOF_FUNCTION LIMIT_OFFSET_EXPRESSIONS TIMESTAMP_NANOS TIMESTAMP_PICOS ARRAY_EQUALITY"
_MORE = "DISABLE_FLOAT32 ANNOTATION_FRAMEWORK COLLATION_SUPPORT COLLATION_IN_EXPLICIT_CAST QUALIFY GROUP_BY_ALL"
_MORE += " CREATE_TABLE_CLONE CREATE_TABLE_COPY CREATE_TABLE_LIKE ALTER_TABLE_RENAME_COLUMN ALTER_COLUMN_SET_DATA_TYPE"
_EPOCH = dt.datetime(1970, 1, 1)
_NAMES = {"DOUBLE": "FLOAT64"}


class Invalid(Exception):
    pass


class _Client(WasmClient):
    """The package compiles its module at every start, and copies memory byte by byte."""

    def __init__(self):
        compiled, compile_anew = Path(sys.prefix) / "zetasql.cwasm", wasmtime.Module.from_file

        def load(engine, path):
            if not compiled.exists():
                compiled.write_bytes(compile_anew(engine, path).serialize())
            return wasmtime.Module.deserialize_file(engine, str(compiled))

        wasmtime.Module.from_file = load
        super().__init__(get_wasm_path())

    def write_bytes(self, ptr, data):
        ctypes.memmove(self._address(ptr), data, len(data))

    def read_bytes(self, ptr, size):
        return ctypes.string_at(self._address(ptr), size)

    def _address(self, ptr):
        return ctypes.addressof(self.memory.data_ptr().contents) + ptr


class GoogleSql:
    def __init__(self):
        self._client = _Client()
        request = service.LanguageOptionsRequest(maximum_features=True)
        self.language = self._call("GetLanguageOptions", request, options_pb2.LanguageOptionsProto)
        lacking, more = ({getattr(public, f"FEATURE_{name}") for name in each.split()} for each in (_LACKING, _MORE))
        self.language.enabled_language_features[:] = set(self.language.enabled_language_features) - lacking | more
        self.language.product_mode = public.PRODUCT_EXTERNAL
        self.language.reserved_keywords.append("QUALIFY")
        del self.language.supported_statement_kinds[:]

    def tables_in(self, sql):
        request = service.ExtractTableNamesFromStatementRequest(sql_statement=sql, options=self.language)
        found = self._call("ExtractTableNamesFromStatement", request, service.ExtractTableNamesFromStatementResponse)
        return [tuple(name.table_name_segment) for name in found.table_name]

    def analyze(self, sql, fill):
        """`fill` is given the request's catalog. Returns the resolved statement."""
        request = self._prepared(service.AnalyzeRequest(sql_statement=sql), fill)
        request.options.ddl_pseudo_columns.add(name="_PARTITIONTIME").type.type_kind = type_pb2.TYPE_TIMESTAMP
        node = self._call("Analyze", request, service.AnalyzeResponse).resolved_statement
        while "node" in node.DESCRIPTOR.oneofs_by_name:
            node = getattr(node, node.WhichOneof("node"))
        return node

    def evaluate(self, sql, fill, contents):
        request = self._prepared(service.EvaluateQueryRequest(sql=sql), fill)
        for name, rows in contents.items():
            request.table_content[name].table_data.SetInParent()
            for row in rows:
                request.table_content[name].table_data.row.add().cell.extend(row)
        answer = self._call("EvaluateQuery", request, service.EvaluateQueryResponse)
        return [list(row.cell) for row in answer.content.table_data.row]

    def _prepared(self, request, fill):
        request.options.language_options.CopyFrom(self.language)
        request.options.default_timezone, request.options.prune_unused_columns = "UTC", True
        request.options.error_message_mode = public.ERROR_MESSAGE_ONE_LINE
        request.simple_catalog.builtin_function_options.language_options.CopyFrom(self.language)
        for name in ("int", "integer", "smallint", "bigint", "tinyint", "byteint"):
            request.simple_catalog.named_type.add(name=name).type.type_kind = type_pb2.TYPE_INT64
        fill(request.simple_catalog)
        return request

    def _call(self, name, request, *response):
        try:
            return self._client.call_grpc_func(f"ZetaSqlLocalService_{name}", request, *response)
        except ServerError as error:
            message = error.message
            raise Invalid(re.sub(r"\[at (\d+:\d+)\].*", r"at [\1]", message, flags=re.S)) from None


def kind_of(type_proto):
    name = type_pb2.TypeKind.Name(type_proto.type_kind).removeprefix("TYPE_")
    return _NAMES.get(name, name)


def spelled(type_proto):
    if (kind := kind_of(type_proto)) == "ARRAY":
        return f"ARRAY<{spelled(type_proto.array_type.element_type)}>"
    fields = (f"`{each.field_name}` {spelled(each.field_type)}" for each in type_proto.struct_type.field)
    return f"STRUCT<{', '.join(fields)}>" if kind == "STRUCT" else kind


def field(name, type_proto, mode="NULLABLE"):
    """As the REST API describes a column."""
    if (kind := kind_of(type_proto)) == "ARRAY":
        return field(name, type_proto.array_type.element_type, "REPEATED")
    legacy = {"INT64": "INTEGER", "FLOAT64": "FLOAT", "BOOL": "BOOLEAN", "STRUCT": "RECORD"}.get(kind, kind)
    inner = [field(f.field_name or f"_field_{n}", f.field_type) for n, f in enumerate(type_proto.struct_type.field, 1)]
    return {"name": name, "type": legacy, "mode": mode} | ({"fields": inner} if inner else {})


def cell(value, type_proto):
    """As the REST API gives a value."""
    which, kind = value.WhichOneof("value"), kind_of(type_proto)
    if kind == "ARRAY":
        return {"v": [cell(each, type_proto.array_type.element_type) for each in value.array_value.element]}
    if which is None:
        return {"v": None}
    held = getattr(value, which)
    if kind == "STRUCT":
        return {
            "v": {"f": [cell(v, f.field_type) for v, f in zip(held.field, type_proto.struct_type.field, strict=True)]}
        }
    return {"v": _TEXTS.get(kind, str)(held)}


def _unpacked(bits, widths):
    values = []
    for width in reversed(widths):
        bits, low = divmod(bits, 1 << width)
        values.insert(0, low)
    return values


def _decimal(places):
    def text(held):
        digits = int.from_bytes(held, "little", signed=True)
        return f"{Decimal(f'{digits}e-{places}'):f}".rstrip("0").rstrip(".")

    return text


_TEXTS = {
    "BOOL": lambda held: str(held).lower(),
    "BYTES": lambda held: base64.b64encode(held).decode(),
    "DATE": lambda held: f"{_EPOCH + dt.timedelta(held):%F}",
    "TIMESTAMP": lambda held: str(held.seconds * 10**6 + held.nanos // 1000),
    "DATETIME": lambda held: dt.datetime(
        *_unpacked(held.bit_field_datetime_seconds, (14, 4, 5, 5, 6, 6)), held.nanos // 1000
    ).isoformat(),
    "TIME": lambda held: dt.time(*_unpacked(held >> 30, (5, 6, 6)), held % (1 << 30) // 1000).isoformat(),
    "NUMERIC": _decimal(9),
    "BIGNUMERIC": _decimal(38),
}
