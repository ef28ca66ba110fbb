"""Summarise attributions as an alarm's reasons: its top columns, with their values and the baseline's values."""

from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.model import Model
from nkd.model.encoder import UNKNOWN_CATEGORY
from nkd.monitoring.attributions import Explanation, compute_attributions, explain_table, select_baseline_rows
from nkd.table import Columns, Text, take_rows

MAX_REASONS = 3
MAX_SAMPLED_ALARMS = 4000  # for the mean attributions

Reasons = tuple[str, ...]


class Explainer:
    """Computes reasons for successive batches. The baseline rows are cached, as a stream's batch may be one row."""

    def __init__(self, model: Model) -> None:
        self.student = model.student
        self.baseline_rows = select_baseline_rows(model)

    def __call__(self, columns: Columns, row_indices: Array) -> list[Reasons]:
        """Return the reasons of the rows of `columns` at `row_indices`."""
        return list_reasons(self.explain_rows(columns, row_indices)) if row_indices.size else []

    def explain_rows(self, columns: Columns, row_indices: Array) -> Explanation:
        """Return the attributions of the rows of `columns` at `row_indices`."""
        rows = self.student.encoder.read_columns(take_rows(columns, row_indices))
        return compute_attributions(self.student, rows, self.baseline_rows)


def list_reasons(explanation: Explanation) -> list[Reasons]:
    """Return each row's columns with the largest positive attributions, formatted as `conn_state S0 (usually SF)`."""
    attributions, _, rows, baselines = explanation
    top_columns = np.argsort(-attributions, axis=1, kind="stable")[:, :MAX_REASONS]
    top_columns[np.take_along_axis(attributions, top_columns, axis=1) <= 0] = -1
    reasons = np.full(top_columns.shape, None, object)
    for column_index, name in enumerate(rows):
        row_indices, ranks = np.nonzero(top_columns == column_index)
        if row_indices.size:
            value_pairs = zip(
                format_values(rows[name][row_indices]), format_values(baselines[name][row_indices]), strict=True
            )
            reasons[row_indices, ranks] = [f"{name} {value} (usually {baseline})" for value, baseline in value_pairs]
    return [tuple(filter(None, row)) for row in reasons.tolist()]


def compute_mean_alarm_attributions(model: Model, columns: Columns, scores: Array) -> dict[str, float]:
    """Return each column's mean attribution over a random sample of the rows whose `scores` are above 0."""
    alarm_indices = np.random.default_rng(0).permutation(np.flatnonzero(scores > 0))[:MAX_SAMPLED_ALARMS]
    if not alarm_indices.size:
        return {}
    explanation = explain_table(model, take_rows(columns, alarm_indices))
    return dict(zip(explanation.rows, explanation.attributions.mean(axis=0).tolist(), strict=True))


def format_values(column: Any) -> list[str]:
    """Return each value of a numeric or categorical `column` as a reason shows it."""
    if isinstance(column, Text):
        descriptions = {"": "missing", UNKNOWN_CATEGORY: "a long text"}
        compact = column.remove_unused_values()
        return list(compact.map_values((descriptions.get(value, value) for value in compact.values), "missing", object))
    return ["missing" if number != number else f"{number:.7g}" for number in column.tolist()]
