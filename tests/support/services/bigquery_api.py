"""The part of BigQuery's REST API that dbt uses, on 127.0.0.1. Run it with a port."""

import csv
import io
import json
import re
import sys
import threading
import traceback
import uuid
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.services.bigquery_store import PROJECT, Missing, Script, Store, Table
from tests.support.services.googlesql import Invalid, cell, field

BYTES_A_TABLE = 10 * 2**20  # "Pricing": the least that is billed for a table.
_RESULTS = "_results"


def _schema(columns):
    return {"fields": [field(*column) for column in columns]}


def _spelled(described):
    kind = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}.get(described["type"], described["type"])
    if kind == "RECORD":
        kind = "STRUCT<" + ", ".join(f"`{each['name']}` {_spelled(each)}" for each in described["fields"]) + ">"
    return f"ARRAY<{kind}>" if described.get("mode") == "REPEATED" else kind


def _reference(dataset, name):
    return {"projectId": PROJECT, "datasetId": dataset, "tableId": name}


def _place(reference):
    return reference["datasetId"], reference["tableId"]


class Service:
    def __init__(self):
        self.store, self.jobs, self.uploads = Store(), {}, {}
        self.store.datasets[_RESULTS] = {}

    def answer(self, method, path, options, body):
        match method, *path:
            case "POST", "jobs":
                return self._job(body, self._copy if "copy" in body["configuration"] else self._query)
            case _, "jobs", name, *rest:
                return {"job": self.jobs[name][0]} if rest else self.jobs[name][0]
            case "GET", "queries", name:
                job, result = self.jobs[name]
                columns, most = result.columns or [], int(options.get("maxResults", len(result.rows)))
                rows = [
                    {"f": [cell(v, kind) for v, (_, kind) in zip(row, columns, strict=True)]}
                    for row in result.rows[:most]
                ]
                done = {"jobReference": job["jobReference"], "jobComplete": True, "totalRows": len(result.rows)}
                return done | {"schema": _schema(columns)} | ({"rows": rows} if rows else {})
            case "GET", "datasets":
                return {"datasets": [self._dataset(name) for name in self.store.datasets if name != _RESULTS]}
            case "POST", "datasets":
                self.store.datasets.setdefault(body["datasetReference"]["datasetId"], {})
                return body
            case _, "datasets", dataset, *_ if dataset not in self.store.datasets:
                self.store.table((dataset, ""))
            case _, "datasets", dataset:
                if method == "DELETE":
                    del self.store.datasets[dataset]
                return self._dataset(dataset)
            case "GET", "datasets", dataset, "tables":
                return {"tables": [self._table((dataset, name)) for name in self.store.datasets[dataset]]}
            case _, "datasets", dataset, "tables", name:
                table = self.store.table((dataset, name))
                if method == "DELETE":
                    del self.store.datasets[dataset][name]
                    return {}
                for added in body.get("schema", {}).get("fields", [])[len(table.columns) :]:
                    self.store.run(f"alter table `{dataset}.{name}` add column `{added['name']}` {_spelled(added)}")
                return self._table((dataset, name)) | {"schema": _schema(table.columns), "numRows": len(table.rows)}
            case "GET", "datasets", _, "routines":
                return {}
        raise Missing(f"Not found: {'/'.join(path)}")

    def load(self, job, data):
        def loading(configuration, _):
            wanted = configuration["load"]
            kinds = {each["name"]: _spelled(each) for each in wanted["schema"]["fields"]}
            lines = [*csv.reader(io.StringIO(data.decode()), delimiter=wanted.get("fieldDelimiter", ","))][1:]
            values = (", ".join(json.dumps(text) if text else "null" for text in line) for line in lines)
            texts = f"array<struct<{', '.join(f'`{name}` string' for name in kinds)}>>[{', '.join(f'struct({each})' for each in values)}]"
            query = f"select {', '.join(f'cast(`{n}` as {kind}) as `{n}`' for n, kind in kinds.items())} from unnest({texts})"
            script = Script(self.store, dry=False)
            self.store.put(_place(wanted["destinationTable"]), Table(script.columns(query), script.rows(query)))

        return self._job(job, loading)

    def _dataset(self, name):
        return {"datasetReference": {"projectId": PROJECT, "datasetId": name}, "location": "US"}

    def _table(self, place):
        table = self.store.table(place)
        column = {} if table.partitioned_by == "_PARTITIONTIME" else {"field": table.partitioned_by}
        partitions = {"timePartitioning": {"type": "DAY", **column}} if table.partitioned_by else {}
        described = {"tableReference": _reference(*place), "type": "VIEW" if table.view else "TABLE"}
        return described | partitions | {"requirePartitionFilter": table.needs_filter}

    def _job(self, job, work):
        job["jobReference"] = {"jobId": uuid.uuid4().hex, **job.get("jobReference", {}), "location": "US"}
        job["status"], result = {"state": "DONE"}, None
        try:
            result = work(job["configuration"], job)
        except Invalid as error:
            if job["configuration"].get("dryRun"):
                raise
            job["status"] |= {"errorResult": _error(error), "errors": [_error(error)]}
        self.jobs[job["jobReference"]["jobId"]] = job, result
        return job

    def _query(self, configuration, job):
        query, dry = configuration["query"], bool(configuration.get("dryRun"))
        if most := int(query.get("maximumBytesBilled") or 0):
            try:
                needed = len(self.store.run(query["query"], dry=True).read) * BYTES_A_TABLE
            except Missing:  # A script may read what it makes.
                needed = 0
            if needed > most:
                raise Invalid(f"Query exceeded limit for bytes billed: {most}. {needed} or higher required.")
        result = self.store.run(query["query"], dry=dry)
        size = len(result.read) * BYTES_A_TABLE
        figures = {"statementType": result.kind, "totalBytesProcessed": size, "totalBytesBilled": 0 if dry else size}
        figures["referencedTables"] = [_reference(*place) for place in result.read]
        job["statistics"] = {"query": figures | ({"schema": _schema(result.columns)} if dry and result.columns else {})}
        if result.kind == "SELECT" and not dry:
            result.destination = (_RESULTS, uuid.uuid4().hex)
            self.store.put(result.destination, Table(result.columns, result.rows))
        if result.destination:
            query["destinationTable"] = _reference(*result.destination)
        return result

    def _copy(self, configuration, _):
        sources = [self.store.table(_place(each)) for each in configuration["copy"]["sourceTables"]]
        if any(table.view for table in sources):
            raise Invalid("A view is not allowed for this operation")
        rows = [row for table in sources for row in table.rows]
        self.store.put(_place(configuration["copy"]["destinationTable"]), replace(sources[0], rows=rows))


