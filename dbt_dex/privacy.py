"""Keeps secrets and personal data out of everything that dbt-dex prints or stores. Judges names, never values."""

import os
import re
from collections.abc import Iterable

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
_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+")
_URL_PASSWORD = re.compile(r"(?<=://)[^\s/@]+(?=@)")
_QUOTED = re.compile(r"""'[^\n]*?'(?!\w)|"[^\n]*?"(?!\w)""")
_ROW_DETAIL = re.compile(r"(?im)((?:failing row contains|original line:|^\s*context:|key \(.*?\)=)).*$")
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


def is_personal(column: str, table: str = "") -> bool:
    """Whether a column's name says that it holds personal data. A bare `name` does, in a table of people."""
    words = f"_{_words(column)}_"
    if words in ("_name_", "_display_name_") and _PEOPLE.search(_words(table)):
        return True
    return bool(_IDENTITY_NUMBER.search(words) or (_PERSONAL.search(words) and not _ABOUT_PERSONAL_DATA.search(words)))


def redact(message: str, secrets: Iterable[str] = (), sql: str | None = None) -> str:
    """Mask secrets and addresses in a message; given the `sql` that failed, mask the row values that it quotes too."""
    from_environment = [v for k, v in os.environ.items() if k.startswith("DBT_ENV_SECRET") or k.endswith("PASSWORD")]
    for secret in sorted({*secrets, *from_environment}, key=len, reverse=True):
        # A short secret is masked only as a whole word, or it would shred the text around it.
        if secret.strip():
            pattern = re.escape(secret) if len(secret) > 7 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            message = re.sub(pattern, MASK, message)
    message = _EMAIL.sub(MASK, _URL_PASSWORD.sub(MASK, message))
    if sql is None:
        return message
    message = _ROW_DETAIL.sub(rf"\1 {MASK}", message)
    if _ABOUT_A_NAME.search(message) and not _ABOUT_A_VALUE.search(message):
        return message
    written = sql.lower()
    return _QUOTED.sub(lambda quoted: quoted[0] if quoted[0][1:-1].lower() in written else f"'{MASK}'", message)
