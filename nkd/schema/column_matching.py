"""Match columns by name, whatever their letter case and separators."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nkd._utils.errors import InputError, format_list
from nkd.schema.cic_aliases import CANONICAL_NAMES
from nkd.schema.nfstream import explain_missing_columns
from nkd.table.adapters import to_table_view, validate_column_lengths
from nkd.table.names import deduplicate_names

NAME_SEPARATORS = " _-./:"
_IGNORED_CHARACTERS = re.compile(rf"[\s\ufeff{re.escape(NAME_SEPARATORS)}]")


def normalise_name(name: object) -> str:
    """Return the key by which the column `name` is matched.

    It ignores case, NAME_SEPARATORS and a byte-order mark, and resolves CICFlowMeter's aliases.

    Examples
    --------
    >>> normalise_name("id.resp_p"), normalise_name(" ID_RESP_P"), normalise_name("Tot Fwd Pkts")
    ('idrespp', 'idrespp', 'totalfwdpackets')
    """
    key = _IGNORED_CHARACTERS.sub("", str(name)).casefold()
    return CANONICAL_NAMES.get(key, key)


def select_columns(table: Any, names: Sequence[str]) -> dict[str, Any]:
    """Return the requested columns of any table, without converting their values.

    Parameters
    ----------
    table : table-like
    names : sequence of str
        Matched as by `find_column_indices`.

    Returns
    -------
    dict
        One column of shape (row_count,) under each of `names`.

    Raises
    ------
    InputError
        If a column is missing or ambiguous, or the columns differ in length.
    """
    view = to_table_view(table)
    indices = find_column_indices(view.names, names)
    columns = {name: view.get_column(index) for name, index in zip(names, indices, strict=True)}
    validate_column_lengths(columns)
    return columns


def find_column_indices(
    names: Sequence[Any], requested_names: Sequence[str], source_name: str = "the table", argument_name: str = ""
) -> list[int]:
    """Locate columns by exact name, or else by `normalise_name`.

    Parameters
    ----------
    names : sequence
        The table's column names.
    requested_names : sequence of str
    source_name : str
        The table or file, for error messages.
    argument_name : str
        The argument that supplied `requested_names`, if any, for error messages.

    Returns
    -------
    list of int
        The index in `names` of each of `requested_names`.

    Raises
    ------
    InputError
        If a requested name matches no column or several, or two match the same column.

    Examples
    --------
    >>> find_column_indices(["Duration", "Src Bytes"], ["src_bytes", "duration"])
    [1, 0]
    """
    first_indices = {name: index for index, name in reversed(list(enumerate(names)))}
    if all(name in first_indices for name in requested_names):
        return [first_indices[name] for name in requested_names]

    if missing_names := find_missing_columns(names, requested_names):
        purpose = f" for `{argument_name}`" if argument_name else ""
        raise InputError(
            f"{source_name} has no column {format_list(missing_names)}{purpose}; "
            + (explain_missing_columns(names, missing_names) or f"it has {format_list(names, 5) or 'none'}")
        )
    candidates = _find_candidate_indices(names, requested_names)
    name_by_index: dict[int, str] = {}
    for name, indices in zip(requested_names, candidates, strict=True):
        if len(indices) > 1 or name_by_index.setdefault(indices[0], name) != name:
            raise InputError(
                f"{source_name} has no unique column for {format_list([name])}, "
                "because names differ only in case or separators; use the exact names"
            )
    return [indices[0] for indices in candidates]


def find_missing_columns(names: Sequence[Any], requested_names: Sequence[str]) -> list[str]:
    """Return the `requested_names` that match none of `names`, even after normalisation."""
    if set(requested_names) <= set(names):
        return []
    candidates = _find_candidate_indices(names, requested_names)
    return [name for name, indices in zip(requested_names, candidates, strict=True) if not indices]


def find_spellings(names: Sequence[Any], requested_names: Sequence[str]) -> dict[str, Any]:
    """Map each of `requested_names` that matches one of `names` to that name."""
    if not requested_names:
        return {}
    candidates = _find_candidate_indices(names, requested_names)
    return {name: names[indices[0]] for name, indices in zip(requested_names, candidates, strict=True) if indices}


def _find_candidate_indices(names: Sequence[Any], requested_names: Sequence[str]) -> list[list[int]]:
    """Return, for each of `requested_names`, the index of its exact match in `names`, or all normalised matches."""
    index_by_name: dict[str, int] = {}
    indices_by_key: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(deduplicate_names(names)):
        index_by_name[name] = index
        indices_by_key[normalise_name(name)].append(index)
    return [
        [index_by_name[name]] if name in index_by_name else indices_by_key[normalise_name(name)]
        for name in requested_names
    ]
