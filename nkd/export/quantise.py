"""Post-training quantisation to 8-bit weights, and the bit-exact NumPy reference of the `c-int8` export.

Each input and each unit has its own step size (per-channel scaling), chosen so that every row and every column of a
weight matrix uses the full 8-bit range. A real value is its integer level times its step.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd._utils.errors import InputError
from nkd.model import Encoder, Student
from nkd.model.activation_statistics import SATURATION_HEADROOM
from nkd.nn import Dense

MAX_WEIGHT = 127  # fits an int8_t
MAX_INPUT_LEVEL = 2**14  # keeps a ramp's fill within an int16_t
MAX_ACTIVATION = 2**15 - 1  # a hidden unit's maximum after its shift
SUM_OVERFLOW = 2**31  # the smallest value that overflows an int32_t
MAX_WEIGHTED_SUM = 2**30  # reserves half of the range for the bias
MAX_BIAS = 2**29
MAX_SCORE_SCALE = 2**30
MAX_SHIFT = 30
MAX_ROW_NORM_RATIO = 64  # row norms are floored at the maximum norm divided by this
EPSILON = 1e-30  # prevents division by 0

ROUNDING_PASSES = 3
ROUNDING_DAMPING = 0.02  # a fraction of the mean energy; covers variance outside the principal components

GAIN_BITS = 16  # the fractional bits of a ramp's gain
WIDTH_BITS = 15  # keeps a ramp's width within a uint16_t
POSITION_BITS = 29  # keeps both ends of a ramp well below MAX_FIXED_POINT
MAX_FIXED_POINT = 2**30 - 1  # the saturation value
MAX_EXPONENT = 120  # fits an int8_t


class IntegerRamps(NamedTuple):
    """The piecewise-linear encoding in fixed point. Each field has shape (ramp_count,).

    With q = trunc(x · 2^exponent), an input is (clip(q - low, 0, width) · gain + 2¹⁵) >> 16, or `fill` if x is NaN.
    """

    exponent: Array
    low: Array
    width: Array
    gain: Array
    fill: Array

    def __call__(self, raw_values: Array) -> Array:
        """Return the integer inputs for `raw_values`, with shape (row_count, ramp_count)."""
        position = _to_fixed_point(np.nan_to_num(raw_values), self.exponent)
        offset = (position - self.low).clip(0, self.width)
        rounding_term = 2 ** (GAIN_BITS - 1)  # makes the shift round to nearest
        inputs = (offset * self.gain + rounding_term) >> GAIN_BITS
        return np.where(np.isnan(raw_values), self.fill, inputs)


class IntegerLayer(NamedTuple):
    """A quantised dense layer: sums = inputs @ weights + bias."""

    weights: Array
    bias: Array
    shift: Array
    max_activation: int

    def compute_activations(self, sums: Array) -> Array:
        """Return min(relu(sums) >> shift, max_activation), the input of the next layer."""
        return np.asarray(np.minimum(sums.clip(0) >> self.shift, self.max_activation))


class QuantisedStudent(NamedTuple):
    """A student with 8-bit weights and integer arithmetic, as `quantise` returns it.

    Attributes
    ----------
    encoder : Encoder
        The float student's encoder.
    ramps : IntegerRamps
        The encoder's ramps in fixed point.
    input_levels : array of shape (input_count,)
        The integer that represents 1.0 for each input.
    layers : list of IntegerLayer
        The last layer's sums are the attack classes' margins times `scale`.
    scale : int
        The ratio of an integer score to the float score.
    """

    encoder: Encoder
    ramps: IntegerRamps
    input_levels: Array
    layers: list[IntegerLayer]
    scale: int

    @np.errstate(over="ignore", invalid="ignore")
    def compute_logits(self, table: Any) -> Logits:
        """Return the integer logits that the `c-int8` export computes.

        Parameters
        ----------
        table : DataFrame or mapping of columns
            Raw rows with the encoder's columns.

        Returns
        -------
        array of shape (row_count, class_count)
            Column 0, the normal class, is 0.
        """
        first_layer = self.layers[0]
        ramp_weights = first_layer.weights[: len(self.ramps.low)]
        lookups = [self._build_category_lookup(inputs) for inputs in self.encoder.category_slices]
        blocks = []
        for values, codes in self.encoder.iterate_blocks(table):
            raw_values = values[self.encoder.ramps.column].T
            sums = _multiply_integer_matrices(self.ramps(raw_values), ramp_weights) + first_layer.bias
            for rows, code in zip(lookups, codes, strict=True):
                sums += rows[code]
            for previous, layer in pairwise(self.layers):
                sums = _multiply_integer_matrices(previous.compute_activations(sums), layer.weights) + layer.bias
            blocks.append(sums)
        margins = np.concatenate(blocks)
        return np.insert(margins, 0, values=0, axis=1)

    def _build_category_lookup(self, inputs: slice) -> Array:
        """Return the first-layer contribution of each code of the column at `inputs`. Code 0, unknown, adds 0."""
        first_layer = self.layers[0]
        known_rows = first_layer.weights[inputs] * self.input_levels[inputs, None]
        return np.vstack([np.zeros_like(first_layer.bias), known_rows])


class _InputQuantisation(NamedTuple):
    """The step size and the maximum integer level of each input of a layer."""

    step: Array
    max_level: Array


def quantise(student: Student) -> QuantisedStudent:
    """Quantise a student to 8-bit weights, such that no input can overflow a 32-bit sum.

    Parameters
    ----------
    student : Student
        The float student, such as `Detector.student_`. Its activation statistics set the step sizes.

    Returns
    -------
    QuantisedStudent

    Raises
    ------
    InputError
        If the scores or the layers' sums cannot fit 32-bit integers.

    Examples
    --------
    >>> import nkd
    >>> quantised = quantise(nkd.load().student_)
    >>> all(np.abs(layer.weights).max() <= 127 for layer in quantised.layers)
    True
    """
    float_layers = [Dense(layer.weights.astype(np.float64), layer.bias.astype(np.float64)) for layer in student.layers]
    layer_ends = np.cumsum(student.network.sizes[:-1])
    maxima = np.split(student.activation_statistics.maxima, layer_ends)  # both are per layer input
    components = np.split(student.activation_statistics.components, layer_ends, axis=1)

    levels = _compute_input_levels(float_layers[0].weights)
    inputs = _InputQuantisation(step=1 / levels, max_level=levels)
    layers = []
    last_index = len(float_layers) - 1
    for index in range(last_index):
        layer, inputs = _quantise_hidden_layer(
            float_layers[index], inputs, components[index], maxima[index + 1], float_layers[index + 1].weights
        )
        layers.append(layer)
    last_layer, scale = _quantise_output_layer(float_layers[last_index], inputs, components[last_index])
    return QuantisedStudent(
        student.encoder, _quantise_ramps(student.encoder, levels), levels, [*layers, last_layer], scale
    )


def _compute_input_levels(weights: Array) -> Array:
    """Return each input's maximum level, proportional to its row norm in `weights`, to equalise the rows' ranges."""
    row_norms = _compute_row_norms(weights)
    level_limit = _compute_max_level(len(row_norms), MAX_INPUT_LEVEL)
    return np.asarray(np.ceil(level_limit * row_norms / row_norms.max()), np.int64)


def _quantise_hidden_layer(
    layer: Dense, inputs: _InputQuantisation, components: Array, output_maxima: Array, next_weights: Array
) -> tuple[IntegerLayer, _InputQuantisation]:
    """Return the quantised `layer`, and the quantisation of the next layer's inputs."""
    sum_step = _compute_min_sum_step(layer, inputs)
    integer_layer = _quantise_dense(layer, inputs, components, sum_step)
    unit_count = len(layer.bias)
    level_limit = _compute_max_level(unit_count, MAX_ACTIVATION)

    # A unit with low activations in training may still reach the layer's maximum activation.
    with_headroom = SATURATION_HEADROOM * np.maximum(output_maxima, output_maxima.max() / SATURATION_HEADROOM)
    max_output = np.minimum(_compute_sum_bounds(integer_layer, inputs) * sum_step, with_headroom)

    # As for the first layer's inputs, a unit with larger weights in the next layer gets a finer step.
    row_norms = _compute_row_norms(next_weights)
    target_step = np.maximum((row_norms * max_output).max() / level_limit / row_norms, sum_step)
    shift = np.ceil(np.log2(target_step / sum_step)).clip(0, MAX_SHIFT).astype(np.int64)
    outputs = _InputQuantisation(step=sum_step * 2.0**shift, max_level=np.full(unit_count, level_limit))
    max_increment = SUM_OVERFLOW - 1 - _compute_sum_bounds(integer_layer, inputs)
    rounding_term = np.minimum(2**shift // 2, max_increment)  # makes the shift round to nearest
    return IntegerLayer(integer_layer.weights, integer_layer.bias + rounding_term, shift, level_limit), outputs


def _quantise_output_layer(layer: Dense, inputs: _InputQuantisation, components: Array) -> tuple[IntegerLayer, int]:
    """Return the quantised `layer` and the score scale. All classes share one step, so their sums are comparable."""
    scale = int(min(1 / _compute_min_sum_step(layer, inputs).max(), MAX_SCORE_SCALE))
    if scale < 1:
        raise InputError("this model's scores are too large for 32-bit integers; export it as c instead")
    unit_count = len(layer.bias)
    integer_layer = _quantise_dense(layer, inputs, components, sum_step=np.full(unit_count, 1 / scale))
    return IntegerLayer(
        integer_layer.weights, integer_layer.bias, shift=np.zeros(unit_count, np.int64), max_activation=0
    ), scale


def _compute_min_sum_step(layer: Dense, inputs: _InputQuantisation) -> Array:
    """Return, for each unit's sum, the smallest step at which its weights and its bias fit their integers."""
    weight_step = np.abs(layer.weights * inputs.step[:, None]).max(axis=0) / MAX_WEIGHT
    bias_step = np.abs(layer.bias) / MAX_BIAS
    return np.asarray(np.maximum(weight_step, bias_step).clip(min=EPSILON))


def _quantise_dense(layer: Dense, inputs: _InputQuantisation, components: Array, sum_step: Array) -> Dense:
    """Return the integer weights and bias that map the levels of `inputs` to sums in units of `sum_step`."""
    weights = _round_with_error_feedback(layer.weights * inputs.step[:, None] / sum_step, components / inputs.step)
    bias = np.rint(layer.bias / sum_step).astype(np.int64)
    integer_layer = Dense(weights, bias)
    if _compute_sum_bounds(integer_layer, inputs).max() >= SUM_OVERFLOW:
        raise InputError("this model's layers are too wide for 32-bit sums; export it as c instead")
    return integer_layer


def _compute_sum_bounds(integer_layer: Dense, inputs: _InputQuantisation) -> Array:
    """Return an upper bound on the magnitude of each unit's sum, over all inputs."""
    return np.asarray(inputs.max_level @ np.abs(integer_layer.weights) + np.abs(integer_layer.bias))


def _round_with_error_feedback(weights: Array, components: Array) -> Array:
    """Round `weights` by coordinate descent on the error of the units' sums, instead of to the nearest integer.

    `components` are the principal components of the training inputs. Each row, in descending order of input energy,
    takes the integers that minimise the error along them, given the other rows.
    """
    energy = np.square(components).sum(axis=0)
    damping = max(ROUNDING_DAMPING * energy.mean(), EPSILON)
    row_order = np.argsort(-energy, kind="stable")
    result = weights.copy()
    error = np.zeros((len(components), weights.shape[1]))  # the error of each unit's sum along each component
    for _ in range(ROUNDING_PASSES):
        for row in row_order:
            error -= np.outer(components[:, row], result[row] - weights[row])  # removes this row's contribution
            correction = components[:, row] @ error / (energy[row] + damping)
            result[row] = np.rint(weights[row] - correction).clip(-MAX_WEIGHT, MAX_WEIGHT)
            error += np.outer(components[:, row], result[row] - weights[row])
    return result.astype(np.int64)


def _quantise_ramps(encoder: Encoder, levels: Array) -> IntegerRamps:
    """Convert each ramp to fixed point, at the highest precision that its width and its distance from 0 allow."""
    ramps = encoder.ramps
    low = ramps.low.astype(np.float64)
    real_width = 1 / ramps.scale.astype(np.float64)
    ramp_levels = levels[: len(low)]

    width_exponent = WIDTH_BITS - _count_integer_bits(real_width)
    position_exponent = POSITION_BITS - _count_integer_bits(np.abs(low) + real_width)
    exponent = np.minimum(width_exponent, position_exponent).clip(-MAX_EXPONENT, MAX_EXPONENT)
    width = np.rint(np.ldexp(real_width, exponent)).clip(1, 2**WIDTH_BITS).astype(np.int64)
    gain = np.rint(ramp_levels * 2**GAIN_BITS / width).astype(np.int64)
    fill = np.rint(ramps.fill.astype(np.float64) * ramp_levels).astype(np.int64)
    return IntegerRamps(exponent, _to_fixed_point(low, exponent), width, gain, fill)


def _count_integer_bits(values: Array) -> Array:
    """Return the smallest e for which each of `values` is below 2^e."""
    _, exponent = np.frexp(values)
    return np.asarray(exponent)


def _to_fixed_point(values: Array, exponent: Array) -> Array:
    return np.ldexp(values.astype(np.float64), exponent).clip(-MAX_FIXED_POINT, MAX_FIXED_POINT).astype(np.int64)


def _multiply_integer_matrices(inputs: Array, weights: Array) -> Array:
    """Multiply integer matrices in float64, which is faster, and exact because every sum is below 2³¹."""
    return np.asarray(inputs @ weights.astype(np.float64), np.int64)


def _compute_row_norms(weights: Array) -> Array:
    """Return the max norm of each row of `weights`, floored at the maximum divided by MAX_ROW_NORM_RATIO."""
    row_norms = np.abs(weights).max(axis=1)
    min_norm = max(row_norms.max() / MAX_ROW_NORM_RATIO, EPSILON)
    return np.asarray(np.maximum(row_norms, min_norm))


def _compute_max_level(input_count: int, upper_bound: int) -> int:
    """Return the maximum level, up to `upper_bound`, at which `input_count` inputs stay within MAX_WEIGHTED_SUM."""
    return min(upper_bound, MAX_WEIGHTED_SUM // (MAX_WEIGHT * input_count))
