"""Dense layers with an activation between them, on one flat parameter buffer."""

from __future__ import annotations  # avoids importing np.random, which scoring does not need

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd._utils.errors import InputError, validate_integer, validate_number
from nkd.nn.activations import Activation, ReLU, validate_activation
from nkd.nn.layers import drop_units, split_into_layers

INFERENCE_BATCH_SIZE = 1024  # rows per forward pass in `logits`, which bounds its memory
MAX_DROPOUT = 0.99  # 1 would drop every unit
MIN_UNIT_STD = 0.01  # limits the factor by which `standardise_units` scales a nearly constant unit
DEFAULT_ACTIVATION = ReLU()


def parameter_count(sizes: Sequence[int]) -> int:
    """Return the number of weights and biases of a network: Σ (input_count + 1) · output_count over its layers.

    Parameters
    ----------
    sizes : sequence of int
        The layer widths, input first.

    Examples
    --------
    >>> parameter_count((121, 32, 16, 2))
    4466
    """
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))


@dataclass
class ForwardPass:
    """The logits of a batch, and the activations that backpropagation needs.

    Attributes
    ----------
    inputs : list of arrays of shape (n, sizes[i])
        The input of each layer i.
    logits : array of shape (n, C)
    dropout : float
        The dropout probability of this pass.
    activation_inputs : list of arrays of shape (n, sizes[i + 1])
        The array that the activation of each hidden layer i received.
    dropout_masks : list of boolean arrays of shape (n, sizes[i + 1])
        The units that each hidden layer i kept. It is empty without dropout.
    """

    inputs: list[Array]
    logits: Logits
    dropout: float
    activation_inputs: Sequence[Array] = ()
    dropout_masks: Sequence[Array] = ()

    @property
    def hidden(self) -> list[Array]:
        """The output of each hidden layer, after its activation and dropout."""
        return self.inputs[1:]


