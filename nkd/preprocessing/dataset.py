"""The training data set: a table with its encoded labels, selected columns and train/validation/test split."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Labels
from nkd._utils.errors import InputError, format_list, pluralise
from nkd._utils.seeds import Stage, make_rng
from nkd.model import CategoryMap, ColumnRoles, Encoder, LabelNames, Settings
from nkd.model.profile import MAX_SEEN_CATEGORIES
from nkd.preprocessing.column_selection import TARGET_LEAKAGE, resolve_column_names, select_features
from nkd.preprocessing.host_history import compute_training_history
from nkd.preprocessing.label_column import MAX_CLASSES, refine_attack_types
from nkd.preprocessing.label_roles import LabelRole, format_label
from nkd.preprocessing.labels import EncodedLabels, NoLabelsError, encode_labels
from nkd.preprocessing.split import Holdout, Split, find_time_order
from nkd.schema import FlowSchema, infer_schema
from nkd.schema.flow_schema import validate_overrides
from nkd.schema.flows import Flows
from nkd.schema.timestamps import validate_time_format
from nkd.table import Columns, InvalidColumn, Text, count_rows, take_rows, to_columns, to_float32

MAX_LISTED_LABELS = 3
MIN_ROWS, MIN_ROWS_PER_CLASS = 30, 5
MAX_COLUMNS = 500
MAX_ENCODED_VALUES = 10**9  # row_count * input_count, held in memory as float32


class DataSubset(NamedTuple):
    """A subset of a data set's rows.

    Attributes
    ----------
    columns : Columns
        The feature columns.
    labels : integer array of shape (row_count,)
        Class indices; 0 is normal.
    """

    columns: Columns
    labels: Labels


@dataclass(frozen=True, eq=False)
class Dataset:
    """A table prepared for training by `make_dataset`. The unlabelled rows of a labelled table have been removed.

    Attributes
    ----------
    table : Columns
        All input columns, including the excluded ones, and `host_features`.
    schema : FlowSchema
        The canonical fields of `table`.
    roles : ColumnRoles
        The excluded columns and their reasons.
    required_columns : tuple of str
        The columns named in `use` or `only`, all of which the student must read.
    encoded_labels : EncodedLabels or None
        None if the table has no labels. Its rows are then treated as normal.
    is_multiclass : bool
        Whether each attack type is a separate class.
    split : Split
        The row indices of the training, validation and test sets.
    time_order : integer array of shape (row_count,), or None
        All row indices, earliest first, if the split is by time blocks.
    empty_frame : pandas.DataFrame or None
        The input DataFrame with no rows, which gives an external teacher its column types.
    flows : Flows or None
        The rows in canonical form, if host features were computed from them.
    host_features : Columns
        Each host feature of each row, or nothing if they are off. They are no part of `columns`.
    """

    table: Columns
    schema: FlowSchema
    roles: ColumnRoles
    required_columns: tuple[str, ...]
    encoded_labels: EncodedLabels | None
    is_multiclass: bool
    split: Split
    time_order: Array | None = None
    empty_frame: Any = None
    flows: Flows | None = None
    host_features: Columns = field(default_factory=dict)

    @cached_property
    def columns(self) -> Columns:
        """The feature columns, each limited to its MAX_SEEN_CATEGORIES most frequent categories."""
        columns = {name: self.table[name] for name in self.roles.included}
        for name, column in columns.items():
            if isinstance(column, Text) and len(column.values) > MAX_SEEN_CATEGORIES:
                categories = CategoryMap.from_most_frequent(name, column, MAX_SEEN_CATEGORIES)
                columns[name] = Text(categories.encode_column(column) - 1, categories.values)
        return columns

    @property
    def student_columns(self) -> Columns:
        """The feature columns and the host features."""
        return {**self.columns, **self.host_features}

    @cached_property
    def labels(self) -> Labels:
        """Each row's index into `classes`, shape (row_count,)."""
        if self.encoded_labels is None:
            return np.zeros(count_rows(self.table), np.intp)
        return self.encoded_labels.codes if self.is_multiclass else self.encoded_labels.is_attack.astype(np.intp)

    @cached_property
    def has_attacks(self) -> bool:
        """Whether any row is labelled as an attack. If none is, training is label-free."""
        return bool(self.labels.any())

    @property
    def classes(self) -> list[str]:
        """The class names, "normal" first."""
        return self.encoded_labels.names if self.encoded_labels and self.is_multiclass else ["normal", "attack"]

    def find_attack_types(self) -> EncodedLabels | None:
        """Return the labels. If they are binary, take attack types from a column excluded as target leakage."""
        names = [name for name, reason in self.roles.left_out.items() if reason.startswith(TARGET_LEAKAGE)]
        candidates = {name: self.table[name] for name in names}
        return self.encoded_labels and refine_attack_types(candidates, self.encoded_labels)

    @cached_property
    def training(self) -> DataSubset:
        """The training set of the teacher and the student."""
        return self.take_subset(self.split.fit)

    @property
    def training_normal(self) -> Columns:
        """The normal rows of the training set, or all of its rows if there are no labels."""
        columns, labels = self.training
        return take_rows(columns, np.flatnonzero(labels == 0)) if self.has_attacks else columns

    @cached_property
    def min_max_encoder(self) -> Encoder:
        """The paper's encoder. It is fitted on all rows, without labels, so that it covers every range and category."""
        encoder, row_count = Encoder.min_max(self.columns), len(self.labels)
        if row_count * encoder.input_count > MAX_ENCODED_VALUES:
            raise InputError(
                f"{row_count:,} rows of {encoder.input_count:,} inputs are too many; use fewer rows or columns"
            )
        return encoder

    def take_subset(self, row_indices: Array) -> DataSubset:
        """Return the rows at `row_indices`. Every encoder rounds to float32, so rounding here halves the memory."""
        columns = {
            name: column[row_indices] if isinstance(column, Text) else to_float32(column[row_indices])
            for name, column in self.columns.items()
        }
        return DataSubset(columns, self.labels[row_indices])

    def build_label_names(self) -> LabelNames:
        """Return the label metadata that a model stores."""
        encoded_labels = self.encoded_labels
        if encoded_labels is None:
            return LabelNames(None, ("normal", "attack"), (), (), (), ())

        def get_values(role: LabelRole) -> tuple[Any, ...]:
            return tuple(label.value for label in encoded_labels.label_counts if label.role is role)

        return LabelNames(
            column=encoded_labels.column,
            verdicts=tuple(encoded_labels.values if self.is_multiclass else encoded_labels.get_binary_labels()),
            normal=get_values(LabelRole.NORMAL),
            attack_values=get_values(LabelRole.ATTACK),
            ignored=get_values(LabelRole.UNLABELLED),
            attacks=tuple(encoded_labels.names[1:]),
        )


