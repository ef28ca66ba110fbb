"""Activation functions, each beside its derivative."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError
from nkd.nn.gradcheck import check_gradient


class Activation(Protocol):
    """The interface of an activation function y = f(x). One object serves all layers, so it stores no arrays."""

    def forward(self, inputs: Array, /) -> Array:
        """Return y for x = `inputs`, shape (n, unit_count). `backward` later receives the same array."""

    def backward(self, inputs: Array, grad: Array, /) -> Array:
        """Return dL/dx = f′(x) · `grad`, where `grad` is dL/dy and may be overwritten."""


@dataclass(frozen=True)
class ReLU:
    """The rectified linear unit y = max(x, 0), with f′(x) = 1 where x > 0, and 0 elsewhere.

    `forward` overwrites x with y to save memory traffic. `backward` is unaffected, because y > 0 exactly where x > 0.

    Examples
    --------
    >>> ReLU().forward(np.array([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    def forward(self, inputs: Array) -> Array:
        result: Array = np.maximum(inputs, 0, out=inputs)
        return result

    def backward(self, inputs: Array, grad: Array) -> Array:
        grad *= inputs > 0
        return grad


@dataclass(frozen=True)
class Tanh:
    """The hyperbolic tangent y = tanh(x), with f′(x) = 1 - y².

    Examples
    --------
    >>> Tanh().backward(np.arctanh([0.5]), np.ones(1)).round(2).tolist()
    [0.75]
    """

    def forward(self, inputs: Array) -> Array:
        result: Array = np.tanh(inputs)
        return result

    def backward(self, inputs: Array, grad: Array) -> Array:
        grad *= 1 - np.tanh(inputs) ** 2
        return grad


def validate_activation(activation: Activation) -> None:
    """Raise `InputError` unless `activation` is built in, or its `backward` matches finite differences."""
    if type(activation) in (ReLU, Tanh):
        return
    if isinstance(activation, type) or not (hasattr(activation, "forward") and hasattr(activation, "backward")):
        raise InputError("`activation` must be an instance with forward(inputs) and backward(inputs, grad), as Tanh()")
    rng = np.random.default_rng(0)
    point, grad = rng.standard_normal((2, 8, 16))
    point *= np.geomspace(0.1, 10, 16)
    inputs = point.copy()
    activation.forward(inputs)
    activation.forward(rng.standard_normal(point.shape))  # as the next layer would; exposes arrays stored between calls
    for _ in range(2):  # the second call exposes a `backward` that overwrites `inputs`
        gradient = activation.backward(inputs, grad.copy())
        check = check_gradient(lambda x: float((activation.forward(x.copy()) * grad).sum()), point, gradient)
        if not check:
            raise InputError(
                f"{type(activation).__name__}.backward is not the derivative of its forward (relative error "
                f"{check.error:.1e}); compute it from `inputs` and `grad` alone, and do not overwrite `inputs`"
            )
