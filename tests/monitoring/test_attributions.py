import numpy as np
import pandas as pd
from hypothesis import given
from strategies import create_model, create_random_case, student_cases

from nkd.model import logits_to_scores
from nkd.monitoring import attributions
from nkd.monitoring.attributions import compute_integrated_gradients, explain_table
from nkd.table import Text


@given(student_cases())
def test_attributions_and_baseline_sum_to_score(case):
    student, table = case
    explanation = explain_table(create_model(student, table), table)
    total = explanation.attributions.sum(axis=1) + explanation.baseline_scores
    np.testing.assert_allclose(total, student.score_rows(table), atol=1e-3, rtol=1e-4)


def test_integrated_gradients_match_finite_difference_integral(monkeypatch):
    monkeypatch.setattr(attributions, "INTEGRATION_STEPS", 2000)
    student, _ = create_random_case(0, 3, 1, (6, 5), 2)
    network, input_count = student.network, student.encoder.input_count
    network = type(network)(network.sizes, network.parameters.astype(np.float64))
    start, end = np.random.default_rng(0).normal(0, 3, (2, 1, input_count))
    path = start + (np.arange(4000)[:, None] + 0.5) / 4000 * (end - start)
    mean_gradients = [
        np.mean(
            logits_to_scores(network.forward(path + step).logits)
            - logits_to_scores(network.forward(path - step).logits)
        )
        / 2e-6
        for step in 1e-6 * np.eye(input_count)
    ]
    expected = (end - start) * mean_gradients
    np.testing.assert_allclose(
        compute_integrated_gradients(student, start, end)[0], expected, atol=0.01 * np.abs(expected).max()
    )


def test_explain_preserves_index_and_gives_prototype_zero_attributions(detector, traffic):
    prototypes = detector.model_.prototypes
    lowest_index = int(detector.score_rows(prototypes.columns).argmin())
    row = {
        name: column.get_value(lowest_index) if isinstance(column, Text) else column[lowest_index]
        for name, column in prototypes.columns.items()
    }
    table = pd.DataFrame([row, *traffic[0][:50].to_dict("records")], index=range(100, 151))
    explanation = detector.explain(table)
    assert (list(explanation), list(explanation.index)) == (
        [*detector.student_.encoder.columns, "baseline"],
        list(table.index),
    )
    np.testing.assert_allclose(explanation.sum(axis=1), detector.score_rows(table), atol=1e-3)
    assert explanation["baseline"].max() <= 0
    assert not explanation.iloc[0].drop("baseline").any()
    assert detector.explain(table[:0]).shape == (0, explanation.shape[1])
