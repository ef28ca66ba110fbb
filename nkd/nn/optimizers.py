"""Optimisers, which update a flat parameter buffer in place: SGD with momentum, and Adam."""

import math
from typing import Protocol

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import validate_number

# A dead ReLU unit has g = 0, so its m decays to a denormal number, on which processors are slow. Below
# MIN_MOMENT, m cannot change a weight and is flushed to 0. The decay from there to a denormal takes 200+ steps.
MIN_MOMENT, FLUSH_INTERVAL_STEPS = 1e-25, 200
MAX_MOMENTUM = 0.9999  # at 1, a gradient would never decay


class Optimizer(Protocol):
    """The interface of an optimiser, which `fit` constructs as `optimizer(parameters, learning_rate=...)`.

    A constructor with a parameter named `sizes` also receives the layer widths. `split_into_layers` then gives each
    weight matrix and its gradient, as a second-order method needs.
    """

    learning_rate: float  # `fit` sets it before each step

    def step(self, gradient: Array, /) -> None:
        """Update the parameters in place. `gradient` has their shape."""


class SGD:
    """Stochastic gradient descent with momentum μ. With the gradient g:

        m = μ · m + g
        θ = θ - learning rate · m

    Parameters
    ----------
    parameters : array of shape (parameter_count,)
        θ, which `step` updates in place.
    learning_rate : float
    momentum : float
        μ, in [0, 1). 0 gives plain gradient descent.

    Examples
    --------
    >>> theta = np.array([1.0])
    >>> SGD(theta, learning_rate=0.1).step(np.array([2.0]))
    >>> theta.tolist()
    [0.8]
    """

    def __init__(self, parameters: Array, learning_rate: float = 1e-2, momentum: float = 0.9) -> None:
        validate_number("momentum", momentum, maximum=MAX_MOMENTUM)
        self.parameters = parameters
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.steps = 0
        self.m = np.zeros_like(parameters)

    def step(self, gradient: Array) -> None:
        """Apply one update. `gradient` has the shape of the parameters and is not modified."""
        self.steps += 1
        self.m *= self.momentum
        self.m += gradient
        self.parameters -= self.learning_rate * self.m
        _flush_denormals(self.m, self.steps)


class Adam:
    """The Adam optimiser (Kingma and Ba, 2015). At step t, with the gradient g:

        m = β₁ · m + (1 - β₁) · g          m̂ = m / (1 - β₁ᵗ)
        v = β₂ · v + (1 - β₂) · g²         v̂ = v / (1 - β₂ᵗ)
        θ = θ - learning rate · m̂ / (√v̂ + ε)

    With the bias corrections c₁ = 1 - β₁ᵗ and c₂ = √(1 - β₂ᵗ) moved out of the fraction, as Kingma and Ba do:

        θ = θ - (learning rate · c₂ / c₁) · m / (√v + ε · c₂)

    Parameters
    ----------
    parameters : array of shape (parameter_count,)
        θ, which `step` updates in place.
    learning_rate : float
    betas : (float, float)
        β₁ and β₂, the decay rates of the first and second moments.
    epsilon : float
        ε.

    Examples
    --------
    >>> theta = np.array([1.0])
    >>> Adam(theta, learning_rate=0.1).step(np.array([2.0]))
    >>> theta.round(6).tolist()
    [0.9]
    """

    def __init__(
        self,
        parameters: Array,
        learning_rate: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
    ) -> None:
        self.parameters = parameters
        self.learning_rate = learning_rate
        self.betas = betas
        self.epsilon = epsilon
        self.steps = 0
        self.m = np.zeros_like(parameters)
        self.v = np.zeros_like(parameters)

    def step(self, gradient: Array) -> None:
        """Apply one update. `gradient` has the shape of the parameters and is not modified."""
        self.steps += 1
        beta1, beta2 = self.betas
        c1 = 1 - beta1**self.steps
        c2 = math.sqrt(1 - beta2**self.steps)
        self.m *= beta1
        self.m += (1 - beta1) * gradient
        self.v *= beta2
        self.v += (1 - beta2) * (gradient * gradient)
        self.parameters -= (self.learning_rate * c2 / c1) * self.m / (np.sqrt(self.v) + self.epsilon * c2)
        _flush_denormals(self.m, self.steps)


def _flush_denormals(first_moment: Array, step_count: int) -> None:
    if step_count % FLUSH_INTERVAL_STEPS == 0:
        first_moment[np.abs(first_moment) < MIN_MOMENT] = 0
