"""Checks that `fit` runs on a `Network` subclass and on a custom optimiser. They are not needed to follow the maths."""

import inspect
from collections.abc import Callable
from functools import partial

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError
from nkd.nn.activations import validate_activation
from nkd.nn.gradcheck import GradientCheck, check_gradient
from nkd.nn.network import Network
from nkd.nn.optimizers import Adam, Optimizer

PROBE_ROW_COUNT, PROBE_STEP_COUNT = 4, 3
PROBE_LEARNING_RATE = 0.0123  # unlike any rate that a factory might hard-code
MAX_ATTEMPTS = 3  # a finite difference that straddles a kink, such as ReLU's, fails a correct gradient


def validate_network(network: Network, dropout: float, has_hidden_grads: bool) -> None:
    """Raise `InputError` unless `network.backward` matches finite differences of `network.forward`."""
    validate_activation(network.activation)
    if type(network) is Network:
        return
    name = type(network).__name__
    if has_hidden_grads and "hidden_grads" not in inspect.signature(network.backward).parameters:
        raise InputError(f"`loss` takes student_hidden, so {name}.backward needs the parameter `hidden_grads`")
    if not any(_check_backward(network, dropout, has_hidden_grads, seed) for seed in range(MAX_ATTEMPTS)):
        raise InputError(
            f"{name}.backward is not the derivative of its forward; correct it, "
            "or pass `activation` to Network instead of overriding them"
        )


def _check_backward(network: Network, dropout: float, has_hidden_grads: bool, seed: int) -> GradientCheck:
    """Check the gradient of a random linear function of the outputs, at random float64 parameters."""
    rng = np.random.default_rng(seed)
    probe = network.with_parameters(Network.random(network.sizes, rng, np.float64).parameters)
    inputs, *layer_grads, grad = (rng.standard_normal((PROBE_ROW_COUNT, size)) for size in network.sizes)
    hidden_grads = dict(enumerate(layer_grads)) if has_hidden_grads else {}

    def compute_value(parameters: Array) -> float:
        forward = probe.with_parameters(parameters).forward(inputs, dropout, np.random.default_rng(seed))
        hidden_value = sum((forward.hidden[index] * hidden_grad).sum() for index, hidden_grad in hidden_grads.items())
        return float((forward.logits * grad).sum() + hidden_value)

    forward = probe.forward(inputs, dropout, np.random.default_rng(seed))
    gradient = probe.backward(forward, grad.copy(), *([hidden_grads] if hidden_grads else []))
    if not np.array_equal(gradient, probe.gradient, equal_nan=True):
        raise InputError(f"{type(network).__name__}.backward must write into `layer_grads` and return `gradient`")
    return check_gradient(compute_value, probe.parameters, gradient, rng=rng, coordinates=16)


def create_optimizer(factory: Callable[..., Optimizer], network: Network, learning_rate: float) -> Optimizer:
    """Return `factory(network.parameters, learning_rate=...)`, with `sizes=network.sizes` if `factory` takes that.

    A first instance takes a few steps on scratch parameters, to check that it follows the `Optimizer` interface.
    """
    if isinstance(factory, partial) and "learning_rate" in factory.keywords:
        raise InputError("`optimizer` sets `learning_rate`, which the schedule would override; set it in Schedule")
    try:
        signature = inspect.signature(factory)
        options = {"sizes": network.sizes} if "sizes" in signature.parameters else {}
        signature.bind(network.parameters, learning_rate=learning_rate, **options)
    except TypeError:
        raise InputError(
            "`optimizer` must be a class or factory that takes (parameters, learning_rate), as SGD"
        ) from None
    if factory is not Adam:
        parameters = network.parameters.copy()
        _validate_steps(factory(parameters, learning_rate=PROBE_LEARNING_RATE, **options), parameters)
    return factory(network.parameters, learning_rate=learning_rate, **options)


def _validate_steps(optimizer: Optimizer, parameters: Array) -> None:
    """Raise `InputError` unless `optimizer` moves `parameters` against a gradient, at its current learning rate."""
    name = type(optimizer).__name__
    if getattr(optimizer, "learning_rate", None) != PROBE_LEARNING_RATE or not hasattr(optimizer, "step"):
        raise InputError(
            f"{name} needs step(gradient), and must store the `learning_rate` that it is given under that name"
        )
    gradient = np.resize(np.array([1, -0.5, 0.25], parameters.dtype), parameters.shape)
    initial_parameters = parameters.copy()
    for _ in range(PROBE_STEP_COUNT):
        optimizer.step(gradient.copy())
    if not (parameters - initial_parameters) @ gradient < 0:
        raise InputError(f"{name}.step does not move `parameters` against the gradient; update them in place, with -=")
    previous_parameters = parameters.copy()
    optimizer.learning_rate = 0.0
    optimizer.step(gradient)
    if not np.allclose(parameters, previous_parameters, atol=1e-7):
        raise InputError(
            f"{name}.step moves `parameters` at `learning_rate` 0; scale the whole update by the attribute"
        )
