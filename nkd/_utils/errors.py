"""Input errors, argument validation and message formatting.

A message names a Python argument in backticks, as in `false_alarm_rate`. The CLI replaces it with the flag.
"""

import math
from collections.abc import Callable, Iterable
from numbers import Integral, Real


class InputError(ValueError):
    """An invalid file, table or argument. The message says what is wrong, where, and how to fix it."""


class NotFittedError(InputError, AttributeError):
    """A detector was used before it was trained."""


def sanitise_text(text: object, limit: int = 60) -> str:
    """Return `text` truncated to `limit` characters, with control characters escaped for the terminal."""
    full_text = str(text)
    result = "".join(
        character if character.isprintable() else _escape_character(character) for character in full_text[:limit]
    )
    if len(full_text) > limit:
        result += "..."
    return result


def quote_value(item: object) -> str:
    """Return `item` sanitised and in double quotes."""
    return f'"{sanitise_text(item)}"'


def format_list(items: Iterable[object], limit: int = 8, formatter: Callable[[object], str] = quote_value) -> str:
    """Join the first `limit` of `items` with commas, each formatted by `formatter`, and count the rest."""
    all_items = list(items)
    result = ", ".join(map(formatter, all_items[:limit]))
    if len(all_items) > limit:
        result += f" and {len(all_items) - limit:,} more"
    return result


def pluralise(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, as in "1 host" or "2 hosts"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def make_missing_package_error(feature: str, package: str) -> InputError:
    """Return the error for a `feature` whose optional dependency `package` is not installed."""
    return InputError(f"{feature} needs {package}; run: pip install {package}")


def validate_integer(argument: str, value: object, minimum: int = 1) -> None:
    """Raise `InputError`, naming `argument`, unless `value` is an integer of at least `minimum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"`{argument}` must be an integer of at least {minimum}, not {value!r}")


def validate_number(argument: str, value: object, *, positive: bool = False, maximum: float = math.inf) -> None:
    """Raise `InputError` unless `value` is finite and in [0, `maximum`], excluding 0 if `positive`."""
    number = float(value) if isinstance(value, float | Real) else math.nan
    is_above_minimum = number > 0 if positive else number >= 0
    if math.isfinite(number) and is_above_minimum and number <= maximum:
        return
    bounds = "above 0" if positive else "at least 0"
    if maximum < math.inf:
        bounds += f" and at most {maximum:,}"
    raise InputError(f"`{argument}` must be a number {bounds}, not {value!r}")


def _escape_character(character: str) -> str:
    return character.encode("unicode_escape").decode()
