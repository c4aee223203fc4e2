"""Caps an answer's size. It says what was cut, and keeps that for `read_more`."""

import json
from itertools import count
from typing import Any

from dbt_dex.base.errors import DexError

MOST_CHARACTERS = 16_000
KEPT_PARTS = 200
_NOTE = 160  # What it takes to say that one part was cut.
_LEAST_SHARE = 500
_HOW = "Each part under `cut` goes on in read_more(cursor). A narrower question is often cheaper."


def encode(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


class Pages:
    def __init__(self) -> None:
        self._rests: dict[int, tuple[str, Any]] = {}
        self._cursors = count(1)

    def capped(self, answer: dict[str, Any]) -> dict[str, Any]:
        return self._page(answer, {key: key for key in answer})

    def more(self, cursor: int) -> dict[str, Any]:
        if cursor not in self._rests:
            raise DexError(f"There is no cursor {cursor}, or no longer.", "Call the tool again.")
        part, rest = self._rests[cursor]
        return self._page({"part": part, "rest": rest}, {"part": "", "rest": part})

    def keep(self, part: str, rest: Any) -> int:
        cursor = next(self._cursors)
        self._rests[cursor] = (part, rest)
        self._rests.pop(cursor - KEPT_PARTS, None)
        return cursor

    def _page(self, answer: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
        if len(encode(answer)) <= MOST_CHARACTERS:
            return answer
        notes: list[dict[str, Any]] = []
        shown = self._shared(answer, names, MOST_CHARACTERS - 2 * _NOTE, notes)
        return {**shown, "cut": notes, "more": _HOW}

    def _fitted(self, value: Any, part: str, room: int, notes: list[dict[str, Any]]) -> Any:
        if len(encode(value)) <= room or not isinstance(value, str | list | dict):
            return value
        if isinstance(value, dict) and _can_share(value, room):
            return self._shared(value, {key: f"{part}.{key}" for key in value}, room, notes)
        items: Any = list(value.items()) if isinstance(value, dict) else value
        room -= _NOTE
        taken = _leading(items, room)
        shown: Any = type(value)(items[:taken])
        if not taken and isinstance(value, list) and room >= _LEAST_SHARE:
            taken, shown = 1, [self._fitted(value[0], f"{part}[0]", room, notes)]
        if taken < len(items):
            # One entry may be larger than any page. As pairs in a list, it can be cut in its turn.
            pairs = isinstance(value, dict) and not taken
            rest = [list(item) for item in items] if pairs else type(value)(items[taken:])
            notes.append(
                {
                    "part": encode(part)[1:-1][-80:],
                    "shown": taken,
                    "of": len(items),
                    "cursor": self.keep(part[-80:], rest),
                }
            )
        return shown

    def _shared(
        self, value: dict[str, Any], names: dict[str, str], room: int, notes: list[dict[str, Any]]
    ) -> dict[str, Any]:
        """Small entries stay whole, and large ones share the room that is left."""
        room -= len(encode(dict.fromkeys(value, 0)))
        shown: dict[str, Any] = {}
        for key in sorted(value, key=lambda key: len(encode(value[key]))):
            earlier = len(notes)
            shown[key] = self._fitted(value[key], names[key], room // (len(value) - len(shown)), notes)
            room -= len(encode(shown[key])) + _NOTE * (len(notes) - earlier)
        return {key: shown[key] for key in value}


def _can_share(value: dict[str, Any], room: int) -> bool:
    return sum(len(encode(key)) + 3 + min(len(encode(inner)), _LEAST_SHARE) for key, inner in value.items()) < room


def _leading(items: Any, room: int) -> int:
    """How many items, or characters, fit."""
    commas = 2 if isinstance(items, str) else -1
    for taken, item in enumerate(items):
        room -= len(encode(item)) - commas
        if room < 2:
            return taken
    return len(items)
