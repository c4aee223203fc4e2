"""Which columns hold personal data or secrets, by their names and their table's."""

import re
from collections.abc import Iterable
from functools import lru_cache

from dbt_dex.base.inflection import singular
from dbt_dex.privacy.words import PEOPLE, STAGES, THINGS, words

# The patterns read a name as its words in the singular, each between spaces.
_SOMEONE = "|".join(sorted(PEOPLE))
_PERSONAL = re.compile(
    r" (e ?mail|(mail|mac) address|phone|telephone|fax|(mobile|cell|contact|whatsapp) number|msisdn"
    r"|ssn|social security|passport|(tax|national) id|driver license|national insurance"
    r"|date of birth|dob|birth ?(date|day)"
    r"|(first|last|middle|full|given|family|maiden|birth|real) name|(?<!plan )nick name"
    r"|surname|forename|name (first|last|middle)"
    rf"|({_SOMEONE}|billing|shipping|delivery|mailing|(bill|ship|sold|assigned) to|by|card)"
    r"( (display|legal|preferred|detail))? name|name on (card|account)|(card|account|policy) holder(?= $)"
    rf"|({_SOMEONE}|billing|shipping) (mobile|cell|mail)(?= $)"
    r"|address|street|ip(?= $)"
    r"|iban|(credit|debit) card|(card|account|routing) number|salary)(?= )"
)
_SECRET = re.compile(
    r" (password|passphrase|passcode|(user|db|admin|login) pass|pass (hash|word|code|phrase)|secret|credential|jwt"
    r"|token|bearer|(authorization|cookie|cvv|cvc)( (code|value|header))?(?= $)|otp|totp"
    r"|(card|user|security|account) pin|pin hash|(?<=^ )pin(?= $)"
    r"|(api|private|access|session|encryption|signing|auth|license|master|ssh|hmac|webhook|consumer"
    r"|reset|recovery|activation) key|session id|(auth|recovery|backup|reset|verification|security|mfa) code"
    r"|security answer|auth header|connection (string|url|uri)|(database|db|webhook|reset) (url|link)|dsn)(?= )"
)
# These hold whatever follows them.
_CERTAIN = re.compile(r" ((national|tax|passport|taxpayer|session) id|(password|secret|token)( \w+)* key) $")
_A_FACT_ABOUT = re.compile(
    r"^ (is|has|number(?! $)|n|count) | (id|key|count|type|flag|status|domain|verified|enabled|rate|format"
    r"|prefix|template|provider|campaign|subject|channel|category|band|country|amount|fee|at"
    r"|opt in|opt out|length|required) $"
)
_A_FACT_ABOUT_A_SECRET = re.compile(
    r" (name|symbol|decimal|standard|price|balance|supply|cost|usage|used|limit|total|scope|version|policy|method|path"
    r"|expiry|expiration|expire|expired|in|ttl|date|time|timestamp|on|age|strength|consent|state|result|attempt|arn) $"
)
# A language model's tokens are counted.
_COUNTED = re.compile(
    r" (input|output|prompt|completion|total|max|min|avg|sum|cached?|reasoning|read|creation) token |token per "
)
_BARE_NAME = re.compile(
    r" ((display|legal|preferred|sortable|short) )?name | (first|last|mobile|cell|mail|login|salt) "
)
_OF_PEOPLE = PEOPLE | {"address", "profile", "identity", "roster", "card"}
_OF_SECRETS = re.compile(r" (token|secret|credential|password|(api|access|license|private|signing|encryption) key) $")
_BARE_SECRET = re.compile(r" ((hashed|encrypted) )?(key|value|hash|digest|code)( (value|hash|digest))? ")


def is_personal(column: str, table: str = "") -> bool:
    """Whether a column's name says that it holds personal data or a secret. `name` does, in a table of people."""
    if _in_any_table(column):
        return True
    own = _own_name(column) if table else ""
    return bool(
        (_BARE_NAME.fullmatch(own) and _holds_people(words(table)))
        or (_BARE_SECRET.fullmatch(own) and _OF_SECRETS.search(_what_it_holds(table)))
        or (own in (" id ", " key ", " sid ") and _what_it_holds(table).endswith(" session "))
    )


@lru_cache(16_384)
def _in_any_table(column: str) -> bool:
    said = words(column)
    name = _spaced(_unstaged(said))
    if _CERTAIN.search(name) and not name.startswith((" is ", " has ", " number ", " count ", " n ")):
        return True
    if _unqualified(_PERSONAL, name):
        return True
    return _unqualified(_SECRET, name) and not (_A_FACT_ABOUT_A_SECRET.search(name) or _counts_tokens(said, name))


@lru_cache(16_384)
def _own_name(column: str) -> str:
    bare = [word for word in words(column) if word not in STAGES]
    # `c_name` and `u_name` have their table's initial.
    return _spaced(bare[len(bare[0]) == 1 :]) if bare else ""


def _what_it_holds(table: str) -> str:
    return _spaced(_unstaged(words(table)))


def _unqualified(pattern: re.Pattern[str], name: str) -> bool:
    """Whether the pattern matches the thing itself, as in `api_key`, and not a fact about it: `email_count`."""
    about = _A_FACT_ABOUT.search(name)
    return any(not about or 0 < about.start() < found.end() for found in pattern.finditer(name))


def _counts_tokens(said: tuple[str, ...], name: str) -> bool:
    several = "tokens" in said and not re.search(r" (access|refresh|auth|oauth|api|push|device|session) token ", name)
    return bool(several or _COUNTED.search(name)) and not _SECRET.search(name.replace(" token ", " "))


def _holds_people(table: tuple[str, ...]) -> bool:
    ends = [at for at, word in enumerate(table) if word in ("by", "with", "from", "per", "for", "in")]
    return any(_ends_in_people(table[:end]) for end in (*ends, len(table)))


def _ends_in_people(table: tuple[str, ...]) -> bool:
    """By its last noun. A word that is not known, as in `users_emea`, is taken to say which of them it holds."""
    for word in reversed(table):
        if singular(word) in _OF_PEOPLE:
            return not (singular(word) == "agent" and "user" in table)
        is_plural = word.endswith("s") and singular(word) != word
        if singular(word) in THINGS or (is_plural and word not in STAGES and len(word) > 4):
            return False
    return False


def _unstaged(said: tuple[str, ...]) -> tuple[str, ...]:
    while len(said) > 1 and said[-1] in STAGES and said[-1] != "source":
        said = said[:-1]
    return said


def _spaced(said: Iterable[str]) -> str:
    return f" {' '.join(map(singular, said))} "
