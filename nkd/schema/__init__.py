"""What flow tools' columns mean: their names, units, roles and timestamps."""

from nkd.schema.column_matching import find_column_indices, find_missing_columns, normalise_name, select_columns
from nkd.schema.fields import FIELDS, ColumnRole
from nkd.schema.flow_schema import FlowSchema, infer_schema
from nkd.schema.roles import classify_columns
from nkd.schema.timestamps import TimestampParser
from nkd.schema.tools import detect_tool, is_known_measurement

__all__ = [
    "FIELDS",
    "ColumnRole",
    "FlowSchema",
    "TimestampParser",
    "classify_columns",
    "detect_tool",
    "find_column_indices",
    "find_missing_columns",
    "infer_schema",
    "is_known_measurement",
    "normalise_name",
    "select_columns",
]
