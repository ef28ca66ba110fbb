"""Decide whether training uses host features, and compute them."""

import numpy as np

from nkd._utils.errors import InputError
from nkd.features import HOST_FEATURE_NAMES, compute_log_features
from nkd.model import Settings
from nkd.model.flow_definition import find_timeouts
from nkd.schema import FlowSchema
from nkd.schema.flows import REQUIRED_FIELDS, FlowConverter, Flows
from nkd.table import Columns, to_numeric

MIN_VALID_FRACTION = 0.5  # of the rows must have a time and a source


def compute_training_history(
    log: Columns, schema: FlowSchema, settings: Settings, is_default_on: bool
) -> tuple[Flows | None, Columns]:
    """Return the canonical flows and the host features of `log`, or None and no columns if they are off.

    `is_default_on` applies if `settings.host_features` is None, except to a capture.
    Values that `log` carries are used.
    """
    is_requested = settings.host_features
    if is_requested not in (None, True, False):
        raise InputError(f"`host_features` must be True, False or None, not {is_requested!r}")
    if not (is_default_on and find_timeouts(log) is None if is_requested is None else is_requested):
        return None, {}
    if absent_fields := [field for field in REQUIRED_FIELDS if field not in schema.columns]:
        problem = f"no column gives {' or '.join(absent_fields)}; name it with `fields`"
    else:
        flows = FlowConverter(settings.time_format).convert_table(log, schema)
        if flows.is_valid.mean() >= MIN_VALID_FRACTION:
            carried = {name: np.nan_to_num(to_numeric(log[name], name)) for name in HOST_FEATURE_NAMES if name in log}
            return flows, compute_log_features(flows) | carried
        problem = "most rows have no readable time or no source; check `time_format` and `fields`"
    if is_requested:
        raise InputError(f"`host_features` needs times and addresses, and {problem}")
    return None, {}
