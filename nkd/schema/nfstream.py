"""Infer the settings of nfstream from its flows, which have the same column names whatever the settings measure."""

from collections.abc import Sequence

import numpy as np

from nkd._utils.arrays import Array
from nkd.schema.fields import IP_LAYER, LINK_LAYER, PAYLOAD, TRANSPORT_LAYER
from nkd.table import Columns, to_categorical, to_numeric
from nkd.table.columns import get_dtype_kind, parse_distinct_values

# nkd adds its timeouts as columns of every flow, so that they survive conversion to a DataFrame or a CSV file.
TIMEOUT_COLUMNS = ("idle_timeout_s", "active_timeout_s")
SIGNATURE_COLUMN = "expiration_id"  # in all of nfstream's output, and in no list of a model's inputs
MIN_SIZE_COLUMN = "bidirectional_min_ps"
EVIDENCE_COLUMNS = (MIN_SIZE_COLUMN, "protocol", "bidirectional_syn_packets")
ACCOUNTING_MODES = {LINK_LAYER: 0, IP_LAYER: 1, TRANSPORT_LAYER: 2, PAYLOAD: 3}
TCP = 6
# The size of a TCP packet that has only headers, at the next layer down. A smaller packet rules that layer out.
_MIN_SIZE_BELOW = {PAYLOAD: 20, TRANSPORT_LAYER: 40, IP_LAYER: 54}
_TCP_HEADER_BYTES = 20


def infer_byte_layer(table: Columns) -> str | None:
    """Return the layer at which nfstream measured the packets of `table`, or None if their sizes do not show it."""
    if all(name in table for name in TIMEOUT_COLUMNS):
        return IP_LAYER
    if not all(name in table for name in EVIDENCE_COLUMNS):
        return None
    sizes, protocols, syn_counts = (get_numbers(table, name) for name in EVIDENCE_COLUMNS)
    is_tcp = protocols == TCP
    for layer, min_size in _MIN_SIZE_BELOW.items():
        if (sizes < np.where(is_tcp, min_size, min_size - _TCP_HEADER_BYTES)).any():
            return layer
    # IP and TCP headers are multiples of 4 bytes, and Ethernet's is 14.
    return LINK_LAYER if (sizes[is_tcp & (syn_counts > 0)] % 4 == 2).any() else None


def explain_missing_columns(names: Sequence[object], missing_names: Sequence[str]) -> str | None:
    """Return the settings that add `missing_names` to a table with `names`, if it is nfstream's without statistics."""
    if SIGNATURE_COLUMN in names and MIN_SIZE_COLUMN not in names and any("_ps" in name for name in missing_names):
        return "run nfstream with statistical_analysis=True and the model's accounting_mode, which is 1 for a capture"
    return None


def get_numbers(table: Columns, name: str) -> Array:
    """Return the column `name` as numbers, with NaN for a word. There are none if `table` lacks it."""
    column = table.get(name, np.zeros(0))
    if get_dtype_kind(column) in "fiub":
        return to_numeric(column, name)
    categorical = to_categorical(column)
    return categorical.map_values(parse_distinct_values(categorical)[0], np.nan, np.float64)
