"""The cost handshake: who may spend how much, agreed before anything scans, and settled afterwards."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import inf
from os import environ
from typing import Any

from dbt_dex.base import cancelling
from dbt_dex.base.amounts import Estimate, parse_amount, show_amount
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.engine.cost.forecast import Forecast, forecast
from dbt_dex.engine.cost.history import History
from dbt_dex.engine.cost.ledger import Ledger
from dbt_dex.engine.cost.meter import Limits, Meter
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.files import state
from dbt_dex.files.inputs import read_text
from dbt_dex.files.layout import CONFIG_PATH
from dbt_dex.settings.allowance import Allowance
from dbt_dex.yaml.key_edits import set_key

HOST_CEILING = "DBT_DEX_SESSION_CEILING"
# For each statement of a command that never asks, such as a macro's query while a plan compiles.
_UNASKED = {"seconds": 300.0, "bytes": 10e9}


class Spending:
    """One command's spending. Until `authorize` agrees to more, it is held to the committed limits."""

    def __init__(self, project: ProjectGraph, report: Callable[[Finding], None]) -> None:
        self._project, self._report = project, report
        self._session, self._warehouse = project.session, project.database.warehouse
        self._request, self.unit = project.session.scope.spend, self._warehouse.unit
        self._ledger = Ledger(project.root, self.unit)
        self._meter: Meter | None = None
        self._explained: dict[str, float] = {}
        self.agreed = False
        self.cost: dict[str, Any] | None = None
        self._limits = Limits(**{name: limit for name, limit in project.policy.limits.items() if name != "max_nodes"})
        committed = self._session.config.budget
        self._ceiling = self._amount(committed.ceiling, f"budget.ceiling in {CONFIG_PATH}")
        self._budget = self._amount(self._request.budget, "--budget")
        self._agent = Allowance.current()
        if self._agent:
            # The person agreed beforehand, to this much. A flag can only ask for less.
            allowed = self._amount(self._agent.budget, "The budget of `dbt-dex mcp`") or self._ceiling
            self._budget = allowed and min(allowed, self._budget or inf)
            self._request = replace(self._request, confirm=bool(self._agent.budget), no_session_ceiling=False, ask=None)
        self._daily = self._daily_ceiling()

    @property
    def meter(self) -> Meter:
        return self._meter or self._start(self._budget or self._ceiling, asked=False)

    def authorize(self, estimates: Callable[[], Sequence[Estimate]]) -> Finding | None:
        """Agree on a budget for work that scans. A finding says why the work may not start."""
        if not self._warehouse.metered or self.agreed:
            return None
        expected = forecast(self._project, estimates())
        budget, request = self._budget or self._ceiling, self._request
        self.cost = self._cost(budget) | expected.described()
        standing = request.ceiling_confirms and self._ceiling and (budget or inf) <= self._ceiling
        # A ceiling is agreed to as a cap, so it does not speak for work that looks larger and that nothing would stop.
        uncapped = expected.unstoppable > min(budget or inf, self._run_limit(), self._left_today(expected))
        if not (budget and (request.confirm or (standing and not uncapped))):
            told = f"{expected.told} on {self._project.database.type}"
            told += ", where it cannot be stopped at the budget" if uncapped else ""
            budget = self._ask(told, expected.amount or 0, budget)
            if not budget:
                return self._needs_confirmation(told, expected.amount or 0)
        allowed = min(budget, self._run_limit())
        if expected.exact > allowed:
            message = f"This would spend {self._certain(expected)}, and the budget is {self._show(allowed)}."
            return Finding("over_budget", "error", message, "Select fewer nodes, or have a person raise the budget.")
        left = getattr(self._start(budget, asked=True).limits, f"run_{self.unit}")
        self.cost |= self._cost(left)
        if left <= 0 or expected.exact > left:
            return self._over_the_day(expected, left)
        self.agreed, self._explained = True, expected.explained
        return None

    def allowance(self, usual: float) -> tuple[float, float | None]:
        """For work that another project does: its budget, and the day's limit."""
        return min(self._budget or usual, self._ceiling or inf), self._daily

    def remember(self, finished: Sequence[Node]) -> None:
        """Keep what these nodes spent, for later estimates."""
        spent = self.meter.by_node
        nodes = {node: spent[node.id] for node in finished if node.id in spent}
        History(self._project).record(nodes, self._timed({node.id: amount for node, amount in nodes.items()}))

    def settle(self) -> None:
        with cancelling.uninterrupted():
            meter, self._meter = self._meter, None
            if not meter:
                return
            meter.close()
            if not self._warehouse.metered:
                return
            spent = meter.spent(self.unit)
            self._ledger.settle(spent)
        if timed := self._timed(meter.by_query):
            History(self._project).record({}, timed)
        self.cost = (self.cost or self._cost(self._budget or self._ceiling)) | {"spent": round(spent, 3)}
        self.cost["capped_by"] = "server" if meter.capped_by_server else "client"
        self.cost["spent_today"] = round(self._ledger.used_today(), 3)
        canceled = cancelling.current().requested  # The price may take a query.
        self.cost["billing"] = {} if canceled else self._warehouse.billing(self._project.database, spent)

    def _timed(self, spent: Mapping[str, float]) -> list[tuple[float, float]]:
        return [(figure, spent[subject]) for subject, figure in self._explained.items() if subject in spent]

    def _left_today(self, expected: Forecast) -> float:
        """It matters only to work that cannot be stopped. A day with nothing left refuses, and so need not ask."""
        left = self._daily - self._ledger.used_today() if self._daily and expected.unstoppable else inf
        return left if left > 0 else inf

    def _certain(self, expected: Forecast) -> str:
        whole = not expected.exact or expected.exact == expected.amount
        return expected.told if whole else f"at least {self._show(expected.exact)} (by dry run)"

    def _over_the_day(self, expected: Forecast, left: float) -> Finding:
        host = environ.get(HOST_CEILING) and self._daily == self._amount(environ[HOST_CEILING], HOST_CEILING)
        fix = (
            f"The host set that limit, with {HOST_CEILING}."
            if host
            else f"It is `budget.session_ceiling` in {CONFIG_PATH}."
        )
        today = f"{self._show(left)} is left of today's {self._show(self._daily or 0)}"
        message = f"This would spend {self._certain(expected)}, and {today}."
        return Finding("over_budget", "error", message, f"{fix} Runs in progress count with their whole budget.")

    def _start(self, budget: float | None, *, asked: bool) -> Meter:
        self.settle()
        cancelling.check()
        with cancelling.uninterrupted():  # Only a meter's reservation is given back.
            self._meter = Meter(self._project.database, self._reserve(budget, asked), self._report)
            return self._meter

    def _reserve(self, budget: float | None, asked: bool) -> Limits:
        limits = self._limits
        if self._warehouse.metered:
            wanted = min(budget or inf, self._run_limit())
            if not asked and wanted == inf:
                per_statement = f"statement_{self.unit}"
                limits = replace(limits, **{per_statement: min(getattr(limits, per_statement), _UNASKED[self.unit])})
            granted = self._ledger.reserve(None if wanted == inf else wanted, self._daily)
            limits = replace(limits, **{f"run_{self.unit}": inf if granted is None else granted})
        return limits

    def _run_limit(self) -> float:
        return float(getattr(self._limits, f"run_{self.unit}"))

    def _cost(self, budget: float | None) -> dict[str, Any]:
        return {"unit": self.unit, "budget": budget, "session_ceiling": self._daily}

    def _needs_confirmation(self, told: str, amount: float) -> Finding:
        budget = self._budget or self._ceiling
        helps = self._request.ceiling_confirms and not self._ceiling
        otherwise = f", or commit `budget.ceiling` in {CONFIG_PATH}." if helps else "."
        fix = (
            f"To spend up to {self._show(budget)}, pass --confirm."
            if budget
            else f"Pass --confirm --budget AMOUNT (in {self.unit}){otherwise}"
        )
        if self._agent:
            fix = f"Have a person start `dbt-dex mcp` with --budget{otherwise}"
        elif self._unanswered and self.cost:
            self.cost["suggested_session_ceiling"] = suggested = round(10 * (budget or self._roomy(amount)))
            fix += f" Also choose, once, a daily limit: --session-ceiling {suggested} or --no-session-ceiling."
        return Finding("cost_unconfirmed", "warning", f"This would spend {told}.", fix)

    def _ask(self, told: str, amount: float, budget: float | None) -> float | None:
        ask = self._request.ask
        if not ask:
            return None
        offer = budget or self._roomy(amount)
        question = f"This would spend {told}. Allow up to {self._show(offer)}? (y, n, or another amount)"
        answer = ask(question).strip().lower()
        if answer in ("", "n", "no"):
            return None
        agreed = offer if answer in ("y", "yes") else parse_amount(answer, self.unit, "The budget")
        if self._unanswered:
            answer = ask(
                f"Set a daily limit too? (an amount such as {round(10 * agreed)}, n for none, Enter for later)"
            ).strip()
            if answer:
                self._record(
                    None if answer.lower() in ("n", "no") else parse_amount(answer, self.unit, "The daily limit")
                )
        return agreed

    def _roomy(self, amount: float) -> float:
        return float(f"{max(3 * amount, 60 if self.unit == 'seconds' else 1e9):.1g}")

    def _daily_ceiling(self) -> float | None:
        committed = self._session.config.budget.session_ceiling
        self._unanswered, self._daily = committed is None, self._amount(environ.get(HOST_CEILING), HOST_CEILING)
        standing = None if committed is False else self._amount(committed, f"budget.session_ceiling in {CONFIG_PATH}")
        given = self._amount(self._request.session_ceiling, "--session-ceiling")
        if standing and self._warehouse.metered and (self._request.no_session_ceiling or (given or 0) > standing):
            raise DexError(
                "A flag cannot lift the committed daily limit.", f"Change `budget.session_ceiling` in {CONFIG_PATH}."
            )
        if (
            self._warehouse.metered
            and (given or (self._request.no_session_ceiling and self._unanswered))
            and not (standing or self._agent)
        ):
            self._record(given)
        return min(filter(None, (self._daily, standing, given)), default=None)

    def _record(self, ceiling: float | None) -> None:
        value = False if ceiling is None else int(ceiling) if ceiling == int(ceiling) else ceiling
        root = self._project.root
        with state.lock(root, "apply"):
            text = set_key(read_text(root, CONFIG_PATH) or "", CONFIG_PATH, ("budget", "session_ceiling"), value)
            state.replace_file(root / CONFIG_PATH, text.encode())
        self._unanswered, self._daily = False, min(filter(None, (self._daily, ceiling)), default=None)

    def _amount(self, given: object, name: str) -> float | None:
        if given is None:
            return None
        try:
            return parse_amount(given, self.unit, name)
        except DexError:
            if self._warehouse.metered:
                raise
            return parse_amount(given, "bytes", name)  # One config may serve a free target and a metered one.

    def _show(self, amount: float) -> str:
        return show_amount(amount, self.unit)