def make_dataset(
    features: Any, labels: Any, settings: Settings, holdout: Holdout, false_alarm_rate: float | None
) -> Dataset:
    """Encode the labels, select the feature columns and split the rows.

    The split is stratified by label. With no attacks it is by time blocks, if the table has timestamps.

    Parameters
    ----------
    features : table
        Anything that `nkd.table.to_columns` accepts.
    labels : array-like of shape (row_count,), EncodedLabels or None
    settings : Settings
        Supplies the label patterns, column overrides, `multiclass`, `time_format`, `fields`, `host_features`
        and `seed`.
    holdout : Holdout
    false_alarm_rate : float or None
        The threshold's target, for which the validation set may be enlarged.

    Returns
    -------
    Dataset

    Raises
    ------
    InputError
        If there are too few rows, too many columns or classes, ambiguous labels or an unparsable feature column.

    Examples
    --------
    >>> features = {"src_bytes": np.arange(100) % 7}
    >>> dataset = make_dataset(features, ["normal", "scan"] * 50, Settings(), Holdout(0.2, 0.0), None)
    >>> dataset.classes, [len(row_indices) for row_indices in dataset.split]
    (['normal', 'attack'], [80, 20, 0])
    """
    validate_time_format(settings.time_format)
    table: Columns = to_columns(features)
    if not table:
        raise InputError("the table has no columns; give at least one feature column")
    log, encoded_labels = table, None
    log_rows: Array | slice = slice(None)
    if labels is not None:
        all_labels = _encode_row_labels(table, labels, settings)
        table, encoded_labels = drop_unlabelled_rows(table, all_labels)
        log_rows = all_labels.codes >= 0
    _check_row_counts(count_rows(table), encoded_labels)

    is_attack = encoded_labels.is_attack if encoded_labels and encoded_labels.is_attack.any() else None
    if settings.multiclass and is_attack is None:
        raise InputError("`multiclass` needs labelled attacks, and there are none; omit it")
    validate_overrides(table, settings.fields, settings.time_format)
    schema = infer_schema(table, settings.fields)
    time_order = find_time_order(table, schema, settings.time_format) if is_attack is None else None
    flows, host_features = compute_training_history(log, schema, settings, is_default_on=time_order is not None)
    host_features = take_rows(host_features, log_rows)
    roles = select_features(table, is_attack, settings.use, settings.drop, settings.only, schema, time_order)
    if len(roles.included) > MAX_COLUMNS:
        raise InputError(f"{len(roles.included):,} columns are too many; choose up to {MAX_COLUMNS} with `only`")
    for name in roles.included:
        if isinstance(table[name], InvalidColumn):
            raise InputError(f"{table[name].error_message}, or exclude the column with `drop`")
    is_multiclass = bool(settings.multiclass)
    if encoded_labels and is_multiclass:
        encoded_labels = _encode_attack_types({name: table[name] for name in roles.left_out}, encoded_labels)

    codes = encoded_labels.codes if encoded_labels else np.zeros(count_rows(table), np.intp)
    holdout = holdout.enlarge_for_threshold(false_alarm_rate, int(np.count_nonzero(codes == 0)))
    rng = make_rng(settings.seed, Stage.SPLIT)
    return Dataset(
        table={**table, **host_features},
        schema=schema,
        roles=roles,
        required_columns=(*resolve_column_names(table, settings.use), *resolve_column_names(table, settings.only)),
        encoded_labels=encoded_labels,
        is_multiclass=is_multiclass,
        split=holdout.split_stratified(codes, rng) if time_order is None else holdout.split_by_time(time_order, rng),
        time_order=time_order,
        empty_frame=features.iloc[:0].copy() if hasattr(features, "iloc") else None,
        flows=flows and flows.take_rows(log_rows),
        host_features=host_features,
    )


