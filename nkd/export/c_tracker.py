"""Generate the C flow tracker, which aggregates IP packets into flows and fills a model's record."""

import numpy as np

from nkd._utils.errors import InputError, format_list
from nkd.export.c_record import CategoricalField, RecordLayout
from nkd.export.templating import format_array_items, render_template
from nkd.model import Model, Timeouts
from nkd.model.flow_definition import (
    DIRECTIONS,
    MAX_GAP_MS,
    REORDER_TOLERANCE_MS,
    SIZE_STATISTICS,
    STEP_TIMEOUT_MS,
    TRACKED_COLUMNS,
)
from nkd.schema.nfstream import TIMEOUT_COLUMNS

DEFAULT_TABLE_SIZE = 64  # flows; the table and the stack then fit in 8 KB
MAX_TABLE_SIZE = 10_000_000  # flows; 1.2 GB on a 64-bit machine
FLOW_BYTES = 112  # sizeof(nkd_flow) on a 32-bit machine
TABLE_BYTES = 176  # sizeof(nkd_table) on a 32-bit machine
TRACKER_STACK_BYTES = 256  # nkd_track's stack without the record and the callback, with gcc -Os on a Cortex-M0
MAX_TIMEOUT_SECONDS = 65  # a flow stores its durations as 16-bit milliseconds
SMALL_FLOAT_COUNT = 128  # integers of up to 7 bits are exact in the upper half of a float
MAX_LISTED_COLUMNS = 60  # in an error message

_TRAFFIC_EXPRESSIONS = dict(zip(DIRECTIONS, ("bidirectional", "flow->src2dst", "flow->dst2src"), strict=True))
# The C expressions for the total and the count of each mean column.
_MEAN_ARGUMENTS = {
    f"{direction}_mean_ps": f"{traffic}.bytes, {traffic}.packets" for direction, traffic in _TRAFFIC_EXPRESSIONS.items()
}
_MEAN_ARGUMENTS["bidirectional_mean_piat_ms"] = "flow->duration_ms, bidirectional.packets - 1"


def generate_tracker_code(model: Model, layout: RecordLayout, name: str) -> tuple[str, str]:
    """Return the C declarations and definitions of a tracker that fills the record described by `layout`."""
    timeouts = _validate_model(model)
    lines, mean_lines = [], []
    for field in layout.numeric_fields:
        call_prefix = f"    {name}_store_word(&record->{field.identifier}"
        if field.is_host_feature:
            lines.append(f"{call_prefix}, 0);")
        elif field.column in _MEAN_ARGUMENTS:
            lines.append(f"{call_prefix}, 0);")
            mean_lines.append(f"{call_prefix}, {name}_compute_mean({_MEAN_ARGUMENTS[field.column]}));")
        else:
            lines.append(f"{call_prefix}, {_get_integer_expression(field.column)});")
    lines += [f"    {name}_convert_fields(record, {len(layout.numeric_fields)});", *mean_lines]
    lines += [_generate_category_switch(field) for field in layout.categorical_fields]
    declarations = render_template(
        "tracker.h",
        name,
        default_flows=DEFAULT_TABLE_SIZE,
        max_flows=MAX_TABLE_SIZE,
        idle_ms=1000 * timeouts.idle,
        active_ms=1000 * timeouts.active,
        reorder_tolerance_ms=REORDER_TOLERANCE_MS,
    )
    upper_halves = np.arange(SMALL_FLOAT_COUNT, dtype=np.float32).view(np.uint32) >> 16
    flow_code = render_template(
        "flow.c", name, small_floats=format_array_items(map(hex, upper_halves)), fields="\n".join(lines)
    )
    clock_code = render_template(
        "clock.c",
        name,
        reorder_tolerance_ms=REORDER_TOLERANCE_MS,
        step_timeout_ms=STEP_TIMEOUT_MS,
        max_gap_ms=MAX_GAP_MS,
    )
    return declarations, render_template("packet.c", name) + flow_code + render_template("table.c", name) + clock_code


def _validate_model(model: Model) -> Timeouts:
    """Return the timeouts of `model`. Raise `InputError` if the tracker cannot support them or compute its columns."""
    encoder = model.student.encoder
    unsupported = [
        name
        for name in encoder.flow_columns
        if name not in TRACKED_COLUMNS or (name in _MEAN_ARGUMENTS and name in encoder.categorical_columns)
    ]
    if unsupported:
        advice = "train again without them" if model.timeouts else "train on a packet capture"
        raise InputError(
            f"`packets` cannot compute the model's columns {format_list(unsupported, MAX_LISTED_COLUMNS)}; {advice}"
        )
    if model.timeouts is None:
        raise InputError(
            f"`packets` needs the flow timeouts, but the model was trained without {format_list(TIMEOUT_COLUMNS)}; "
            "train on a packet capture, with those columns"
        )
    if max(model.timeouts) > MAX_TIMEOUT_SECONDS:
        raise InputError(
            f"`packets` supports timeouts of up to {MAX_TIMEOUT_SECONDS} seconds; train on a packet capture"
        )
    return model.timeouts


def _get_integer_expression(column: str) -> str:
    """Return the C expression for the integer value of `column`, which must not be a mean."""
    direction, _, statistic = column.partition("_")
    if statistic in SIZE_STATISTICS:
        return f"{_TRAFFIC_EXPRESSIONS[direction]}.{statistic}"
    return f"flow->{column.removeprefix('bidirectional_')}"


def _generate_category_switch(field: CategoricalField) -> str:
    """Return a C switch that encodes an integer column that was trained as categorical, such as a port."""
    lines = [f"    switch ((uint32_t){_get_integer_expression(field.categories.name)}) {{"]
    for number, code in field.categories.codes_by_number.items():
        if number.is_integer() and 0 <= number < 2**32:
            lines.append(f"    case {number:.0f}u: record->{field.identifier} = {field.constants[code - 1]}; break;")
    return "\n".join([*lines, f"    default: record->{field.identifier} = 0;", "    }"])
