"""Adapters for users' in-memory tables. Columns are matched by name; only an unnamed array is matched by index."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.errors import InputError
from nkd.table.columns import to_categorical
from nkd.table.values import UNSET_MARKER


class TableView(NamedTuple):
    """A uniform view of any table: its column names, and a function that returns the column at an index."""

    names: list[Any]
    get_column: Callable[[int], Any]
    is_positional: bool = False  # True for an unnamed array, whose `names` are its column indices


def to_table_view(table: Any) -> TableView:
    """Return a view of a pandas, Arrow or Polars table, a mapping of columns, a list of records or a 2-D array."""
    if isinstance(table, TableView):
        return table
    if hasattr(table, "iloc") and table.ndim == 2:
        return TableView(table.columns.tolist(), _make_pandas_column_getter(table))
    if hasattr(table, "toarray"):
        raise InputError("sparse features are not supported; pass features.toarray()")
    if hasattr(table, "collect"):
        raise InputError("lazy tables are not supported; pass features.collect()")
    names = _get_column_names(table)
    if names is not None:
        return TableView(names, lambda index: unwrap_column(table[names[index]]))
    if isinstance(table, list | tuple) and table and _get_field_names(table[0]) is not None:
        return to_table_view(_transpose_records(table))

    array = np.array(table, object) if isinstance(table, list | tuple) else np.asanyarray(table)
    if array.ndim != 2:
        raise InputError(f"features have shape {array.shape}. Reshape your data into a table of rows and columns")
    return TableView(list(range(array.shape[1])), lambda index: unwrap_column(array[:, index]), is_positional=True)


def assign_training_names(table: Any, training_names: Sequence[str]) -> TableView:
    """Name the columns 0, 1, 2 of an array, or of a DataFrame made from one, as they were named in training.

    Parameters
    ----------
    table : table-like
        Any table. One that has names of its own keeps them.
    training_names : sequence of str
        All the training columns, in order.

    Returns
    -------
    TableView

    Raises
    ------
    InputError
        If the columns are numbered, but not from 0 to `len(training_names) - 1`.
    """
    view = to_table_view(table)
    if not view.names or not all(str(name).isdecimal() for name in view.names):
        return view
    if not view.is_positional and any(str(name) in training_names for name in view.names):
        return view
    indices = [int(name) for name in view.names]
    if sorted(indices) != list(range(len(training_names))):
        raise InputError(
            f"X has {len(view.names)} features, but Detector is expecting {len(training_names)} features as input; "
            "give a table with names, or every column used in training, in that order"
        )
    return TableView([training_names[index] for index in indices], view.get_column)


def validate_column_lengths(columns: Mapping[str, Any]) -> None:
    """Raise `InputError` unless `columns` are sequences of equal length."""
    if any(isinstance(column, str) or not hasattr(column, "__len__") for column in columns.values()):
        raise InputError("a table's columns must be arrays; for one record, use score_record")
    if len({len(column) for column in columns.values()}) > 1:
        raise InputError("the table's columns differ in length; give each column one value per row")


def unwrap_column(column: Any) -> Any:
    """Convert a masked, Arrow or Polars `column` for `to_numeric` and `to_categorical`, keeping its missing values."""
    if isinstance(column, np.ndarray):
        if not hasattr(column, "mask"):
            return column
        if column.dtype.kind in "fiub":
            return np.ma.filled(column.astype(np.float64), np.nan)
        return np.where(np.ma.getmaskarray(column), None, np.asarray(column, object))  # type: ignore[call-overload]
    if hasattr(column, "null_count") and hasattr(column, "type"):  # Arrow
        return column.to_pandas().array
    if hasattr(column, "null_count"):  # Polars
        is_categorical = str(column.dtype).startswith(("Categorical", "Enum"))
        return to_categorical(column.to_list()) if is_categorical else column.to_numpy()
    return column


def _make_pandas_column_getter(table: Any) -> Callable[[int], Any]:
    """Return a getter that avoids pandas' public API, whose Series per column take longer than scoring 1,000 rows."""
    return getattr(table, "_get_column_array", lambda index: table.iloc[:, index].array)


def _get_column_names(table: Any) -> list[Any] | None:
    """Return the column names if `table[name]` gives a column, or else None."""
    if isinstance(table, Mapping):
        return list(table)
    if hasattr(table, "column_names"):  # Arrow
        return list(table.column_names)
    if hasattr(table, "columns"):  # Polars
        return list(table.columns)
    if isinstance(table, np.ndarray) and table.dtype.names:
        return list(table.dtype.names)
    return None


def _get_field_names(record: Any) -> list[Any] | None:
    """Return the field names if `record` is a dict, a pandas row or a named tuple, or else None."""
    if hasattr(record, "keys"):
        return list(record.keys())
    return list(record._fields) if hasattr(record, "_fields") else None


def _transpose_records(records: Sequence[Any]) -> dict[Any, list[Any]]:
    """Convert `records` to columns. An absent field becomes UNSET_MARKER, as in a JSON Lines file."""
    if any(_get_field_names(record) is None for record in records):
        raise InputError("some rows have names and others have none; give every row as a dict")
    dicts = [dict(record) if hasattr(record, "keys") else record._asdict() for record in records]
    names = dict.fromkeys(name for record in dicts for name in record)
    return {name: [record.get(name, UNSET_MARKER) for record in dicts] for name in names}
