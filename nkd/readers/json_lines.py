"""Reader for JSON Lines. Nested fields get dotted names, such as `flow.age`, and values follow Zeek's conventions."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from nkd._utils.errors import InputError, format_list
from nkd.readers.batch import MAX_COLUMNS, RawBatch, ReadOptions, factorise_values
from nkd.readers.line_reader import BLANK_CHARACTERS, NO_MATCHING_FLOWS
from nkd.readers.source import TextSource, find_line_error
from nkd.schema import normalise_name
from nkd.table.values import UNSET_MARKER

EMPTY_MARKER = "(empty)"
# A file has another schema if its first flow lacks more unknown fields than this, and over half of those requested.
MAX_MISSING_FIELDS = 2

_normalise_name_cached = lru_cache(maxsize=4 * MAX_COLUMNS)(normalise_name)


class JsonLinesReader:
    """Reads one object per line. An absent field is a missing value.

    Records are keyed by `normalise_name`, so field names match in any case and with any separators.
    A subclass adds one tool's schema.
    """

    has_optional_fields = False  # whether a requested field may be absent from the entire file
    record_type: str | None = None  # of the flows, once a subclass has selected it

    def __init__(self, text_source: TextSource, options: ReadOptions) -> None:
        self.text_source = text_source
        self.options = options
        self.requested_names = {normalise_name(name): name for name in options.column_names}
        self.field_names: dict[str, str] = {}  # maps a key to its first raw name in the file
        self.seen_keys: dict[str, None] = {}  # an ordered set of the keys seen in flows

    def get_skip_reason(self, record: dict[str, Any]) -> str | None:
        """Return the description under which `record` is counted as skipped, or None if it is a flow."""
        return None

    def is_known_field(self, key: str) -> bool:
        """Return whether `key` is in the schema of the tool that wrote the file."""
        return False

    def is_categorical_field(self, key: str) -> bool:
        """Return whether the field `key` is categorical, even if its values look numeric."""
        return False

    def get_default_columns(self) -> Collection[str]:
        """Return the fields that are columns even if no record has them."""
        return ()

    def format_value(self, value: Any) -> str:
        """Return a JSON `value` as a category string."""
        return format_json_value(value)

    def read_batches(self) -> Iterator[RawBatch]:
        """Yield one batch for each chunk of the file."""
        line_number = 0
        while (text := self.text_source.read_chunk()) is not None:
            batch = RawBatch(self.text_source.name, is_sparse=True)
            records = {}
            for line in text.split("\n")[:-1]:
                line_number += 1
                if (record := self.parse_record(line.strip(BLANK_CHARACTERS), line_number, batch)) is not None:
                    records[line_number] = record
            yield self._fill_batch(batch, records) if records else batch
        missing_names = [name for key, name in self.requested_names.items() if key not in self.seen_keys]
        if missing_names and self.seen_keys and not (self.has_optional_fields or self.options.allow_missing_columns):
            raise self._make_missing_columns_error(missing_names)

    def parse_record(self, line: str, line_number: int, batch: RawBatch) -> dict[str, Any] | None:
        """Return the flow on `line`, if any. A malformed or skipped line is recorded in `batch`."""
        if not line or line == NO_MATCHING_FLOWS:
            return None
        record: dict[str, Any] = {}
        try:
            self._flatten_fields(json.loads(line), "", record)
        except (ValueError, RecursionError, AttributeError):
            message = find_line_error(line) or "not a complete JSON object; give one record per line"
            batch.parse_errors[line_number] = message
            return None
        if skip_reason := self.get_skip_reason(record):
            batch.skipped_counts[skip_reason] += 1
            return None
        if not record.keys() <= self.seen_keys.keys():
            self._register_fields(record)
        return record

    def _flatten_fields(self, fields: dict[str, Any], prefix: str, record: dict[str, Any]) -> None:
        """Add `fields` to `record` recursively, under normalised dotted names that start with `prefix`."""
        for name, value in fields.items():
            if type(value) is dict:
                self._flatten_fields(value, f"{prefix}{name}.", record)
                continue
            key = _normalise_name_cached(prefix + name)
            # Of two names that differ only in case or separators, the requested one, or else the first, has the key.
            if key in record and self.requested_names.get(key) != prefix + name:
                name = f"{name}.1"
                key = _normalise_name_cached(prefix + name)
            record[key] = value
            if key not in self.field_names and len(self.field_names) < 4 * MAX_COLUMNS:
                self.field_names[key] = prefix + name

    def _register_fields(self, record: dict[str, Any]) -> None:
        """Add the keys of `record` to `seen_keys`, and check the first record against the requested columns."""
        is_first = not self.seen_keys
        if self.options.read_all_columns or is_first:
            self.seen_keys |= dict.fromkeys(record)
        else:  # a stream's memory must not grow with unrequested fields
            self.seen_keys |= dict.fromkeys(record.keys() & self.requested_names.keys())
        if len(self.seen_keys) > MAX_COLUMNS:
            raise InputError(f"{self.text_source.name} has over {MAX_COLUMNS:,} fields, the maximum that nkd reads")
        unknown_names = [
            name for key, name in self.requested_names.items() if key not in record and not self.is_known_field(key)
        ]
        max_unknown_count = max(MAX_MISSING_FIELDS, len(self.requested_names) / 2)
        if is_first and not self.options.allow_missing_columns and len(unknown_names) > max_unknown_count:
            raise self._make_missing_columns_error(unknown_names)

    def _make_missing_columns_error(self, missing_names: list[str]) -> InputError:
        names = (self.field_names.get(key, key) for key in self.seen_keys)
        return InputError(
            f"{self.text_source.name} has no column {format_list(missing_names)}; it has {format_list(names, 5)}"
        )

    def _fill_batch(self, batch: RawBatch, records: dict[int, dict[str, Any]]) -> RawBatch:
        """Store `records`, which are keyed by line number, as the columns of `batch`, and return it."""
        column_keys = {name: normalise_name(name) for name in self.options.column_names}
        if self.options.read_all_columns:
            default_names = {normalise_name(name): name for name in self.get_default_columns()}
            names = {key: self.field_names.get(key, key) for key in self.seen_keys}
            names |= default_names | self.requested_names
            column_keys = {name.encode(errors="backslashreplace").decode().strip(): key for key, name in names.items()}
        extra_keys = {
            name: key
            for key, name in self.field_names.items()
            if key not in self.requested_names and self.options.is_extra_column(name)
        }
        column_keys |= {
            name: key for name, key in extra_keys.items() if any(key in record for record in records.values())
        }
        batch.line_numbers, batch.record_type = list(records), self.record_type
        batch.declared_categorical = {name for name, key in column_keys.items() if self.is_categorical_field(key)}
        for name, key in column_keys.items():
            values = [record.get(key) for record in records.values()]
            is_categorical = name in self.options.categorical_columns or name in extra_keys
            batch.columns[name] = self._make_column(values, is_categorical)
        return batch

    def _make_column(self, values: list[Any], is_categorical: bool) -> Any:
        """Return `values` as float64 if they are JSON numbers and not `is_categorical`, and otherwise as `Text`."""
        types = set(map(type, values)) - {type(None)}
        if types and types <= {int, float} and not is_categorical:
            with suppress(OverflowError):  # JSON integers are unbounded
                return np.array(values, np.float64)
        return factorise_values(
            [value if type(value) is str and value else self.format_value(value) for value in values]
        )


def format_json_value(value: Any) -> str:
    """Format a JSON `value` as in Zeek's tab-separated logs."""
    if value is None:
        return UNSET_MARKER
    if isinstance(value, bool):
        return "T" if value else "F"
    if isinstance(value, list):
        items = (str(item) if isinstance(item, list) else format_json_value(item) for item in value)
        return ",".join(items) or EMPTY_MARKER
    return str(value) or EMPTY_MARKER
