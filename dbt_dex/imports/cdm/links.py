"""Works out how each foreign key of a canonical model finds its dimension."""

import re

from dbt_dex.author.naming import entity
from dbt_dex.imports.cdm.answers import Answers
from dbt_dex.imports.cdm.feeds import Feed, Feeds
from dbt_dex.imports.cdm.files import UNANSWERED
from dbt_dex.imports.cdm.star import TOO_COMMON, Link, Member, Star


class Linker:
    def __init__(self, answers: Answers, feeds: Feeds) -> None:
        self._answers, self._feeds = answers, feeds

    def link(self, star: Star) -> None:
        for column, dimension in star.dimensions.items():
            open_ones = []
            for member in star.members if dimension.members else ():
                given = self._answers.given(star, member, column)
                if given is None:
                    continue
                link = self._evident_link(star, member.feed, column) if given == UNANSWERED else None
                link = link if given == UNANSWERED else self._given_link(member.feed, dimension, str(given))
                open_ones += [] if link else [member]
                member.links |= {column: link} if link else {}
            if star.is_fact or len(open_ones) == len(star.members):
                for member in open_ones:
                    what = f"the column with the id of a `{dimension.name}`, or `COLUMN -> ITS COLUMN THERE`, or null"
                    self._answers.ask_for(star, member, column, what)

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
                (m, m.values.get(matched) or self._answers.sql(m.feed, matched)[0])
                for m in members
                if matched in m.values or matched in m.feed.offered
            )
        nested, _, name = left.strip().lower().partition(".")
        if nested not in self._feeds.nested_in(feed):
            return Link(self._answers.sql(feed, left)[0], among) if among else None
        through = self._feeds.get(feed.pipeline, nested)
        through.used |= {"_dlt_parent_id", "_dlt_list_idx"}
        feed.use("_dlt_id")
        return Link(self._answers.sql(through, name)[0], among, through) if among else None

    def _by_id(self, members: list[Member]) -> tuple[tuple[Member, str], ...]:
        if len(members) != 1 or len(own := members[0].feed.own_id()) != 1:
            return ()
        return ((members[0], self._answers.sql(members[0].feed, own[0])[0]),)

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
                return Link(
                    self._answers.sql(feed, prefix + name)[0], ((member, self._answers.sql(member.feed, there)[0]),)
                )
            ids = [n for n in level.columns if n.replace("__", "_") in {f"{name}_id" for name in names}]
            if len(ids) == 1 and ids != level.own_id() and (among := self._by_id(near)):
                return Link(self._answers.sql(feed, prefix + ids[0])[0], among)
            if len(natural) == 1:
                forms = {f"{name}_{natural[0]}" for name in names} | ({*natural} - {*TOO_COMMON} if plain else set())
                found = [n for n in level.columns if n.replace("__", "_") in forms]
                among = tuple((member, member.natural[0]) for member in dimension.members if member.natural)
                if len(found) == 1 and among:
                    return Link(self._answers.sql(feed, prefix + found[0])[0], among)
        return None
