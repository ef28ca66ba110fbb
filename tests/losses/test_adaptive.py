import numpy as np
import pytest

from nkd import InputError
from nkd.losses import AdaptiveLoss, LossResult, ScoreMatching, check_loss, cross_entropy, table1_losses

STUDENT, TEACHER = 2 * np.random.default_rng(0).normal(size=(2, 6, 3))
LABELS = np.array([0, 1, 2, 0, 1, 2])
WEIGHTS = np.array([0.5, 1.0, 3.0])


def test_adaptive_loss_matches_equation_3():
    def reference_softmax(z, t):
        return np.exp(z / t) / np.exp(z / t).sum(axis=1, keepdims=True)

    ps, pt, p = (
        reference_softmax(STUDENT, 4),
        reference_softmax(TEACHER, 4),
        reference_softmax(STUDENT, 1)[range(6), LABELS],
    )
    d = np.linalg.norm(pt - ps, axis=1)
    alpha = 1 - np.exp(-d / np.median(d))
    row_losses = alpha * 16 * (pt * np.log(pt / ps)).sum(axis=1) - (1 - alpha) * WEIGHTS[LABELS] * (
        1 - p
    ) ** 2 * np.log(p)
    result = AdaptiveLoss(class_weights=WEIGHTS)(STUDENT, TEACHER, LABELS)
    assert result.value == pytest.approx(row_losses.mean(), rel=1e-12)
    np.testing.assert_allclose([result.alpha, result.distance], [alpha, d])


@pytest.mark.parametrize("classes", [2, 4])
def test_score_matching_passes_gradient_check(classes):
    assert check_loss(ScoreMatching(), classes)
    assert check_loss(ScoreMatching(expectile=0.75), classes)


def test_check_loss_fails_if_alpha_gradient_is_omitted():
    def loss_without_alpha_grad(*batch):
        result = AdaptiveLoss(through_weight=True)(*batch)
        return LossResult(result.value, result.soft_grad + result.hard_grad)

    assert not check_loss(loss_without_alpha_grad)


@pytest.mark.parametrize("gamma", [0, 0.5, 5])
def test_logits_of_1000_give_exact_value(gamma):
    result = AdaptiveLoss(gamma=gamma, weight=0)(np.array([[1000.0, -1000]] * 2), np.zeros((2, 2)), np.array([0, 1]))
    assert result.hard.tolist() == [0, 2000]
    assert result.grad.tolist() == [[0, 0], [0.5, -0.5]]


@pytest.mark.parametrize("through", [False, True])
def test_alpha_is_step_function_at_median_0(through):
    student = TEACHER.copy()
    student[0, 0] += 1
    result = AdaptiveLoss(through_weight=through)(student, TEACHER, LABELS)
    assert result.alpha.tolist() == [1, 0, 0, 0, 0, 0]
    assert not result.alpha_grad.any()


def test_single_row_batch_uses_its_distance_as_median():
    assert AdaptiveLoss()(STUDENT[:1], TEACHER[:1], LABELS[:1]).alpha[0] == pytest.approx(1 - 1 / np.e)


def test_table1_losses_are_ablations_of_proposed_loss():
    losses = table1_losses(AdaptiveLoss(class_weights=WEIGHTS), fixed_alpha=0.3)
    results = {name: loss(STUDENT, TEACHER, LABELS) for name, loss in losses.items()}
    expected = cross_entropy(STUDENT, LABELS)
    np.testing.assert_allclose(results["student"].grad, expected.mean().grad)
    np.testing.assert_allclose([results["kd"].hard, results["kd+dw"].hard], [expected.value] * 2)
    np.testing.assert_array_equal(results["kd+focal"].hard, results["proposed"].hard)
    np.testing.assert_array_equal(results["kd+dw"].alpha, results["proposed"].alpha)
    assert {*results["kd"].alpha, *results["kd+focal"].alpha} == {0.3}


@pytest.mark.parametrize(
    ("settings", "batch", "message"),
    [
        ({"temperature": 0}, {}, "`temperature` must be a number above 0"),
        ({"temperature": np.nan}, {}, "temperature"),
        ({"gamma": -1}, {}, "`gamma` must be a number at least 0"),
        ({"weight": 2}, {}, "at most 1"),
        ({"weight": np.sqrt, "through_weight": True}, {}, "backward"),
        ({"class_weights": [1, 2]}, {}, "must be 3 numbers"),
        ({}, {"labels": LABELS + 1}, "label 3 in row 2 is out of range"),
        ({}, {"labels": LABELS - 1}, "label -1 in row 0"),
        ({}, {"labels": LABELS[:5]}, "give 6 integers"),
        ({}, {"labels": LABELS + 0.5}, "give 6 integers"),
        ({}, {"teacher": TEACHER[:, :2]}, "must match"),
        ({}, {"student": STUDENT[0]}, "rows, classes"),
        ({}, {"student": STUDENT * np.nan}, "finite"),
        ({}, {"alpha": np.ones(2)}, "alpha has shape"),
    ],
)
def test_adaptive_loss_rejects_invalid_input(settings, batch, message):
    with pytest.raises(InputError, match=message):
        AdaptiveLoss(**settings)(**{"student": STUDENT, "teacher": TEACHER, "labels": LABELS} | batch)


def test_expectile_weights_score_below_teacher_more_than_score_above():
    low, high, loss = np.array([[0.0, -1.0]]), np.array([[0.0, 1.0]]), ScoreMatching(expectile=0.75)
    symmetric = ScoreMatching()(low, high).value
    assert (loss(low, high).value, loss(high, low).value) == pytest.approx((1.5 * symmetric, 0.5 * symmetric))
