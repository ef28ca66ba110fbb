"""Label encoding: map a column of labels to integer codes for normal, each attack type and unlabelled."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, format_list, sanitise_text
from nkd.model import LabelNames
from nkd.preprocessing.label_parser import LabelParse
from nkd.preprocessing.label_roles import (
    ROLE_BY_PARSE,
    LabelRole,
    find_explicit_role,
    format_label,
    is_blank_label,
    matches_pattern,
    normalise_label,
    parse_label_value,
    to_pattern_list,
)
from nkd.table import Text, to_categorical
from nkd.table.adapters import unwrap_column

MAX_DISTINCT_LABELS = 1000  # a column with more distinct values does not hold classes
LABEL_REMEDY = "write normal, attack or an attack's name; or give your word with `normal` or `ignore`"
EXCLUDED_CODE = -1  # the label is ignored, or says that the class is unknown
BLANK_CODE = -2  # the label is missing


class NoLabelsError(InputError):
    """A table has no label column, or no labelled row. Commands that can run without labels catch this."""


class LabelCount(NamedTuple):
    """One distinct label in its most frequent form, with its row count and role."""

    value: Any
    row_count: int
    role: LabelRole


class EncodedLabels(NamedTuple):
    """A label column as integer codes.

    Attributes
    ----------
    codes : integer array of shape (row_count,)
        0 for normal, a positive index into `values` for an attack type, or else EXCLUDED_CODE or BLANK_CODE.
    values : list
        The original label of each non-negative code.
    label_counts : list of LabelCount
        Every distinct label, most frequent first.
    column : str or None
        The name of the label column.
    """

    codes: Array
    values: list[Any]
    label_counts: list[LabelCount]
    column: str | None = None

    @property
    def is_attack(self) -> Array:
        """The boolean mask of attack rows."""
        return self.codes > 0

    @property
    def names(self) -> list[str]:
        """The name of each non-negative code, for verdicts and reports."""
        return ["normal", *(format_label(value) for value in self.values[1:])]

    @property
    def unlabelled_count(self) -> int:
        """The number of rows in the original column whose label was blank or excluded."""
        return sum(label.row_count for label in self.label_counts if label.role is LabelRole.UNLABELLED)

    @property
    def is_blank(self) -> Array:
        """The boolean mask of rows with a missing label. A label such as "background" is not missing."""
        return np.asarray(self.codes == BLANK_CODE)

    def take_rows(self, row_indices: Array | slice) -> "EncodedLabels":
        """Return a copy with only the codes at `row_indices`. `label_counts` is unchanged."""
        return self._replace(codes=self.codes[row_indices])

    def get_binary_labels(self) -> list[Any]:
        """Return the normal label and one attack label. Several names merge into "attack", and several numbers 1."""
        normal, *attacks = self.values
        if len(attacks) == 1:
            return [normal, attacks[0]]
        if isinstance(normal, str):
            return [normal, "attack"]
        return [normal, type(normal)(0 if normal == 1 else 1)]


def encode_labels(
    labels: Any,
    normal: Any = None,
    ignore: Any = (),
    known_labels: LabelNames | None = None,
    column: str | None = None,
    allow_new_attacks: bool = False,
) -> EncodedLabels:
    """Encode labels by the patterns in `normal` and `ignore`, and otherwise by parsing their words.

    Parameters
    ----------
    labels : array-like of shape (row_count,)
    normal, ignore : pattern or sequence of patterns, optional
        Labels that mean normal, and labels to treat as unlabelled. `*` matches any text.
    known_labels : LabelNames, optional
        A model's labels. They keep their roles, and `labels` then need not include a normal row.
    column : str, optional
        The label column's name, which determines the class of 1, as in `is_attack` or `is_benign`.
    allow_new_attacks : bool
        Whether all of `labels` may be attack types that are not in `known_labels`.

    Returns
    -------
    EncodedLabels

    Raises
    ------
    InputError
        If a label is ambiguous, the normal label cannot be identified, or a `normal` pattern matches no row.

    Examples
    --------
    >>> encoded_labels = encode_labels(["BENIGN", "smurf", "neptune", "Background"])
    >>> encoded_labels.codes.tolist(), encoded_labels.names
    ([0, 2, 1, -1], ['normal', 'neptune', 'smurf'])
    """
    categorical = to_categorical(to_label_column(labels))
    keys = [normalise_label(value) for value in categorical.values]
    distinct = _count_labels(categorical, keys)
    series_name = getattr(labels, "name", None)
    name = column or (series_name if isinstance(series_name, str) else None)
    parses = {key: parse_label_value(value) for key, (value, _) in distinct.items()}
    ignored_keys = {key for key in distinct for pattern in to_pattern_list(ignore) if matches_pattern(pattern, key)}
    normal_patterns = to_pattern_list(normal)
    if normal_patterns:
        roles = _resolve_roles(parses, None) | _match_normal_patterns(distinct, normal_patterns)
    else:
        roles = _resolve_roles(parses, known_labels)
        labelled_keys = {key for key in distinct if roles[key] is not LabelRole.UNLABELLED} - ignored_keys
        roles |= _resolve_binary_roles(labelled_keys, roles, name, known_labels, is_table_column=column is not None)
    roles |= dict.fromkeys(ignored_keys, LabelRole.UNLABELLED)
    label_counts = [LabelCount(*distinct[key], roles[key]) for key in distinct]
    _check_has_normal_label(label_counts, known_labels, allow_new_attacks)
    _validate_unambiguous(label_counts, parses, known_labels, has_normal_patterns=bool(normal_patterns))

    attack_keys = sorted(key for key in distinct if roles[key] is LabelRole.ATTACK)
    codes_by_key = {key: 0 for key in distinct if roles[key] is LabelRole.NORMAL}
    codes_by_key |= {key: code for code, key in enumerate(attack_keys, 1)}
    codes_by_key = {key: BLANK_CODE for key in ("", *distinct) if is_blank_label(key)} | codes_by_key
    codes = categorical.map_values((codes_by_key.get(key, EXCLUDED_CODE) for key in keys), codes_by_key[""], np.intp)

    normal_value = next((label.value for label in label_counts if label.role is LabelRole.NORMAL), "normal")
    values = [normal_value, *(distinct[key][0] for key in attack_keys)]
    if len({type(value) for value in values}) > 1:
        values = [value if isinstance(value, str) else format_label(value) for value in values]
    return EncodedLabels(codes, values, label_counts, name)


def to_class_indices(encoded_labels: EncodedLabels, classes: Sequence[str]) -> Array:
    """Return each row's index into a student's `classes`, or -1 for an attack type that is not among them."""
    if len(classes) == 2:
        return encoded_labels.is_attack.astype(np.intp)
    indices_by_key = {normalise_label(name): index for index, name in enumerate(classes)}
    attack_indices = (indices_by_key.get(normalise_label(value), -1) for value in encoded_labels.values[1:])
    result: Array = np.array([0, *attack_indices])[encoded_labels.codes]
    return result


def to_label_column(labels: Any) -> Any:
    """Return `labels` as a one-dimensional column, or raise `InputError`."""
    labels = unwrap_column(labels)
    if not isinstance(labels, Text | Sequence) and not hasattr(labels, "ndim"):
        labels = np.asarray(labels)
    if getattr(labels, "ndim", 1) == 2 and labels.shape[1] == 1:
        labels = np.asarray(labels)[:, 0]
    if getattr(labels, "ndim", 1) != 1 or isinstance(labels, str):
        raise InputError("y should be a 1d array: give the labels themselves, one for each row")
    return labels


def _count_labels(categorical: Text, keys: list[str]) -> dict[str, tuple[Any, int]]:
    """Map each normalised label in `keys` to its most frequent form and its row count, most frequent first."""
    totals: Counter[str] = Counter()
    values_by_key: dict[str, Any] = {}
    counts = categorical.count_values()
    for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        totals[keys[code]] += int(counts[code])
        values_by_key.setdefault(keys[code], _to_builtin(categorical.values[code]) if keys[code] else "")
    if missing_count := int(np.count_nonzero(categorical.codes < 0)):
        totals[""] += missing_count
        values_by_key[""] = ""
    if len(totals) > MAX_DISTINCT_LABELS:
        raise InputError(
            f"the labels have {len(totals):,} different values, over {MAX_DISTINCT_LABELS:,}; give classes"
        )
    return {key: (values_by_key[key], row_count) for key, row_count in totals.most_common()}


def _to_builtin(label: Any) -> bool | int | float | str:
    value = label.item() if isinstance(label, np.generic) else label
    return value if type(value) in (bool, int, float, str) else format_label(value)


def _resolve_roles(parses: dict[str, LabelParse], known_labels: LabelNames | None) -> dict[str, LabelRole]:
    """Return each label's parsed role, ATTACK by default. Normal and ignored `known_labels` override the parse."""
    roles = {key: ROLE_BY_PARSE.get(parse, LabelRole.ATTACK) for key, parse in parses.items()}
    if known_labels:
        roles |= {key: LabelRole.NORMAL for key in map(normalise_label, known_labels.normal) if key in parses}
        roles |= {key: LabelRole.UNLABELLED for key in map(normalise_label, known_labels.ignored) if key in parses}
    return roles


