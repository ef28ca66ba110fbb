import copy
import pickle

import numpy as np
import pytest

from nkd import InputError
from nkd.losses import AdaptiveLoss, HintLoss
from nkd.model import Student
from nkd.nn import ForwardPass, Network, ReLU, Tanh, check_gradient
from nkd.training import Schedule, fit, train_student

SIZES = (5, 7, 6, 3)


class Sine:
    """Its derivative cannot be computed from its output, and is float64 in a float32 network."""

    def forward(self, inputs):
        return np.sin(inputs)

    def backward(self, inputs, grad):
        return grad * np.cos(inputs, dtype=np.float64)


class TanhNetwork(Network):
    def forward(self, inputs, dropout=0.0, rng=None):
        layer_inputs = [inputs.astype(self.parameters.dtype)]
        for layer in self.layers[:-1]:
            layer_inputs.append(np.tanh(layer.forward(layer_inputs[-1])))
        return ForwardPass(layer_inputs, self.layers[-1].forward(layer_inputs[-1]), dropout)

    def backward(self, forward, grad):
        for layer, inputs, layer_grad in reversed(
            list(zip(self.layers, forward.inputs, self.layer_grads, strict=True))
        ):
            layer.parameter_grad(inputs, grad, out=layer_grad)
            grad = layer.input_grad(grad) * (1 - inputs**2)
        return self.gradient


def create_network(network_class=Network, **options):
    return network_class.random(SIZES, np.random.default_rng(0), **options)


def train_network(network, loss=None, **options):
    rng = np.random.default_rng(1)
    inputs, teacher, labels = rng.normal(size=(16, 5)), rng.normal(size=(16, 3)), rng.integers(3, size=16)
    fit(network, loss or AdaptiveLoss(), inputs, teacher, labels, Schedule(2, 8), rng, **options)
    return network


@pytest.fixture(params=[{"activation": Tanh()}, {"activation": Sine()}, {"network_class": TanhNetwork}])
def custom_network(request):
    return create_network(**request.param)


@pytest.mark.parametrize("activation", [ReLU(), Tanh(), Sine()])
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_backward_with_hidden_grads_matches_finite_differences(activation, dropout):
    network = create_network(dtype=np.float64, activation=activation)
    inputs, first_grad, last_grad, grad = (np.random.default_rng(size).normal(size=(8, size)) for size in SIZES)

    def run_forward(parameters):
        return network.with_parameters(parameters).forward(inputs, dropout, np.random.default_rng(1))

    def compute_value(parameters):
        forward = run_forward(parameters)
        hidden_value = (forward.hidden[0] * first_grad).sum() + (forward.hidden[1] * 2 * last_grad).sum()
        return (forward.logits * grad).sum() + hidden_value

    gradient = network.backward(run_forward(network.parameters), grad, {0: first_grad, 1: last_grad, -1: last_grad})
    assert check_gradient(compute_value, network.parameters, gradient)


@pytest.mark.parametrize(
    "duplicate", [Network.copy, copy.deepcopy, lambda network: pickle.loads(pickle.dumps(network))]
)
def test_copy_keeps_class_and_activation(custom_network, duplicate):
    copied, inputs = duplicate(custom_network), np.ones((2, 5))
    assert type(copied) is type(custom_network)
    np.testing.assert_array_equal(copied.logits(inputs), custom_network.logits(inputs))
    copied.parameters[:] = 0
    assert not copied.logits(inputs).any()
    assert custom_network.parameters.all()


def test_backpropagate_keeps_class_and_activation(custom_network):
    errors = []

    def record_error(step):
        errors.append(
            np.abs(step.backpropagate(2 * step.result.grad)[0].weights - 2 * step.layer_grads[0].weights).max()
        )

    train_network(custom_network, on_step=record_error)
    assert errors == [0] * 4


def test_subclass_trains_like_equivalent_activation():
    expected = train_network(create_network(activation=Tanh())).parameters
    np.testing.assert_allclose(train_network(create_network(TanhNetwork)).parameters, expected, atol=1e-6)


def test_student_rejects_network_without_relu(custom_network, detector):
    student = detector.student_
    with pytest.raises(InputError, match="must be a Network with ReLU"):
        Student(student.encoder, custom_network, student.classes, student.activation_statistics)
    with pytest.raises(InputError, match="must be a Network with ReLU"):
        train_student(None, None, None, 0, start=custom_network)


class LeakyForwardOnly(ReLU):
    def forward(self, inputs):
        return np.maximum(inputs, 0.01 * inputs)


class CachingSine(Sine):
    def forward(self, inputs):
        self.slope = np.cos(inputs)
        return np.sin(inputs)

    def backward(self, inputs, grad):
        return grad * self.slope


class InPlaceForwardSine(Sine):
    def forward(self, inputs):
        return np.sin(inputs, out=inputs)


class InPlaceBackwardSine(Sine):
    def backward(self, inputs, grad):
        return grad * np.cos(inputs, out=inputs)


@pytest.mark.parametrize("activation_class", [LeakyForwardOnly, CachingSine, InPlaceForwardSine, InPlaceBackwardSine])
def test_network_rejects_activation_with_wrong_derivative(activation_class):
    with pytest.raises(InputError, match="not the derivative"):
        create_network(activation=activation_class())
    network = create_network()
    network.activation = activation_class()
    with pytest.raises(InputError, match="not the derivative"):
        train_network(network)


@pytest.mark.parametrize("activation", [Tanh, np.tanh, "tanh"])
def test_network_rejects_activation_of_wrong_type(activation):
    with pytest.raises(InputError, match="must be an instance"):
        create_network(activation=activation)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"forward": TanhNetwork.forward}, "lacks `activation_inputs`"),
        ({"backward": TanhNetwork.backward}, "not the derivative"),
        ({"backward": lambda *arguments: 2 * Network.backward(*arguments)}, "must write into"),
    ],
)
def test_fit_rejects_inconsistent_subclass(methods, message):
    with pytest.raises(InputError, match=message):
        train_network(create_network(type("Custom", (Network,), methods)))


def test_fit_rejects_subclass_that_omits_hidden_grads():
    class IgnoringNetwork(Network):
        def backward(self, forward, grad, hidden_grads=None):
            return super().backward(forward, grad)

    for network_class, message in ((TanhNetwork, "needs the parameter"), (IgnoringNetwork, "not the derivative")):
        with pytest.raises(InputError, match=message):
            train_network(create_network(network_class), HintLoss())
