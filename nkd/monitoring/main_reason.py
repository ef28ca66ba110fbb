"""Find each alarm's main reason: a host feature above its limit, or else the column with the largest attribution."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.features import HOST_FEATURES, IncidentKind
from nkd.features.declarations import MINUTE
from nkd.monitoring.reasons import Explainer, format_values
from nkd.table import Columns, Text, to_float32
from nkd.training.host_units import read_host_limits
from nkd.training.out_of_range_units import OUT_OF_RANGE_SCORE

HOST_FEATURES_BY_NAME = {feature.name: feature for feature in HOST_FEATURES}
SLOW_FEATURE_NAMES = frozenset(feature.name for feature in HOST_FEATURES if feature.window_seconds != MINUTE)


class MainReason(NamedTuple):
    """A column and its value. Of two reasons with the same column, the greater is the more extreme."""

    column: str
    deviation: float  # the distance between `value` and `reference`; 0 for a category or a missing value
    value: float | str  # infinite if a number is missing
    reference: float | str  # a host feature's limit, or the value in the nearest normal prototype

    @property
    def is_host_feature(self) -> bool:
        return self.column in HOST_FEATURES_BY_NAME

    @property
    def is_slow(self) -> bool:
        """Whether the column is a host feature that spans more than a minute."""
        return self.column in SLOW_FEATURE_NAMES

    @property
    def kind(self) -> IncidentKind:
        return HOST_FEATURES_BY_NAME[self.column].kind if self.is_host_feature else IncidentKind.UNUSUAL_FLOW


class MainReasons(NamedTuple):
    """The fields of a `MainReason` for each of some alarms, as arrays."""

    column_names: tuple[str, ...]
    column_indices: Array  # into `column_names`
    deviations: Array
    values: Array  # of dtype object, as is `references`
    references: Array

    def mark_columns(self, names: Collection[str]) -> Array:
        """Return a boolean mask of the alarms whose column is one of `names`."""
        return np.array([name in names for name in self.column_names])[self.column_indices]

    def list_reasons(self, indices: Array) -> list[MainReason]:
        """Return the reasons of the alarms at `indices`."""
        names = np.array(self.column_names, object)[self.column_indices[indices]]
        deviations = self.deviations[indices].tolist()
        return list(map(MainReason, names, deviations, self.values[indices], self.references[indices]))

    def count_reasons(self, indices: Array) -> dict[str, tuple[int, MainReason]]:
        """Return, by column, the number of alarms among `indices` and the greatest of their reasons."""
        counts = {}
        for column_index in np.unique(self.column_indices[indices]).tolist():
            name, selected = self.column_names[column_index], indices[self.column_indices[indices] == column_index]
            deviation = float(self.deviations[selected].max())
            extreme = selected[self.deviations[selected] == deviation]
            value, reference = max(zip(self.values[extreme], self.references[extreme], strict=True))
            counts[name] = len(selected), MainReason(name, deviation, value, reference)
        return counts


def find_main_reasons(
    explainer: Explainer, columns: Columns, row_indices: Array, open_ended_columns: Collection[str]
) -> MainReasons:
    """Return the main reason of each row of `columns` at `row_indices`.

    Earlier host features have priority, and so has any column that is out of range over `open_ended_columns`.
    """
    encoder, count = explainer.student.encoder, len(row_indices)
    names = encoder.columns
    reasons = MainReasons(names, np.zeros(count, np.intp), np.zeros(count), *np.empty((2, count), object))
    remaining = np.arange(count)
    for name, limit in read_host_limits(encoder).items():
        values = to_float32(columns[name][row_indices[remaining]])
        if (is_above := values > limit).any():
            _set_reasons(reasons, remaining[is_above], name, values[is_above], np.full(is_above.sum(), limit))
            remaining = remaining[~is_above]
    if remaining.size:
        attributions, _, rows, baselines = explainer.explain_rows(columns, row_indices[remaining])
        attributions[:, [name in encoder.host_columns for name in names]] = -np.inf
        is_open_ended = [name in open_ended_columns for name in names]
        attributions[:, is_open_ended] = attributions[:, is_open_ended].clip(max=OUT_OF_RANGE_SCORE / 2)
        top_columns = attributions.argmax(axis=1)
        for column_index in np.unique(top_columns).tolist():
            name, selected = names[column_index], np.flatnonzero(top_columns == column_index)
            _set_reasons(reasons, remaining[selected], name, rows[name][selected], baselines[name][selected])
    return reasons


def _set_reasons(reasons: MainReasons, indices: Array, name: str, values: Any, references: Any) -> None:
    """Write the numeric or categorical `values` and `references` of the column `name` into `reasons` at `indices`."""
    reasons.column_indices[indices] = reasons.column_names.index(name)
    if isinstance(values, Text):
        reasons.values[indices], reasons.references[indices] = format_values(values), format_values(references)
        return
    with np.errstate(invalid="ignore", over="ignore"):
        reasons.deviations[indices] = np.nan_to_num(np.abs(values - references))
    reasons.values[indices] = np.nan_to_num(values, nan=np.inf)
    reasons.references[indices] = np.nan_to_num(references, nan=np.inf)