def _validate_unambiguous(
    label_counts: list[LabelCount],
    parses: dict[str, LabelParse],
    known_labels: LabelNames | None,
    has_normal_patterns: bool,
) -> None:
    """Raise `InputError` for a label that would be encoded as an attack and may mean normal."""
    known_attacks = {normalise_label(value) for value in known_labels.attack_values} if known_labels else set()
    ambiguous = []
    for label in label_counts:
        key = normalise_label(label.value)
        is_unresolved_answer = parses[key] is LabelParse.ANSWER and not has_normal_patterns and key not in known_attacks
        if label.role is LabelRole.ATTACK and (parses[key] is LabelParse.AMBIGUOUS or is_unresolved_answer):
            ambiguous.append(label.value)
    if ambiguous:
        raise make_ambiguous_label_error(ambiguous)


def make_ambiguous_label_error(labels: Sequence[Any]) -> InputError:
    """Return the error that quotes ambiguous `labels`."""
    return InputError(f"it is unclear what the label {format_list(labels)} means; {LABEL_REMEDY}")


def _match_normal_patterns(distinct: dict[str, tuple[Any, int]], patterns: list[Any]) -> dict[str, LabelRole]:
    """Assign NORMAL to the keys of `distinct` that match `patterns`. Each pattern must match at least one."""
    roles: dict[str, LabelRole] = {}
    for pattern in patterns:
        matched_keys = [key for key in distinct if matches_pattern(pattern, key)]
        if not matched_keys:
            labels, hint = format_list(value for value, _ in distinct.values()), _get_sklearn_hint(distinct)
            raise InputError(f'`normal` "{sanitise_text(pattern)}" matches no row; the labels are {labels}{hint}')
        roles |= dict.fromkeys(matched_keys, LabelRole.NORMAL)
    return roles


