"""Rule-based column selection: exclude identifiers, target leakage, sensitive values and constants.

A model trained on such columns has inflated held-out metrics and fails in deployment.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, format_list
from nkd.data.schema import FEATURES
from nkd.features import HOST_FEATURE_NAMES
from nkd.model import ColumnRoles
from nkd.model.flow_definition import find_tracker_exclusions
from nkd.preprocessing.label_roles import LabelRole, find_explicit_role, to_pattern_list
from nkd.preprocessing.labels import MAX_DISTINCT_LABELS
from nkd.preprocessing.nonstationary_columns import NONSTATIONARY, is_nonstationary
from nkd.preprocessing.sensitive_columns import find_sensitive_reason
from nkd.schema import ColumnRole, FlowSchema, classify_columns, find_column_indices, infer_schema
from nkd.schema.roles import classify_column, has_application_names
from nkd.schema.value_patterns import is_mostly_matched, sample_present_values
from nkd.table import Columns, InvalidColumn, Text
from nkd.table.names import split_words, strip_duplicate_suffix, to_alphanumeric
from nkd.table.values import format_category

# Exclusion reasons, which model files store and `Detector.left_out_` returns.
EXCLUDED_BY_USER, TARGET_LEAKAGE = "as asked", "restates the label"
CARRIED_HOST_FEATURE = "a host feature, not a measurement of the flow"
_LABEL_WORD = re.compile(
    r"(detailed|sub|multi|binary|is)?(labels?|attacks?|class|category|malicious|anomaly|intrusion|threat)(cat|type|id)?"
    r"|target|outcome|benign|malware|botnet|(ground)?truth"
)
# Protocol and flow-tool fields whose names contain a label word.
_NON_LABEL_NAME = re.compile(
    r"(flow|mpls|vlan).*label|(traffic|qos|service|qry|query|resp|q)class|classofservice|application.*category|target."
)
_NORMAL_FLAG_NAME = re.compile(r"(is)?(normal|legitimate)")  # matched against the whole name
_APPLICATION_LABEL_WORDS = {"class", "category"}  # in a name, these may also mean the application
_NUMBER_WITH_UNIT = r"[+-]?\d[\d.,]*\s?[^\W\d]{1,5}(/\w{1,3})?|[<>~≈]=?\s?\d[\d.,]*"  # 12 kB, 8 kB/s, <0.1
MAX_UNIT_CATEGORIES = 50  # up to this many distinct numbers with units are treated as categories
_AMBIGUOUS_NAMES = ("type", "family", "msg", "message", "priority", "score")  # a detector output or a protocol field

# The balanced accuracy at which a column counts as target leakage. Legitimate features reach 0.98.
MIN_ACCURACY_WITH_CLASS_WORD = 0.6  # for a column with a value such as "benign" or "attack"
MIN_ACCURACY_WITH_AMBIGUOUS_NAME = 0.75
MIN_ACCURACY_FOR_ATTACK_TYPES = 0.95  # to take attack types from a label-like column
MIN_ACCURACY_FOR_EXACT_LEAK = 0.999  # for a column with no other evidence
MAX_EXACT_LEAK_CARDINALITY = 50  # a column with more distinct values could fit any labels by chance
MIN_MINORITY_CLASS_ROWS = 100  # with fewer rows, a legitimate feature can be exact by chance
MIN_MEAN_ROWS_PER_VALUE = 4
CARDINALITY_SAMPLE_ROWS = 10_000  # a prefix of this length usually reveals a high cardinality
TOP_DIFFICULTY_VALUES = [19, 20, 21]  # NSL-KDD's difficulty is how many of 21 classifiers were correct


def select_features(
    columns: Columns,
    is_attack: Array | None,
    use: Sequence[str] = (),
    drop: Sequence[str] = (),
    only: Sequence[str] = (),
    schema: FlowSchema | None = None,
    time_order: Array | None = None,
) -> ColumnRoles:
    """Decide which columns are features, and give a reason for each excluded one.

    The rules exclude credentials, constants, other labels, and every `ColumnRole` but measurements. In flows from a
    capture, they also exclude what the exported tracker does not compute.

    Parameters
    ----------
    columns : Columns
        The table, without its label column.
    is_attack : boolean array of shape (row_count,), or None
        None if there are no labelled attacks. A constant feature is then kept, because a change in it is anomalous.
    use, drop, only : sequence of str
        Columns to include regardless of the rules, columns to exclude, and the complete list of columns to include.
    schema : FlowSchema, optional
        Inferred by default.
    time_order : integer array of shape (row_count,), optional
        With no labelled attacks, an unknown column is excluded if its values change in this order, or in the rows'.

    Returns
    -------
    ColumnRoles

    Raises
    ------
    InputError
        If a name is unknown or is both included and excluded, or if no column remains.

    Examples
    --------
    >>> columns = {"src_port": np.array([50001.0, 50002.0]), "src_bytes": np.array([60.0, 1500.0])}
    >>> select_features(columns, None).left_out
    {'src_port': 'source port'}
    """
    use = resolve_column_names(columns, use, "use")
    drop = resolve_column_names(columns, drop, "drop")
    only = resolve_column_names(columns, only, "only")
    requested = {*use, *only}
    if conflicts := requested.intersection(drop):
        raise InputError(f"{format_list(sorted(conflicts))} is in `drop` and also in `use` or `only`; choose one")
    tracker_exclusions = find_tracker_exclusions(columns)
    roles = classify_columns(columns, schema or infer_schema(columns))
    excluded = {}
    for name, column in columns.items():
        is_requested, role = name in requested, roles[name]
        is_trusted = is_requested or role is ColumnRole.MEASUREMENT
        if name in HOST_FEATURE_NAMES:
            excluded[name] = CARRIED_HOST_FEATURE
        elif name in drop or (only and not is_requested):
            excluded[name] = EXCLUDED_BY_USER
        elif name in tracker_exclusions and not is_requested:
            excluded[name] = _find_exclusion_reason(name, role, columns, is_attack) or tracker_exclusions[name]
        elif _is_constant(column) and not (is_attack is None and _is_informative_constant(column, is_trusted)):
            excluded[name] = "never changes"
        elif not is_requested and (reason := _find_exclusion_reason(name, role, columns, is_attack)):
            excluded[name] = reason
        elif not is_trusted and is_attack is None and is_nonstationary(column, time_order):
            excluded[name] = NONSTATIONARY
    if len(excluded) == len(columns):
        reasons = format_list(f"{name}: {reason}" for name, reason in excluded.items()) or "there are none"
        raise InputError(f"no column is left to train on ({reasons}); include one with `use`")
    return ColumnRoles(tuple(columns), excluded)


def resolve_column_names(columns: Columns, requested: Any, argument_name: str = "") -> list[str]:
    """Return the name in `columns` that matches each of `requested`, which is None, one name or several."""
    names = list(columns)
    requested_names = [str(name) for name in to_pattern_list(requested)]
    return [names[index] for index in find_column_indices(names, requested_names, argument_name=argument_name)]


def is_label_like_name(name: str) -> bool:
    """Return whether `name` is like `attack_cat` or `is_malicious`, and not like IPv6's `flow_label`."""
    has_label_word = any(_LABEL_WORD.fullmatch(word) for word in split_words(name))
    normalised = to_alphanumeric(name)
    return bool(has_label_word or _NORMAL_FLAG_NAME.fullmatch(normalised)) and not _NON_LABEL_NAME.search(normalised)


