import numpy as np
import pytest

from nkd import InputError
from nkd.losses import GradientRatioLoss, check_loss

STUDENT, TEACHER = 2 * np.random.default_rng(0).normal(size=(2, 6, 3))
LABELS = np.array([0, 1, 2, 0, 1, 2])
WEIGHTS = np.array([0.25, 1.0, 9.0])


def compute_softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def test_gradient_ratio_loss_matches_its_equations():
    ps, pt, p = compute_softmax(STUDENT / 4), compute_softmax(TEACHER / 4), compute_softmax(STUDENT)
    row_weights = np.array([0.5, 1, 3])[LABELS]
    soft_norm = 4 * np.linalg.norm(ps - pt, axis=1).sum()
    hard_norm = row_weights @ np.linalg.norm(p - np.eye(3)[LABELS], axis=1)
    alpha = hard_norm / (soft_norm + hard_norm)
    soft, hard = 16 * (pt * np.log(pt / ps)).sum(axis=1), -row_weights * np.log(p[range(6), LABELS])
    result = GradientRatioLoss(class_weights=WEIGHTS)(STUDENT, TEACHER, LABELS)
    assert result.alpha == pytest.approx(alpha)
    assert result.value == pytest.approx((alpha * soft + (1 - alpha) * hard).mean())


@pytest.mark.parametrize("class_weights", [None, WEIGHTS])
def test_gradient_ratio_loss_passes_gradient_check(class_weights):
    check = check_loss(GradientRatioLoss(class_weights=class_weights), classes=3)
    assert check, str(check)


def test_gradient_ratio_loss_is_zero_if_both_gradients_are_zero():
    logits = np.array([[1000.0, -1000.0]])
    result = GradientRatioLoss()(logits, logits, np.array([0]))
    assert (result.value, result.alpha.tolist(), result.grad.tolist()) == (0, [0.5], [[0, 0]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": 0}, "`temperature` must be a number above 0"),
        ({"class_weights": [1, 2]}, "must be 3 numbers"),
        ({"class_weights": [1, -4, 1]}, r"not \[1.0, -4.0, 1.0\]"),
    ],
)
def test_gradient_ratio_loss_rejects_invalid_settings(settings, message):
    with pytest.raises(InputError, match=message):
        GradientRatioLoss(**settings)(STUDENT, TEACHER, LABELS)
