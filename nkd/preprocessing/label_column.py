"""Find a table's labels: in a label column, in a second column of attack types, or in file names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.errors import InputError, format_list, sanitise_text
from nkd.model import LabelNames, Model
from nkd.preprocessing.column_selection import (
    has_value_with_role,
    is_application_class,
    is_attack_type_column,
    is_label_like_name,
)
from nkd.preprocessing.label_parser import LabelParse
from nkd.preprocessing.label_roles import (
    LabelRole,
    format_label,
    matches_pattern,
    normalise_label,
    parse_label_value,
    to_pattern_list,
)
from nkd.preprocessing.labels import MAX_DISTINCT_LABELS, EncodedLabels, LabelCount, NoLabelsError, encode_labels
from nkd.schema import find_column_indices, is_known_measurement, normalise_name
from nkd.schema.roles import classify_column
from nkd.table import Columns, Text, count_rows, take_rows
from nkd.table.values import MISSING_MARKERS

LABEL_COLUMN_NAMES = ("label", "labels", "class", "target")
MAX_CLASSES = 100
EMPTY_LABEL_NAMES = LabelNames(None, (), (), (), (), ())
MAX_SUGGESTED_CARDINALITY = 50  # for a column that an error message suggests as the label column


class LabelledFile(NamedTuple):
    """A file whose rows all have one class. Its rows are at the end of the concatenated table."""

    path: str
    row_count: int
    is_attack: bool


def find_label_candidates(columns: Columns, normal: Any = None, known_labels: LabelNames | None = None) -> list[str]:
    """Return the possible label columns: those that satisfy the first predicate that any column satisfies."""
    unknown_names = [name for name in columns if not is_known_measurement(name)]
    training_column = known_labels.column if known_labels else None

    def is_training_label_column(name: str) -> bool:
        return training_column is not None and normalise_name(name) == normalise_name(training_column)

    def has_standard_name(name: str) -> bool:
        return normalise_name(name) in LABEL_COLUMN_NAMES

    def has_normal_label(name: str) -> bool:
        column = columns[name]
        return name in unknown_names and (
            has_value_with_role(LabelRole.NORMAL, column) or _has_all_patterns(column, to_pattern_list(normal))
        )

    def has_label_like_name(name: str) -> bool:
        return is_label_like_name(name) and len(_get_distinct_values(columns[name])) <= MAX_DISTINCT_LABELS

    for predicate in (is_training_label_column, has_standard_name, has_normal_label, has_label_like_name):
        candidates = [name for name in columns if predicate(name)]
        if predicate in (has_standard_name, has_label_like_name):
            candidates = [name for name in candidates if not is_application_class(name, columns[name])]
        if candidates:
            return candidates
    return []


def find_label_column(
    columns: Columns, label: str | None = None, normal: Any = None, known_labels: LabelNames | None = None
) -> str:
    """Return the name of the label column.

    Parameters
    ----------
    columns : Columns
    label : str, optional
        The requested column. By default, the only candidate is used.
    normal : pattern or sequence of patterns, optional
        A column that matches all of these normal labels is a candidate.
    known_labels : LabelNames, optional
        A model's label metadata. Its label column has priority.

    Raises
    ------
    InputError
        If `label` is not a column or there are several candidates. It is a `NoLabelsError` if there is none.
    """
    names = list(columns)
    if label is not None:
        return names[find_column_indices(names, [label], argument_name="label")[0]]
    candidates = find_label_candidates(columns, normal, known_labels)
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise InputError(
            f"the table has several possible label columns: {format_list(candidates)}; choose with `label`"
        )
    unknown_names = [name for name in reversed(names) if not classify_column(name, columns[name])]
    suggestions = [
        name for name in unknown_names if 1 < len(_get_distinct_values(columns[name])) <= MAX_SUGGESTED_CARDINALITY
    ]
    hint = "add one, or name it with `label`"
    if suggestions:
        hint = f"the candidates are {format_list(suggestions)}; name one with `label`"
    raise NoLabelsError(f"the table has no label column; {hint}")


def extract_labels(
    columns: Columns,
    label: str | None = None,
    normal: Any = None,
    ignore: Any = (),
    known_labels: LabelNames | None = None,
    files: Sequence[LabelledFile] = (),
    allow_new_attacks: bool = False,
) -> tuple[dict[str, Any], EncodedLabels]:
    """Separate a table into its other columns and its encoded labels.

    Parameters
    ----------
    columns : Columns
    label : str, optional
        As in `find_label_column`.
    normal, ignore, known_labels, allow_new_attacks
        As in `encode_labels`.
    files : sequence of LabelledFile
        The files that supplied the last rows of `columns`, which are labelled per file.

    Returns
    -------
    features : dict of str to column
    encoded_labels : EncodedLabels

    Raises
    ------
    InputError
        If the label column is absent or ambiguous, or if a file's own labels contradict its class.

    Examples
    --------
    >>> features, encoded_labels = extract_labels({"src_bytes": np.array([60, 0]), "label": np.array([0, 1])})
    >>> list(features), encoded_labels.is_attack.tolist()
    (['src_bytes'], [False, True])
    """
    files_start = count_rows(columns) - sum(file.row_count for file in files)
    _check_file_labels(take_rows(columns, slice(files_start, None)), files)
    if files_start == 0:
        if label is not None or to_pattern_list(normal):
            raise InputError("`label` and `normal` match no row, since all rows are labelled per file; omit them")
        return dict(columns), _append_file_labels(EncodedLabels(np.zeros(0, np.intp), ["normal"], []), files)
    label_name = find_label_column(take_rows(columns, slice(files_start)), label, normal, known_labels)
    if known_labels is None and any(not file.is_attack for file in files):
        known_labels = EMPTY_LABEL_NAMES  # permits a label column that holds only attacks
    labels = columns[label_name][:files_start]
    encoded_labels = encode_labels(labels, normal, ignore, known_labels, label_name, allow_new_attacks)
    features = {name: column for name, column in columns.items() if name != label_name}
    return features, _append_file_labels(encoded_labels, files) if files else encoded_labels


def extract_optional_labels(columns: Columns, model: Model) -> EncodedLabels | None:
    """Return the labels of a table that is to be scored, if it has any.

    Parameters
    ----------
    columns : Columns
    model : Model
        Supplies the known labels. Its feature columns are not label candidates.

    Returns
    -------
    EncodedLabels or None
        None if no column is a label candidate.
    """
    unused_columns = {name: column for name, column in columns.items() if name not in model.student.encoder.columns}
    if not find_label_candidates(unused_columns, known_labels=model.labels):
        return None
    _, encoded_labels = extract_labels(unused_columns, known_labels=model.labels)
    return encoded_labels


def refine_attack_types(columns: Columns, encoded_labels: EncodedLabels) -> EncodedLabels:
    """Replace binary labels by the attack types of a second label column.

    Parameters
    ----------
    columns : Columns
        The candidates. Of those that agree with the labels, the one with the most attack types is used.
    encoded_labels : EncodedLabels

    Returns
    -------
    EncodedLabels
        `encoded_labels` itself if it is not binary, or if no column qualifies.
    """
    best_labels = encoded_labels
    if len(encoded_labels.values) != 2:
        return best_labels
    for name, column in columns.items():
        if isinstance(column, Text) and is_attack_type_column(name, column, encoded_labels.is_attack):
            relabelled = _relabel_attacks(column, encoded_labels)
            if len(best_labels.values) < len(relabelled.values) <= MAX_CLASSES:
                best_labels = relabelled
    return best_labels


def _relabel_attacks(column: Text, encoded_labels: EncodedLabels) -> EncodedLabels:
    """Label each attack row by `column`. A row whose value is missing or says normal keeps its binary label."""
    default_name, is_attack = encoded_labels.names[1], encoded_labels.is_attack
    names = [
        default_name
        if normalise_label(value) in MISSING_MARKERS or parse_label_value(value) is LabelParse.NORMAL
        else value
        for value in column.values
    ]
    attack_types = Text(np.where(column.codes < 0, len(names), column.codes), [*names, default_name])[is_attack]
    names_by_key: dict[str, str] = {}
    for code in np.flatnonzero(attack_types.count_values()).tolist():
        names_by_key.setdefault(normalise_label(attack_types.values[code]), str(attack_types.values[code]))
    keys = sorted(names_by_key)
    codes_by_key = {key: code for code, key in enumerate(keys, 1)}
    codes = encoded_labels.codes.copy()
    codes[is_attack] = attack_types.map_values(
        (codes_by_key.get(normalise_label(value), 0) for value in attack_types.values), 0, np.intp
    )
    return encoded_labels._replace(codes=codes, values=["normal", *(names_by_key[key] for key in keys)])


def _check_file_labels(columns: Columns, files: Sequence[LabelledFile]) -> None:
    """Raise `InputError` if one of `files` has both classes, or has a label column that contradicts its class."""
    attack_paths = {file.path for file in files if file.is_attack}
    if conflicts := attack_paths & {file.path for file in files if not file.is_attack}:
        raise InputError(f"{format_list(sorted(conflicts))} is both a `normal_file` and an `attack_file`; choose one")
    start = 0
    for file in files:
        file_columns = take_rows(columns, slice(start, start + file.row_count))
        start += file.row_count
        for name in find_label_candidates(file_columns):
            try:
                codes = encode_labels(file_columns[name], known_labels=EMPTY_LABEL_NAMES, column=name).codes
            except InputError:  # Ambiguous labels are not a contradiction.
                continue
            if conflict_count := np.count_nonzero(codes == 0 if file.is_attack else codes > 0):
                raise InputError(
                    f"{sanitise_text(file.path, 300)} labels {conflict_count:,} of its rows as "
                    f"{'normal' if file.is_attack else 'attacks'} in {format_list([name])}; "
                    f"give it without {'`attack_file`' if file.is_attack else '`normal_file`'}, or remove that column"
                )


def _append_file_labels(encoded_labels: EncodedLabels, files: Sequence[LabelledFile]) -> EncodedLabels:
    """Append a label for each row of `files`. An attack file's name is its attack type."""
    values = [format_label(value) for value in encoded_labels.values]
    code_chunks, label_counts = [encoded_labels.codes], list(encoded_labels.label_counts)
    for file in files:
        name, code, role = "normal", 0, LabelRole.NORMAL
        if file.is_attack:
            name, role = Path(file.path).name.partition(".")[0], LabelRole.ATTACK
            if parse_label_value(name) not in (LabelParse.NAME, LabelParse.ATTACK):
                name = "attack"
            if normalise_label(name) not in map(normalise_label, values[1:]):
                values.append(name)
            code = 1 + [normalise_label(value) for value in values[1:]].index(normalise_label(name))
        code_chunks.append(np.full(file.row_count, code))
        label_counts.append(LabelCount(name, file.row_count, role))
    return encoded_labels._replace(codes=np.concatenate(code_chunks), values=values, label_counts=label_counts)


def _has_all_patterns(column: Any, patterns: list[Any]) -> bool:
    """Return whether each of the non-empty list `patterns` matches a category of `column`."""
    if not patterns or not isinstance(column, Text) or len(column.values) > MAX_DISTINCT_LABELS:
        return False
    keys = [normalise_label(value) for value in column.values]
    return all(any(matches_pattern(pattern, key) for key in keys) for pattern in patterns)


def _get_distinct_values(column: Any) -> Sequence[Any]:
    return column.values if isinstance(column, Text) else np.unique(column).tolist()