class Network:
    """A multilayer perceptron.

    `layers` are views of `parameters`, and `layer_grads` of `gradient`, so an optimiser or a
    gradient check sees one vector. The arithmetic follows the dtype of `parameters`.

    Parameters
    ----------
    sizes : sequence of int
        The layer widths, input first. The last is the class count C.
    parameters : array of shape (parameter_count(sizes),)
        Each layer's weights in row-major order, then its bias. It is not copied.
    activation : Activation
        Follows each hidden layer. The derivative of a custom one is checked numerically.

    Raises
    ------
    InputError
        If `parameters` has another shape, or `activation` fails its check.

    Examples
    --------
    >>> network = Network.random((3, 4, 2), np.random.default_rng(0))
    >>> forward = network.forward(np.ones((5, 3)))
    >>> forward.logits.shape, network.backward(forward, np.ones((5, 2))).shape
    ((5, 2), (26,))
    """

    def __init__(self, sizes: Sequence[int], parameters: Array, activation: Activation = DEFAULT_ACTIVATION) -> None:
        if parameters.shape != (parameter_count(sizes),):
            raise InputError(f"sizes {sizes} need {parameter_count(sizes)} parameters, not {parameters.shape}")
        validate_activation(activation)
        self.sizes = tuple(sizes)
        self.activation = activation
        self._set_parameters(parameters)

    @classmethod
    def random(cls, sizes: Sequence[int], rng: np.random.Generator, dtype: Any = np.float32, **options: Any) -> Network:
        """Return a network of `sizes` whose weights and biases are uniform in ±1 / √fan-in.

        `options`, such as `activation=Tanh()`, are passed to the constructor.
        """
        for size in sizes:
            validate_integer("sizes", size)
        layer_parameters = [
            rng.uniform(-1, 1, (inputs + 1) * outputs) / inputs**0.5 for inputs, outputs in pairwise(sizes)
        ]
        return cls(sizes, np.concatenate(layer_parameters).astype(dtype), **options)

    def standardise_units(self, inputs: Array) -> None:
        """Shift and scale each hidden unit's x · W + b to mean 0 and variance 1 on `inputs`, shape (n, sizes[0]).

        With this data-dependent initialisation (Krähenbühl and others, 2016), no ReLU unit starts dead or linear.
        """
        for layer in self.layers[:-1]:
            outputs = layer.forward(inputs)
            standard_deviations = np.maximum(outputs.std(axis=0), MIN_UNIT_STD)
            layer.weights[:] /= standard_deviations
            layer.bias[:] = (layer.bias - outputs.mean(axis=0)) / standard_deviations
            inputs = self.activation.forward(layer.forward(inputs))

    def forward(self, inputs: Array, dropout: float = 0.0, rng: np.random.Generator | None = None) -> ForwardPass:
        """Run the forward pass of a batch.

        Parameters
        ----------
        inputs : array of shape (n, sizes[0])
        dropout : float
            The probability of dropping a hidden unit, from 0 to 0.99.
        rng : np.random.Generator, optional
            Samples the dropout masks.

        Returns
        -------
        ForwardPass

        Raises
        ------
        InputError
            If `dropout` is out of range, or is positive with no `rng`.
        """
        if dropout:
            validate_number("dropout", dropout, maximum=MAX_DROPOUT)
            if rng is None:
                raise InputError("`dropout` needs `rng`, a np.random.Generator, to choose the units")
        dtype = self.parameters.dtype
        values = inputs.astype(dtype, copy=False)
        layer_inputs, activation_inputs, dropout_masks = [values], [], []
        for layer in self.layers[:-1]:
            activation_inputs.append(layer.forward(values))
            values = self.activation.forward(activation_inputs[-1]).astype(dtype, copy=False)
            if dropout and rng:
                dropout_masks.append(np.greater_equal(rng.random(values.shape, dtype=np.float32), dropout))
                values = drop_units(values, dropout_masks[-1], dropout)
            layer_inputs.append(values)
        return ForwardPass(layer_inputs, self.layers[-1].forward(values), dropout, activation_inputs, dropout_masks)

    def backward(self, forward: ForwardPass, grad: Logits, hidden_grads: Mapping[int, Array] | None = None) -> Array:
        """Backpropagate the gradients of a loss to the parameters.

        Parameters
        ----------
        forward : ForwardPass
        grad : array of shape (n, C)
            dL/dlogits.
        hidden_grads : mapping of int to array, optional
            For each index i whose `forward.hidden[i]` the loss reads directly, its partial derivative for that array.

        Returns
        -------
        array of shape (parameter_count,)
            The buffer `gradient`, which the next call overwrites.
        """
        if len(forward.activation_inputs) != len(self.layers) - 1:
            raise InputError("`forward` lacks `activation_inputs`; pass `activation` instead of overriding forward")
        direct_grads = validate_hidden_grads(hidden_grads, forward.hidden) if hidden_grads else {}
        for index in reversed(range(len(self.layers))):
            grad = grad.astype(self.parameters.dtype, copy=False)
            self.layers[index].parameter_grad(forward.inputs[index], grad, out=self.layer_grads[index])
            if index > 0:  # the first layer's inputs are data, and need no gradient
                grad = self.layers[index].input_grad(grad)
                if index - 1 in direct_grads:
                    grad += direct_grads[index - 1]
                if forward.dropout:
                    grad = drop_units(grad, forward.dropout_masks[index - 1], forward.dropout)
                grad = self.activation.backward(forward.activation_inputs[index - 1], grad)
        return self.gradient

    def logits(self, inputs: Array) -> Logits:
        """Return the logits, shape (n, C), of `inputs`, shape (n, sizes[0]), without keeping activations."""
        return np.concatenate([self.forward(batch).logits for batch in _split_into_batches(inputs)])

    def compute_hidden(self, inputs: Array, index: int) -> Array:
        """Return the output of hidden layer `index` for `inputs`, without keeping those of the other layers."""
        return np.concatenate([self.forward(batch).hidden[index] for batch in _split_into_batches(inputs)])

    @property
    def is_relu(self) -> bool:
        """Whether this is exactly a `Network` with `ReLU`, so that its sizes and parameters describe it fully."""
        return type(self) is Network and type(self.activation) is ReLU

    def copy(self) -> Network:
        """Return a network with a copy of the parameter buffer."""
        return deepcopy(self)

    def with_parameters(self, parameters: Array) -> Network:
        """Return a network of the same class and activation on the buffer `parameters`, with its own `gradient`."""
        network = copy(self)
        network._set_parameters(parameters)
        return network

    def __getstate__(self) -> dict[str, Any]:
        """Omit the views from pickles and copies, in which they would become independent arrays."""
        return {name: value for name, value in vars(self).items() if name not in ("gradient", "layers", "layer_grads")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._set_parameters(self.parameters)

    def _set_parameters(self, parameters: Array) -> None:
        self.parameters = parameters
        self.gradient = np.zeros_like(parameters)
        self.layers = split_into_layers(self.parameters, self.sizes)
        self.layer_grads = split_into_layers(self.gradient, self.sizes)


def validate_hidden_grads(hidden_grads: Mapping[int, Array], hidden: Sequence[Array]) -> dict[int, Array]:
    """Return `hidden_grads` by non-negative index, or raise `InputError` unless each is shaped as its `hidden`."""
    result: dict[int, Array] = {}
    for index, grad in hidden_grads.items():
        if index not in range(-len(hidden), len(hidden)) or np.shape(grad) != hidden[index].shape:
            shapes = [values.shape for values in hidden]
            raise InputError(
                f"`hidden_grads[{index!r}]` has shape {np.shape(grad)}, but the hidden layers have {shapes}"
            )
        result[index % len(hidden)] = result.get(index % len(hidden), 0) + grad
    return result


def _split_into_batches(inputs: Array) -> list[Array]:
    starts = range(0, max(len(inputs), 1), INFERENCE_BATCH_SIZE)
    return [inputs[start : start + INFERENCE_BATCH_SIZE] for start in starts]
