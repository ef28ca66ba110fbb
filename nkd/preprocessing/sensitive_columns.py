"""Detect columns of credentials and personal names, whose values a model and its exports must not contain."""

import re
from typing import Any

from nkd.model.encoder import MAX_CATEGORY_LENGTH
from nkd.table import Text
from nkd.table.names import split_words
from nkd.table.values import MISSING_MARKERS, format_category

CREDENTIAL, USER_NAME, EMAIL_ADDRESS, HOST_NAME, URL = (
    f"may hold {content}" for content in ("credentials", "user names", "e-mail addresses", "host names", "URLs")
)
MIN_HOST_NAME_FRACTION = 0.5  # of a column's distinct values
_SUFFIX = r"( ?(name|id|hash|value|text|addr(ess)?|original|full|raw|path|stem|query|string|header|list))*$"
# Each pattern is searched for in a name's lower-case words, joined by spaces.
_NAME_PATTERNS = {
    CREDENTIAL: r"pass ?(w(or)?d|phrase|code)|secret|token|credential|cookie|authori[sz]ation|bearer"
    r"|(api|access|private|auth|session|shared) ?key"
    rf"|\b(pwd?|pass|pin|psk|jwt|otp|auth|creds?|snmp community|^community(?! id)){_SUFFIX}",
    USER_NAME: rf"(user|\busr|\buname|\blog[io]n|\baccount(?! id)|\bprincipal|\bemployee"
    rf"|(first|last|full) ?name){_SUFFIX}",
    EMAIL_ADDRESS: rf"(e ?mail|\bmail( ?(from|to))?|\brcpt( ?to)?|\bsender|\brecipient){_SUFFIX}",
    HOST_NAME: rf"(host|domain|fqdn|\bsni|\bhelo|computer|workstation|\bquery"
    rf"|\b(server|client|device|machine|dns|qry|question|rr|q) ?name){_SUFFIX}",
    URL: rf"(ur[li]|referr?er){_SUFFIX}",
}
_FLAG_NAME = re.compile(r"(is|has) ")
_STATISTIC_NAME = re.compile(
    r"\b(n|num|number|count|cnt|len|length|size|bytes|rate|ratio|entropy|attempts|failures|total|per|same|distinct)\b"
)
_VALUE_PATTERNS = {  # searched for in a column's distinct values, one per line
    CREDENTIAL: re.compile(
        r"\b(Bearer|Basic) [\w+/.=-]{16}|\beyJ[\w-]{8,}\.[\w-]{8}|(?i:(pass(w(or)?d)?|pwd|secret|token|api_?key)=)\S"
    ),
    URL: re.compile(r"[a-zA-Z]://\S"),
    EMAIL_ADDRESS: re.compile(r"\w@[\w-]+\.[a-zA-Z]"),
}
_HOST_NAME = re.compile(
    r"([\w*-]+\.)+([a-z]{2}|com|net|org|edu|gov|mil|info|biz|app|dev|xyz|cloud|arpa"
    r"|local|localdomain|lan|home|corp|internal|example|test|invalid)\.?(:\d+)?"
)


def find_sensitive_reason(name: str, column: Any) -> str | None:
    """Return the exclusion reason if `name` or the values of `column` indicate sensitive content, or None."""
    words = " ".join(split_words(name))
    is_categorical = isinstance(column, Text)
    if not (_FLAG_NAME.match(words) or (not is_categorical and _STATISTIC_NAME.search(words))):
        for reason, pattern in _NAME_PATTERNS.items():
            if re.search(pattern, words) and (is_categorical or reason in (CREDENTIAL, USER_NAME)):
                return reason
    if not is_categorical or 2 * len(column.values) > max(len(column), 2000):  # such a column is excluded as an id
        return None
    values = [format_category(value)[:MAX_CATEGORY_LENGTH] for value in column.values]
    values = [value for value in values if value.lower() not in MISSING_MARKERS]
    lines = "\n".join(values)
    for reason, value_pattern in _VALUE_PATTERNS.items():
        if value_pattern.search(lines):
            return reason
    host_name_count = sum(1 for value in values if _HOST_NAME.fullmatch(value))
    return HOST_NAME if host_name_count > MIN_HOST_NAME_FRACTION * len(values) else None
