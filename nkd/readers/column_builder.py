"""Assemble one column from the batches of one or more files."""

import numpy as np

from nkd._utils.arrays import Array
from nkd.readers.batch import RawBatch
from nkd.table import InvalidColumn, Text, to_categorical
from nkd.table.type_inference import TypeInferrer
from nkd.table.values import format_category, format_float_categories

MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this magnitude


class ColumnBuilder:
    """Accumulates a column's numbers, and also its raw strings until a batch is mostly numeric.

    Both buffers grow in place, so that a large file is never held twice. If `is_categorical` is None, it is inferred.
    """

    def __init__(self, is_categorical: bool | None) -> None:
        self.is_categorical = is_categorical
        self.inferrer = TypeInferrer()
        self.codes: bytearray | None = bytearray()  # int32; None once the raw strings have been discarded
        self.category_codes: dict[str, int] = {}

    def append_batch(self, batch: RawBatch, name: str) -> None:
        """Append the column `name` of `batch`."""
        column = batch.columns[name]
        if self.is_categorical is None and name in batch.declared_categorical:
            self.is_categorical = True
        if self.is_categorical:
            self._append_categories(to_categorical(column))
            return

        def format_error(row_index: int) -> str:
            return batch.format_error(batch.line_numbers[row_index], batch.format_invalid_value(name, row_index))

        numeric_values, is_invalid = batch.parse_numbers(name)
        self.inferrer.observe_values(column, numeric_values, is_invalid, format_error)
        if is_invalid is None or 2 * np.count_nonzero(~np.isnan(numeric_values)) > len(numeric_values):
            self.codes, self.category_codes = None, {}
        else:
            self._append_categories(column)

    def append_missing(self, row_count: int, marker: str) -> None:
        """Append `row_count` copies of the missing-value `marker`, for rows that lack this column."""
        if row_count:
            self.append_batch(RawBatch("", {"": Text(np.zeros(row_count, np.intp), [marker])}), "")

    def infer_type(self) -> None:
        """Set `is_categorical`. Call this after the last batch."""
        if self.is_categorical is None:
            self.is_categorical = self.inferrer.is_categorical()
        if self.is_categorical:
            self.inferrer = TypeInferrer()  # discards the numbers and the error message

    @property
    def needs_second_pass(self) -> bool:
        """Whether the raw strings were discarded, but the column is categorical or has an invalid value."""
        return self.codes is None and bool(self.is_categorical or self.inferrer.error_message)

    def build_column(self) -> Array | Text:
        """Return the column as int64, float64, `Text` or `InvalidColumn`."""
        error_message = self.inferrer.error_message
        if not (self.is_categorical or error_message):
            values = self.inferrer.numeric_values
            is_integer = np.abs(values).max() < MAX_EXACT_INTEGER and (values == np.rint(values)).all()  # NaN fails
            return values.astype(np.int64) if is_integer else values
        column = Text(np.frombuffer(self.codes or b"", np.int32), list(self.category_codes))
        return InvalidColumn(column, error_message) if error_message else column

    def _append_categories(self, column: Text) -> None:
        """Append `column` to `codes`, re-encoded by `category_codes`."""
        if self.codes is None:
            return
        codes = [
            self.category_codes.setdefault(category, len(self.category_codes)) if category else -1
            for category in map(format_category, format_float_categories(column.values))
        ]
        self.codes += column.map_values(codes, -1, np.int32).tobytes()
