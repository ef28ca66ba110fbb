import pytest

pytest.importorskip("hypothesis")

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nkd.losses import AdaptiveLoss, GradientRatioLoss, StepDistanceWeight, check_loss

EXTREME_LOGITS = arrays(np.float64, (2, 5, 3), elements=st.sampled_from([-1000, -30, 0, 1e-3, 1, 30, 1000]))
LABELS = np.array([0, 0, 1, 2, 0])


@given(
    temperature=st.sampled_from([0.5, 1, 4]), classes=st.integers(2, 5), rows=st.integers(1, 9), seed=st.integers(0, 99)
)
def test_gradient_ratio_loss_has_equal_terms_and_correct_gradient(temperature, classes, rows, seed):
    loss = GradientRatioLoss(temperature, 1 + np.arange(classes))
    rng = np.random.default_rng(seed)
    result = loss(*rng.normal(size=(2, rows, classes)), rng.integers(classes, size=rows))
    soft_norm, hard_norm = (np.linalg.norm(grad, axis=1).sum() for grad in (result.soft_grad, result.hard_grad))
    assert soft_norm == pytest.approx(hard_norm)
    assert check_loss(loss, classes, rows, seed)


@given(logits=EXTREME_LOGITS, dtype=st.sampled_from([np.float32, np.float64]))
def test_batch_weights_stay_finite_for_extreme_logits(logits, dtype):
    student, teacher = logits.astype(dtype)
    step_loss = AdaptiveLoss(weight=StepDistanceWeight(), through_weight=True)
    for loss in (GradientRatioLoss(class_weights=[0, 1, 100]), step_loss):
        for result in (loss(student, teacher, LABELS), loss(teacher[::-1], teacher, LABELS)):
            assert np.isfinite([result.value, *result.grad.ravel()]).all()
            assert result.grad.dtype == dtype
            assert ((result.alpha >= 0) & (result.alpha <= 1)).all()
