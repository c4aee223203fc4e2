"""Works out where each column of a canonical model comes from. What is not evident becomes a question."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from dbt_dex.author.cdm_feeds import Feed, Feeds
from dbt_dex.author.cdm_files import UNANSWERED, CanonicalModel, Concept, DbmlTable, TableMapping
from dbt_dex.author.fixtures import kind_of
from dbt_dex.author.naming import entity, singular, snake, stem
from dbt_dex.author.questions import Stop, question
from dbt_dex.author.workbench import Workbench
from dbt_dex.errors import DexError
from dbt_dex.findings import Finding, did_you_mean
from dbt_dex.sql.tables import as_plain_text
from dbt_dex.yaml_dump import dump

HISTORY = ("valid_from", "valid_to", "is_current")
_WRAPPERS = ("properties", "attributes", "fields", "data")
_TOO_COMMON = ("id", "name", "code", "key", "value")


@dataclass(frozen=True)
class Link:
    """How a source row finds its dimension: the key is a `column` of its base model, or is looked up by that."""

    column: str
    among: tuple[tuple[Member, str], ...] = ()
    """Each source of the dimension that is searched, with the SQL to match."""
    through: Feed | None = None
    """A table nested in the source, whose first row has that column."""


@dataclass(eq=False)
class Member:
    """One source table of a dimension or a fact."""

    feed: Feed
    identity: list[str]
    natural: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    origins: dict[str, list[str]] = field(default_factory=dict)
    """The source columns behind each value."""
    links: dict[str, Link] = field(default_factory=dict)


@dataclass(eq=False)
class Star:
    """One table of the canonical model."""

    table: DbmlTable
    answers: TableMapping
    concept: Concept
    names: set[str]
    """What one row is called."""
    is_fact: bool
    surrogate: str | None
    members: list[Member] = field(default_factory=list)
    dimensions: dict[str, Star] = field(default_factory=dict)
    """By foreign key."""
    as_of: str | None = None
    grain: list[str] = field(default_factory=list)
    has_unknown: bool = False

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def key_column(self) -> str:
        """The name of its key in base models."""
        return f"{self.name}_key"

    @property
    def keeps_history(self) -> bool:
        return not self.is_fact and self.table.notes.get("scd_type", "1").endswith("2")

    @property
    def attributes(self) -> list[str]:
        own = (self.surrogate, *self.dimensions, *(HISTORY if self.keeps_history else ()))
        return [name for name in self.table.columns if name not in own]

    @property
    def without_source(self) -> list[str]:
        filled = {name for member in self.members for name in (*member.values, *member.links)}
        return [name for name in (*self.attributes, *self.dimensions) if name not in filled]

    def always_finds(self, column: str) -> bool:
        """Whether a foreign key is filled on every row without the help of an unknown member."""
        return not self.has_unknown and all(column in m.links and not m.links[column].among for m in self.members)


class Resolver:
    def __init__(self, bench: Workbench, model: CanonicalModel, feeds: Feeds) -> None:
        self._bench, self._model, self._feeds = bench, model, feeds
        self._questions: list[Finding] = []
        self._template: dict[str, Any] = {}
        kept = [table for table in model.tables.values() if not self._answers(table).skip]
        self.stars = {table.name: self._star(table) for table in kept}
        for star in self.stars.values():
            for column in star.table.columns.values():
                target = self.stars.get(column.refers[0]) if column.refers else None
                if target and column.refers and column.refers[1] == target.surrogate and column.name != star.surrogate:
                    star.dimensions[column.name] = target
            self._resolve_values(star)
        for star in self.stars.values():
            self._resolve_links(star)
            star.grain, star.as_of = self._grain(star), self._as_of(star)
        self.key_type = self._key_type()
        self._add_unknown_members()

    def require_answers(self, **data: object) -> None:
        if self._questions:
            path = self._model.mapping_path
            raise Stop(*self._questions, **data, mapping_path=path, mapping_template=dump(self._template))

    def _ask(self, keys: list[str], text: str, choices: list[str]) -> None:
        place = self._template
        for key in keys[:-1]:
            place = place.setdefault(key, {})
        place[keys[-1]] = UNANSWERED
        flag = f"`{'.'.join(keys)}` in {self._model.mapping_path}"
        self._questions.append(question("cdm_source_needed", text, dict.fromkeys(choices, ""), flag))

    def _answers(self, table: DbmlTable) -> TableMapping:
        return self._model.mapping.tables.get(table.name) or TableMapping.model_validate({})

    def _star(self, table: DbmlTable) -> Star:
        answers, concepts, notes = self._answers(table), self._model.concepts, table.notes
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
            self._ask(["tables", table.name, "from"], f"{text} (`skip: true` leaves it out.)", sorted(set(known)))
        elif not answers.sources and any(above in feeds for feed in feeds for _, above in feed.chain[1:]):
            text = (
                f"`{table.name}` has a table and one nested in it as sources. Which has one row for each of its rows?"
            )
            self._ask(["tables", table.name, "from"], text, [feed.label for feed in feeds])
        else:
            star.members = [Member(feed, (not is_fact and feed.own_id()) or feed.position()) for feed in feeds]
        return star

    def _answer(self, star: Star, member: Member, column: str) -> Any:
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

    def _ask_for(self, star: Star, member: Member, column: str, what: str) -> None:
        offered = [name for name in member.feed.offered if "_dlt_" not in name]
        nested = self._feeds.nested_in(member.feed) if column in star.dimensions else {}
        offered += [f"{table}.{name}" for table in nested for name in nested[table].columns if "_dlt_" not in name]
        words = set(column.split("_")) - {"sk", "key"}
        offered.sort(key=lambda name: -len(words & set(map(singular, re.split(r"[_.]", name)))))
        keys = ["tables", star.name, "columns", column, *[member.feed.label] * (len(star.members) > 1)]
        text = f"`{star.name}.{column}` has no evident source in {member.feed.label}. Give {what}."
        self._ask(keys, text, offered[:12])

    def _sql(self, feed: Feed, given: Any) -> tuple[str, list[str]]:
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
        if name in feed.columns:
            return feed.columns[name].name
        return name.upper() if self._bench.database.type == "snowflake" else name

    def _resolve_values(self, star: Star) -> None:
        natural = [name.lower() for name in star.concept.natural_key]
        known = [*star.attributes, *star.dimensions, *natural]
        for name in star.answers.columns.keys() - set(known):
            raise DexError(
                f"{self._model.mapping_path}: `{star.name}.{name}` takes no source.", did_you_mean(name, known) or ""
            )
        for member in (member for member in star.members if not member.identity):
            text = f"Which columns identify a row of {member.feed.label}?"
            self._ask(["primary_keys", member.feed.label], text, list(member.feed.columns))
        for column in dict.fromkeys([*natural, *star.attributes]):
            open_ones = []
            for member in star.members:
                given = self._answer(star, member, column)
                given = self._evident(star, member, column, natural) if given == UNANSWERED else given
                if given == UNANSWERED:
                    open_ones.append(member)
                elif given is not None:
                    member.values[column], member.origins[column] = self._sql(member.feed, given)
            # A dimension takes each attribute from the sources that have it.
            if star.is_fact or column in natural or len(open_ones) == len(star.members):
                for member in open_ones:
                    self._ask_for(star, member, column, "a column, an SQL expression or null")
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
            for wanted in ([] if prefix and column in _TOO_COMMON else [column]) + short:
                forms = {wanted, *(f"{wrapper}_{wanted}" for wrapper in _WRAPPERS)}
                found = [n for n in level.columns if n == wanted]
                found = found or [n for n in level.columns if "__" in n and n.replace("__", "_") in forms]
                if len(found) == 1:
                    return prefix + found[0]
        return UNANSWERED

    def _resolve_links(self, star: Star) -> None:
        for column, dimension in star.dimensions.items():
            open_ones = []
            for member in star.members if dimension.members else ():
                given = self._answer(star, member, column)
                if given is None:
                    continue
                link = self._evident_link(star, member.feed, column) if given == UNANSWERED else None
                link = link if given == UNANSWERED else self._given_link(member.feed, dimension, str(given))
                open_ones += [] if link else [member]
                member.links |= {column: link} if link else {}
            if star.is_fact or len(open_ones) == len(star.members):
                for member in open_ones:
                    what = f"the column with the id of a `{dimension.name}`, or `COLUMN -> ITS COLUMN THERE`, or null"
                    self._ask_for(star, member, column, what)

    def _given_link(self, feed: Feed, dimension: Star, given: str) -> Link | None:
        if given in ("self", "parent"):
            levels = feed.chain[:1] if given == "self" else feed.chain[1:]
            prefix = next((p for p, level in levels if any(level is m.feed for m in dimension.members)), None)
            return None if prefix is None else Link(feed.use(prefix + dimension.key_column))
        left, right = re.fullmatch(r"(?s)(.*?)(?:\s->\s+([\w.]+))?\s*", given).groups()  # type: ignore[union-attr]
        table, _, matched = (right or "").lower().rpartition(".")
        members = [m for m in dimension.members if table in ("", m.feed.name, m.feed.label.lower())]
        if not matched:
            members = [m for m in members if m.feed.pipeline == feed.pipeline] or members
            among = self._by_id(members)
        else:
            among = tuple(
                (m, m.values.get(matched) or self._sql(m.feed, matched)[0])
                for m in members
                if matched in m.values or matched in m.feed.offered
            )
        nested, _, name = left.strip().lower().partition(".")
        if nested not in self._feeds.nested_in(feed):
            return Link(self._sql(feed, left)[0], among) if among else None
        through = self._feeds.get(feed.pipeline, nested)
        through.used |= {"_dlt_parent_id", "_dlt_list_idx"}
        feed.use("_dlt_id")
        return Link(self._sql(through, name)[0], among, through) if among else None

    def _by_id(self, members: list[Member]) -> tuple[tuple[Member, str], ...]:
        if len(members) != 1 or len(own := members[0].feed.own_id()) != 1:
            return ()
        return ((members[0], self._sql(members[0].feed, own[0])[0]),)

    def _evident_link(self, star: Star, feed: Feed, column: str) -> Link | None:
        dimension, role = star.dimensions[column], re.sub(r"_(sk|key|id)$", "", column)
        # With a buyer and a seller that are both people, only a column's own name says which is meant.
        plain = role in dimension.names and dimension is not star
        names = {role, *((*dimension.names, *(entity(m.feed.name) for m in dimension.members)) if plain else ())}
        near = [member for member in dimension.members if member.feed.pipeline == feed.pipeline]
        natural = [name.lower() for name in dimension.concept.natural_key]
        for prefix, level in feed.chain:
            if plain and any(level is member.feed for member in dimension.members):
                return Link(feed.use(prefix + dimension.key_column))
            declared = [
                (c.name, member, c.refers[1])
                for c in level.described.columns.values()
                for member in near
                if c.refers and c.refers[0] == member.feed.name and c.name in level.columns
                if not c.name.startswith("_dlt") and (plain or c.name.startswith(role))
            ]
            if len(declared) == 1:
                name, member, there = declared[0]
                return Link(self._sql(feed, prefix + name)[0], ((member, self._sql(member.feed, there)[0]),))
            ids = [n for n in level.columns if n.replace("__", "_") in {f"{name}_id" for name in names}]
            if len(ids) == 1 and ids != level.own_id() and (among := self._by_id(near)):
                return Link(self._sql(feed, prefix + ids[0])[0], among)
            if len(natural) == 1:
                forms = {f"{name}_{natural[0]}" for name in names} | ({*natural} - {*_TOO_COMMON} if plain else set())
                found = [n for n in level.columns if n.replace("__", "_") in forms]
                among = tuple((member, member.natural[0]) for member in dimension.members if member.natural)
                if len(found) == 1 and among:
                    return Link(self._sql(feed, prefix + found[0])[0], among)
        return None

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
            self._ask(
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
            self._ask(["tables", star.name, "as_of"], text, [*moments, "current"])
        return None

    def _key_type(self) -> str:
        keys = [star.table.columns[n] for star in self.stars.values() for n in (star.surrogate, *star.dimensions) if n]
        kinds = {"bigint" if kind_of(column.type) == "integer" else "text" for column in keys}
        if len(kinds) > 1 and not self._model.mapping.key_type:
            self._ask(["key_type"], "CDM.dbml has keys of both types. Which should all of them have?", sorted(kinds))
        return self._model.mapping.key_type or max(kinds, default="text")

    def _add_unknown_members(self) -> None:
        """A dimension gets a row for "unknown" when a row that points to it may find nothing."""
        for _ in self.stars if self._model.mapping.unknown_member else ():
            for star in self.stars.values():
                for column, dimension in star.dimensions.items():
                    dimension.has_unknown |= not (dimension.is_fact or star.always_finds(column))
