"""Asks a person to decide: with a prompt at a terminal, or else with a finding that names the flag to pass."""

from collections.abc import Mapping

from dbt_dex.base.findings import Finding
from dbt_dex.base.scope import Scope


class Stop(Exception):
    """Ends a command with findings: errors refuse it, and warnings need an answer."""

    def __init__(self, *findings: Finding, **data: object) -> None:
        self.findings, self.data = list(findings), data


def question(code: str, text: str, choices: Mapping[str, str], flag: str, path: str | None = None) -> Finding:
    listed = "; ".join(f"{choice} ({meaning})" if meaning else choice for choice, meaning in choices.items())
    fix = f"Answer with {flag}" + (f": {listed}." if listed else ".")
    return Finding(code, "warning", text, fix, path, data={"choices": list(choices), "flag": flag})


def choose(
    scope: Scope, code: str, text: str, choices: Mapping[str, str], flag: str, *, open_ended: bool = False
) -> str:
    """A choice's name or number answers. An empty answer leaves the question open."""
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
    menu = "".join(f"\n  {n}. {f'{name}: {choices[name]}' if choices[name] else name}" for n, name in numbered.items())
    while scope.spend.ask and (answer := scope.spend.ask(f"{text}{menu}\n>").strip()):
        if (answer := numbered.get(answer, answer)) in choices or open_ended:
            return answer
    raise Stop(question(code, text, choices, flag))