def _error(error):
    return {"reason": "notFound" if isinstance(error, Missing) else "invalidQuery", "message": str(error)}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, lock = "HTTP/1.1", True, threading.Lock()

    def handle_any(self):
        url, data = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length") or 0))
        status, headers = 200, {}
        try:
            with self.lock:
                answer = self._answer(url, data, headers)
        except Invalid as error:
            status = 404 if isinstance(error, Missing) else 400
            answer = {"error": {"code": status, "message": str(error), "errors": [_error(error)]}}
        except Exception:
            status, message = 400, f"The test service failed: {traceback.format_exc()}"
            answer = {"error": {"code": status, "message": message, "errors": [_error(message)]}}
        body = json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _answer(self, url, data, headers):
        service, options = self.server.service, dict(parse_qsl(url.query))
        if url.path.startswith("/upload/"):
            if self.command == "PUT":
                return service.load(service.uploads.pop(url.path), data)
            service.uploads[path := f"/upload/{uuid.uuid4().hex}"] = json.loads(data)
            headers["Location"] = f"http://127.0.0.1:{self.server.server_port}{path}"
            return {}
        project, *path = re.sub(r"^/bigquery/v2/projects/", "", url.path).split("/")
        if project != PROJECT:
            raise Missing(f"Not found: Project {project}")
        return service.answer(self.command, path, options, json.loads(data or "{}"))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    service = Service()
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    server.service = service
    server.serve_forever()
