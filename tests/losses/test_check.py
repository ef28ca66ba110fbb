import numpy as np
import pytest

import nkd
from nkd import InputError
from nkd.losses import AdaptiveLoss, LossResult, RowLoss, check_loss, cross_entropy, stop_gradient
from nkd.nn import Network
from nkd.nn.training_loop import Schedule, fit


def mean_cross_entropy(student, teacher, labels):
    return cross_entropy(student, labels).mean()


def make_loss_with_gradient(transform):
    def loss(*batch):
        return LossResult(mean_cross_entropy(*batch).value, transform(mean_cross_entropy(*batch).grad))

    return loss


def make_weighted_loss(stop):
    def loss(student, teacher, labels):
        hard = cross_entropy(student, labels)
        weight = stop(np.abs(student - teacher).sum(axis=1))
        weight /= weight.mean()  # in place
        return RowLoss(weight * hard.value, weight[:, None] * hard.grad).mean()

    return loss


class StatefulLoss:
    def __init__(self):
        self.call_count = 0

    def __call__(self, *batch):
        self.call_count += 1
        return LossResult(
            self.call_count * mean_cross_entropy(*batch).value, self.call_count * mean_cross_entropy(*batch).grad
        )


SHARED_LOSS = StatefulLoss()


def test_stop_gradient_freezes_value_only_during_check():
    assert check_loss(make_weighted_loss(stop_gradient), classes=3)
    assert check_loss(lambda *batch: AdaptiveLoss()(*batch))
    assert stop_gradient(3) == 3


@pytest.mark.parametrize(
    ("loss", "hint"),
    [
        (make_loss_with_gradient(lambda grad: -grad), "wrong sign"),
        (make_loss_with_gradient(lambda grad: grad * len(grad)), "not divided"),
        (make_loss_with_gradient(lambda grad: grad / len(grad)), "once more"),
        (make_loss_with_gradient(lambda grad: grad / 4), "0.25 times"),
        (make_loss_with_gradient(lambda grad: 0 * grad), "gradient is 0"),
        (make_loss_with_gradient(lambda grad: grad * [1, 0, 1]), "class 1"),
        (make_loss_with_gradient(lambda grad: grad * np.nan), "NaN"),
        (make_weighted_loss(lambda weight: weight), "stop_gradient"),
        (lambda student, *rest: mean_cross_entropy(student.astype(np.float32), *rest), "float32"),
        (lambda *batch: SHARED_LOSS(*batch), "one call to the next"),
    ],
)
def test_failed_check_reports_probable_cause(loss, hint):
    check = check_loss(loss, classes=3)
    assert not check
    assert hint in str(check)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda student, teacher, labels: cross_entropy(student, labels), r"end it with \.mean\(\)"),
        (lambda student, teacher, labels: (1.0, student), "returned a tuple"),
        (lambda student, teacher, labels: LossResult(1.0, student[:, 0]), "has shape"),
    ],
)
def test_invalid_loss_result_raises_in_check_and_training(quick, traffic, loss, message):
    with pytest.raises(InputError, match=message):
        check_loss(loss)
    with pytest.raises(InputError, match=message):
        nkd.Detector(quick, loss=loss).fit(*traffic)


def test_loss_with_progress_parameter_receives_progress():
    progress_values = []

    def recording_loss(student, teacher, labels, progress):
        progress_values.append(progress)
        return mean_cross_entropy(student, teacher, labels)

    rng = np.random.default_rng(0)
    fit(
        Network.random((3, 2), rng), recording_loss, np.ones((4, 3)), None, [0, 1, 0, 1], Schedule(2, batch_size=2), rng
    )
    assert progress_values == [0, 0.25, 0.5, 0.75]
    assert check_loss(recording_loss, progress=0.1)
    assert progress_values[-1] == 0.1


def test_check_and_training_leave_loss_state_unchanged(quick, traffic):
    loss = StatefulLoss()
    assert check_loss(loss)
    nkd.Detector(quick, loss=loss).fit(*traffic)
    assert loss.call_count == 0
