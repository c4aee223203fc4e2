"""Keeps secrets and personal data out of everything that dbt-dex prints or stores."""

import os
import re
from collections.abc import Iterable
from functools import cache, lru_cache, partial

MASK = "*****"

_SECRET_NAME = re.compile(
    r"(^|_)(pass|passwd|password|pwd|passphrase|secret|token|apikey|credentials?|jwt|authorization"
    r"|(api|private|access|secret|account|session|encryption)_key|connection_string)(_|$)"
)
_ABOUT_A_SECRET = re.compile(r"_(path|file|uri|url|endpoint|type|provider|name|cache|method)$")
_PERSONAL = re.compile(
    r"_(e_?mail(_?address)?|phone(_?number)?|telephone|mobile_(number|no)|ssn|social_security|passport|national_id"
    r"|tax_id|drivers?_licen[cs]e|(first|last|middle|full|given|family|maiden)_?name|surname|[fl]name"
    r"|(customer|employee|contact|patient|person|user)_?name|date_of_birth|dob|birth_?(date|day)"
    r"|address|street|ip_addr|iban|(credit|debit)_card|card_number|account_number|password|salary)(s|es)?\d*_"
)
_ABOUT_PERSONAL_DATA = re.compile(
    r"^_(is|has|num|n)_|_(id|key|count|type|flag|status|domain|verified|enabled|rate|format|prefix|template"
    r"|provider|campaign|subject|channel|category|band|country|amount|fee|at|opt_in|opt_out)_$"
)
_PEOPLE = re.compile(r"(^|_)(people|(customer|user|employee|contact|patient|person|member|lead|student)s?)$")
_IDENTITY_NUMBER = re.compile(r"_(national|tax|passport)_id_$")
_PERSONAL_SHAPE = re.compile(
    r"[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+"  # an email address
    r"|(?<![\w.:-])(\d{3}-\d{2}-\d{4}|\d{4}([ -]\d{4}){3}"  # a social security number, a card number
    r"|\+\d([ -]?\d){9,14}|(\(\d{3}\) ?|\d{3}-)\d{3}-\d{4})(?![\w-]|\.\d)"  # a telephone number
)
_URL_PASSWORD = re.compile(r"(?<=://)[^\s/@]+(?=@)")
_SETTING = re.compile(r"""(?i)((?:password|pwd|token|secret|(?:account|access|api)_?key)=)[^\s&;'"]+""")
_QUOTED = re.compile(r"""(?s)(?<!\w)(?:'.*?'|".*?")(?!\w)""")
_ROW_DETAIL = re.compile(
    r"(?im)((?:failing row contains|original line:|^\s*context:|key \(.*?\)=|row values:|bad \w+ value:"
    r"|cannot be cast to [\w ]+:|\binput:|invalid (?:date|time|datetime|timestamp):)).*$"
)
# DuckDB's `error(...)` makes any value the whole message.
_RAISING = re.compile(r"(?i)\berror\s*\(")
_RAISED = re.compile(r"(?s)Invalid Input Error: (.*)")
_SIGNATURE = re.compile(r"(?i)(no function matches the given name|could not choose a best candidate function)")
_BARE_NUMBER = re.compile(r"(?i)(?<=\bvalue )-?\d[\d.e+]*")
_EXCERPT = re.compile(r"(?m)^(\s*LINE \d+: )(.*)$")
_BEFORE_A_NAME = re.compile(r"(?i)\b(column|relation|constraint|table|index|view|schema|function|file|role) $")
_ABOUT_A_NAME = re.compile(
    r"(?i)(binder|catalog|compilation|syntax|parser|dependency) (error|exception)|does not exist|not found"
    r"|permission denied|ambiguous|must appear in|dbt-dex refused"
)
_ABOUT_A_VALUE = re.compile(
    r"(?i)conver|constraint|invalid|duplicate|pars(e|ing)\b|cast|range|recognized|malformed|csv"
)


def _words(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")


def is_secret_name(key: str) -> bool:
    words = _words(key)
    return bool(_SECRET_NAME.search(words)) and not _ABOUT_A_SECRET.search(words)


@cache
def is_secret_variable(name: str) -> bool:
    """For the environment, where `PWD` is the current folder."""
    return name.startswith("DBT_ENV_SECRET") or name.endswith("PASSWORD") or (is_secret_name(name) and name != "PWD")


def _secrets_in_environment() -> list[str]:
    """A short value, such as that of `USE_TOKEN=true`, is taken for a secret only under a name that leaves no doubt."""
    values = ((name, os.environ[name]) for name in os.environ if is_secret_variable(name))
    return [text for name, text in values if len(text) > 7 or re.search("^DBT_ENV_SECRET|PASSWORD$", name)]


@lru_cache(16_384)
def is_personal(column: str, table: str = "") -> bool:
    """Whether a column's name says that it holds personal data. A bare `name` does, in a table of people."""
    words = f"_{_words(column)}_"
    if words in ("_name_", "_display_name_") and _PEOPLE.search(_words(table)):
        return True
    return bool(_IDENTITY_NUMBER.search(words) or (_PERSONAL.search(words) and not _ABOUT_PERSONAL_DATA.search(words)))


def redact(message: str, secrets: Iterable[str] = (), sql: str | None = None) -> str:
    """Mask secrets and what looks personal; given the `sql` that failed, mask the row values that it quotes too."""
    for secret in sorted({*secrets, *_secrets_in_environment()}, key=len, reverse=True):
        # A short secret is masked only as a whole word, or it would shred the text around it.
        if secret.strip():
            pattern = f"(?i){re.escape(secret)}" if len(secret) > 7 else rf"(?<![\w-]){re.escape(secret)}(?![\w-])"
            message = re.sub(pattern, MASK, message)
    message = _PERSONAL_SHAPE.sub(MASK, _SETTING.sub(rf"\1{MASK}", _URL_PASSWORD.sub(MASK, message)))
    if sql is None:
        return message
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
    """What the statement itself says is no row value, and neither is the name of a column or a constraint."""
    values = set()

    def masked(quoted: re.Match[str]) -> str:
        inner, before = quoted[0][1:-1], text[max(quoted.start() - 12, 0) : quoted.start()]
        if _BEFORE_A_NAME.search(before) or re.search(rf"(?<!\w){re.escape(inner.lower())}(?!\w)", sql):
            return quoted[0]
        values.add(inner.strip())
        return f"'{MASK}'"

    # DuckDB repeats a text that it cannot parse on a line of its own.
    lines = _BARE_NUMBER.sub(MASK, _QUOTED.sub(masked, text)).split("\n")
    parts = {part.strip() for value in values for part in value.split("\n")} - {""}
    return "\n".join(MASK if line.strip() in parts else line for line in lines)
