"""Maxima and principal components of each layer's inputs on the training set, which int8 quantisation needs."""

from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.nn import Network

COMPONENT_COUNT = 24  # principal components stored for each layer's inputs
SATURATION_HEADROOM = 16  # an int8 unit saturates at this multiple of its training maximum, if it can reach that
SAMPLE_SIZE = 4096  # rows sampled for the principal components, and rows per forward pass


class ActivationStatistics(NamedTuple):
    """Statistics with one column per network input and hidden unit, in layer order.

    Attributes
    ----------
    maxima : array of shape (unit_count,)
        Each unit's maximum activation.
    components : array of shape (COMPONENT_COUNT, unit_count)
        A matrix M such that, within a layer, MᵀM is a low-rank approximation of the mean of xᵀx.
    """

    maxima: Array
    components: Array

    @classmethod
    def from_network(cls, network: Network, inputs: Array) -> "ActivationStatistics":
        """Compute the statistics of `network` on the training `inputs`, of shape (row_count, input_count)."""
        maxima = np.zeros(sum(network.sizes[:-1]), np.float32)
        for start in range(0, len(inputs), SAMPLE_SIZE):
            layer_inputs = network.forward(inputs[start : start + SAMPLE_SIZE]).inputs
            maxima = np.maximum(maxima, np.concatenate([activations.max(axis=0) for activations in layer_inputs]))

        components = []
        stride = 1 + len(inputs) // SAMPLE_SIZE
        for activations in network.forward(inputs[::stride]).inputs:
            _, singular_values, directions = np.linalg.svd(activations / len(activations) ** 0.5, full_matrices=False)
            leading = (singular_values[:, None] * directions)[:COMPONENT_COUNT]
            components.append(np.pad(leading, ((0, COMPONENT_COUNT - len(leading)), (0, 0))))
        return cls(maxima, np.hstack(components).astype(np.float32))