def is_application_class(name: str, column: Any) -> bool:
    """Return whether a column named like `class` holds the flows' applications, and so is not a label."""
    is_ambiguous_name = not _APPLICATION_LABEL_WORDS.isdisjoint(split_words(name)) and "attack" not in name.lower()
    return is_ambiguous_name and has_application_names(column) and not _has_class_value(column)


def has_value_with_role(role: LabelRole, column: Any) -> bool:
    """Return whether `column` is categorical, has few enough values for a label, and has one that states `role`."""
    if not isinstance(column, Text) or len(column.values) > MAX_DISTINCT_LABELS:
        return False
    return any(find_explicit_role(value) is role for value in column.values)


def is_attack_type_column(name: str, column: Text, is_attack: Array) -> bool:
    """Return whether `column` is a second label column that agrees with `is_attack` and can supply attack types."""
    # An IDS's classification may be the user's attack type.
    if classify_column(name, column) not in (None, ColumnRole.DETECTOR_OUTPUT):
        return False
    if _find_cardinality_reason(column) or find_sensitive_reason(name, column):
        return False
    if is_label_like_name(name) or has_value_with_role(LabelRole.NORMAL, column):
        return _compute_balanced_accuracy(column, is_attack, MAX_DISTINCT_LABELS) >= MIN_ACCURACY_FOR_ATTACK_TYPES
    return _is_exact_leak(column, is_attack)


def _find_exclusion_reason(name: str, role: ColumnRole | None, columns: Columns, is_attack: Array | None) -> str | None:
    """Return the reason of the first rule that excludes the column `name`, or None."""
    column = columns[name]
    base_name = strip_duplicate_suffix(name)
    if base_name != name and _is_numeric_duplicate(column, columns.get(base_name)):
        return f"repeats {base_name}"
    if reason := find_sensitive_reason(name, column):
        return reason
    if role is ColumnRole.MEASUREMENT:
        return None
    is_label_like = is_label_like_name(name) and not is_application_class(name, column)
    if is_label_like and role is not ColumnRole.DETECTOR_OUTPUT:
        return f"{TARGET_LEAKAGE} (detected by name)"
    if reason := role.value if role else _find_cardinality_reason(column):
        return reason
    if is_attack is not None and _is_target_leakage(name, column, is_attack):
        return TARGET_LEAKAGE
    if is_attack is None and _has_class_value(column):
        return f"{TARGET_LEAKAGE} (detected by values)"
    return ColumnRole.DIFFICULTY.value if _is_difficulty(name, columns) else None


