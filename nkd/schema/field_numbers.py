"""Read the canonical fields of a table as numbers, however its tool writes them."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.schema import fields
from nkd.schema.flow_schema import FlowSchema
from nkd.schema.value_patterns import MAX_PORT, MIN_EPHEMERAL_PORT
from nkd.table import Columns, Text, count_rows, to_categorical
from nkd.table.columns import parse_distinct_values
from nkd.table.values import MISSING_MARKERS, WHITESPACE, format_category, parse_number

ICMP, TCP, UDP, SCTP = 1, 6, 17, 132
MISSING_PROTOCOL, OTHER_PROTOCOL = 256, 255
MAX_ADDRESS_LENGTH = 64  # characters that are hashed
_PROTOCOL_NUMBERS = {"icmp": ICMP, "igmp": 2, "tcp": TCP, "udp": UDP, "gre": 47, "esp": 50, "ah": 51, "sctp": SCTP}
_PROTOCOL_NUMBERS |= dict.fromkeys(("icmp6", "icmpv6", "ipv6-icmp"), 58)
_HAS_PORTS = np.isin(np.arange(MISSING_PROTOCOL + 1), (TCP, UDP, SCTP, MISSING_PROTOCOL))
_MULTIPLIER, _MIXING_SHIFT = np.uint64(0xBF58476D1CE4E5B9), np.uint64(32)  # SplitMix64's first multiplier


def get_numbers(table: Columns, schema: FlowSchema, field: str) -> Array | None:
    """Return `field` as floats, with NaN for a missing or invalid value, or None if `table` lacks it."""
    column = _get_column(table, schema, field)
    if not isinstance(column, Text):
        return None if column is None else np.asarray(column, np.float64)
    return column.map_values(parse_distinct_values(column)[0], np.nan, np.float64)


def to_integers(numbers: Array, maximum: int, fill_value: int = 0) -> Array:
    """Return the floats `numbers` rounded down and clipped to [0, `maximum`] as int64, with `fill_value` for NaN."""
    clipped: Array = numbers.clip(0.0, float(maximum))
    clipped[np.isnan(clipped)] = fill_value
    return clipped.astype(np.int64)


def get_protocols(table: Columns, schema: FlowSchema) -> Array:
    """Return each row's IP protocol number, or MISSING_PROTOCOL."""
    column = _get_column(table, schema, fields.PROTOCOL)
    if isinstance(column, Text):
        return column.map_values(map(_parse_protocol, column.values), MISSING_PROTOCOL, np.int64)
    numbers = np.full(count_rows(table), np.nan) if column is None else np.asarray(column, np.float64)
    return to_integers(numbers, OTHER_PROTOCOL, MISSING_PROTOCOL)


def has_ports(protocols: Array) -> Array:
    """Return a mask of the `protocols` whose port columns hold ports, and not a type, a code or an id."""
    return np.asarray(_HAS_PORTS.take(protocols))


def get_ports(table: Columns, schema: FlowSchema, field: str) -> Array:
    """Return the port `field` as integers, with 0 for a missing port."""
    column = _get_column(table, schema, field)
    if isinstance(column, Text):
        numbers = column.map_values(map(_parse_port, column.values), 0, np.float64)
    else:
        numbers = np.zeros(count_rows(table)) if column is None else np.asarray(column, np.float64)
    ports = to_integers(numbers, MAX_PORT)
    codes = np.flatnonzero((numbers > ports) & (ports <= 0xFF))  # nfdump writes an ICMP type and code as 3.1
    ports[codes] <<= 8
    return ports


def hash_addresses(table: Columns, schema: FlowSchema, field: str) -> Array:
    """Return a uint64 hash of each row's address `field`, which may be any text, or 0 if it is missing."""
    column = _get_column(table, schema, field)
    is_single_column = column is not None and len(schema.columns[field]) == 1
    column = to_categorical(column) if is_single_column else schema.get_values(table, field)
    if len(column.values) > len(column):
        column = column.remove_unused_values()
    hashes = _hash_strings(_format_addresses(column.values))
    hashes[(hashes[:, None] == _hash_missing_markers()).any(axis=1)] = 0
    return np.append(hashes, np.uint64(0)).take(column.codes)


def mix_bits(values: Array) -> Array:
    """Return a bijective hash of the uint64 `values`, in which each high bit depends on every input bit. 0 gives 0."""
    mixed: Array = (values ^ (values >> _MIXING_SHIFT)) * _MULTIPLIER
    mixed ^= mixed >> _MIXING_SHIFT
    mixed *= _MULTIPLIER
    return mixed


def _format_addresses(values: Sequence[Any]) -> Sequence[str]:
    """Return `format_category` of each of `values`, without a loop if they are strings with no whitespace."""
    with suppress(TypeError):
        text = "".join(values)
        if not any(character in text for character in WHITESPACE):
            return values
    return list(map(format_category, values))


def _hash_strings(strings: Sequence[str]) -> Array:
    try:
        encoded = np.array(strings, f"S{MAX_ADDRESS_LENGTH}")
    except UnicodeError:
        encoded = np.array([text.encode(errors="replace") for text in strings], f"S{MAX_ADDRESS_LENGTH}")
    hashes = np.zeros(len(strings), np.uint64)
    words = encoded.view("<u8").reshape(-1, MAX_ADDRESS_LENGTH // 8).T
    for index in np.flatnonzero(words.any(axis=1))[::-1]:  # the padding would leave every hash at 0
        hashes = mix_bits(hashes + words[index])
    return hashes


@cache
def _hash_missing_markers() -> Array:
    return _hash_strings(MISSING_MARKERS)


def _get_column(table: Columns, schema: FlowSchema, field: str) -> Any:
    return next((table[name] for name in schema.columns.get(field, ()) if name in table), None)


def _parse_protocol(value: Any) -> int:
    try:
        number = parse_number(value)
    except ValueError:
        return _PROTOCOL_NUMBERS.get(format_category(value).lower(), OTHER_PROTOCOL)
    return MISSING_PROTOCOL if number != number else int(min(max(number, 0), OTHER_PROTOCOL))


def _parse_port(value: Any) -> float:
    """Parse a port. A service's name, such as Argus writes, is hashed to a well-known port."""
    try:
        return parse_number(value)
    except ValueError:
        return 1 + zlib.crc32(format_category(value).encode(errors="replace")) % (MIN_EPHEMERAL_PORT - 1)
