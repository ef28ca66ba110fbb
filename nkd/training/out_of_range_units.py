"""Encode an `OutOfRangeDetector` as units of a student's network, and decode it.

The weights are constructed, because training could not guarantee the alarms.

The last unit of the first layer counts violations: each categorical column with no allowed category, and each numeric
column outside its intervals. No column's term is negative, so none can cancel another. If there are shared ramps, two
more units precede it, for a sum of deviations that is too high and too low. The last unit of each later layer passes
their output to the score.
"""

from collections.abc import Sequence

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError
from nkd.model import ActivationStatistics, CategoryMap, Encoder, Ramps, Student
from nkd.model.activation_statistics import SATURATION_HEADROOM
from nkd.nn import Dense, Network, parameter_count
from nkd.table import Columns
from nkd.training.allowed_numbers import AllowedNumbers, Edge, TrapezoidInterval
from nkd.training.out_of_range import MAX_TRAINING_DEVIATION, OutOfRangeDetector

MAX_FIRST_UNITS = 3  # sum too high, sum too low, violation count
# A shared ramp spans deviations from -1 to 3, so a saturated high value outweighs a saturated low one.
SHARED_CENTRE = 0.25  # its output at deviation 0, and its slope
ALARM_DEVIATION = 0.45  # the sum at which a unit activates: above MAX_ALLOWED_DEVIATION by the 8-bit rounding error
MIN_ACTIVATION = SHARED_CENTRE * (1 - MAX_TRAINING_DEVIATION - ALARM_DEVIATION)  # for one violation, before the gain
VIOLATION_WEIGHT = 2 * MIN_ACTIVATION  # the count's unit activates at ½
MIN_SCORE_INCREASE = 800.0  # for any violation; the trained units' score lies within ±200
OUT_OF_RANGE_SCORE = MIN_SCORE_INCREASE / 2  # before thresholding, only out-of-range rows score above this


def get_trainable_sizes(hidden: tuple[int, ...]) -> tuple[int, ...]:
    """Return the `hidden` layer sizes without the units reserved for the detector; at least 1 each."""
    first, *later = hidden
    return (max(first - MAX_FIRST_UNITS, 1), *(max(size - 1, 1) for size in later))


def get_sizes_with_range_units(detector: OutOfRangeDetector, trainable_sizes: Sequence[int]) -> tuple[int, ...]:
    """Return the sizes of the hidden layers with the units of `detector`."""
    first, *later = trainable_sizes
    return (first + (MAX_FIRST_UNITS if detector.shared_columns else 1), *(size + 1 for size in later))


def compute_gain(layer_count: int) -> float:
    """Return the factor of the detector's weights. It is equal in all layers, which minimises the largest weight."""
    return float((MIN_SCORE_INCREASE / MIN_ACTIVATION) ** (1 / layer_count))


def attach_range_detector(
    detector: OutOfRangeDetector, encoder: Encoder, network: Network, classes: Sequence[str], sample: Columns
) -> Student:
    """Return a student with the ramps and units of `detector` added. `encoder` must include its categories.

    `sample` holds rows that `network` was trained on, from which quantisation gets each unit's range.
    """
    numeric_columns = list(dict.fromkeys([*encoder.numeric_columns, *detector.allowed_numbers]))
    ramps, signs = _build_ramps(detector, numeric_columns)
    extended_encoder = Encoder(numeric_columns, encoder.ramps.concatenate_ramps(ramps), encoder.category_maps)
    ramp_indices = len(encoder.ramps.column) + np.arange(len(signs))
    _, *hidden, class_count = network.sizes
    sizes = (extended_encoder.input_count, *get_sizes_with_range_units(detector, hidden), class_count)
    extended_network = Network(sizes, np.zeros(parameter_count(sizes), np.float32))

    trained_inputs = [np.delete(np.arange(sizes[0]), ramp_indices), *map(np.arange, hidden)]
    for source, target, inputs in zip(network.layers, extended_network.layers, trained_inputs, strict=True):
        target.weights[inputs, : len(source.bias)] = source.weights
        target.bias[: len(source.bias)] = source.bias

    gain = compute_gain(len(extended_network.layers))
    units = _build_first_units(detector, extended_encoder, ramp_indices, signs)
    unit_count = sizes[1] - hidden[0]
    extended_network.layers[0].weights[:, -unit_count:] = gain * units.weights[:, -unit_count:]
    extended_network.layers[0].bias[-unit_count:] = gain * units.bias[-unit_count:]
    for layer, size in zip(extended_network.layers[1:], hidden, strict=True):
        layer.weights[size:, -1] = gain

    # The detector's units saturate soon after one violation. A larger range would coarsen the 8-bit score.
    statistics = ActivationStatistics.from_network(extended_network, extended_encoder.encode(sample))
    maxima = np.split(statistics.maxima, np.cumsum(sizes[:-2]))[1:]
    for depth, (layer_maxima, size) in enumerate(zip(maxima, hidden, strict=True), 1):
        layer_maxima[size:] = 2 * MIN_ACTIVATION * gain**depth / SATURATION_HEADROOM
    return Student(extended_encoder, extended_network, classes, statistics)


