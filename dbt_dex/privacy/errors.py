"""Masks row values in a warehouse's error message, by recognizing its wording."""

import re
from functools import partial

from dbt_dex.privacy.values import MASK

_QUOTED = re.compile(r"""(?s)(?<!\w)(?:'.*?'|".*?")(?!\w)""")
_ROW_DETAIL = re.compile(
    r"(?im)((?:failing row contains|original line:|^\s*context:|key \(.*?\)=|row values:|bad \w+ value:"
    r"|cannot be cast to [\w ]+:|\binput:|candidate time zones:|invalid (?:date|time|datetime|timestamp):"
    r"|as a format specifier)).*$"
)
# DuckDB's `error(...)` makes any value the whole message.
_RAISING = re.compile(r"(?i)\berror\s*\(")
_RAISED = re.compile(r"(?s)Invalid Input Error: (.*)")
_SIGNATURE = re.compile(r"(?i)(no function matches the given name|could not choose a best candidate function)")
_BARE_NUMBER = re.compile(r"(?i)(?<=\bvalue )-?\d[\d.e+]*")
_EXCERPT = re.compile(r"(?m)^(\s*LINE \d+: )(.*)$")
_BEFORE_A_NAME = re.compile(r"(?i)\b(column|relation|constraint|table|index|view|schema|function|file|role|macro) $")
_ABOUT_A_NAME = re.compile(
    r"(?i)(binder|catalog|compilation|syntax|parser|dependency) (error|exception)|does not exist|not found"
    r"|permission denied|ambiguous|must appear in|dbt-dex refused"
)
_ABOUT_A_VALUE = re.compile(
    r"(?i)conver|constraint|invalid|duplicate|pars(e|ing)\b|cast|range|recognized|malformed|csv"
)
_STRAY_QUOTE = re.compile(r"""["'](?!\w)""")
# Postgres looks up a row's text as it does a name in the statement, and says the same when it finds nothing.
_LOOKED_UP = [
    re.compile(pattern)
    for pattern in (
        r'(?s)"(?P<name>.{0,200}?)"(?: (?:for|of|on) (?:encoding|relation|table) "[^"]*")? does not exist',
        r'(?sm)(?:at or near|syntax error in \w+:|invalid type name) "(?P<name>.*?)"$',
        r'(?si)could not (?:open|stat|access) [\w ]*(?:file|directory) "(?P<name>.*?)"(?: for \w+)?:',
        r"(?:references are not implemented|\(too many dotted names\)|normalization form): (?P<name>.*)",
        r"(?m)operator does not exist: (?P<name>\S+)$",
        r"(?m)^ *(?P<name>\S.{0,200}) is not a valid encoding name",
        r"(?s)\bQUERY:  (?P<name>.*?)(?=\n\s*CONTEXT:|\s*\Z)",
    )
]
_IN_A_FUNCTIONS_CODE = re.compile(r"CONTEXT: +(PL/pgSQL function .* at (?!.*EXECUTE|OPEN|RETURN QUERY)|SQL function)")
_INNER_QUERY = re.compile(r"(?s)\bQUERY: (.*?)CONTEXT:")
_LONGEST_NAME = 63


def without_unsaid_names(message: str, said: str) -> str:
    """Mask names that are not in `said`, the failed SQL: they came from rows, as by `cast(v as regclass)`."""
    if _IN_A_FUNCTIONS_CODE.search(message) and (code := _INNER_QUERY.search(message)):
        said += code[1]
    said = said.lower()

    def masked(found: re.Match[str]) -> str:
        parts = re.findall(r"\w+", found["name"])
        if all(_says(said, part) or (len(part) == _LONGEST_NAME and part.lower() in said) for part in parts):
            return found[0]
        return message[found.start() : found.start("name")] + MASK + message[found.end("name") : found.end()]

    for pattern in _LOOKED_UP:
        message = pattern.sub(masked, message)
    return message


def without_row_values(message: str, sql: str) -> str:
    if raised := _RAISED.search(message):
        # The call may be in a view, out of sight. DuckDB's own messages are sentences.
        text = raised[1].strip()
        if text not in sql and (_RAISING.search(sql) or len(text.partition("\n")[0].split()) < 4):
            message = message[: raised.start(1)] + MASK
    # An excerpt of the statement can show what was bound into it, such as a seed's rows.
    said, *rest = _EXCERPT.split(_ROW_DETAIL.sub(rf"\1 {MASK}", message))
    headline = _QUOTED.sub("", said)
    about_a_name = _ABOUT_A_NAME.search(headline) and not _ABOUT_A_VALUE.search(headline)
    mask = (
        str
        if about_a_name or _SIGNATURE.match(headline.partition("Binder Error: ")[2])
        else partial(_without_values, sql=sql.lower())
    )
    pieces = [mask(said)]
    for start, excerpt, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        known = all(part.strip(". ") in sql.replace("\t", " ") for part in excerpt.split(MASK))
        pieces += [start, excerpt if known else MASK, mask(after)]
    return "".join(pieces)


def _without_values(text: str, sql: str) -> str:
    """Text that is in the statement itself is kept, and so are the names of columns and constraints."""
    values = set()

    def masked(quoted: re.Match[str]) -> str:
        inner, before = quoted[0][1:-1], text[max(quoted.start() - 12, 0) : quoted.start()]
        if _BEFORE_A_NAME.search(before) or _says(sql, inner):
            return quoted[0]
        values.add(inner.strip())
        return f"'{MASK}'"

    # DuckDB repeats a text that it cannot parse on a line of its own.
    lines = _BARE_NUMBER.sub(MASK, _QUOTED.sub(masked, _with_quotes_closed(text))).split("\n")
    parts = {part.strip() for value in values for part in value.split("\n")} - {""}
    return "\n".join(MASK if line.strip() in parts else line for line in lines)


def _with_quotes_closed(text: str) -> str:
    """A value that contains quotes seems to end early, so extend the mask to the unmatched quote."""
    outside = _QUOTED.sub(lambda quoted: " " * len(quoted[0]), text)
    last = max((stray.start() for stray in _STRAY_QUOTE.finditer(outside)), default=0)
    if not last:
        return text
    opening = re.search(rf"(?<!\w){text[last]}|{re.escape(MASK)}", text[:last])
    return f"{text[: opening.start()]}'{MASK}'{text[last + 1 :]}" if opening else text


def _says(sql: str, text: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(text.lower())}(?!\w)", sql))
