"""What the mapping file says about a canonical model, and the questions that it has yet to answer."""

import re
from typing import Any

from dbt_dex.author.questions import Stop, question
from dbt_dex.author.workbench import Workbench
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.base.inflection import singular
from dbt_dex.imports.cdm.feeds import Feed, Feeds
from dbt_dex.imports.cdm.files import UNANSWERED, CanonicalModel, DbmlTable, TableMapping
from dbt_dex.imports.cdm.star import Member, Star
from dbt_dex.sql.tables import as_plain_text
from dbt_dex.yaml.dump import dump


class Answers:
    def __init__(self, bench: Workbench, model: CanonicalModel, feeds: Feeds) -> None:
        self._bench, self._model, self._feeds = bench, model, feeds
        self._questions: list[Finding] = []
        self._template: dict[str, Any] = {}

    def require_all(self, **data: object) -> None:
        if self._questions:
            path = self._model.mapping_path
            raise Stop(*self._questions, **data, mapping_path=path, mapping_template=dump(self._template))

    def ask(self, keys: list[str], text: str, choices: list[str]) -> None:
        place = self._template
        for key in keys[:-1]:
            place = place.setdefault(key, {})
        place[keys[-1]] = UNANSWERED
        flag = f"`{'.'.join(keys)}` in {self._model.mapping_path}"
        self._questions.append(question("cdm_source_needed", text, dict.fromkeys(choices, ""), flag))

    def for_table(self, table: DbmlTable) -> TableMapping:
        return self._model.mapping.tables.get(table.name) or TableMapping.model_validate({})

    def given(self, star: Star, member: Member, column: str) -> Any:
        """`UNANSWERED`, or what the mapping says for this source."""
        given = star.answers.columns.get(column, UNANSWERED)
        if not isinstance(given, dict):
            return given
        known = [name for other in star.members for name in (other.feed.label, other.feed.name)]
        for name in given.keys() - set(known):
            raise DexError(
                f"{self._model.mapping_path}: `{name}` is no source of `{star.name}`.", did_you_mean(name, known) or ""
            )
        return given.get(member.feed.label, given.get(member.feed.name, UNANSWERED))

    def ask_for(self, star: Star, member: Member, column: str, what: str) -> None:
        offered = [name for name in member.feed.offered if "_dlt_" not in name]
        nested = self._feeds.nested_in(member.feed) if column in star.dimensions else {}
        offered += [f"{table}.{name}" for table in nested for name in nested[table].columns if "_dlt_" not in name]
        words = set(column.split("_")) - {"sk", "key"}
        offered.sort(key=lambda name: -len(words & set(map(singular, re.split(r"[_.]", name)))))
        keys = ["tables", star.name, "columns", column, *([member.feed.label] if len(star.members) > 1 else [])]
        text = f"`{star.name}.{column}` has no evident source in {member.feed.label}. Give {what}."
        self.ask(keys, text, offered[:12])

    def sql(self, feed: Feed, given: Any) -> tuple[str, list[str]]:
        """An answer as SQL over a base model, with the columns that it reads."""
        text, offered = str(given).strip(), feed.offered
        if not isinstance(given, str):
            return text.lower(), []
        if text.lower() in offered:
            return self._bench.identifier(self._spelt(feed, feed.use(text.lower()))), [text.lower()]
        if re.fullmatch(r"[A-Za-z_]\w*", text):
            raise DexError(
                f"{self._model.mapping_path}: {feed.label} has no column `{text}`.", did_you_mean(text, offered) or ""
            )
        return as_plain_text(text), [feed.use(word) for word in re.findall(r"\w+", text.lower()) if word in offered]

    def _spelt(self, feed: Feed, name: str) -> str:
        return feed.columns[name].name if name in feed.columns else self._bench.warehouse.folded(name)
