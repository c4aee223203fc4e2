"""Reads the events that dbt 2 writes as it runs: a JSON record a line, in the file that `--otel-file-name` names."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Event:
    kind: str
    """Such as `QueryExecuted`, `NodeProcessed` or `LogMessage`."""
    record: dict[str, Any]

    @property
    def starts(self) -> bool:
        return bool(self.record["record_type"] == "SpanStart")

    @property
    def span(self) -> str:
        return str(self.record.get("span_id"))

    @property
    def node(self) -> str | None:
        return self.get("unique_id") or None

    @property
    def seconds(self) -> float:
        """Of a span that has ended."""
        return (int(self.record["end_time_unix_nano"]) - int(self.record["start_time_unix_nano"])) / 1e9

    @property
    def error(self) -> str | None:
        logged = self.kind == "LogMessage" and self.record.get("severity_text") == "ERROR"
        return str(self.record.get("body")) if logged else None

    @property
    def failure(self) -> str | None:
        """Of a span that has ended."""
        return (self.record.get("status") or {}).get("message")

    def get(self, attribute: str) -> Any:
        return (self.record.get("attributes") or {}).get(attribute)


class Events:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._read = file.stat().st_size if file.exists() else 0  # dbt 2 appends.

    def new(self, *kinds: str) -> Iterator[Event]:
        """Those of these kinds that were written since the last call."""
        wanted = [f'.{kind}"'.encode() for kind in kinds]
        if not self.file.exists():
            return
        with self.file.open("rb") as stream:
            stream.seek(self._read)
            for line in stream:
                if not line.endswith(b"\n"):
                    return
                self._read += len(line)
                if any(kind in line for kind in wanted):
                    record = json.loads(line)
                    if (kind := str(record.get("event_type")).rpartition(".")[2]) in kinds:
                        yield Event(kind, record)
