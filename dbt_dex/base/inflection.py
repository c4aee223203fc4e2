"""The singular of an English noun in a table or column name."""

import re
from functools import lru_cache

_IRREGULAR = dict(
    pair.split("=")
    for pair in (
        "people=person children=child men=man women=woman movies=movie cookies=cookie buses=bus kpis=kpi apis=api "
        "taxis=taxi has=has"
    ).split()
)
_PLURAL_ENDING = re.compile(r"((?<=ss|sh)|(?<=[^a]ch)|(?<=[eo]ach)|(?<=x)|(?<=[lnprt]us))es$|(?<=\w\w)s$")
_OTHER_READINGS = ((r"(?<!s)(?<!new)s$", ""), (r"((?<=[sxzo])|(?<=ch))es$", ""), (r"(?<=s)es$", "is"))


@lru_cache(16_384)
def singular(name: str) -> str:
    """Of a lower-case name's last word: `order_boxes` gives `order_box`."""
    head, mark, word = name.rpartition("_")
    if word in _IRREGULAR or word.endswith(("ss", "us", "is", "series", "news")):
        return head + mark + _IRREGULAR.get(word, word)
    return f"{name[:-3]}y" if word.endswith("ies") and len(word) > 4 else _PLURAL_ENDING.sub("", name)


def singulars(name: str) -> list[str]:
    """Spelling cannot tell `tranches` from `branches`, so these are all that it may be, the likeliest first."""
    return list(dict.fromkeys([singular(name), *(re.sub(plural, end, name) for plural, end in _OTHER_READINGS)]))
