"""The Jinja that only dbt 2 has, or that gives something else there."""

import re

_TAG = re.compile(r"(?s)\{#.*?#\}|\{\{(.*?)\}\}|\{%(.*?)%\}")
_STRING = re.compile(r"""(?s)'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")
_ONLY_IN_DBT_2 = re.compile(
    r"\|\s*(?:bool|split|lines|pluralize|(?:date|time|datetime)format)\b|\botel_(?:trace|span)_id\b"
    r"|\bis\s+(?:not\s+)?(?:startingwith|endingwith|has_method|safe|int)\b"
)
_READ_OTHERWISE = re.compile(
    r"(?<![\w.])dbt_version\b(?!\s*=[^=])|[\w.]+\s*[<>]=?\s*[\w.]+\s*[<>]=?\s*[\w.]+"
    r"|\|\s*(?:round|title)\b|(?<![\w.])this\.(?:type|is_\w+)\b"
)


def why_only_dbt_2(code: str) -> str | None:
    """dbt 1 notices these only in a branch that runs, or takes them for something else."""
    if not (_ONLY_IN_DBT_2.search(code) or _READ_OTHERWISE.search(code)):
        return None
    jinja = _STRING.sub("''", " ; ".join("".join(parts) for parts in _TAG.findall(code)))
    if found := _ONLY_IN_DBT_2.search(jinja):
        return f"its Jinja uses `{' '.join(found[0].split())}`, which only dbt 2 has"
    if found := _READ_OTHERWISE.search(jinja):
        return f"its Jinja uses `{' '.join(found[0].split())}`, which gives something else on dbt 2"
    return None
