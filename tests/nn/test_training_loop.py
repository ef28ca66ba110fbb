import numpy as np
import pytest

from nkd import InputError
from nkd.losses import AdaptiveLoss, LossResult
from nkd.nn import Network
from nkd.nn.training_loop import prune_negligible_rows
from nkd.training import Schedule, fit

INPUTS = np.random.default_rng(0).normal(size=(200, 4))
LABELS = (INPUTS[:, 0] * INPUTS[:, 1] > 0).astype(int)
TEACHER = 5 * np.eye(2)[LABELS]
SHORT_SCHEDULE = Schedule(epochs=2, batch_size=64)


def train_network(loss=None, schedule=SHORT_SCHEDULE, **options):
    network = Network.random((4, 16, 2), np.random.default_rng(1))
    history = fit(
        network, loss or AdaptiveLoss(), INPUTS, TEACHER, LABELS, schedule, np.random.default_rng(2), **options
    )
    return network, history


def test_fit_learns_xor_decision_boundary():
    network, history = train_network(schedule=Schedule(60, 32, learning_rate=0.02, decay=True))
    assert (network.logits(INPUTS).argmax(axis=1) == LABELS).mean() > 0.95
    assert history[-1].loss < history[0].loss / 3


def test_fit_trains_plain_function_like_built_in_loss():
    np.testing.assert_allclose(
        train_network(lambda *batch: AdaptiveLoss()(*batch))[0].parameters, train_network()[0].parameters, atol=1e-6
    )


def test_on_step_receives_applied_gradients_without_affecting_training():
    row_indices = []

    def check_step(step):
        term_grads = [step.backpropagate(grad) for grad in (step.result.soft_grad, step.result.hard_grad)]
        for total, soft, hard in zip(step.layer_grads, *term_grads, strict=True):
            np.testing.assert_allclose(total.weights, soft.weights + hard.weights, atol=1e-6)
        row_indices.extend(step.rows)

    np.testing.assert_array_equal(train_network(on_step=check_step)[0].parameters, train_network()[0].parameters)
    assert np.bincount(row_indices).tolist() == [2] * 200


def test_early_stopping_restores_best_epoch():
    losses, snapshots = iter([3, 1, 2, 2, 0]), []
    network, history = train_network(
        schedule=Schedule(9, patience=2),
        validate=lambda network: snapshots.append(network.parameters.copy()) or next(losses),
    )
    assert len(history) == 4
    np.testing.assert_array_equal(network.parameters, snapshots[1])


def test_fit_raises_on_divergence():
    with pytest.raises(InputError, match="diverged in epoch 1"):
        train_network(lambda student, *_: LossResult(np.nan, student * np.nan))


def test_prune_negligible_rows_preserves_gradient_within_rounding():
    rng = np.random.default_rng(0)
    network = Network.random((10, 300, 200, 2), rng)
    forward = network.forward(rng.normal(size=(64, 10)))
    grad = (rng.normal(size=(64, 2)) * 10.0 ** rng.integers(-14, 0, (64, 1))).astype(np.float32)
    expected = network.backward(forward, grad).copy()
    pruned = prune_negligible_rows(forward, grad)
    assert len(pruned[1]) < 50
    np.testing.assert_allclose(network.backward(*pruned), expected, atol=1e-6 * np.abs(expected).max())


def test_warmup_raises_learning_rate_linearly():
    schedule = Schedule(learning_rate=1.0, warmup=0.4)
    assert [schedule.compute_learning_rate(step, 10) for step in range(6)] == [0.25, 0.5, 0.75, 1, 1, 1]
