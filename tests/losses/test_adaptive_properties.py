import pytest

pytest.importorskip("hypothesis")

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nkd.losses import AdaptiveLoss, DistanceWeight, check_loss
from nkd.losses.weight import compute_median


@given(
    temperature=st.sampled_from([0.5, 1, 4]),
    gamma=st.sampled_from([0, 0.5, 2, 5]),
    through=st.booleans(),
    weight=st.sampled_from([0.0, 0.5, DistanceWeight(), DistanceWeight(3.0)]),
    soften=st.booleans(),
    classes=st.integers(2, 5),
    rows=st.integers(1, 9),
    seed=st.integers(0, 99),
)
def test_adaptive_loss_passes_gradient_check_for_all_options(
    temperature, gamma, through, weight, soften, classes, rows, seed
):
    loss = AdaptiveLoss(temperature, gamma, 1 + np.arange(classes), through, weight, soften)
    check = check_loss(loss, classes, rows, seed)
    assert check, str(check)


@given(
    logits=arrays(np.float64, (2, 5, 3), elements=st.sampled_from([-1000, -30, 0, 1e-3, 1, 30, 1000])),
    gamma=st.sampled_from([0, 0.5, 5]),
    through=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_extreme_logits_give_finite_terms_that_sum_to_gradient(logits, gamma, through, dtype):
    result = AdaptiveLoss(gamma=gamma, through_weight=through)(*logits.astype(dtype), np.array([0, 0, 1, 1, 0]))
    assert np.isfinite(result.value)
    assert np.isfinite(result.grad).all()
    assert result.grad.dtype == dtype
    assert ((result.alpha >= 0) & (result.alpha <= 1)).all()
    np.testing.assert_array_equal(result.soft_grad + result.hard_grad + result.alpha_grad, result.grad)


@given(arrays(np.float64, st.integers(1, 30), elements=st.floats(0, 2)))
def test_compute_median_matches_numpy(values):
    assert compute_median(values) == np.median(values)
