"""Tell which records have the responder as their source: one-way replies, and flows that were caught mid-connection."""

import re

import numpy as np

from nkd._utils.arrays import Array
from nkd.schema import fields
from nkd.schema.column_matching import normalise_name
from nkd.schema.field_numbers import ICMP, TCP, get_ports, get_protocols, has_ports
from nkd.schema.flow_schema import FlowSchema, to_strings
from nkd.schema.tools import NFDUMP_CSV
from nkd.schema.value_patterns import MAX_PORT, MIN_EPHEMERAL_PORT
from nkd.table import Columns, Text, count_rows
from nkd.table.columns import choose_values

# Common servers' ports among those that a client may also use as its source port.
REGISTERED_SERVICE_PORTS = (
    *(1194, 1433, 1521, 1723, 1812, 1883, 1900, 2049, 3128, 3306, 3389, 3478, 4500, 5060, 5222, 5223, 5228, 5353),
    *(5355, 5432, 5672, 5683, 5900, 5985, 6379, 6443, 6667, 8000, 8080, 8443, 8883, 8888, 9092, 9200, 11211, 27017),
)
ICMP_ERROR_TYPES = (3, 11)  # destination unreachable, and time exceeded
_FLAG_KEYS = ("flags", "flg", "tcpflags", "tcptcpflags")  # letters such as ...AP.SF, or a bit mask
# By normalised column name, the values which show that a TCP record's source sent the opening SYN.
_INITIATOR_PATTERNS = {
    **dict.fromkeys(_FLAG_KEYS, "0?[2367]|[^A]*S[^A]*"),
    "history": "S.*",
    "connstate": "S[0-3FH]|REJ|RST(O|R|OS0)",
    "tcptcpflagsts": ".?[2367abef]",
    "src2dstsynpackets": "[1-9].*",
}
_REFUSAL_PATTERNS = dict.fromkeys(_FLAG_KEYS, "20|14|[^SP]*A[^SP]*R[^SP]*")  # RST and ACK, without SYN or data
_OPPOSITE_FIELDS = {fields.SRC_IP: fields.DST_IP, fields.SRC_PORT: fields.DST_PORT}
_OPPOSITE_FIELDS |= {destination: source for source, destination in _OPPOSITE_FIELDS.items()}
TCP_STATE_KEYS = frozenset(_INITIATOR_PATTERNS)

# A lower rank is more likely to be the server's. Port 0 is a missing port.
_PORT_RANKS = np.arange(MAX_PORT + 1, dtype=np.int32)
_PORT_RANKS[MIN_EPHEMERAL_PORT:] += 1
_PORT_RANKS[list(REGISTERED_SERVICE_PORTS)] = MIN_EPHEMERAL_PORT


def find_replies(table: Columns, schema: FlowSchema, rows: Array | slice = slice(None)) -> Array:
    """Return a boolean mask of the `rows` of `table` whose source is the responder.

    Examples
    --------
    >>> schema = FlowSchema(None, {"src_port": ("sport",), "dst_port": ("dport",)})
    >>> find_replies({"sport": np.array([50001, 443]), "dport": np.array([443, 50001])}, schema).tolist()
    [False, True]
    """
    selected = {name: column[rows] for name, column in table.items() if _is_needed(name, schema)}
    if not selected:
        return np.zeros(count_rows(table), bool)[rows]
    source_ports, destination_ports = (get_ports(selected, schema, port) for port in (fields.SRC_PORT, fields.DST_PORT))
    return classify_replies(selected, schema, get_protocols(selected, schema), source_ports, destination_ports)


def get_oriented_values(table: Columns, schema: FlowSchema, field: str, rows: Array | slice = slice(None)) -> Text:
    """Return `schema.get_values` of `field`, but for a reply that of the opposite endpoint, if `table` has it."""
    values, opposite_field = schema.get_values(table, field, rows), _OPPOSITE_FIELDS.get(field, "")
    if opposite_field not in schema.columns or not (is_reply := find_replies(table, schema, rows)).any():
        return values
    return choose_values(is_reply, schema.get_values(table, opposite_field, rows), values)


def classify_replies(
    table: Columns, schema: FlowSchema, protocols: Array, source_ports: Array, destination_ports: Array
) -> Array:
    """Return `find_replies` of all rows of `table`, given their protocols and ports.

    A two-way record is a reply if it goes from a service's port to an ephemeral one, and a one-way record if its
    source port has the lower rank. TCP flags take priority over ports.
    """
    source_ranks, destination_ranks = _PORT_RANKS.take(source_ports), _PORT_RANKS.take(destination_ports)
    is_reply: Array = has_ports(protocols) & (source_ports > 0) & (source_ranks < destination_ranks)
    is_tcp = protocols == TCP
    if schema.is_one_way:
        undecided = np.flatnonzero(is_tcp & ~is_reply & (destination_ranks > MIN_EPHEMERAL_PORT))
        is_reply[undecided] = _match_rows(table, _REFUSAL_PATTERNS, undecided)
    else:
        is_reply &= (source_ranks <= MIN_EPHEMERAL_PORT) & (destination_ranks > MIN_EPHEMERAL_PORT)
    candidates = np.flatnonzero(is_reply & is_tcp)
    is_reply[candidates] = ~_match_rows(table, _INITIATOR_PATTERNS, candidates)

    # Zeek and Argus give an ICMP type in the source port, and NetFlow in the high byte of the destination port.
    if (icmp := np.flatnonzero(protocols == ICMP)).size:
        icmp_types = np.where(source_ports[icmp] > 0, source_ports[icmp] & 0xFF, destination_ports[icmp] >> 8)
        is_echo_reply = (icmp_types == 0) & (schema.tool == NFDUMP_CSV.name)
        is_reply[icmp] = np.isin(icmp_types, ICMP_ERROR_TYPES) | is_echo_reply
    return is_reply


def _is_needed(name: str, schema: FlowSchema) -> bool:
    field_names = (schema.get_column_name(field) for field in (fields.SRC_PORT, fields.DST_PORT, fields.PROTOCOL))
    return name in field_names or normalise_name(name) in TCP_STATE_KEYS


def _match_rows(table: Columns, patterns: dict[str, str], row_indices: Array) -> Array:
    """Return a mask of the `row_indices` at which any column matches its entry in `patterns`."""
    is_match = np.zeros(len(row_indices), bool)
    for name in table if row_indices.size else ():
        if pattern := patterns.get(normalise_name(name)):
            column = to_strings(table[name][row_indices])
            is_match |= column.map_values((bool(re.fullmatch(pattern, value)) for value in column.values), False, bool)
    return is_match
