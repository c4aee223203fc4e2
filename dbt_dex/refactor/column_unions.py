"""What the other branches of a union must do when a column of one branch is renamed."""

from collections.abc import Collection

from dbt_dex.sql.traces import Field, Trace


def aliases_that_follow(united: Field, renamed: Collection[Field]) -> list[Field] | None:
    """The aliases to rename with it. `None` when the union goes by name, and a branch has no alias to rename.

    A branch that only pads, as `null as x` does, follows. Any other alias follows only where names are matched.
    """
    members = [each for each in united.reads if each.key == united.key]
    others = [each for each in members if each not in renamed]
    if len(others) == len(members):
        return []
    found = [_aliases(each, any_value=united.union == "name") for each in others]
    if all(found):
        return [alias for aliases in found for alias in aliases]
    return None if united.union == "name" else []


def is_split_by_a_union(trace: Trace, renamed: Collection[Field]) -> bool:
    """Whether a union has the name in a branch where it changes and in one where it stays."""
    unions = (each for each in trace.fields if each.union)
    return any(len({part in renamed for part in each.reads if part.key == each.key}) > 1 for each in unions)


def _aliases(given: Field, *, any_value: bool) -> list[Field]:
    """The aliases that give a field its name; empty if it, or any branch of it, has it otherwise."""
    found, pending = [], [given]
    while pending:
        each = pending.pop()
        if each.union:
            pending += [member for member in each.reads if member.key == each.key]
        elif each.named_by:
            pending.append(each.named_by)
        elif each.span and (each.is_null or any_value):
            found.append(each)
        else:
            return []
    return found
