"""Matches the lines of two texts. difflib takes cubic time where lines repeat, as in the branches of a union."""

from collections.abc import Sequence

_MOST_CELLS = 10**9  # The longest match takes a bit for each pair of lines.


def matching_lines(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """By its index in `new`, where each line that the two share is in `old`. Both ascend."""
    from rapidfuzz.distance import Indel, Levenshtein

    numbers: dict[str, int] = {}
    sides = [[numbers.setdefault(line, len(numbers)) for line in side] for side in (old, new)]
    edits = Indel.editops(*sides) if len(old) * len(new) <= _MOST_CELLS else Levenshtein.editops(*sides, score_hint=1)
    return {block.b + at: block.a + at for block in edits.as_matching_blocks() for at in range(block.size)}