def detach_range_detector(student: Student) -> Student:
    """Return `student` without the detector's ramps and units. Its `activation_statistics` are not updated."""
    unit_count = _count_first_units(student)
    is_kept: Array = np.asarray(~student.network.layers[0].weights[:, -unit_count:].any(axis=1))
    is_kept[len(student.encoder.ramps.column) :] = True  # the trained units read the categories too
    _, first, *later, class_count = student.network.sizes
    sizes = (int(is_kept.sum()), first - unit_count, *(size - 1 for size in later), class_count)
    network = Network(sizes, np.zeros(parameter_count(sizes), np.float32))
    trained_inputs = [np.flatnonzero(is_kept), *map(np.arange, sizes[1:-1])]
    for source, target, inputs in zip(student.network.layers, network.layers, trained_inputs, strict=True):
        target.weights[:] = source.weights[inputs, : len(target.bias)]
        target.bias[:] = source.bias[: len(target.bias)]
    return Student(student.encoder.select_inputs(is_kept), network, student.classes, student.activation_statistics)


def read_range_detector(student: Student) -> OutOfRangeDetector:
    """Return the detector that `attach_range_detector` added to `student`."""
    encoder, ramps = student.encoder, student.encoder.ramps
    unit_count = _count_first_units(student)
    weights, bias = student.network.layers[0]
    allowed_numbers, shared_columns = {}, []
    for column_index, name in enumerate(encoder.numeric_columns):
        indices = np.flatnonzero((ramps.column == column_index) & weights[: len(ramps.low), -unit_count:].any(axis=1))
        if not indices.size or name in encoder.host_columns:
            continue
        lows, widths = ramps.low[indices].tolist(), (1 / ramps.scale[indices].astype(np.float64)).tolist()
        signs, fill = np.sign(weights[indices, -1]).astype(int).tolist(), float(ramps.fill[indices[0]])
        if any(signs):
            edges = [Edge(low, low + width, sign) for low, width, sign in zip(lows, widths, signs, strict=True)]
            allowed_numbers[name] = AllowedNumbers.from_edges(edges, allows_missing=fill == (signs[0] < 0))
        else:
            # The two biases are symmetric about the sum at deviation 0. In older files each ramp gives ½ there.
            radius = widths[0] * float((bias[-2] - bias[-3]) / (2 * weights[:, -3].sum()))
            allowed_numbers[name] = AllowedNumbers(
                (TrapezoidInterval.from_centre(lows[0] + radius, radius),), 0 < fill < 1
            )
            shared_columns.append(name)
    allowed_categories = {}
    for category_map, inputs in zip(encoder.category_maps, encoder.category_slices, strict=True):
        if values := [value for value, weight in zip(category_map.values, weights[inputs, -1], strict=True) if weight]:
            allowed_categories[category_map.name] = CategoryMap(category_map.name, values, category_map.match_case)
    return OutOfRangeDetector(allowed_numbers, allowed_categories, tuple(shared_columns))


def _count_first_units(student: Student) -> int:
    """Return the number of detector units in the first layer: those that feed only the next layer's last unit."""
    outgoing = student.network.layers[1].weights
    is_detector_unit = (outgoing == outgoing[-1]).all(axis=1) & (outgoing[:, -1] > 0) & ~outgoing[:, :-1].any(axis=1)
    unit_count = int(is_detector_unit.sum())
    _, first, *later, _ = student.network.sizes
    if unit_count not in (1, MAX_FIRST_UNITS) or unit_count == first or 1 in later:
        raise InputError("the model file declares an out-of-range detector, but its weights have none; train again")
    return unit_count


def _build_ramps(detector: OutOfRangeDetector, numeric_columns: list[str]) -> tuple[Ramps, Array]:
    """Return the detector's ramps over `numeric_columns`, and each one's sign as an edge, or 0 if it is shared."""
    rows = []
    for name, allowed in detector.allowed_numbers.items():
        if name in detector.shared_columns:
            low, _, _, high = allowed.intervals[0]
            edges = [Edge(low, low + (high - low) / (2 * SHARED_CENTRE), 0)]
            fill = SHARED_CENTRE if allowed.allows_missing else 1.0
        else:  # a missing value counts as below all edges, or as between the first two
            edges = allowed.get_edges()
            fill = float(allowed.allows_missing == (edges[0].sign < 0))
        rows += [(numeric_columns.index(name), *edge, 0.0 if index else fill) for index, edge in enumerate(edges)]
    column, lows, highs, signs, fills = np.array(rows).reshape(-1, 5).T
    return Ramps(column, lows, 1 / (highs - lows), fills), signs


def _build_first_units(detector: OutOfRangeDetector, encoder: Encoder, ramp_indices: Array, signs: Array) -> Dense:
    """Return all MAX_FIRST_UNITS units. None activates on allowed values; a violation gives MIN_ACTIVATION or more."""
    weights = np.zeros((encoder.input_count, MAX_FIRST_UNITS))
    weights[ramp_indices[signs == 0], :2] = 1, -1
    weights[ramp_indices, 2] = signs
    for category_map, inputs in zip(encoder.category_maps, encoder.category_slices, strict=True):
        if category_map.name in detector.allowed_categories:
            weights[inputs, 2] = -1.0 * np.isin(
                category_map.values, detector.allowed_categories[category_map.name].values
            )

    unshared = [allowed for name, allowed in detector.allowed_numbers.items() if name not in detector.shared_columns]
    violations_at_zero_input = len(detector.allowed_categories) + sum(
        allowed.get_edges()[0].sign < 0 for allowed in unshared
    )
    centre, margin = SHARED_CENTRE * len(detector.shared_columns), SHARED_CENTRE * ALARM_DEVIATION
    bias = np.array([-centre - margin, centre - margin, violations_at_zero_input - 0.5])
    scale = np.array([1, 1, VIOLATION_WEIGHT])  # in 8 bits, a larger weight would coarsen a category's other weights
    return Dense(scale * weights, scale * bias)
