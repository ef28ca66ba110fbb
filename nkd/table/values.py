"""Parse a single value as a number or format it as a category, by the same rules for every input format."""

import math
from collections.abc import Sequence
from typing import Any

# Missing values in a numeric column, in lower case.
MISSING_MARKERS = ("", "-", "?", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "(empty)")
UNSET_MARKER = "-"  # Zeek's marker for a field with no value
WHITESPACE = " \t\r\n\xa0"
SCALE_SUFFIXES = {" K": "e3", " M": "e6", " G": "e9", " T": "e12"}  # nfdump writes 1,100,000 as 1.1 M
_KEYWORD_VALUES = {"true": 1.0, "false": 0.0} | dict.fromkeys(MISSING_MARKERS, math.nan)
_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")
_BOOLEAN_CATEGORIES = {"True": "T", "False": "F"}  # as Zeek writes them


def is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN or pandas' NA. The last two do not compare equal to themselves."""
    return value is None or str(value == value) != "True"


def parse_number(value: Any) -> float:
    """Return `value` as a float, or NaN if it is missing. Raise `ValueError` if it is not a number."""
    if isinstance(value, str):
        return _parse_string(value)
    if is_missing(value):
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except TypeError as error:
        raise ValueError(value) from error


def _parse_string(value: str) -> float:
    """Parse a decimal or hexadecimal number, a boolean, a missing-value marker or a number with a scale suffix."""
    if "_" in value:  # Python would parse 1_0 as 10, which no flow record means
        raise ValueError(value)
    try:
        return float(value)
    except ValueError:
        text = value.strip()
    if text.lower() in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text.lower()]
    if text[:2] in ("0x", "0X"):
        return parse_number(int(text, 16))
    if text[-2:] in SCALE_SUFFIXES:
        return float(text[:-2] + SCALE_SUFFIXES[text[-2:]])
    raise ValueError(value)


def format_category(value: object) -> str:
    """Return `value` as a category string: 6, 6.0 and " 6" all give "6". A missing value gives ""."""
    if isinstance(value, str):
        return value.strip(WHITESPACE)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip(WHITESPACE)
    if is_missing(value):
        return ""
    text = str(value)
    return _BOOLEAN_CATEGORIES.get(text, text.removesuffix(".0"))


def format_float_categories(values: Sequence[Any]) -> Sequence[Any]:
    """Convert the floats in `values` to strings if any has a fraction, so 1.0 beside 1.1 stays "1.0", as in a file."""
    if not any(isinstance(value, float) and value % 1 > 0 for value in values):
        return values
    return [str(value) if isinstance(value, float) and not is_missing(value) else value for value in values]


def to_ascii_lowercase(text: str) -> str:
    """Convert only the letters A to Z of `text` to lower case, which every export can reproduce."""
    return text.lower() if text.isascii() else text.translate(_ASCII_LOWER)
