import copy

import numpy as np
import pytest

from nkd import InputError
from nkd.losses import AdaptiveLoss
from nkd.nn import Dense, Network, check_gradient, parameter_count, softmax, softmax_backward


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_parameter_count_matches_paper():
    assert parameter_count((121, 1024, 512, 256, 128, 64, 32, 16, 2)) == 824_850
    assert parameter_count((121, 32, 16, 2)) == 4_466


def test_dense_gradients_match_finite_differences(rng):
    x, weights, bias, grad = (rng.normal(size=shape) for shape in ((5, 3), (3, 4), 4, (5, 4)))
    layer, out = Dense(weights, bias), Dense(np.empty((3, 4)), np.empty(4))
    layer.parameter_grad(x, grad, out)
    assert check_gradient(lambda w: (Dense(w, bias).forward(x) * grad).sum(), weights, out.weights)
    assert check_gradient(lambda b: (Dense(weights, b).forward(x) * grad).sum(), bias, out.bias)
    assert check_gradient(lambda x: (layer.forward(x) * grad).sum(), x, layer.input_grad(grad))


@pytest.mark.parametrize("temperature", [0.5, 1, 4])
def test_softmax_gradient_matches_finite_differences(rng, temperature):
    z, grad = rng.normal(size=(2, 6, 3))
    analytic = softmax_backward(softmax(z, temperature), grad, temperature)
    assert check_gradient(lambda z: (softmax(z, temperature) * grad).sum(), z, analytic)


@pytest.mark.parametrize("through_weight", [False, True])
@pytest.mark.parametrize(("sizes", "dropout"), [((5, 7, 6, 3), 0), ((5, 7, 6, 3), 0.3), ((5, 300, 200, 3), 0)])
def test_whole_network_gradient_matches_finite_differences(rng, sizes, dropout, through_weight):
    network, loss = Network.random(sizes, rng, np.float64), AdaptiveLoss(through_weight=through_weight)
    x, teacher, labels = rng.normal(size=(8, 5)), rng.normal(size=(8, 3)), rng.integers(3, size=8)

    def forward(parameters):
        return Network(sizes, parameters).forward(x, dropout, np.random.default_rng(1))

    result = loss(forward(network.parameters).logits, teacher, labels)
    gradient = network.backward(forward(network.parameters), result.grad)
    frozen_alpha = None if through_weight else result.alpha
    check = check_gradient(
        lambda p: loss(forward(p).logits, teacher, labels, frozen_alpha).value, network.parameters, gradient
    )
    assert check, str(check)


def test_backward_keeps_gradient_of_negligible_row(rng):
    network = Network.random((2, 300, 200, 2), rng)
    forward = network.forward(np.eye(2))  # input row i affects only row i of the first weight matrix
    network.backward(forward, np.array([[1, -1], [1e-12, -1e-12]]))
    assert 0 < np.abs(network.layer_grads[0].weights[1]).max() < 1e-10


def test_forward_rejects_dropout_without_rng(rng):
    with pytest.raises(InputError, match="`dropout` needs `rng`"):
        Network.random((3, 4, 2), rng).forward(np.ones((2, 3)), dropout=0.5)


def test_deepcopy_keeps_layers_as_views_of_new_buffer(rng):
    network = Network.random((3, 4, 2), rng)
    copied = copy.deepcopy(network)
    copied.parameters[:] = 0
    assert not copied.layers[0].weights.any()
    assert network.layers[0].weights.all()
    assert network.logits(np.ones((3000, 3))).dtype == np.float32


def test_network_rejects_buffer_of_wrong_size():
    with pytest.raises(InputError, match="need 26 parameters"):
        Network((3, 4, 2), np.zeros(25))


def test_standardise_units_gives_zero_mean_and_unit_variance():
    rng = np.random.default_rng(0)
    network, inputs = Network.random((5, 8, 4, 2), rng, np.float64), 3 + rng.random((200, 5))
    network.standardise_units(inputs)
    for layer, layer_inputs in zip(network.layers[:-1], network.forward(inputs).inputs, strict=False):
        np.testing.assert_allclose(layer.forward(layer_inputs).mean(axis=0), 0, atol=1e-9)
        np.testing.assert_allclose(layer.forward(layer_inputs).std(axis=0), 1)


def test_standardise_units_bounds_weights_for_constant_inputs():
    network = Network.random((5, 8, 2), np.random.default_rng(0))
    network.standardise_units(np.ones((10, 5), np.float32))
    assert np.abs(network.layers[0].weights).max() < 100