def drop_unlabelled_rows(table: Columns, encoded_labels: EncodedLabels) -> tuple[Columns, EncodedLabels]:
    """Remove the rows whose label code is negative.

    Parameters
    ----------
    table : Columns
    encoded_labels : EncodedLabels
        One code for each row of `table`.

    Returns
    -------
    table : Columns
        The labelled rows. A fully labelled table is returned without a copy.
    encoded_labels : EncodedLabels

    Raises
    ------
    NoLabelsError
        If no row is labelled.
    """
    is_labelled = encoded_labels.codes >= 0
    if is_labelled.all():
        return table, encoded_labels
    if not is_labelled.any():
        labels = format_list(label.value for label in encoded_labels.label_counts)
        raise NoLabelsError(f"no row has a label, as they are all {labels}; label some rows")
    row_indices = np.flatnonzero(is_labelled)
    return take_rows(table, row_indices), encoded_labels.take_rows(row_indices)


def _encode_row_labels(table: Columns, labels: Any, settings: Settings) -> EncodedLabels:
    """Encode `labels` unless they already are. Raise `InputError` unless there is one for each row of `table`."""
    encoded = labels if isinstance(labels, EncodedLabels) else encode_labels(labels, settings.normal, settings.ignore)
    if len(encoded.codes) != count_rows(table):
        raise InputError(
            f"there are {len(encoded.codes):,} labels for {count_rows(table):,} rows of features; give one per row"
        )
    return encoded


def _encode_attack_types(excluded_columns: Columns, encoded_labels: EncodedLabels) -> EncodedLabels:
    """Return multiclass labels, with attack types from `excluded_columns` if `encoded_labels` is binary."""
    encoded_labels = refine_attack_types(excluded_columns, encoded_labels)
    class_count = len(encoded_labels.values)
    if class_count > MAX_CLASSES:
        raise InputError(
            f"{class_count:,} classes are too many for `multiclass`; group them into {MAX_CLASSES} or fewer"
        )
    return encoded_labels


def _check_row_counts(row_count: int, encoded_labels: EncodedLabels | None) -> None:
    """Raise `InputError` if the `row_count` rows that remain after those with no usable label are too few."""
    exclusions = _describe_unlabelled_rows(encoded_labels) if encoded_labels else ""
    if encoded_labels is None or not encoded_labels.is_attack.any():
        if row_count < MIN_ROWS:
            raise InputError(f"too few rows to train on: {row_count:,}{exclusions}; give at least {MIN_ROWS}")
        return
    attack_count = int(np.count_nonzero(encoded_labels.is_attack))
    normal_count = row_count - attack_count
    if row_count < MIN_ROWS or min(attack_count, normal_count) < MIN_ROWS_PER_CLASS:
        raise InputError(
            f"too few rows to train on: {normal_count:,} normal and {attack_count:,} attacks{exclusions}; "
            f"give at least {MIN_ROWS} rows, with {MIN_ROWS_PER_CLASS} of each class, or train with no labels"
        )


def _describe_unlabelled_rows(encoded_labels: EncodedLabels) -> str:
    """Return a clause with the count and the labels of the rows that are neither normal nor attacks, or ""."""
    excluded = [label for label in encoded_labels.label_counts if label.role is LabelRole.UNLABELLED]
    if not excluded:
        return ""
    rows = pluralise(sum(label.row_count for label in excluded), "row")
    labels = format_list((format_label(label.value) for label in excluded), MAX_LISTED_LABELS)
    return f", after excluding {rows} labelled {labels} (`normal` can include them)"
