"""Normalise a single label and determine its role: normal, attack or unlabelled."""

import re
import unicodedata
from collections.abc import Iterable
from enum import Enum
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from nkd.preprocessing.label_parser import LabelParse, has_class_word, parse_label
from nkd.table.values import MISSING_MARKERS, format_category

_BLANK_LABELS = (
    *MISSING_MARKERS,
    "no label",
    "nolabel",
    "needmanuallabel",
    "unlabelled",
    "unlabeled",
    "not labelled",
    "not labeled",
    "not yet labelled",
    "not yet labeled",
)
_DIGIT_ALIASES = {"false": "0", "true": "1", "0.0": "0", "1.0": "1"}


class LabelRole(Enum):
    """How rows with a label are used. `nkd train` prints the values."""

    NORMAL = "normal"
    ATTACK = "attack"
    UNLABELLED = "excluded"


ROLE_BY_PARSE = {LabelParse[role.name]: role for role in LabelRole}


def format_label(label: object) -> str:
    """Return `label` as a string, without the trailing dot of KDD Cup 1999's `normal.`."""
    return format_category(label).removesuffix(".")


def normalise_label(label: object) -> str:
    """Return the comparison key of `label`, which is equal for `normal`, `Normal ` and `normal.`."""
    if isinstance(label, bool | np.bool_):
        return str(int(label))
    key = unicodedata.normalize("NFKC", format_label(label)).casefold()
    return _DIGIT_ALIASES.get(key, key)


def is_blank_label(label: object) -> bool:
    """Return whether `label` is a missing value or a placeholder such as "no label"."""
    key = normalise_label(label)
    return key in _BLANK_LABELS or re.sub("[-_]", " ", key) in _BLANK_LABELS


def parse_label_value(label: object) -> LabelParse:
    """Parse a `label` of any type. 0 and 1 are parsed as names, since their roles depend on the column."""
    if normalise_label(label) in _DIGIT_ALIASES.values():
        return LabelParse.NAME
    return LabelParse.UNLABELLED if is_blank_label(label) else parse_label(format_label(label))


def find_explicit_role(text: object) -> LabelRole | None:
    """Return the role that a column name or category states with a word such as `benign` or `attack`, or None."""
    if not has_class_word(format_label(text)):
        return None
    return ROLE_BY_PARSE.get(parse_label_value(text))


def to_pattern_list(patterns: Any) -> list[Any]:
    """Return `patterns`, which is None, one pattern or an iterable of them, as a list."""
    if patterns is None:
        return []
    if isinstance(patterns, Iterable) and not isinstance(patterns, str | bytes):
        return list(patterns)
    return [patterns]


def matches_pattern(pattern: object, key: str) -> bool:
    """Return whether the normalised label `key` matches `pattern`, whose only wildcard is `*`."""
    glob_pattern = normalise_label(pattern).replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(key, glob_pattern)