def _find_cardinality_reason(column: Any) -> str | None:
    """Return the exclusion reason of a categorical `column` that has too many distinct values, or None."""
    if not isinstance(column, Text) or isinstance(column, InvalidColumn):
        return None
    distinct_count = np.count_nonzero(column.count_values())
    is_mostly_distinct = 2 * distinct_count > len(column)
    if is_mostly_distinct or distinct_count > MAX_UNIT_CATEGORIES:
        values = sample_present_values(column)
        if is_mostly_matched(_NUMBER_WITH_UNIT, values):
            return f'numbers that cannot be read, such as "{values[0]}"; save them as plain numbers'
    return "text in which over half the values differ, as in an id" if is_mostly_distinct else None


def _has_class_value(column: Any) -> bool:
    return has_value_with_role(LabelRole.NORMAL, column) or has_value_with_role(LabelRole.ATTACK, column)


def _is_target_leakage(name: str, column: Any, is_attack: Array) -> bool:
    """Return whether `column` predicts `is_attack` too well. A label-like name or value lowers the limit."""
    if _has_class_value(column):
        return _compute_balanced_accuracy(column, is_attack, MAX_DISTINCT_LABELS) >= MIN_ACCURACY_WITH_CLASS_WORD
    if to_alphanumeric(name) in _AMBIGUOUS_NAMES:
        return _compute_balanced_accuracy(column, is_attack, MAX_DISTINCT_LABELS) >= MIN_ACCURACY_WITH_AMBIGUOUS_NAME
    return _is_exact_leak(column, is_attack)


def _is_exact_leak(column: Any, is_attack: Array) -> bool:
    minority_count = min(np.count_nonzero(is_attack), np.count_nonzero(~is_attack))
    if minority_count < MIN_MINORITY_CLASS_ROWS:
        return False
    return _compute_balanced_accuracy(column, is_attack, MAX_EXACT_LEAK_CARDINALITY) >= MIN_ACCURACY_FOR_EXACT_LEAK


def _compute_balanced_accuracy(column: Any, is_attack: Array, max_cardinality: int) -> float:
    """Return the balanced accuracy of the best value-to-class lookup table, or 0 if `column` has too many values."""
    values = column.codes if isinstance(column, Text) else column
    if len(np.unique(values[:CARDINALITY_SAMPLE_ROWS])) > max_cardinality or is_attack.all() or not is_attack.any():
        return 0.0
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) > min(max_cardinality, max(len(is_attack) // MIN_MEAN_ROWS_PER_VALUE, 2)):
        return 0.0
    attack_frequencies = np.bincount(codes[is_attack], minlength=len(distinct)) / np.count_nonzero(is_attack)
    normal_frequencies = np.bincount(codes[~is_attack], minlength=len(distinct)) / np.count_nonzero(~is_attack)
    return float(np.maximum(attack_frequencies, normal_frequencies).sum() / 2)


def _is_difficulty(name: str, columns: Columns) -> bool:
    """Return whether the column `name` is NSL-KDD's `difficulty` under another name."""
    if isinstance(columns[name], Text) or not all(feature in columns for feature in FEATURES):
        return False
    return bool(np.unique(columns[name])[-len(TOP_DIFFICULTY_VALUES) :].tolist() == TOP_DIFFICULTY_VALUES)


def _is_constant(column: Any) -> bool:
    values = column.codes if isinstance(column, Text) else column
    return not isinstance(column, InvalidColumn) and bool((values == values[0]).all() or np.isnan(values).all())


def _is_informative_constant(column: Any, is_trusted: bool) -> bool:
    """Return whether a change in the constant `column` would be an anomaly.

    `is_trusted` marks a requested column or a known measurement. In any other, 0 is assumed to be a count, and any
    other value to identify a day or a sensor.
    """
    if isinstance(column, Text):
        is_blank = not format_category(column.get_value(0))
        return not is_blank and is_trusted
    return not np.isnan(column[0]) and (is_trusted or column[0] == 0)


def _is_numeric_duplicate(column: Any, original: Any) -> bool:
    are_numeric = isinstance(column, np.ndarray) and isinstance(original, np.ndarray)
    return are_numeric and np.array_equal(column, original, equal_nan=True)
