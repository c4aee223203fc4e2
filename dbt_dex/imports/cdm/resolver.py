"""Works out where each column of a canonical model comes from. What is not evident becomes a question."""

import re

from dbt_dex.author.fixtures import kind_of
from dbt_dex.author.naming import entity, snake, stem
from dbt_dex.author.workbench import Workbench
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.inflection import singular
from dbt_dex.imports.cdm.answers import Answers
from dbt_dex.imports.cdm.feeds import Feeds
from dbt_dex.imports.cdm.files import UNANSWERED, CanonicalModel, Concept, DbmlTable
from dbt_dex.imports.cdm.links import Linker
from dbt_dex.imports.cdm.star import TOO_COMMON, Member, Star

_WRAPPERS = ("properties", "attributes", "fields", "data")


class Resolver:
    def __init__(self, bench: Workbench, model: CanonicalModel, feeds: Feeds) -> None:
        self._bench, self._model, self._feeds = bench, model, feeds
        self.answers = Answers(bench, model, feeds)
        kept = [table for table in model.tables.values() if not self.answers.for_table(table).skip]
        self.stars = {table.name: self._star(table) for table in kept}
        for star in self.stars.values():
            for column in star.table.columns.values():
                target = self.stars.get(column.refers[0]) if column.refers else None
                if target and column.refers and column.refers[1] == target.surrogate and column.name != star.surrogate:
                    star.dimensions[column.name] = target
            self._resolve_values(star)
        for star in self.stars.values():
            Linker(self.answers, feeds).link(star)
            star.grain, star.as_of = self._grain(star), self._as_of(star)
        self.key_type = self._key_type()
        self._add_unknown_members()

    def _star(self, table: DbmlTable) -> Star:
        answers, concepts, notes = self.answers.for_table(table), self._model.concepts, table.notes
        kind = notes.get("table_type", "").lower() or table.name.partition("_")[0]
        if kind not in ("dimension", "dim", "reference", "fact", "fct", "bridge"):
            raise DexError(
                f"CDM.dbml does not say what `{table.name}` is.", "Note `table_type:dimension` or `table_type:fact`."
            )
        is_fact = kind in ("fact", "fct", "bridge")
        if not is_fact and not notes.get("scd_type", "1").endswith(("1", "2")):
            raise DexError(f"`{table.name}` has scd_type {notes['scd_type']}.", "Only 1 and 2 can be imported.")
        lone = table.primary_key[0] if len(table.primary_key) == 1 else ""
        surrogate = notes.get("surrogate_key", "").lower() or (lone if lone.endswith(("_sk", "_key")) else None)
        if surrogate not in table.columns and (surrogate or not is_fact):
            raise DexError(f"`{table.name}` has no surrogate key among its columns.", "Note `surrogate_key:<column>`.")
        wanted = answers.concept or notes.get("concept") or stem(table.name)
        name = next((name for name in concepts if singular(snake(name)) == singular(snake(wanted))), None)
        if answers.concept and not name:
            raise DexError(f"taxonomy.json has no concept `{wanted}`.", did_you_mean(wanted, concepts) or "")
        concept = concepts[name] if name else Concept()
        names = {entity(table.name), *(singular(snake(each)) for each in filter(None, (name, *concept.references)))}
        star = Star(table, answers, concept, names, is_fact, surrogate)
        listed = [t for t in concept.tables if t.table not in self._model.excluded]
        listed.sort(key=lambda each: each.role != "primary")
        feeds = [self._feeds.named(each) for each in answers.sources]
        feeds = list(dict.fromkeys(feeds or (self._feeds.get(t.source_pipeline, t.table) for t in listed)))
        if not feeds:
            known = [f"{t.source_pipeline}.{t.table}" for each in concepts.values() for t in each.tables]
            text = f"No concept in taxonomy.json gives `{table.name}` a source. Which tables is it made from?"
            self.answers.ask(
                ["tables", table.name, "from"], f"{text} (`skip: true` leaves it out.)", sorted(set(known))
            )
        elif not answers.sources and any(above in feeds for feed in feeds for _, above in feed.chain[1:]):
            text = (
                f"`{table.name}` has a table and one nested in it as sources. Which has one row for each of its rows?"
            )
            self.answers.ask(["tables", table.name, "from"], text, [feed.label for feed in feeds])
        else:
            star.members = [Member(feed, (not is_fact and feed.own_id()) or feed.position()) for feed in feeds]
        return star

    def _resolve_values(self, star: Star) -> None:
        natural = [name.lower() for name in star.concept.natural_key]
        known = [*star.attributes, *star.dimensions, *natural]
        for name in star.answers.columns.keys() - set(known):
            raise DexError(
                f"{self._model.mapping_path}: `{star.name}.{name}` takes no source.", did_you_mean(name, known) or ""
            )
        for member in (member for member in star.members if not member.identity):
            text = f"Which columns identify a row of {member.feed.label}?"
            self.answers.ask(["primary_keys", member.feed.label], text, list(member.feed.columns))
        for column in dict.fromkeys([*natural, *star.attributes]):
            open_ones = []
            for member in star.members:
                given = self.answers.given(star, member, column)
                given = self._evident(star, member, column, natural) if given == UNANSWERED else given
                if given == UNANSWERED:
                    open_ones.append(member)
                elif given is not None:
                    member.values[column], member.origins[column] = self.answers.sql(member.feed, given)
            # A dimension takes each attribute from the sources that have it.
            if star.is_fact or column in natural or len(open_ones) == len(star.members):
                for member in open_ones:
                    self.answers.ask_for(star, member, column, "a column, an SQL expression or null")
        for member in star.members:
            member.natural = [member.values[n] for n in natural] if all(n in member.values for n in natural) else []

    def _evident(self, star: Star, member: Member, column: str, natural: list[str]) -> str:
        feed = member.feed
        if column == "source_pipeline":
            return self._bench.database.literal(feed.pipeline)
        if column == "source_id" and member.identity:
            parts = [f"cast({name} as {self._bench.text_type})" for name in member.identity]
            return member.identity[0] if len(parts) == 1 else " || '-' || ".join(parts)
        if natural == [column]:
            noted = [c.name for c in feed.described.columns.values() if c.note.strip().startswith("natural_key")]
            if len(noted) == 1 and noted[0] in feed.columns:
                return noted[0]
        for prefix, level in feed.chain if star.is_fact else feed.chain[:1]:
            things = {entity(level.name), *(() if prefix else star.names)}
            short = [column.removeprefix(f"{thing}_") for thing in things if column.startswith(f"{thing}_")]
            for wanted in ([] if prefix and column in TOO_COMMON else [column]) + short:
                forms = {wanted, *(f"{wrapper}_{wanted}" for wrapper in _WRAPPERS)}
                found = [n for n in level.columns if n == wanted]
                found = found or [n for n in level.columns if "__" in n and n.replace("__", "_") in forms]
                if len(found) == 1:
                    return prefix + found[0]
        return UNANSWERED

    def _grain(self, star: Star) -> list[str]:
        """The columns that identify a row, besides a surrogate key."""
        table = star.table
        stated = [name.lower() for name in star.answers.grain] or table.unique or table.primary_key
        for name in (name for name in stated if name not in table.columns):
            raise DexError(
                f"The grain of `{star.name}` has `{name}`, which it lacks.", did_you_mean(name, table.columns) or ""
            )
        if star.answers.grain or (stated and stated != [star.surrogate]):
            return [] if stated == [star.surrogate] else stated
        units = re.split(r"\s+(?:per|and)\s+|,\s*", table.notes.get("grain", "").lower().strip(" ."))[1:]
        roles = {re.sub(r"_(sk|key|id)$", "", name): name for name in (*star.attributes, *star.dimensions)}
        named = [roles.get(re.sub(r"\s+\w+ed$", "", unit).replace(" ", "_")) for unit in units]
        if named and all(named):
            return list(map(str, named))
        if not star.surrogate:
            self.answers.ask(
                ["tables", star.name, "grain"], f"Which columns identify a row of `{star.name}`?", list(table.columns)
            )
        return []

    def _as_of(self, star: Star) -> str | None:
        """The moment at which a fact looks at a dimension with history; `None` for its current version."""
        given = star.answers.as_of
        moments = [name for name in star.attributes if kind_of(star.table.columns[name].type) in ("date", "timestamp")]
        if not any(dimension.keeps_history for dimension in star.dimensions.values()) or given == "current":
            return None
        if given in moments or (not given and star.is_fact and len(moments) == 1):
            return given or moments[0]
        if given or (star.is_fact and moments):
            text = f"At which of its moments should `{star.name}` see the dimensions that keep history?"
            self.answers.ask(["tables", star.name, "as_of"], text, [*moments, "current"])
        return None

    def _key_type(self) -> str:
        keys = [star.table.columns[n] for star in self.stars.values() for n in (star.surrogate, *star.dimensions) if n]
        kinds = {"bigint" if kind_of(column.type) == "integer" else "text" for column in keys}
        if len(kinds) > 1 and not self._model.mapping.key_type:
            self.answers.ask(
                ["key_type"], "CDM.dbml has keys of both types. Which should all of them have?", sorted(kinds)
            )
        return self._model.mapping.key_type or max(kinds, default="text")

    def _add_unknown_members(self) -> None:
        """A dimension gets a row for "unknown" when a row that points to it may find nothing."""
        for _ in self.stars if self._model.mapping.unknown_member else ():
            for star in self.stars.values():
                for column, dimension in star.dimensions.items():
                    dimension.has_unknown |= not (dimension.is_fact or star.always_finds(column))
