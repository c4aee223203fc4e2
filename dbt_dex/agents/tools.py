"""Turns a click command into an MCP tool: its description, its input schema, and the command line for a call."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import jsonschema  # type: ignore[import-untyped]

from dbt_dex.agents import schemas
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.command import Offer, commands
from dbt_dex.files.inputs import require_shallow

# Flags that click never sees: dbt's own, and a shared one.
_UNDECLARED = [
    click.Option(["--select"], multiple=True, help="dbt selectors, such as orders+. Without any, the whole project."),
    click.Option(["--exclude"], multiple=True),
    click.Option(["--full-refresh"], is_flag=True),
    click.Option(["--changed"], is_flag=True, help="In place of select: only what the branch needs."),
    click.Option(["--dry-run"], is_flag=True, help="With changed: list it, and build nothing."),
    click.Option(["--verify"], is_flag=True, help="Read rows on a metered warehouse too."),
    click.Option(["--detach"], is_flag=True, help="Return a run_id at once, for runs_show."),
]
_TYPES = {"integer": "integer", "integer range": "integer", "float": "number", "float range": "number"}


@dataclass(frozen=True)
class Call:
    words: list[str]
    stdin: str = ""


@dataclass(frozen=True)
class Tool:
    path: str
    command: click.Command
    offer: Offer

    @property
    def name(self) -> str:
        return re.sub(r"\W", "_", self.path)

    @property
    def description(self) -> str:
        own = " ".join((self.command.help or "").partition("Example:")[0].split())
        return self.offer.summary or re.sub(r"\bKIND\b|\bFILE\b", lambda word: f"`{word[0].lower()}`", own)

    @cached_property
    def schema(self) -> dict[str, Any]:
        properties, required = {}, []
        for parameter in self._parameters:
            for name, shape in self._inputs(parameter).items():
                help_text = None if isinstance(parameter.type, click.File) else getattr(parameter, "help", None)
                description = self.offer.described.get(name, help_text)
                properties[name] = shape | ({"description": description} if description else {})
                required += [name] if parameter.required or name in self.offer.required else []
        if self.offer.layers:
            properties["layer"] = {"enum": list(self.offer.layers), "description": self.offer.described["layer"]}
        return schemas.record(properties, required)

    def call(self, given: Mapping[str, Any], locate: Callable[[str], Path]) -> Call:
        """Values are joined to their flag or follow `--`, so that none can be read as a flag."""
        given = checked(self.schema, given)
        flags, positional, stdin = list(self.offer.flags), list[str](), ""
        for parameter in self._parameters:
            values = {name: given[name] for name in self._inputs(parameter) if name in given}
            if not values:
                continue
            value, flag = next(iter(values.values())), parameter.opts[0]
            if isinstance(parameter.type, click.File):
                flags.append(f"{flag}=-")
                stdin = json.dumps(values) if parameter.name == "edits" else value
            elif isinstance(value, bool):
                flags += [flag] if value else []
            else:
                words = [str(item) for item in (value if isinstance(value, list) else [value])]
                words = [",".join(words)] if parameter.metavar == "A,B" else words
                words = [str(locate(word)) for word in words] if _is_path(parameter) else words
                if isinstance(parameter, click.Argument):
                    positional += words
                else:
                    flags += [f"{flag}={word}" for word in words]
        command = self.path.split()
        command[1:1] = [given["layer"]] if self.offer.layers and "layer" in given else []
        return Call([*command, *flags, *(["--", *positional] if positional else [])], stdin)

    @cached_property
    def _parameters(self) -> list[click.Parameter]:
        known = {parameter.name: parameter for parameter in (*_UNDECLARED, *self.command.params)}
        return [known[name] for name in self.offer.arguments.split()]

    def _inputs(self, parameter: click.Parameter) -> dict[str, dict[str, Any]]:
        """The schemas for one parameter. What a person would put in a file, an agent passes as a value."""
        if parameter.name == "edits":
            declares = self.path == "transform plan"
            return {"edits": schemas.EDITS} | ({"declarations": schemas.declarations()} if declares else {})
        name = parameter.opts[0].lstrip("-").replace("-", "_")
        if getattr(parameter, "is_flag", False):
            return {name: {"type": "boolean"}}
        shape: dict[str, Any] = {"type": _TYPES.get(parameter.type.name, "string")}
        if isinstance(parameter.type, click.Choice):
            shape["enum"] = list(parameter.type.choices)
        many = parameter.multiple or parameter.nargs == -1 or parameter.metavar == "A,B"
        return {name: {"type": "array", "items": shape} if many else shape}


def leaves(command: click.Command, path: str = "") -> Iterator[tuple[str, click.Command]]:
    if not isinstance(command, click.Group):
        yield path, command
        return
    for name, child in command.commands.items():
        yield from leaves(child, f"{path} {name}".strip())


def tools_of(root: click.Command) -> dict[str, Tool]:
    on_the_line = dict(leaves(root))
    tools = (Tool(each.path, on_the_line[each.path], each.tool) for each in commands() if isinstance(each.tool, Offer))
    return {tool.name: tool for tool in tools}


def checked(schema: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the arguments against the schema. A null counts as omitted."""
    require_shallow(given, "The arguments")
    given = {name: value for name, value in given.items() if value is not None}
    if not (error := jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(schema).iter_errors(given))):
        return given
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.absolute_path).lstrip(".")
    if error.validator == "additionalProperties":
        known = list(error.schema["properties"])
        extra = next(key for key in error.instance if key not in known)
        hint = did_you_mean(extra, known) or f"It takes: {', '.join(known) or 'nothing'}."
        raise DexError(f"{f'`{place}`' if place else 'This tool'} takes no `{extra}`.", hint)
    if error.validator == "type":
        raise DexError(f"`{place}` must be of type {error.validator_value}.")
    raise DexError(f"{f'`{place}`' if place else 'The arguments'}: {error.message[:300]}.")


def _is_path(parameter: click.Parameter) -> bool:
    named = parameter.metavar or (parameter.name or "").upper()
    return isinstance(parameter.type, click.Path) or named.strip("[]") in ("FILE", "DIR")
