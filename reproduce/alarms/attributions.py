"""Deletion test of feature attributions: replace an alarm's top three features with baseline values and rescore."""

import time
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.model import Model, Student
from nkd.monitoring.attributions import Explanation, explain_table
from nkd.monitoring.reasons import MAX_REASONS
from nkd.table import Columns, Text, concatenate_rows, take_rows

SHAP = "SHAP's KernelExplainer"
BASELINE_MODULES = {SHAP: "shap"}
MAX_ALARMS = 200


def compare_attributions(
    model: Model, columns: Columns, baselines: list[str], rng: np.random.Generator
) -> dict[str, Any]:
    """Return, by attribution method, the percentage of sampled alarms cleared and the microseconds per alarm."""
    student = model.student
    alarms = take_rows(columns, rng.permutation(np.flatnonzero(student.score_rows(columns) > 0))[:MAX_ALARMS])
    start_time = time.process_time()
    explanation = explain_table(model, alarms)
    nkd_seconds = time.process_time() - start_time
    methods: dict[str, tuple[Array, float]] = {
        "nkd": (explanation.attributions, nkd_seconds),
        "at random": (np.asarray(rng.random(explanation.attributions.shape)), 0.0),
    }
    if SHAP in baselines:
        methods[SHAP] = _compute_shapley_values(student, explanation)
    return {
        name: {
            "cleared": _compute_cleared_percent(student, explanation, attributions),
            "microseconds": 1e6 * seconds / len(attributions),
        }
        for name, (attributions, seconds) in methods.items()
    }


def _compute_cleared_percent(student: Student, explanation: Explanation, attributions: Array) -> float:
    """Return the percentage of alarms that score as normal once their top `attributions` are ablated."""
    top_indices = np.argsort(-attributions, axis=1, kind="stable")[:, :MAX_REASONS]
    stacked, rows = concatenate_rows([explanation.rows, explanation.baselines]), np.arange(len(attributions))
    ablated = {
        name: stacked[name][rows + len(rows) * (top_indices == index).any(axis=1)] for index, name in enumerate(stacked)
    }
    return 100 * float(np.mean(student.score_rows(ablated) <= 0))


def _compute_shapley_values(student: Student, explanation: Explanation) -> tuple[Array, float]:
    """Return Kernel SHAP's attributions and elapsed seconds, with default settings and nkd's baselines and scorer."""
    from shap import KernelExplainer

    stacked = concatenate_rows([explanation.rows, explanation.baselines])
    matrix = np.array([column.codes if isinstance(column, Text) else column for column in stacked.values()], float).T

    def score(rows: Array) -> Array:
        columns = dict(zip(stacked, rows.T, strict=True))
        categorical = {
            name: Text(columns[name].astype(np.intp), stacked[name].values)
            for name in student.encoder.categorical_columns
        }
        return student.score_rows(columns | categorical)

    start_time = time.process_time()
    pairs = zip(*np.split(matrix, 2), strict=True)
    attributions = [KernelExplainer(score, baseline[None]).shap_values(row, silent=True) for row, baseline in pairs]
    return np.array(attributions), time.process_time() - start_time
