"""Reads a name as words, however it is written: `billing_name`, `BillingName`, `BILLINGNAME`, `billing_nm`."""

import re
from functools import lru_cache

from dbt_dex.base.inflection import singular


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


PEOPLE = _set(
    "people person customer user employee contact patient member lead student client subscriber guest passenger "
    "applicant candidate staff worker teacher doctor physician donor buyer shopper recipient sender author owner "
    "manager driver rider player traveler traveller visitor attendee participant borrower beneficiary payee payer "
    "holder individual prospect agent rep salesperson salesrep assignee requester reviewer approver supervisor admin "
    "resident citizen volunteer instructor learner consumer spouse mother father guardian nurse personnel signup "
    "assistant"
)
"""Who a row may be."""
THINGS = _set(
    "order product item role group segment type category status tier plan event tag permission setting preference "
    "attribute property field metafield team company organization org department campaign channel source country "
    "region city state metric file device app program project list subscription payment invoice transaction session "
    "activity action task ticket class level stage score feature store brand cohort report goal skill title job "
    "policy rule template question answer survey badge course tax discount method series"
)
"""What a row is, in a table such as `customer_segment`."""
STAGES = _set(
    "raw src source stg staging base int dim fct fact tbl table tmp temp old new orig original clean cleaned "
    "normalized trimmed lower upper copy backup bak archive history hist snapshot snap scd current latest final v c "
    "data master all view vw dedup deduped enriched export import detail details info txt text str"
)
"""Words that say which copy of a table or a column this is, and nothing about what it holds."""

_SHORT = dict(
    pair.split("=")
    for pair in (
        "nm=name,fname=first name,lname=last name,mname=middle name,cust=customer,emp=employee,usr=user,mbr=member,"
        "addr=address,acct=account,tel=telephone,num=number,nbr=number,no=number,dt=date,cc=card,licence=license,"
        "pw=password,pwd=password,pswd=password,passwd=password,tkn=token,sess=session"
    ).split(",")
)
_KNOWN = (
    PEOPLE
    | THINGS
    | STAGES
    | _SHORT.keys()
    | _set(
        "name first last middle full given family maiden nick legal display preferred real billing shipping bill ship "
        "to by on of delivery mailing card credit debit account number email mail phone telephone mobile cell home "
        "work fax address street line ip ssn social security passport national license birth date day iban salary "
        "password pass hash hashed encrypted salt secret token key api access refresh auth oauth private signing "
        "encryption webhook url id code reset cookie bearer credential db primary count is has verified enabled at "
        "bank routing emergency personal pg bypass"
    )
)
# These are words of their own even beside one that is not known: `stripeapikey`.
_UNMISTAKABLE = re.compile(
    r"((?:(?<!voic)email|password|passwd|(?:first|last|sur|user)name|apikey|secret(?!ar|ion|ed)|token(?!i[sz])"
    r"|phonenumber|birthda(?:te|y)|cardholder|sessionid)(?:s$)?)"
)
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


@lru_cache(16_384)
def words(name: str) -> tuple[str, ...]:
    """In lower case, with abbreviations written out and without digits."""
    parts = (part for word in _WORD.findall(name) for part in _parts(word.lower()))
    return tuple(" ".join(_SHORT.get(part, part) for part in parts).split())


def _parts(word: str) -> tuple[str, ...]:
    if found := _split(word):
        return found
    return tuple(part for piece in _UNMISTAKABLE.split(word) if piece for part in _split(piece) or (piece,))


@lru_cache(16_384)
def _split(word: str) -> tuple[str, ...] | None:
    """The fewest known words that make it up. It must be used up, so `microphone` holds no `phone`."""
    if word in _KNOWN or singular(word) in _KNOWN:
        return (word,)
    if len(word) > 64:
        return None
    heads = (word[:at] for at in range(len(word) - 2, 1, -1) if word[:at] in _KNOWN or singular(word[:at]) in _KNOWN)
    return min(((head, *rest) for head in heads if (rest := _split(word[len(head) :]))), key=len, default=None)
