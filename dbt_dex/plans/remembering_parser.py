"""A parser that caches its results, so that a refactoring and the plan that checks it parse only once."""

from dbt_dex.engine.parsing.overlay import Overlay
from dbt_dex.engine.parsing.parser import Parsed, Parser, cannot_load
from dbt_dex.engine.project import Project
from dbt_dex.engine.session import Session
from dbt_dex.plans.states import parse_states


class RememberingParser(Parser):
    def __init__(self, session: Session, command: str) -> None:
        super().__init__(session, command)
        self._parsed: dict[frozenset[tuple[str, str | None]], Parsed] = {}

    def parse(self, overlay: Overlay) -> Parsed:
        key = frozenset(overlay.items())
        if key not in self._parsed:
            self._parsed[key] = super().parse(overlay)
        return self._parsed[key]

    def loadable(self, overlay: Overlay) -> Project:
        """The project under an overlay, without any files that dbt could not load before it either."""
        states = parse_states(self, {}, overlay, set(overlay))
        if not states.after:
            raise cannot_load(
                [*(f for f in states.findings if f.severity == "error"), *self.parse(overlay).findings][0]
            )
        return states.after
