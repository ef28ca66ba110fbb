"""Encode limits on host features as ramps and units of a student's network, and decode them.

The weights are constructed, as in `out_of_range_units`. Each feature has one ramp, from its limit to the next integer,
so a value that is missing or within the limit leaves the score unchanged. The ramps feed the last unit of the first
layer: the out-of-range detector's violation count if there is one, and otherwise a dedicated unit with no bias.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError
from nkd.features import HOST_FEATURE_NAMES
from nkd.model import ActivationStatistics, Encoder, Ramps, Student
from nkd.model.activation_statistics import SATURATION_HEADROOM
from nkd.nn import Network, parameter_count
from nkd.table import Columns
from nkd.training.out_of_range_units import VIOLATION_WEIGHT, compute_gain

HostLimits: TypeAlias = Mapping[str, float]  # by host feature, the highest value that raises no alarm

SCORE_HEADROOM = 4  # a dedicated unit adds this multiple of the largest magnitude of a per-flow score
MIN_SCORE_MAGNITUDE = 10.0


def get_sizes_without_host_unit(hidden: Sequence[int]) -> tuple[int, ...]:
    """Return the `hidden` layer sizes without the dedicated unit of each layer; at least 1 each."""
    return tuple(max(size - 1, 1) for size in hidden)


def attach_host_limits(student: Student, limits: HostLimits, has_range_detector: bool, sample: Columns) -> Student:
    """Return the per-flow `student` with inputs that raise an alarm when a host feature exceeds its entry in `limits`.

    The scores of the rows in `sample` set the weights of a dedicated unit.
    """
    if not limits:
        return student
    encoder, (input_count, *hidden, class_count) = student.encoder, student.network.sizes
    count = len(limits)
    ramps = Ramps(
        len(encoder.numeric_columns) + np.arange(count), np.array([*limits.values()]), np.ones(count), np.zeros(count)
    )
    extended = Encoder(
        [*encoder.numeric_columns, *limits], encoder.ramps.concatenate_ramps(ramps), encoder.category_maps
    )
    is_host_input = _mark_host_inputs(extended)
    sizes = (input_count + count, *(size + (not has_range_detector) for size in hidden), class_count)
    network = Network(sizes, np.zeros(parameter_count(sizes), np.float32))
    flow_inputs = _list_flow_inputs(is_host_input, hidden)
    for source, target, inputs in zip(student.network.layers, network.layers, flow_inputs, strict=True):
        target.weights[inputs, : len(source.bias)] = source.weights
        target.bias[: len(source.bias)] = source.bias

    maxima = np.zeros(sum(sizes[:-1]), np.float32)
    maxima[np.flatnonzero(is_host_input)] = 1
    if has_range_detector:
        network.layers[0].weights[is_host_input, -1] = compute_gain(len(network.layers)) * VIOLATION_WEIGHT
    else:
        magnitude = max(float(np.abs(student.score_rows(sample)).max(initial=0)), MIN_SCORE_MAGNITUDE)
        gain = (SCORE_HEADROOM * magnitude) ** (1 / len(network.layers))
        network.layers[0].weights[is_host_input, -1] = gain
        for layer in network.layers[1:-1]:
            layer.weights[-1, -1] = gain
        network.layers[-1].weights[-1, 0] = -gain  # lowering the normal logit keeps the order of the attack classes
        maxima[np.cumsum(sizes[:-1])[1:] - 1] = gain ** np.arange(1, len(hidden) + 1) / SATURATION_HEADROOM
    indices = _get_statistics_indices(flow_inputs, sizes)
    components = np.zeros((len(student.activation_statistics.components), len(maxima)), np.float32)
    maxima[indices], components[:, indices] = student.activation_statistics
    return Student(extended, network, student.classes, ActivationStatistics(maxima, components))


def detach_host_limits(student: Student) -> Student:
    """Return the per-flow student to which `attach_host_limits` added inputs, or `student` if it has none."""
    encoder, (_, *hidden, class_count) = student.encoder, student.network.sizes
    if not encoder.host_columns:
        return student
    is_host_input = _mark_host_inputs(encoder)
    _validate_host_inputs(student, is_host_input)
    if student.network.layers[0].bias[-1] == 0:
        hidden = [size - 1 for size in hidden]
    flow_inputs = _list_flow_inputs(is_host_input, hidden)
    sizes = (len(flow_inputs[0]), *hidden, class_count)
    network = Network(sizes, np.zeros(parameter_count(sizes), np.float32))
    for source, target, inputs in zip(student.network.layers, network.layers, flow_inputs, strict=True):
        target.weights[:] = source.weights[inputs, : len(target.bias)]
        target.bias[:] = source.bias[: len(target.bias)]
    flow_encoder = Encoder(
        encoder.numeric_columns[: -len(encoder.host_columns)],
        encoder.select_inputs(~is_host_input).ramps,
        encoder.category_maps,
    )
    indices = _get_statistics_indices(flow_inputs, student.network.sizes)
    maxima, components = student.activation_statistics
    return Student(
        flow_encoder, network, student.classes, ActivationStatistics(maxima[indices], components[:, indices])
    )


def replace_host_limits(student: Student, limits: HostLimits) -> Student:
    """Return `student` with new values of the `limits` that it already has."""
    encoder = student.encoder
    low = encoder.ramps.low.copy()
    low[_mark_host_inputs(encoder)[: len(low)]] = [limits[name] for name in encoder.host_columns]
    new_encoder = Encoder(encoder.numeric_columns, encoder.ramps._replace(low=low), encoder.category_maps)
    return Student(new_encoder, student.network, student.classes, student.activation_statistics)


def read_host_limits(encoder: Encoder) -> dict[str, float]:
    """Return the limits that `attach_host_limits` added to `encoder`."""
    names = (encoder.numeric_columns[index] for index in encoder.ramps.column)
    return {
        name: low for name, low in zip(names, encoder.ramps.low.tolist(), strict=True) if name in HOST_FEATURE_NAMES
    }


def _validate_host_inputs(student: Student, is_host_input: Array) -> None:
    """Raise `InputError` unless the host features are the last numeric columns, each with a ramp to the last unit."""
    encoder, count = student.encoder, len(student.encoder.host_columns)
    input_names = [encoder.columns[index] for index in encoder.input_column_indices[is_host_input]]
    weights = student.network.layers[0].weights[is_host_input]
    if tuple(input_names) != encoder.numeric_columns[-count:] or weights[:, :-1].any():
        raise InputError("the model reads host features, but its weights hold no limits for them; train again")


def _mark_host_inputs(encoder: Encoder) -> Array:
    """Return a boolean mask of the inputs of `encoder` that read a host feature."""
    return np.asarray(np.isin(encoder.columns, encoder.host_columns)[encoder.input_column_indices])


def _list_flow_inputs(is_host_input: Array, flow_hidden_sizes: Sequence[int]) -> list[Array]:
    """Return, for each layer of the extended network, the indices of the inputs that the per-flow network has too."""
    return [np.flatnonzero(~is_host_input), *map(np.arange, flow_hidden_sizes)]


def _get_statistics_indices(flow_inputs: Sequence[Array], sizes: Sequence[int]) -> Array:
    """Return the columns of `flow_inputs` in the activation statistics of a network with layer `sizes`."""
    offsets = np.cumsum([0, *sizes[:-2]])
    return np.concatenate([offset + inputs for offset, inputs in zip(offsets, flow_inputs, strict=True)])
