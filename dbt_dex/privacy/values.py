"""Masks known secrets, and values that look like secrets or personal data."""

import re
from base64 import b64encode
from collections.abc import Iterable
from functools import lru_cache, partial
from urllib.parse import quote, quote_plus

from dbt_dex.privacy.columns import is_personal

MASK = "*****"

_PERSONAL_SHAPE = re.compile(
    r"[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+"  # an email address
    r"|(?<![\w.:-])(\d{3}-\d{2}-\d{4}|\d{4}([ -]\d{4}){3}"  # a social security number, a card number
    r"|\+\d([ -]?\d){9,14}|(\(\d{3}\) ?|\d{3}-)\d{3}-\d{4})(?![\w-]|\.\d)"  # a telephone number
)
_SECRET_SHAPE = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(-----END [A-Z ]*-----|\Z)"
    r"|(\$(2[abxy]|argon2\w*|scrypt|pbkdf2[\w-]*|[156y])|\bpbkdf2[_:][\w:]+|\bSCRAM-SHA-256)\$[\w$./+=,:-]{20,}"
    r"|(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"  # a JSON web token
    r"|(AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|dapi[0-9a-f]{32}|SG\.[\w-]{20,}\.[\w-]{20,}"
    # A vendor's prefix, then a run that is too long and too mixed to be a word of a name.
    r"|([sr]k_(live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|shp(at|ss|ca|pa)_|sk-|ya29\.|npm_|hf_|dbt[cu]_)"
    r"(?=[\w-]{0,60}?(?=[A-Za-z]*\d|[a-z]+[A-Z])[A-Za-z0-9]{12})[\w-]+)"
    r"|(?<=\b[Bb]earer )(?=[A-Za-z]*[\d._-])[\w.~+/=-]{12,}|(?<=hooks\.slack\.com/services/)[\w/]+"
)
_URL_PASSWORD = re.compile(r"(?<=://)[^\s/@]+(?=@)")
_SETTING = re.compile(
    r"""(?i)((?:password|pwd|token|secret|(?:account|access|api)_?key|[?&]sig(?:nature)?)=)[^\s&;'"]+"""
)
_DOCUMENT = re.compile(r"""\s*\[?\s*\{\s*["']""")
_MEMBER = re.compile(r"""(["']([\w -]{1,64})["']\s*:\s*)("(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|\d[\d.]*)""")
_PIECE, _LONG_PIECE, _LONGEST_CUT = 6, 16, 200


def without_shapes(text: str) -> str:
    if _DOCUMENT.match(text):  # A row's JSON or struct, whose keys are as telling as the names of columns.
        text = _MEMBER.sub(lambda found: f'{found[1]}"{MASK}"' if is_personal(found[2]) else found[0], text)
    text = _SETTING.sub(rf"\1{MASK}", _URL_PASSWORD.sub(MASK, _SECRET_SHAPE.sub(MASK, text)))
    return _PERSONAL_SHAPE.sub(MASK, text)


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Also as Jinja may have changed them: reversed, encoded or cut."""
    for secret in sorted(filter(str.strip, secrets), key=len, reverse=True):
        if len(secret) <= 7:  # Only as a whole word, or it would shred the text around it.
            text = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", MASK, text)
            continue
        whole, forms, pieces = _disguises(secret)
        text = whole.sub(MASK, text)
        lowered = text.lower()
        if any(piece in lowered for piece in pieces):
            text = re.sub(r"""[^\s'"`(),]{6,}""", partial(_unless_a_piece, forms=forms), text)
    return text


@lru_cache(256)
def _disguises(secret: str) -> tuple[re.Pattern[str], str, set[str]]:
    raw = secret.encode(errors="replace")
    forms = [secret, secret[::-1], b64encode(raw).decode().rstrip("="), quote(raw), quote(raw, ""), quote_plus(raw)]
    whole = re.compile("|".join(map(re.escape, [*forms, secret.replace("'", "''"), raw.hex()])), re.IGNORECASE)
    # A key file is full of ordinary words.
    cut = [form.lower() for form in forms[:3]] if len(secret) <= _LONGEST_CUT else []
    return whole, "\n".join(cut), {form[at : at + _PIECE] for form in cut for at in range(len(form) - _PIECE + 1)}


def _unless_a_piece(found: re.Match[str], forms: str) -> str:
    """An ordinary word is not masked: `analytics` stays even if the password is `analytics2024`."""
    word = found[0].lower().strip(".:")
    mixed = re.search(r"\d", word) and re.search(r"[a-z]", word)
    return MASK if len(word) >= (_PIECE if mixed else _LONG_PIECE) and word in forms else found[0]
