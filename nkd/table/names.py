"""Split and deduplicate column names."""

import re
from collections import Counter
from collections.abc import Iterable

_BYTE_ORDER_MARK = "\ufeff"


def to_alphanumeric(name: str) -> str:
    """Return `name` in lower case and without punctuation: `id.orig_h` gives `idorigh`."""
    return re.sub(r"[\W_]", "", name.casefold())


def split_words(name: str) -> list[str]:
    """Return the words of `name` in lower case: `natType`, `NATType` and `NAT_TYPE` give `nat`, `type`."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W\d_]+", spaced_name.casefold())


def deduplicate_names(names: Iterable[object]) -> list[str]:
    """Strip whitespace from `names`, and add a suffix to duplicates as pandas does: `rate`, `rate.1`."""
    result: dict[str, None] = {}
    duplicate_counts: Counter[str] = Counter()
    for name in names:
        base_name = str(name).replace(_BYTE_ORDER_MARK, "").strip()
        candidate = base_name
        while candidate in result:
            duplicate_counts[base_name] += 1
            candidate = f"{base_name}.{duplicate_counts[base_name]}"
        result[candidate] = None
    return list(result)


def strip_duplicate_suffix(name: str) -> str:
    """Remove the suffix that `deduplicate_names` adds: `rate.1` gives `rate`."""
    return re.sub(r"\.\d+$", "", name)
