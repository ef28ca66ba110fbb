import numpy as np
import pytest

import nkd
from nkd import InputError
from nkd.losses import HintLoss, LossResult, check_loss, cross_entropy
from nkd.losses.hint import compute_hint
from nkd.nn import Network
from nkd.nn.lazy_activations import LazyActivations
from nkd.training import NetworkTeacher, Schedule, fit

INPUTS = np.random.default_rng(0).normal(size=(128, 6))
LABELS = (INPUTS[:, 0] > 0).astype(int)
TEACHER_HIDDEN = [INPUTS[:, :5], INPUTS[:, 3:]]


def train_network(loss, teacher_hidden=TEACHER_HIDDEN, epochs=1, **options):
    rng = np.random.default_rng(1)
    network, schedule = Network.random((6, 4, 3, 2), rng), Schedule(epochs, 64, learning_rate=0.03)
    fit(network, loss, INPUTS, None, LABELS, schedule, rng, teacher_hidden=teacher_hidden, **options)
    return network


def create_activity_penalty(transform):
    def loss(student, teacher, labels, student_hidden):
        hard, values = cross_entropy(student, labels).mean(), student_hidden[1]
        return LossResult(hard.value + (values**2).sum(), hard.grad, hidden_grads=transform(2 * values))

    return loss


def test_hint_is_unexplained_fraction_of_variance():
    student = np.array([[1.0], [-1.0], [1.0], [-1.0]])
    orthogonal = np.array([[1.0], [1.0], [-1.0], [-1.0]])
    for teacher, expected in ((3 * student + 7, 0), (orthogonal, 1), (student + orthogonal, 0.5), (0 * student, 0)):
        assert compute_hint(student, teacher)[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("loss", [HintLoss(), HintLoss(weight=3, student_layer=-1), HintLoss(HintLoss(), 2, -2, 3)])
def test_hint_loss_passes_gradient_check(loss):
    check = check_loss(loss, classes=3)
    assert check, str(check)


def test_hint_loss_makes_student_layer_predict_teacher_layer():
    hints = [
        compute_hint(train_network(HintLoss(weight=weight), epochs=40).compute_hidden(INPUTS, 0), TEACHER_HIDDEN[-1])[0]
        for weight in (0, 1)
    ]
    assert hints[1] < 0.1 < 0.4 < hints[0]


@pytest.mark.parametrize(
    ("transform", "hint"),
    [(lambda grad: {1: -grad}, "wrong sign"), (lambda grad: {-1: grad / 2}, "0.5 times"), (lambda grad: None, "is 0")],
)
def test_check_loss_locates_wrong_hidden_gradient(transform, hint):
    assert check_loss(create_activity_penalty(lambda grad: {1: grad}))
    check = check_loss(create_activity_penalty(transform))
    assert not check
    assert "student_hidden[1]" in check.where
    assert hint in check.hint


@pytest.mark.parametrize("transform", [lambda grad: {0: grad}, lambda grad: {2: grad}, lambda grad: [grad], np.array])
@pytest.mark.parametrize("run", [check_loss, train_network])
def test_malformed_hidden_grads_raise(transform, run):
    with pytest.raises(InputError, match="`hidden_grads"):
        run(create_activity_penalty(transform))


def test_fit_passes_aligned_read_only_arguments_and_computes_only_used_teacher_layer():
    batches, computed_layers = [], []

    def recording_loss(student, teacher, labels, row_indices, student_hidden, teacher_hidden):
        batches.append((row_indices, student_hidden[-1], teacher_hidden[-1]))
        return cross_entropy(student, labels).mean()

    def check_step(step):
        row_indices, student_values, teacher_values = batches[-1]
        np.testing.assert_array_equal(student_values, step.network.compute_hidden(INPUTS[row_indices], 1))
        np.testing.assert_array_equal(teacher_values, TEACHER_HIDDEN[1][step.rows])
        assert not student_values.flags.writeable

    teacher_hidden = LazyActivations(2, lambda index: computed_layers.append(index) or TEACHER_HIDDEN[index])
    train_network(recording_loss, teacher_hidden, on_step=check_step)
    assert (len(batches), computed_layers) == (2, [1])


def test_backpropagate_includes_hidden_grads():
    def check_step(step):
        actual = step.backpropagate(step.result.grad, step.result.hidden_grads)[0].weights
        np.testing.assert_array_equal(actual, step.layer_grads[0].weights)
        assert not np.allclose(actual, step.backpropagate(step.result.grad)[0].weights)

    train_network(HintLoss(), on_step=check_step)


@pytest.mark.parametrize(
    ("loss", "teacher_hidden", "message"),
    [
        (HintLoss(), None, "takes teacher_hidden, but there is none"),
        (HintLoss(), [INPUTS[:5]], "needs 128 rows"),
        (HintLoss(teacher_layer=2), TEACHER_HIDDEN, "`teacher_layer` is 2"),
    ],
)
def test_fit_rejects_missing_teacher_layer(loss, teacher_hidden, message):
    with pytest.raises(InputError, match=message):
        train_network(loss, teacher_hidden)


def test_detector_with_hint_loss_saves_and_loads(quick, traffic, tmp_path):
    detector = nkd.Detector(quick, loss=HintLoss(), teacher=NetworkTeacher((8,)).with_max_epochs(1)).fit(*traffic)
    detector.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(
        nkd.load(tmp_path / "model.npz").score_rows(traffic[0]), detector.score_rows(traffic[0])
    )