def _resolve_binary_roles(
    keys: set[str],
    roles: dict[str, LabelRole],
    name: str | None,
    known_labels: LabelNames | None,
    is_table_column: bool,
) -> dict[str, LabelRole]:
    """Return the roles of 0/1 labels: 0 is normal, unless the column `name` or `known_labels` says otherwise."""
    known_keys = set(map(normalise_label, (*known_labels.normal, *known_labels.attack_values) if known_labels else ()))
    if not keys <= {"0", "1"}:
        has_normal_word = any(roles[key] is LabelRole.NORMAL for key in keys)
        if "0" in keys - known_keys and has_normal_word:
            raise InputError("the labels have both 0 and a word for normal; name all that mean normal with `normal`")
        return {}
    if known_labels and _has_same_polarity(name, known_labels.column) and keys & known_keys:
        return {}
    is_one_normal = name is not None and find_explicit_role(name) is LabelRole.NORMAL
    if is_one_normal and not is_table_column:  # `table.is_benign == 0` keeps the name but inverts the values.
        raise InputError(
            f"the labels are named {format_list([name])}, so 1 may mean normal; "
            "rename them, or give the normal label with `normal`"
        )
    normal_key = "1" if is_one_normal else "0"
    return {key: LabelRole.NORMAL if key == normal_key else LabelRole.ATTACK for key in keys}


def _has_same_polarity(name: str | None, training_name: str | None) -> bool:
    """Return whether 0 and 1 have the same roles in the column `name` as in the column `training_name`."""
    return name is None or find_explicit_role(name) is find_explicit_role(training_name or "label")


def _check_has_normal_label(
    label_counts: list[LabelCount], known_labels: LabelNames | None, allow_new_attacks: bool
) -> None:
    """Raise `InputError` if no label is normal and an unrecognised normal label may be encoded as an attack."""
    if any(label.role is LabelRole.NORMAL for label in label_counts):
        return
    attacks = [label.value for label in label_counts if label.role is LabelRole.ATTACK]
    if not attacks:
        return
    is_continuous = any(isinstance(value, float) and value % 1 for value in attacks)
    if known_labels:
        keys = set(map(normalise_label, attacks))
        known_attacks = {"1", *map(normalise_label, (*known_labels.attacks, *known_labels.attack_values))}
        has_explicit_attack = keys & known_attacks or LabelRole.ATTACK in map(find_explicit_role, attacks)
        may_be_attacks = has_explicit_attack or (allow_new_attacks and not is_continuous)
        if keys <= known_attacks or (may_be_attacks and "0" not in keys):
            return
    elif len(label_counts) == 1:
        raise InputError(f"every label is {format_list(attacks)}, which is one class; give both normal and attack rows")
    labels = format_list(label.value for label in label_counts)
    if is_continuous:
        raise InputError(f"the labels are continuous numbers, such as {labels}; give classes")
    hint = _get_sklearn_hint(normalise_label(label.value) for label in label_counts)
    raise InputError(f"which label means normal is unclear; the labels are {labels}; name it with `normal`{hint}")


def _get_sklearn_hint(keys: Iterable[str]) -> str:
    """Return a hint if `keys` are 0, 1, 2..., as some scikit-learn meta-estimators encode labels before `fit`."""
    distinct_keys = set(keys)
    if "sklearn" in sys.modules and distinct_keys == {str(code) for code in range(len(distinct_keys))}:
        return " (scikit-learn may have numbered them: give it 0 for normal and 1 for an attack)"
    return ""
