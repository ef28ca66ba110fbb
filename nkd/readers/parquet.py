"""Reader for Parquet, using pyarrow. Numeric columns are never converted to strings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nkd._utils.errors import InputError, make_missing_package_error, sanitise_text
from nkd.readers import vpc
from nkd.readers.batch import RawBatch, ReadOptions, factorise_values
from nkd.readers.json_lines import format_json_value
from nkd.readers.source import ByteSource
from nkd.schema import normalise_name
from nkd.table import Text, to_numeric
from nkd.table.names import deduplicate_names
from nkd.table.values import parse_number

VALUES_PER_BATCH = 2**21


def read_batches(source: ByteSource, options: ReadOptions) -> Iterator[RawBatch]:
    """Yield the batches of `source`, verifying its row count and any page checksums.

    Nested fields get dotted names, as in JSON.
    """
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise make_missing_package_error(f"{source.name} is Parquet, which", "pyarrow") from None
    with source.to_seekable_file() as path:
        try:
            with pq.ParquetFile(
                path, pre_buffer=False, buffer_size=VALUES_PER_BATCH, page_checksum_verification=True
            ) as file:
                names = _flatten_table(file.schema_arrow.empty_table()).column_names
                indices = options.resolve_columns(deduplicate_names(names), source.name)
                status_names = [name for name in names if normalise_name(name) == "logstatus"]
                # pyarrow selects columns by name, so a file with duplicate names is read in full and then indexed.
                has_duplicates = len(set(names)) < len(names)
                column_keys = {name: index if has_duplicates else names[index] for name, index in indices.items()}
                selection = None if has_duplicates else [*column_keys.values(), *status_names]
                row_count = 0
                for record_batch in file.iter_batches(max(VALUES_PER_BATCH // len(names), 1), columns=selection):
                    table = _flatten_table(pa.Table.from_batches([record_batch]))
                    yield _make_batch(source.name, table, column_keys, status_names, row_count)
                    row_count += len(table)
                if row_count != file.metadata.num_rows:
                    raise pa.ArrowInvalid(f"read {row_count:,} rows, expected {file.metadata.num_rows:,}")
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, UnicodeError, ArithmeticError) as error:
            raise InputError(f"{source.name} is truncated or corrupt ({sanitise_text(error)}); copy it again") from None


def _flatten_table(table: Any) -> Any:
    """Replace the struct columns of `table` by their fields, recursively."""
    while (flattened := table.flatten()).column_names != table.column_names:
        table = flattened
    return table


def _make_batch(
    source_name: str, table: Any, column_keys: dict[str, Any], status_names: list[str], row_offset: int
) -> RawBatch:
    """Convert an Arrow `table` that starts at `row_offset`. `column_keys` maps each column to its name or index there.

    The first of `status_names`, if any, is a VPC log's status column, by which non-flow records are skipped.
    """
    import pyarrow as pa

    batch = RawBatch(source_name, location_unit="row")
    is_flow = np.ones(len(table), bool)
    if status_names:
        is_flow = ~np.isin(table.column(status_names[0]).to_numpy(), vpc.NO_FLOW_STATUSES)
        batch.skipped_counts[vpc.NO_FLOW_RECORDS] += int(np.count_nonzero(~is_flow))
        batch.get_number_parser = lambda name: vpc.accept_unknown_marker(parse_number)
        table = table.filter(is_flow)
    batch.line_numbers = (row_offset + 1 + np.flatnonzero(is_flow)).tolist()
    columns = {name: table.column(key) for name, key in column_keys.items()}
    batch.columns = {name: _convert_column(column.combine_chunks(), name) for name, column in columns.items()}
    batch.declared_categorical = {name for name, column in columns.items() if pa.types.is_dictionary(column.type)}
    return batch


def _convert_column(column: Any, name: str) -> Any:
    """Convert an Arrow `column` to a numeric array or `Text`."""
    import pyarrow as pa

    arrow_type = column.type
    if pa.types.is_duration(arrow_type):
        return to_numeric(column.to_numpy(zero_copy_only=False), name)
    if pa.types.is_boolean(arrow_type) or pa.types.is_decimal(arrow_type):
        return column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type):
        return column.to_numpy(zero_copy_only=False)
    if isinstance(arrow_type, pa.BaseExtensionType):  # such as UUID or JSON
        return factorise_values(["" if value is None else str(value) for value in column.to_pylist()])
    if pa.types.is_nested(arrow_type):
        return factorise_values([format_json_value(value) for value in column.to_pylist()])
    if pa.types.is_temporal(arrow_type) or pa.types.is_null(arrow_type):
        column = column.cast(pa.string())
    encoded = column if pa.types.is_dictionary(arrow_type) else column.dictionary_encode()
    return Text(encoded.indices.cast(pa.int32()).fill_null(-1).to_numpy(), encoded.dictionary.to_pylist())
