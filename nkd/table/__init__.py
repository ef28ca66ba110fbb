"""Columns, their names and their types, independent of the input format. This package imports only NumPy."""

from nkd.table.adapters import assign_training_names
from nkd.table.columns import (
    Columns,
    Text,
    concatenate_rows,
    count_rows,
    take_rows,
    to_categorical,
    to_float32,
    to_numeric,
)
from nkd.table.type_inference import InvalidColumn, to_columns

__all__ = [
    "Columns",
    "InvalidColumn",
    "Text",
    "assign_training_names",
    "concatenate_rows",
    "count_rows",
    "take_rows",
    "to_categorical",
    "to_columns",
    "to_float32",
    "to_numeric",
]
