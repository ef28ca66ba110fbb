"""Reject nfstream's flows if its settings measured them otherwise than the model's training flows."""

from typing import TYPE_CHECKING

import numpy as np

from nkd._utils.errors import InputError
from nkd.schema import nfstream
from nkd.schema.fields import IP_LAYER
from nkd.table import Columns, count_rows
from nkd.table.adapters import TableView

if TYPE_CHECKING:
    from nkd.model.model import Model

_DURATION_COLUMN, _GAP_COLUMN = "bidirectional_duration_ms", "bidirectional_max_piat_ms"
_CHECKED_COLUMNS = (
    *(nfstream.SIGNATURE_COLUMN, *nfstream.TIMEOUT_COLUMNS, *nfstream.EVIDENCE_COLUMNS),
    *(_DURATION_COLUMN, _GAP_COLUMN),
)


def list_checked_columns(model: "Model") -> tuple[str, ...]:
    """Return the columns that `validate_nfstream_settings` reads, which are none unless nfstream trained `model`."""
    return _CHECKED_COLUMNS if model.timeouts or nfstream.SIGNATURE_COLUMN in model.columns.given else ()


def validate_nfstream_settings(model: "Model", table: TableView) -> None:
    """Raise `InputError` if `table` is nfstream's output with another `accounting_mode` or longer timeouts."""
    checked_names = list_checked_columns(model)
    if not checked_names or nfstream.SIGNATURE_COLUMN not in table.names:
        return
    columns = {name: table.get_column(table.names.index(name)) for name in checked_names if name in table.names}
    is_from_capture = nfstream.TIMEOUT_COLUMNS[0] in columns
    if not count_rows(columns) or (is_from_capture and model.timeouts):
        return
    if any(name.endswith(("_bytes", "_ps")) for name in model.student.encoder.columns):
        _validate_byte_layer(model, columns, is_from_capture)
    if model.timeouts:
        idle, active = model.timeouts
        for setting, seconds, name in (("active", active, _DURATION_COLUMN), ("idle", idle, _GAP_COLUMN)):
            if (nfstream.get_numbers(columns, name) > 1000 * seconds).any():
                raise InputError(
                    f"{name} exceeds the model's {setting} timeout of {seconds} s; "
                    f"run nfstream with {setting}_timeout={seconds}, or give nkd the capture"
                )


def _validate_byte_layer(model: "Model", columns: Columns, is_from_capture: bool) -> None:
    expected_layer = IP_LAYER if model.timeouts else model.schema and model.schema.byte_layer
    layer = nfstream.infer_byte_layer(columns)
    if layer and expected_layer:
        if layer == expected_layer:
            return
        cause = f"these flows count {layer} bytes, and the model's count {expected_layer} bytes"
    elif is_from_capture == bool(model.timeouts) or _has_training_min_size(model, columns):
        return
    else:
        cause = "nfstream counts link-layer bytes by default, and nkd counts IP bytes in a capture"

    if model.timeouts:
        idle, active = model.timeouts
        fix = "give nkd the capture, or run nfstream with "
        fix += f"accounting_mode=1, idle_timeout={idle}, active_timeout={active}"
        if not layer:
            fix += f" and confirm that by adding the columns idle_timeout_s={idle} and active_timeout_s={active}"
    elif is_from_capture:
        fix = "train on a capture, or run nfstream on this one with the accounting_mode of the training flows"
    else:
        fix = f"run nfstream with accounting_mode={nfstream.ACCOUNTING_MODES.get(expected_layer or '')}"
    raise InputError(f"{cause}; {fix}")


def _has_training_min_size(model: "Model", columns: Columns) -> bool:
    """Return whether the smallest packet has the size of the smallest in training, which another layer would change."""
    numeric_names, sizes = (
        model.student.encoder.numeric_columns,
        nfstream.get_numbers(columns, nfstream.MIN_SIZE_COLUMN),
    )
    if nfstream.MIN_SIZE_COLUMN not in numeric_names:
        return False
    training_min_size, _ = model.profile.ranges[numeric_names.index(nfstream.MIN_SIZE_COLUMN)]
    return bool(np.fmin.reduce(sizes, initial=np.inf, dtype=np.float64) == training_min_size)
