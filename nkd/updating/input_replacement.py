"""Add inputs for new categories and ranges by forward selection, and prune the least salient inputs to make room."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError
from nkd.model import CategoryMap, Encoder, Ramps
from nkd.model.encoder import MAX_CATEGORIES, get_finite_values
from nkd.model.quantiles import compute_distinct_quantiles
from nkd.nn import Network, parameter_count
from nkd.table import Columns, Text
from nkd.training.forward_selection import ForwardSelection

KNOT_COUNT = 8  # new knots per column from all rows, and as many from the rows with a large residual
MIN_SCORE_CHANGE = 1.0  # a residual above this, in squashed score, is large
MAX_CANDIDATES = 1000  # kept by screening, as the covariance matrix grows with the square of their number
RIDGE = 1e-4  # added to each variance, so that a nearly constant input has no gain
EPSILON = 1e-16  # avoids 0 / 0 in the gain of an input that is already selected
MIN_GAIN = 0.005  # the variance of the residuals that a new input must explain
PRIOR_VARIANCE = 0.003  # added to an old input's variance, to allow for rare rows that the sample lacks


class InputBudget(NamedTuple):
    """The constraints on a student's inputs."""

    max_inputs: int
    max_new_inputs: int
    required_categories: Mapping[str, Sequence[str]]  # by column; added if absent, and never pruned
    range_checked_columns: Collection[str]  # may lose every input, as the out-of-range detector also reads them


def replace_inputs(
    encoder: Encoder, network: Network, rows: Columns, residuals: Array, budget: InputBudget
) -> tuple[Encoder, Network]:
    """Return `encoder` and `network` with new inputs, whose weights are 0, and with others pruned to fit `budget`.

    `residuals` holds the target change in score for each of `rows`. Every column keeps an input, so the student reads
    the same columns as before.
    """
    extended = _add_candidate_inputs(encoder, rows, residuals, budget.required_categories)
    inputs = extended.encode(rows)
    column_indices = extended.input_column_indices
    is_old, is_required = _find_old_and_required_inputs(extended, encoder, budget.required_categories)

    first_layer = network.layers[0]
    weights = np.zeros((extended.input_count, len(first_layer.bias)), np.float32)
    weights[is_old] = first_layer.weights
    is_fixed = is_old | is_required
    is_considered = is_fixed | _screen_candidates(inputs, residuals)
    gains = np.zeros(extended.input_count)
    gains[is_considered] = _select_new_inputs(
        inputs[:, is_considered], is_fixed[is_considered], residuals, budget.max_new_inputs
    )
    is_new = gains > 0

    saliency = np.square(weights).sum(axis=1) * (inputs.var(axis=0) + PRIOR_VARIANCE)
    pruning_order = [
        *np.flatnonzero(is_old)[np.argsort(saliency[is_old], kind="stable")],
        *np.flatnonzero(is_new)[np.argsort(gains[is_new])],
    ]
    is_kept = is_fixed | is_new
    for index in pruning_order:
        column_input_count = np.count_nonzero(is_kept & (column_indices == column_indices[index]))
        is_over_limit = is_kept.sum() > budget.max_inputs or column_input_count > MAX_CATEGORIES
        is_last_input = (
            column_input_count == 1 and extended.columns[column_indices[index]] not in budget.range_checked_columns
        )
        if is_over_limit and not is_last_input and not is_required[index]:
            is_kept[index] = False
    if is_kept.sum() > budget.max_inputs:
        raise InputError("the new classes or categories exceed the student's size limit; give fewer, or train again")

    # A pruned input is replaced by its mean, which is folded into the bias.
    bias = first_layer.bias + inputs[:, ~is_kept].mean(axis=0) @ weights[~is_kept]
    sizes = (int(is_kept.sum()), *network.sizes[1:])
    later_layers = network.parameters[parameter_count(network.sizes[:2]) :]
    return extended.select_inputs(is_kept), Network(
        sizes, np.concatenate([weights[is_kept].ravel(), bias, later_layers])
    )


