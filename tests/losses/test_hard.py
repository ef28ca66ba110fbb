import numpy as np
import pytest

from nkd.losses import balanced_weights, check_loss, cross_entropy, focal_loss


@pytest.mark.parametrize(
    "row_loss",
    [
        cross_entropy,
        lambda student, labels: focal_loss(student, labels, 0.5, np.array([1, 2, 3])),
        lambda student, labels: focal_loss(student, labels, 5),
    ],
)
def test_hard_loss_passes_gradient_check(row_loss):
    assert check_loss(lambda student, teacher, labels: row_loss(student, labels).mean(), classes=3)


def test_focal_loss_matches_manually_computed_value():
    result = focal_loss(np.log([[0.75, 0.25]]), np.array([1]), 2, np.array([1, 3]))
    assert result.value[0] == pytest.approx(3 * 0.75**2 * np.log(4))


def test_balanced_weights_equalise_classes_and_give_absent_class_0():
    np.testing.assert_allclose(balanced_weights(np.array([0, 0, 0, 2]), 3), [4 / 9, 0, 4 / 3])
