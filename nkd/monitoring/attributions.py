"""Attribute a score to the input columns by integrated gradients, with the nearest normal prototype as baseline."""

from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.model.feature_scaler import compute_squared_distances, split_into_blocks
from nkd.model.model import Model
from nkd.model.student import Student
from nkd.nn import ReLU
from nkd.table import Columns, concatenate_rows, count_rows, take_rows

INTEGRATION_STEPS = 4  # from the baseline to the row; more steps rarely change the ranking of the attributions
EPSILON = 1e-30  # prevents division by zero


class Explanation(NamedTuple):
    """The attributions of `rows`. A row's score is the sum of its `attributions` and its entry in `baseline_scores`."""

    attributions: Array  # (row_count, column_count), in the order of `encoder.columns`
    baseline_scores: Array  # (row_count,)
    rows: Columns
    baselines: Columns  # one baseline for each row


def explain_table(model: Model, table: Any) -> Explanation:
    """Return the attributions of each row of `table`, which must have named columns."""
    return compute_attributions(model.student, model.student.encoder.read_columns(table), select_baseline_rows(model))


def select_baseline_rows(model: Model) -> Columns:
    """Return the normal prototypes and labelled samples that raise no alarm, or the lowest-scoring one if all do.

    A model trained on under ten normal rows has no normal prototype, so all its prototypes are candidates.
    """
    rows = concatenate_rows([model.student.encoder.read_columns(stored.columns) for stored in model.stored_rows])
    is_normal = np.concatenate([stored.classes == 0 for stored in model.stored_rows])
    rows = take_rows(rows, np.flatnonzero(is_normal | ~is_normal.any()))
    scores = model.student.score_rows(rows)
    return take_rows(rows, np.flatnonzero(scores <= max(scores.min(), 0)))


def compute_attributions(student: Student, rows: Columns, baseline_rows: Columns) -> Explanation:
    """Return the attributions of `rows`, each against the nearest of `baseline_rows` in the encoded input space."""
    encoder = student.encoder
    baseline_inputs = encoder.encode(baseline_rows)
    input_to_column = np.eye(len(encoder.columns), dtype=np.float32)[encoder.input_column_indices]

    row_count = count_rows(rows)
    attributions = np.zeros((row_count, len(encoder.columns)))
    baseline_scores, nearest_indices = np.zeros(row_count), np.zeros(row_count, np.intp)
    for block in split_into_blocks(np.arange(row_count)):
        inputs = encoder.encode(take_rows(rows, block))
        nearest_indices[block] = compute_squared_distances(baseline_inputs, inputs).argmin(axis=1)
        input_attributions, baseline_scores[block] = compute_integrated_gradients(
            student, baseline_inputs[nearest_indices[block]], inputs
        )
        attributions[block] = input_attributions @ input_to_column
    return Explanation(attributions, baseline_scores, rows, take_rows(baseline_rows, nearest_indices))


def compute_integrated_gradients(student: Student, start: Array, end: Array) -> tuple[Array, Array]:
    """Return each input's attribution for the change in score from `start` to `end`, and the score at `start`.

        attribution[i] = (end[i] - start[i]) · (the mean of d score / d input[i] along the straight path)

    `start` and `end` have shape (row_count, input_count). In each integration step, a unit's derivative is its secant
    slope, Δ relu(z) / Δ z. The chain rule then holds for finite differences, so the attributions sum exactly to the
    change in score for any step count. With several attack classes, the score is that of the top class at `end`.
    """
    first_layer, *middle_layers, last_layer = student.layers
    fractions = np.linspace(0, 1, INTEGRATION_STEPS + 1, dtype=np.float32)[:, None, None]
    values = (1 - fractions) * first_layer.forward(start) + fractions * first_layer.forward(end)  # (point, row, unit)
    slopes = []
    for layer in (*middle_layers, last_layer):
        slopes.append(_compute_mean_relu_slopes(values[:-1], values[1:]))
        values = layer.forward(ReLU().forward(values))

    top_class = values[-1].argmax(axis=1)
    grad = last_layer.weights.T[top_class] * slopes.pop()
    for layer in reversed(middle_layers):
        grad = (grad @ layer.weights.T) * slopes.pop()
    return (end - start) * (grad.mean(axis=0) @ first_layer.weights.T), values[0, np.arange(len(end)), top_class]


def _compute_mean_relu_slopes(start: Array, end: Array) -> Array:
    """Return the secant slope of ReLU: the fraction of the interval from `start` to `end` that is above 0."""
    return np.asarray((np.maximum(start, 0) + np.maximum(end, 0)) / np.maximum(np.abs(start) + np.abs(end), EPSILON))
