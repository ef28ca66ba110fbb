import numpy as np
import pytest

from nkd import InputError
from nkd.losses import ScoreMatching
from nkd.nn import SOAP, Adam, Network, parameter_count, split_into_layers
from nkd.nn.soap import MAX_ROTATED_SIZE
from nkd.training import Schedule, fit
from nkd.training.component_specs import from_spec, to_spec


def test_soap_matches_two_manually_computed_steps():
    theta = np.zeros(2)  # one weight and one bias, so G has shape (2, 1) and Q_R = ±1
    soap = SOAP(theta, (1, 1), learning_rate=0.1, betas=(0.5, 0.5), refresh_interval=1)
    soap.step(np.array([3.0, 4.0]))  # Q_L = I, so m = (1.5, 2), v = (4.5, 8) and N′ = (1, 1)
    np.testing.assert_allclose(theta, [-0.1, -0.1], atol=1e-6)
    # L = [[9, 12], [12, 16]] has the eigenvectors (0.6, 0.8) and (0.8, -0.6). In that basis, m = (2.5, 0) and
    # v = (0.36 · 4.5 + 0.64 · 8, 0.64 · 4.5 + 0.36 · 8) = (6.74, 5.76).
    soap.step(np.array([5.0, 0.0]))  # G′ = (3, 4), m = (2.75, 2), v = (7.87, 10.88); both corrections are 0.75
    first, second = 2.75 / 0.75 / (7.87 / 0.75) ** 0.5, 2 / 0.75 / (10.88 / 0.75) ** 0.5
    expected_update = [0.6 * first + 0.8 * second, 0.8 * first - 0.6 * second]
    np.testing.assert_allclose(theta, -0.1 - 0.1 * np.array(expected_update), atol=1e-6)


def test_soap_equals_adam_before_first_refresh():
    sizes = (3, 4, 2)
    actual, expected = np.zeros((2, parameter_count(sizes)))
    soap, adam = SOAP(actual, sizes, 0.1, (0.9, 0.99), 1e-8), Adam(expected, 0.1, (0.9, 0.99), 1e-8)
    for gradient in np.random.default_rng(0).normal(size=(soap.refresh_interval, len(actual))):
        soap.step(gradient)
        adam.step(gradient)
    np.testing.assert_allclose(actual, expected)


def test_soap_bases_converge_to_singular_vectors_of_constant_gradient():
    gradient = np.random.default_rng(0).normal(size=(4, 3))
    soap = SOAP(np.zeros(12), (3, 3), refresh_interval=1)
    for _ in range(200):
        soap.step(gradient.ravel())
    left, right = soap.bases[0]
    expected = np.eye(4, 3) * np.linalg.svd(gradient, compute_uv=False)
    np.testing.assert_allclose(np.abs(left.vectors.T @ gradient @ right.vectors), expected, atol=1e-6)


def test_soap_keeps_weights_that_have_no_gradient():
    sizes, rng = (12, 8, 2), np.random.default_rng(0)
    theta = np.zeros(parameter_count(sizes), np.float32)
    soap = SOAP(theta, sizes)
    for _ in range(500):
        gradient = rng.normal(0, 0.01, len(theta)).astype(np.float32)
        first_grad, last_grad = split_into_layers(gradient, sizes)
        first_grad.weights[3] = first_grad.weights[:, 5] = first_grad.bias[5] = 0  # a zero input and a dead unit
        last_grad.weights[:] = last_grad.bias[:] = 0
        soap.step(gradient)
    first, last = split_into_layers(theta, sizes)
    assert np.abs(first.weights[0]).max() > 0.05
    assert max(np.abs(weights).max() for weights in (first.weights[3], first.weights[:, 5], last.weights)) < 1e-3


def test_soap_rotates_only_short_side_of_wide_layer():
    sizes = (3, MAX_ROTATED_SIZE + 1)
    soap = SOAP(np.zeros(parameter_count(sizes)), sizes, refresh_interval=1)
    for gradient in np.random.default_rng(0).normal(size=(2, parameter_count(sizes))):
        soap.step(gradient)
    left, right = soap.bases[0]
    assert left.vectors.shape == (4, 4)
    assert right.covariance is None


def test_soap_fits_correlated_and_constant_inputs_better_than_adam():
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.normal(size=(512, 1)) + 0.1 * rng.normal(size=(512, 6)), np.ones(512)])
    teacher = np.column_stack([np.zeros(512), 10 * (inputs[:, 0] - inputs[:, 1])])

    def compute_median_loss(optimizer):
        schedule = Schedule(epochs=30, batch_size=64, learning_rate=0.04, decay=True, optimizer=optimizer)
        networks = [Network.random((7, 8, 2), np.random.default_rng(seed)) for seed in range(5)]
        runs = [
            fit(network, ScoreMatching(), inputs, teacher, np.zeros(512, int), schedule, rng) for network in networks
        ]
        return np.median([history[-1].loss for history in runs])

    assert compute_median_loss("soap") < compute_median_loss("adam") / 5


def test_schedule_spec_keeps_optimizer_and_defaults_to_adam():
    spec = to_spec(Schedule(optimizer="soap"))
    assert from_spec(spec).optimizer == "soap"
    del spec.fields["optimizer"]
    assert from_spec(spec) == Schedule(optimizer="adam")


@pytest.mark.parametrize("optimizer", ["shampoo", SOAP, None])
def test_schedule_rejects_unknown_optimizer(optimizer):
    with pytest.raises(InputError, match='"adam", "sgd", "soap"'):
        Schedule(optimizer=optimizer)
