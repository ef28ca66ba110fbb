"""A batch of rows that a model has scored."""

from typing import NamedTuple

from nkd._utils.arrays import Array, Logits
from nkd.schema import FlowSchema
from nkd.schema.replies import get_oriented_values
from nkd.table import Columns, Text


class ScoredBatch(NamedTuple):
    """The logits of a batch, with all the data that an output format may need."""

    columns: Columns  # the student's input columns
    raw_columns: Columns  # the values as read from the file, including the flow identifiers
    schema: FlowSchema  # of `raw_columns`
    logits: Logits
    file: str
    row_numbers: Array  # 1-based, within `file`

    def get_field(self, field: str, rows: Array | slice = slice(None)) -> Text:
        """Return the `rows` of a canonical `field` as strings, which are missing if the file lacks it."""
        return self.schema.get_values(self.raw_columns, field, rows)

    def get_oriented_field(self, field: str, rows: Array | slice = slice(None)) -> Text:
        """Return `get_field`, with the endpoints of each reply swapped, so that the source is the initiator."""
        return get_oriented_values(self.raw_columns, self.schema, field, rows)
