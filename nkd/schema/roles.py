"""Decide what each column of a training table holds: a measurement, an identifier, bookkeeping or a verdict."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nkd.schema.column_matching import normalise_name
from nkd.schema.fields import FIELD_ROLES, TIMESTAMP, ColumnRole
from nkd.schema.flow_schema import FlowSchema
from nkd.schema.name_patterns import is_application_name, match_roles
from nkd.schema.timestamps import MAX_EPOCH_SECONDS
from nkd.schema.tools import FAULTY_DURATIONS, FlowTool, detect_tool, is_known_measurement, matches_any
from nkd.schema.value_patterns import (
    CONFIRMING_ROWS,
    MIN_CONFIRMING_FRACTION,
    are_values_valid,
    infer_role_from_values,
    is_epoch_time,
    sample_present_values,
    sample_values,
)
from nkd.table import Columns, Text

MAX_DURATION_MICROSECONDS = 1e14  # three years


def classify_columns(table: Columns, schema: FlowSchema) -> dict[str, ColumnRole | None]:
    """Return the role of each column of `table`, or None for a column that is neither known nor recognised.

    Examples
    --------
    >>> from nkd.schema import infer_schema
    >>> table = {"NAT Source Port": np.array([2094.0]), "Bytes": np.array([872.0]), "jitter": np.array([0.5])}
    >>> [role and role.value for role in classify_columns(table, infer_schema(table)).values()]
    ['source port', 'measurement', None]
    """
    tool = detect_tool(table)
    field_roles = {name: FIELD_ROLES[field] for field, names in schema.columns.items() for name in names}
    return {name: field_roles.get(name) or classify_column(name, column, tool) for name, column in table.items()}


def classify_column(name: str, column: Any, tool: FlowTool | None = None) -> ColumnRole | None:
    """Return the role of one column by the table of `tool`, else by its name, else by its values; or None."""
    key = normalise_name(name)
    for role, patterns in tool.other_roles.items() if tool else ():
        if matches_any(patterns, key):
            return role
    if is_known_measurement(name):
        return ColumnRole.TIMESTAMP if _has_timestamps_as_measurements(key, column) else ColumnRole.MEASUREMENT
    for role, needs_values in match_roles(name):
        if not needs_values:
            return role
        values = sample_present_values(column, CONFIRMING_ROWS)
        if are_values_valid(role, values) or not values:
            return role
    return infer_role_from_values(column)


def iter_time_columns(table: Columns, schema: FlowSchema) -> Iterator[str]:
    """Yield the columns by which the rows can be sorted in time: the timestamp's, then those named like other times."""
    yield from schema.columns.get(TIMESTAMP, ())
    time_roles = (ColumnRole.TIMESTAMP, ColumnRole.ELAPSED_TIME)
    for name, column in table.items():
        if any(role in time_roles for role, _ in match_roles(name)) and classify_column(name, column) in time_roles:
            yield name


def has_application_names(column: Any) -> bool:
    """Return whether most values of `column` name applications, as those of pmacct's `CLASS` do."""
    values = sample_values(column) if isinstance(column, Text) else []
    return sum(map(is_application_name, values)) > MIN_CONFIRMING_FRACTION * len(values)


def _has_timestamps_as_measurements(key: str, column: Any) -> bool:
    """Return whether a known measurement holds Unix times. Those in seconds are as plausible as counts of bytes."""
    if isinstance(column, Text):
        return False
    large = column[np.isfinite(column) & (column > MAX_EPOCH_SECONDS)]
    if matches_any(FAULTY_DURATIONS, key):
        return bool((large > MAX_DURATION_MICROSECONDS).any())
    return bool(large.size) and is_epoch_time(column)