def _add_candidate_inputs(
    encoder: Encoder, rows: Columns, residuals: Array, required: Mapping[str, Sequence[str]]
) -> Encoder:
    """Return `encoder` with candidate ramps and categories from `rows` appended to its own."""
    has_large_residual = np.abs(residuals) > MIN_SCORE_CHANGE
    intervals = []
    for index, name in enumerate(encoder.numeric_columns):
        knots = [
            compute_distinct_quantiles(get_finite_values(values), KNOT_COUNT)
            for values in (rows[name], rows[name][has_large_residual])
        ]
        intervals += [(index, *interval) for interval in pairwise(np.union1d(*knots).tolist())]
    ramps = encoder.ramps.concatenate_ramps(
        Ramps.from_intervals(intervals, [rows[name] for name in encoder.numeric_columns])
    )
    category_maps = [
        _extend_categories(category_map, rows[category_map.name], required.get(category_map.name, ()))
        for category_map in encoder.category_maps
    ]
    return Encoder(encoder.numeric_columns, ramps, category_maps)


def _find_old_and_required_inputs(
    extended: Encoder, old_encoder: Encoder, required: Mapping[str, Sequence[str]]
) -> tuple[Array, Array]:
    """Return boolean masks of the inputs of `extended` that are in `old_encoder`, and that are `required`."""
    is_old, is_required = np.zeros((2, extended.input_count), bool)
    is_old[: len(old_encoder.ramps.column)] = True
    for category_map, old_map, inputs in zip(
        extended.category_maps, old_encoder.category_maps, extended.category_slices, strict=True
    ):
        is_old[inputs][: len(old_map.values)] = True
        required_codes = [category_map.encode_value(value) for value in required.get(category_map.name, ())]
        is_required[inputs] = np.isin(1 + np.arange(len(category_map.values)), required_codes)
    return is_old, is_required


def _extend_categories(category_map: CategoryMap, column: Text, required: Sequence[str]) -> CategoryMap:
    return category_map.with_values(
        [*required, *CategoryMap.from_most_frequent(category_map.name, column, include_missing=True).values]
    )


def _screen_candidates(inputs: Array, residuals: Array) -> Array:
    """Return a mask of the MAX_CANDIDATES `inputs` that individually explain the most variance of `residuals`."""
    explained = ((residuals - residuals.mean()) @ inputs) ** 2 / (inputs.var(axis=0) + RIDGE)
    return np.asarray(np.argsort(-explained).argsort() < MAX_CANDIDATES)


def _select_new_inputs(inputs: Array, is_fixed: Array, residuals: Array, max_count: int) -> Array:
    """Select up to `max_count` of `inputs` by forward selection, as regressors of `residuals` besides `is_fixed`.

    Return the variance that each selected input explains, and 0 for the others. The rows of the Cholesky factor of
    the covariance have the same inner products as the centred columns, in fewer dimensions. With the fixed inputs
    first, its lower right block holds the other columns, orthogonalised against them.
    """
    fixed_count, candidates = np.count_nonzero(is_fixed), np.flatnonzero(~is_fixed)
    covariance = np.cov(np.column_stack([inputs[:, is_fixed], inputs[:, candidates], residuals]), rowvar=False)
    factor = np.linalg.cholesky(covariance + RIDGE * np.eye(len(is_fixed) + 1))[fixed_count:, fixed_count:]
    selection = ForwardSelection(factor[:-1], factor[-1:].T, EPSILON)
    gains = np.zeros(len(is_fixed))
    for _ in range(min(max_count, len(candidates))):
        best = int(selection.gains.astype(np.float32).argmax())  # rounding makes the first of duplicate inputs win
        if selection.gains[best] < MIN_GAIN:
            break
        gains[candidates[best]] = selection.gains[best]
        selection.select(best)
    return gains
