from functools import partial

import numpy as np
import pytest

from nkd import InputError
from nkd.losses import AdaptiveLoss
from nkd.nn import SGD, Adam, Network, split_into_layers
from nkd.training import Schedule, fit


def test_adam_matches_two_manually_computed_steps():
    theta = np.array([1.0])
    adam = Adam(theta, learning_rate=0.1)
    adam.step(np.array([2.0]))  # m = 0.2, v = 0.004; m̂ = 2, v̂ = 4; the step is 0.1 · 2 / 2
    np.testing.assert_allclose(theta, [0.9], atol=1e-9)
    adam.step(np.array([-1.0]))  # m = 0.08, v = 0.004996; m̂ = 0.421053, v̂ = 2.499250
    np.testing.assert_allclose(theta, [0.9 - 0.1 * 0.421053 / 2.499250**0.5], atol=1e-7)


def test_adam_matches_reference_update():
    rng = np.random.default_rng(0)
    theta = rng.normal(size=50)
    expected, m, v, adam = theta.copy(), 0, 0, Adam(theta)
    for t in range(1, 70):
        gradient = rng.normal(size=len(theta))
        g = gradient + 0.01 * expected
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        expected -= 1e-3 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        adam.step(g)
    np.testing.assert_allclose(theta, expected, atol=1e-12)


@pytest.mark.parametrize("optimizer_class", [Adam, SGD])
def test_first_moment_never_becomes_denormal(optimizer_class):
    optimizer = optimizer_class(np.ones(50, np.float32))
    optimizer.step(np.logspace(-20, 0, 50, dtype=np.float32))
    for _ in range(1000):
        optimizer.step(np.zeros(50, np.float32))
        assert not (optimizer.m[optimizer.m > 0] < np.finfo(np.float32).tiny).any()


def test_sgd_matches_three_manually_computed_steps():
    theta = np.array([1.0])
    sgd = SGD(theta, learning_rate=0.1, momentum=0.5)
    sgd.step(np.array([2.0]))  # m = 2
    sgd.step(np.array([-3.0]))  # m = 0.5 · 2 - 3 = -2
    sgd.step(np.array([0.0]))  # m = -1
    np.testing.assert_allclose(theta, [1 - 0.2 + 0.2 + 0.1])


def train_network(optimizer, on_step=None, **schedule_options):
    rng = np.random.default_rng(0)
    network, inputs = Network.random((3, 4, 2), rng, np.float64), rng.normal(size=(8, 3))
    schedule = Schedule(epochs=2, batch_size=4, learning_rate=0.1, **schedule_options)
    fit(network, AdaptiveLoss(), inputs, None, np.arange(8) % 2, schedule, rng, optimizer=optimizer, on_step=on_step)
    return network.parameters


def test_fit_applies_learning_rate_decay_and_weight_decay_to_any_optimizer():
    snapshots = []
    final_parameters = train_network(
        partial(SGD, momentum=0),
        lambda step: snapshots.append((step.network.parameters.copy(), step.network.gradient.copy())),
        decay=True,
        weight_decay=0.3,
    )
    parameters, gradients = np.swapaxes(snapshots, 0, 1)
    learning_rates = 0.05 * (1 + np.cos(np.pi * np.arange(4) / 4))
    expected = parameters - learning_rates[:, None] * (gradients + 0.3 * parameters)
    np.testing.assert_allclose([*parameters[1:], final_parameters], expected)


class LayerwiseSGD:
    def __init__(self, parameters, learning_rate, sizes):
        self.layers, self.learning_rate, self.sizes = split_into_layers(parameters, sizes), learning_rate, sizes

    def step(self, gradient):
        for layer, grad in zip(self.layers, split_into_layers(gradient, self.sizes), strict=True):
            assert layer.weights.shape in ((3, 4), (4, 2))
            layer.weights[:] -= self.learning_rate * grad.weights
            layer.bias[:] -= self.learning_rate * grad.bias


def test_optimizer_with_sizes_parameter_updates_weight_matrices():
    np.testing.assert_array_equal(train_network(LayerwiseSGD), train_network(partial(SGD, momentum=0)))


def test_optimizer_may_keep_reference_to_gradient():
    class ReferencingSGD(SGD):
        def step(self, gradient):
            self.m = gradient if self.steps == 0 else self.momentum * self.m + gradient
            self.steps += 1
            self.parameters -= self.learning_rate * self.m

    np.testing.assert_allclose(train_network(ReferencingSGD), train_network(SGD))


class RebindingSGD(SGD):
    def step(self, gradient):
        self.parameters = self.parameters - self.learning_rate * gradient


class AscendingSGD(SGD):
    def step(self, gradient):
        super().step(-gradient)


class FixedRateSGD(SGD):
    def step(self, gradient):
        self.parameters -= 0.1 * gradient


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (RebindingSGD, "in place"),
        (AscendingSGD, "against the gradient"),
        (FixedRateSGD, "at `learning_rate` 0"),
        (lambda parameters, learning_rate: SGD(parameters, 0.1), "must store"),
        (partial(SGD, learning_rate=0.5), "set it in Schedule"),
        (partial(SGD, momentum=1), "`momentum`"),
        (lambda parameters: SGD(parameters), "class or factory"),
        (SGD(np.zeros(26)), "class or factory"),
        ("sgd", "class or factory"),
    ],
)
def test_fit_rejects_invalid_optimizer(optimizer, message):
    with pytest.raises(InputError, match=message):
        train_network(optimizer)
