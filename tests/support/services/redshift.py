"""Redshift's wire protocol and rules in front of Postgres. The quotes name pages of its Developer Guide."""

import re
import socket
import struct
import threading
from contextlib import closing, contextmanager, suppress

from tests.support.services.rules import nests_recursion

SETUP = (
    "create view public.svv_columns as select * from information_schema.columns",
    "create function public.pg_get_late_binding_view_cols() returns setof record language plpgsql as 'begin return; end'",
    "set allow_system_table_mods = on",
    "create view pg_catalog.svv_external_columns as select ''::text as schemaname, ''::text as tablename,"
    " ''::text as columnname, ''::text as external_type, 0 as columnnum where false",
    "grant select on public.svv_columns, pg_catalog.svv_external_columns to public",
    "create function public.getdate() returns timestamp language sql as $$select date_trunc('second', localtimestamp)$$",
    "create function public.dex_collate(text, text) returns text language sql immutable as 'select $1'",
    # "EXTRACT function": an integer, but for a time with a zone.
    "create function public.dex_extract(text, timestamp) returns int language sql as 'select floor(date_part($1, $2))'",
    "create function public.dex_extract(text, date) returns int language sql as 'select date_part($1, $2)'",
    "create function public.dex_extract(text, timestamptz) returns float8 language sql as 'select date_part($1, $2)'",
    # "DATEDIFF function" and "DATEADD function": they take no time with a zone.
    "create function public.datediff(text, timestamp, timestamp) returns bigint language sql as $$select"
    " extract(epoch from date_trunc($1, $3) - date_trunc($1, $2)) / extract(epoch from ('1 ' || $1)::interval)$$",
    "create function public.dateadd(text, bigint, timestamp) returns timestamp language sql"
    " as $$select $3 + $2 * ('1 ' || $1)::interval$$",
)
_REWRITTEN = {
    r"\bextract\s*\(\s*(\w+)\s+from\b": r"dex_extract('\1',",
    r"\b(datediff|dateadd)\s*\(\s*(\w+)\s*,": r"\1('\2',",
    r"\bcollate\(": "dex_collate(",
    r"\bapproximate count\(": "count(",
    # "Numeric types" and "Character types": what a type without a size means.
    r"(\bas |::)(numeric|decimal)\b(?!\s*\()": r"\1numeric(18,0)",
    # A subquery needs no alias there, and dbt gives none to the filter of a batch.
    r"(from \(select \* from \S+ where [^()]*'\))(?=\s*(\)|$))": r"\1 as dex_batch",
    r"varchar\(max\)": "varchar(65535)",
    r"\bdiststyle \w+|\b(compound |interleaved )?(dist|sort)key\s*\([^)]*\)|\bwith no schema binding|\bbackup no": "",
}
_REFUSED = {
    # "Unsupported PostgreSQL features" and "Unsupported PostgreSQL functions".
    r"\b(string_agg|array_agg|every|div|width_bucket|overlay|encode|format|regexp_matches|hashtext\w*)\s*\(": "function",
    r"\bfilter\s*\(\s*where\b|\bdistinct on\b|\blateral\b|\bas (not )?materialized\b|\btablesample\b": "syntax",
    r"\barray\s*\[|\brow\s*\(|\bfrom\s*\(\s*values\b|\bcreate (unique )?index\b": "syntax",
    # "ALTER TABLE": only a varchar can change, and only in size.
    r"\balter column \S+ (set data )?type (?!(varchar|character varying)\(\d+\)\s*(;|$))": "ALTER COLUMN TYPE",
    # "Window function syntax summary".
    r"\b(sum|count|min|max|avg)\s*\([^()]*\)\s*over\s*\([^()]*order by(?![^()]*\brows\b)": "a window with no frame",
}


def as_postgres(sql):
    refused = [f"{what} is not supported" for pattern, what in _REFUSED.items() if re.search(pattern, sql, re.I)]
    refused += ["Recursive CTE in subquery are not supported"] if nests_recursion(sql, "redshift") else []
    if refused:
        return f"do $$ begin raise exception 'Redshift: {refused[0]}'; end $$"
    # "Literals": a backslash escapes, as in Postgres's E'...'.
    sql = re.sub(
        r"--.*|\"[^\"]*\"|'(?:\\.|[^'\\])*'", lambda m: f"E{m[0]}" if m[0][0] == "'" and "\\'" in m[0] else m[0], sql
    )
    for pattern, replacement in _REWRITTEN.items():
        sql = re.sub(pattern, replacement, sql, flags=re.I)
    return sql


def _packet(body):
    return struct.pack("!i", len(body) + 4) + body


def _requests(client, server):
    with suppress(OSError, struct.error), closing(server), client.makefile("rb") as stream:

        def body():
            return stream.read(struct.unpack("!i", stream.read(4))[0] - 4)

        # Postgres refuses the start-up parameters that only Redshift has.
        login = body()
        given = login[4:].split(b"\0")
        pairs = (pair for pair in zip(given[::2], given[1::2], strict=False) if pair[0] in (b"user", b"database"))
        server.sendall(_packet(login[:4] + b"".join(b"%s\0%s\0" % pair for pair in pairs) + b"\0"))
        while kind := stream.read(1):
            message = body()
            if kind == b"P":
                name, sql, rest = message.split(b"\0", 2)
                message = b"\0".join((name, as_postgres(sql.decode()).encode(), rest))
            server.sendall(kind + _packet(message))


def _answers(server, client):
    with suppress(OSError), closing(client):
        while data := server.recv(65536):
            # The driver cannot read a packager's note in the version.
            client.sendall(re.sub(rb"(server_version\0[\d.]+)( [^\0]*)", lambda m: m[1] + b" " * len(m[2]), data))


@contextmanager
def in_front_of(port):
    """Yields the port to connect to."""

    def accept():
        with suppress(OSError):
            while True:
                ends = front.accept()[0], socket.create_connection(("127.0.0.1", port))
                for end in ends:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_requests, args=ends, daemon=True).start()
                threading.Thread(target=_answers, args=ends[::-1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as front:
        threading.Thread(target=accept, daemon=True).start()
        yield front.getsockname()[1]
