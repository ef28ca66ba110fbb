"""Check a column's values against a field or a role, and infer a role from the values alone."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.schema import fields
from nkd.schema.fields import ColumnRole
from nkd.schema.timestamps import EPOCH_1995, EPOCH_2040, scale_to_seconds
from nkd.table import InvalidColumn, Text
from nkd.table.columns import find_unique_values, parse_distinct_values
from nkd.table.values import MISSING_MARKERS, format_category, parse_number

_IP_ADDRESS = r"\d{1,3}(\.\d{1,3}){3}([:/]\d+)?|(?=.*::|(.*:){7})[0-9a-f:.]+(%\w+|/\d+)?"
_MAC_ADDRESS = r"([0-9a-f]{2}[:-]){5}[0-9a-f]{2}"
_DATE_OR_TIME = r"\d{1,4}[-/.](\d{1,2}|[a-z]{3})[-/.]\d{1,4}([ T_-].*)?|(.* )?\d{1,2}:\d\d([:. ].*)?"
_PROTOCOL_NAME = r"tcp|udp|(ipv6-)?icmp(v?6)?|igmp|sctp|gre|esp|ah|arp"
_SERVICE_NAME = r"[a-z][a-z0-9-]*"
_PLACEHOLDERS = (*MISSING_MARKERS, "0", "0.0")  # written by flow tools for a packet with no address

SAMPLE_ROWS, NUMERIC_SAMPLE_ROWS = 2000, 200_000  # rows examined for a role that the name does not suggest
CONFIRMING_ROWS = 100  # rows whose values are checked against a name
MAX_VALUE_LENGTH = 100  # characters examined
MIN_MATCH_FRACTION = 0.9  # of the values, for a role that the name does not suggest
MIN_CONFIRMING_FRACTION = 0.5  # of the values, for a field or a role that the name suggests
MIN_NUMERIC_VALUES = 20  # fewer values are too few for the heuristics
MIN_INTEGER_ADDRESS = 2**24  # 1.0.0.0
MIN_EPHEMERAL_PORT, MAX_PORT = 1024, 65_535
MAX_TIME_SPAN = 3.2e8  # ten years, in seconds
TRIMMED_FRACTION = 0.005  # of the values in each tail, ignored as outliers
LAG_DIVISOR = 100  # monotonicity is tested at a lag of 1% of the rows, because logs are only roughly sorted
MAX_ID_RANGE_PER_ROW = 4  # permits a 25% sample of consecutively numbered rows

# A pattern of the valid strings, and a function that marks the valid numbers.
_ValueRule = tuple[str, Callable[[Array], Array]]
_ADDRESS: _ValueRule = _IP_ADDRESS, lambda numbers: (numbers >= MIN_INTEGER_ADDRESS) & (numbers % 1 == 0)
_PORT: _ValueRule = _SERVICE_NAME, lambda numbers: (numbers >= 0) & (numbers <= MAX_PORT) & (numbers % 1 == 0)
_TIME: _ValueRule = _DATE_OR_TIME, lambda numbers: _is_plausible_time(scale_to_seconds(numbers))
_QUANTITY: _ValueRule = "", lambda numbers: numbers >= 0
_NAME_OR_INTEGER: _ValueRule = ".*", lambda numbers: numbers % 1 == 0
_VALUE_RULES: dict[str | ColumnRole, _ValueRule] = {
    **dict.fromkeys((fields.TIMESTAMP, fields.END_TIME, ColumnRole.TIMESTAMP), _TIME),
    **dict.fromkeys((fields.SRC_IP, fields.DST_IP, ColumnRole.ADDRESS), _ADDRESS),
    **dict.fromkeys((fields.SRC_PORT, fields.DST_PORT, ColumnRole.SOURCE_PORT), _PORT),
    **dict.fromkeys((fields.DURATION, *fields.COUNTER_FIELDS, ColumnRole.ELAPSED_TIME), _QUANTITY),
    fields.PROTOCOL: (_PROTOCOL_NAME, lambda numbers: np.isin(numbers, np.arange(256))),
    ColumnRole.ADDRESS_ATTRIBUTE: (".*", np.isfinite),
}


def sample_values(column: Any, row_count: int = SAMPLE_ROWS) -> list[str]:
    """Return, as strings, the values of about `row_count` evenly spaced rows, without missing ones and placeholders."""
    sample = column[:: max(1, len(column) // row_count)]
    values = [sample.get_value(index) for index in range(len(sample))] if isinstance(sample, Text) else sample.tolist()
    texts = (format_category(value)[:MAX_VALUE_LENGTH] for value in values)
    return [text for text in texts if text.lower() not in _PLACEHOLDERS]


def sample_present_values(column: Any, row_count: int = SAMPLE_ROWS) -> list[str]:
    """Return `sample_values` of the rows that have a value, which may be few."""
    if isinstance(column, Text) and len(column.values) <= SAMPLE_ROWS:
        has_value = [format_category(value).lower() not in _PLACEHOLDERS for value in column.values]
        column = column[column.map_values(has_value, False, bool)]
    return sample_values(column, row_count)


def are_values_valid(field_or_role: str | ColumnRole, values: list[str]) -> bool:
    """Return whether most of `values`, of which there must be some, are what `field_or_role` should hold.

    Examples
    --------
    >>> are_values_valid("protocol", ["udp", "6"]), are_values_valid("protocol", ["dns", "http"])
    (True, False)
    """
    pattern, is_valid_number = _VALUE_RULES.get(field_or_role, _NAME_OR_INTEGER)
    numbers, is_text = parse_distinct_values(Text(np.zeros(0, np.intp), values), _parse_decimal)
    texts = [value for value, is_value_text in zip(values, is_text, strict=True) if is_value_text]
    valid_count = np.count_nonzero(is_valid_number(numbers[np.isfinite(numbers)])) + _count_matches(pattern, texts)
    return bool(valid_count > MIN_CONFIRMING_FRACTION * len(values))


def is_mostly_matched(pattern: str, values: list[str]) -> bool:
    """Return whether there are `values`, and MIN_MATCH_FRACTION of them match `pattern` in any letter case."""
    return bool(values) and _count_matches(pattern, values) >= MIN_MATCH_FRACTION * len(values)


def infer_role_from_values(column: Any) -> ColumnRole | None:
    """Return the role of a `column` of addresses, times, a counter, row numbers or source ports, or None."""
    if not isinstance(column, Text):
        return _infer_numeric_role(column)
    values = sample_present_values(column)
    if is_mostly_matched(f"{_IP_ADDRESS}|{_MAC_ADDRESS}", values):
        return ColumnRole.ADDRESS
    if is_mostly_matched(_DATE_OR_TIME, values):
        return ColumnRole.TIMESTAMP
    if isinstance(column, InvalidColumn):
        return _infer_numeric_role(column.map_values(parse_distinct_values(column)[0], np.nan, np.float64))
    return None


def is_epoch_time(column: Array) -> bool:
    """Return whether the numbers of `column`, other than 0, are Unix times that span at most MAX_TIME_SPAN."""
    values = column[:NUMERIC_SAMPLE_ROWS]
    values = values[np.isfinite(values) & (values != 0)]
    if len(values) < MIN_NUMERIC_VALUES or np.mean(values < EPOCH_1995) > TRIMMED_FRACTION:
        return False
    bounds = np.quantile(scale_to_seconds(values), [TRIMMED_FRACTION, 1 - TRIMMED_FRACTION])
    return bool(_is_plausible_time(bounds).all() and np.ptp(bounds) < MAX_TIME_SPAN)


def _infer_numeric_role(column: Array) -> ColumnRole | None:
    values = column[:NUMERIC_SAMPLE_ROWS].astype(np.float64)
    values = values[np.isfinite(values)]
    if len(values) < MIN_NUMERIC_VALUES:
        return None
    if is_epoch_time(values):
        return ColumnRole.TIMESTAMP
    is_integer = not (values % 1).any()
    differences = np.diff(values)
    # A row counter may restart where files were concatenated.
    if is_integer and max(np.mean(differences == 1), np.mean(differences == -1)) >= MIN_MATCH_FRACTION:
        return ColumnRole.ROW_COUNTER
    lag = max(1, len(values) // LAG_DIVISOR)
    lagged_differences = values[lag:] - values[:-lag]
    if max(np.mean(lagged_differences > 0), np.mean(lagged_differences < 0)) >= MIN_MATCH_FRACTION:
        return ColumnRole.MONOTONIC
    if not is_integer:
        return None
    if np.ptp(values) < MAX_ID_RANGE_PER_ROW * len(column) and len(find_unique_values(values)) == len(values):
        return ColumnRole.ID
    return ColumnRole.SOURCE_PORT if _are_ephemeral_ports(values[:: max(1, len(values) // SAMPLE_ROWS)]) else None


def _are_ephemeral_ports(values: Array) -> bool:
    """Return whether the integers `values` are mostly distinct, and spread over the range of random source ports."""
    low, median = np.quantile(values, [1 - MIN_MATCH_FRACTION, 0.5])
    is_in_range = low >= MIN_EPHEMERAL_PORT and median > MAX_PORT / 3 and 0.9 * MAX_PORT < values.max() <= MAX_PORT
    return bool(is_in_range and 2 * len(find_unique_values(values)) > len(values))


def _is_plausible_time(seconds: Array) -> Array:
    return (seconds > EPOCH_1995) & (seconds < EPOCH_2040)


def _parse_decimal(value: str) -> float:
    return parse_number(value.replace(",", "."))


def _count_matches(pattern: str, values: list[str]) -> int:
    return sum(map(bool, map(re.compile(pattern, re.IGNORECASE).fullmatch, values)))


def parse_port(text: str) -> int | None:
    """Return `text` as a port number, or None unless it is a decimal integer from 0 to MAX_PORT."""
    return int(text) if text.isdecimal() and len(text) <= 5 and int(text) <= MAX_PORT else None
