"""The dense layer and dropout, each beside its derivative."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array


class Dense(NamedTuple):
    """The fully connected layer y = x · W + b. Its gradient has the same shapes, so it is also a `Dense`.

    Attributes
    ----------
    weights : array of shape (input_count, output_count)
    bias : array of shape (output_count,)

    Examples
    --------
    >>> Dense(np.array([[1.0], [2.0]]), np.array([0.5])).forward(np.array([[3.0, 4.0]])).tolist()
    [[11.5]]
    """

    weights: Array
    bias: Array

    def forward(self, inputs: Array) -> Array:
        """Return y, shape (n, output_count), for `inputs` of shape (n, input_count)."""
        outputs: Array = inputs @ self.weights
        outputs += self.bias
        return outputs

    def parameter_grad(self, inputs: Array, grad: Array, out: Dense) -> None:
        """Given g = dL/dy, write dL/dW = xᵀ · g and dL/db = 1ᵀ · g, the sum of g's rows, into `out`."""
        ones = np.ones(len(grad), grad.dtype)
        np.matmul(inputs.T, grad, out=out.weights)
        np.dot(ones, grad, out=out.bias)

    def input_grad(self, grad: Array) -> Array:
        """Given g = dL/dy, shape (n, output_count), return dL/dx = g · Wᵀ, shape (n, input_count)."""
        result: Array = grad @ self.weights.T
        return result


def split_into_layers(flat: Array, sizes: Sequence[int]) -> list[Dense]:
    """Return each layer's weights and bias as views of a flat buffer of parameters or gradients.

    Parameters
    ----------
    flat : array of shape (parameter_count(sizes),)
        Each layer's weights in row-major order, then its bias.
    sizes : sequence of int
        The layer widths, input first.

    Examples
    --------
    >>> [layer.weights.shape for layer in split_into_layers(np.zeros(26), (3, 4, 2))]
    [(3, 4), (4, 2)]
    """
    return [Dense(weights=matrix[:-1], bias=matrix[-1]) for matrix in split_into_matrices(flat, sizes)]


def split_into_matrices(flat: Array, sizes: Sequence[int]) -> list[Array]:
    """Return each layer as one view of `flat`, of shape (input_count + 1, output_count). The last row is the bias."""
    matrices = []
    start = 0
    for inputs, outputs in pairwise(sizes):
        matrices.append(flat[start : start + (inputs + 1) * outputs].reshape(inputs + 1, outputs))
        start += matrices[-1].size
    return matrices


def drop_units(values: Array, is_kept: Array, dropout: float) -> Array:
    """Return inverted dropout, y = x · `is_kept` / (1 - `dropout`). Applied to dL/dy, it returns dL/dx.

    Parameters
    ----------
    values : array of shape (n, unit_count)
    is_kept : boolean array of the same shape
    dropout : float
        The probability with which a unit was dropped, in [0, 1).

    Examples
    --------
    >>> drop_units(np.ones(2), np.array([True, False]), 0.5).tolist()
    [2.0, 0.0]
    """
    result: Array = values * is_kept
    result /= 1 - dropout
    return result
