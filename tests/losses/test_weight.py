import re

import numpy as np
import pytest

from nkd.losses import AdaptiveLoss, DistanceWeight, StepDistanceWeight, check_loss


def test_distance_weight_matches_worked_example_in_manual(root):
    page = (root / "docs/reference/derivations.md").read_text(encoding="utf-8")
    example = re.search(
        r"α = 1 − exp\(−β · D\), with β = 1 / median\(D\)\. For the distances (.*?)\. A", page, re.DOTALL
    )
    numbers = np.array(re.findall(r"\d+(?:\.\d+)?", example[1]), float)
    distances, beta, expected = numbers[:3], numbers[3], numbers[4:]
    assert beta == 1 / np.median(distances)
    for weight in (DistanceWeight(), DistanceWeight(beta)):
        np.testing.assert_allclose(weight(distances), expected, atol=5e-4)


def create_step_weight(past_distances):
    weight = StepDistanceWeight()
    for step_distance in past_distances:
        weight(np.array([step_distance]))
    return weight


def test_step_weight_uses_median_of_earlier_steps():
    batches = np.random.default_rng(0).random((9, 5))
    step_distances = batches.mean(axis=1)
    medians = [step_distances[0], *(np.median(step_distances[:step]) for step in range(1, 9))]
    weight = StepDistanceWeight()
    expected = np.repeat(1 - np.exp(-step_distances / medians), 5).reshape(9, 5)
    np.testing.assert_allclose([weight(batch) for batch in batches], expected)


@pytest.mark.parametrize("past_distances", [[], [0.3], [0.1, 0.5], [0.0, 0.0, 0.4]])
@pytest.mark.parametrize("through_weight", [False, True])
def test_step_weight_passes_gradient_check(past_distances, through_weight):
    loss = AdaptiveLoss(weight=create_step_weight(past_distances), through_weight=through_weight)
    check = check_loss(loss, classes=3)
    assert check, str(check)


@pytest.mark.parametrize(("step_distance", "expected"), [(0, 0), (0.1, 1)])
def test_step_weight_is_step_function_at_median_0(step_distance, expected):
    alpha = create_step_weight([0.0])(np.full(2, step_distance, np.float32))
    assert (alpha.tolist(), alpha.dtype) == ([expected] * 2, np.float32)
