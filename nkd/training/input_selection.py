"""Select a student's inputs: min-max encoding, or forward selection of ramps and categories on ICE curves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nkd._utils.arrays import Array
from nkd.losses import ScoreMatching
from nkd.model import CategoryMap, Encoder, logits_to_scores
from nkd.model.encoder import get_finite_values
from nkd.model.quantiles import compute_distinct_quantiles
from nkd.nn import parameter_count
from nkd.preprocessing import Dataset
from nkd.table import Columns, Text, take_rows
from nkd.teachers import Teacher, get_training_columns
from nkd.training.forward_selection import ForwardSelection
from nkd.training.out_of_range import OutOfRangeDetector
from nkd.training.synthetic import inject_synthetic_values

InputSelector: TypeAlias = Callable[[Dataset, Teacher, np.random.Generator], Encoder]

PAPER_INPUT_COUNT, PAPER_HIDDEN_SIZES = 121, (32, 16)
SAMPLE_SIZE = 40_000  # training rows from which the grid of each column is computed
BOUNDARY_SCORE_SCALE = 2.0  # the score at which a row's boundary weight is half of that at score 0
GRID_POINTS_PER_MODE = 8  # the grid adds one frequent value, with its two neighbours, per this many quantiles
MIN_GAIN = 1e-9  # smaller gains are rounding error
RIDGE = 1e-3  # penalises nearly collinear inputs, which would need large opposing weights


@dataclass(frozen=True)
class MinMaxInputs:
    """The paper's input selector: one min-max scaled input per numeric column, and one-hot encoded categories."""

    def __call__(self, dataset: Dataset, teacher: Teacher, rng: np.random.Generator) -> Encoder:
        return dataset.min_max_encoder


@dataclass(frozen=True)
class LearntInputs:
    """An input selector that keeps the ramps and categories which best explain the teacher's score.

    Sampled rows are scored with one column set to each value of a grid, which gives individual conditional
    expectation (ICE) curves. A candidate input is a ramp (a clipped linear function between two grid values) or one
    category. Forward selection adds the candidate that explains most of the curves' remaining variance.

    Attributes
    ----------
    rows : int
        Number of rows that get an ICE curve.
    values : int
        Number of quantiles in the grid of a numeric column.
    made_up : float
        Fraction of the sampled values that are replaced by synthetic ones before the grids are computed.
    """

    rows: int = 192
    values: int = 64
    made_up: float = 0.0

    def __call__(
        self,
        dataset: Dataset,
        teacher: Teacher,
        rng: np.random.Generator,
        range_detector: OutOfRangeDetector | None = None,
    ) -> Encoder:
        """Return an encoder with at most `compute_input_budget` inputs, except that every required column gets one.

        The encoder includes the categories of `range_detector`, and the budget is reduced by its ramps.
        """
        sample = take_rows(
            get_training_columns(teacher, dataset), rng.permutation(len(dataset.split.fit))[:SAMPLE_SIZE]
        )
        scores = logits_to_scores(teacher(sample)).astype(np.float64)
        boundary_weights = 1 / (1 + (scores / BOUNDARY_SCORE_SCALE) ** 2)
        weights = boundary_weights / boundary_weights.sum() + 1 / len(scores)  # half uniform
        probe_rows = take_rows(sample, rng.choice(len(scores), self.rows, p=weights / 2))

        if self.made_up:
            sample = inject_synthetic_values(sample, np.full(len(scores), self.made_up), rng)

        selections, candidate_inputs = {}, {}
        for name in dataset.columns:
            if isinstance(sample[name], Text):
                candidates = _build_category_candidates(name, sample[name], weights)
            else:
                candidates = _build_ramp_candidates(sample[name], weights, self.values)
            if candidates.inputs:
                curves = self._compute_ice_curves(teacher, probe_rows, name, candidates.grid)
                selections[name] = _create_selection(candidates, curves)
                candidate_inputs[name] = candidates.inputs

        selected: dict[str, list[Any]] = {name: [] for name in dataset.columns}
        budget = compute_input_budget(len(dataset.classes)) - len(dataset.host_features)
        if range_detector:
            selected |= {name: list(entry.values) for name, entry in range_detector.allowed_categories.items()}
            budget -= range_detector.count_reserved_inputs()

        def select_best(name: str) -> None:
            index = int(selections[name].gains.argmax())
            selections[name].select(index)
            selected[name].append(candidate_inputs[name][index])

        for name, selection in selections.items():
            for category in selected[name]:
                if category in candidate_inputs[name]:
                    selection.select(candidate_inputs[name].index(category))
            if name in dataset.required_columns and not selected[name]:
                select_best(name)
        for _ in range(budget - sum(map(len, selected.values()))):
            best_column = max(selections, key=lambda name: selections[name].gains.max(), default=None)
            if best_column is None or selections[best_column].gains.max() < MIN_GAIN:
                break
            select_best(best_column)
        return Encoder.from_inputs(dataset.training.columns, selected)

    def _compute_ice_curves(self, teacher: Teacher, probe_rows: Columns, name: str, grid: Any) -> Array:
        """Return the (row_count, grid_size) scores with column `name` set to each `grid` value, on the loss's scale."""
        row_indices = np.repeat(np.arange(self.rows), len(grid))
        grid_indices = np.tile(np.arange(len(grid)), self.rows)
        scores = logits_to_scores(teacher(take_rows(probe_rows, row_indices) | {name: grid[grid_indices]}))
        return np.asarray(np.arcsinh(scores.reshape(self.rows, len(grid)) / ScoreMatching.width))


def compute_input_budget(class_count: int) -> int:
    """Return the maximum input count of a student with the paper's hidden layers and parameter count."""
    return compute_max_inputs(
        parameter_count((PAPER_INPUT_COUNT, *PAPER_HIDDEN_SIZES, 2)), PAPER_HIDDEN_SIZES, class_count
    )


def compute_max_inputs(max_parameters: int, hidden: Sequence[int], class_count: int) -> int:
    """Return the maximum input count of a network with `hidden` layer sizes and at most `max_parameters`."""
    fixed_count = parameter_count((0, *hidden, class_count))
    return (max_parameters - fixed_count) // hidden[0]


class _Candidates(NamedTuple):
    """The candidate inputs of one column."""

    grid: Any  # the column values at which the teacher is evaluated
    weights: Array  # (grid_size,), total row weight of each grid value
    inputs: list[Any]  # categories, or the (low, high) bounds of ramps
    responses: Array  # (candidate_count, grid_size), each candidate's output at each grid value


def _build_category_candidates(name: str, column: Text, weights: Array) -> _Candidates:
    """Return one indicator candidate for each frequent category of `column`. `weights` has one entry per row."""
    categories = CategoryMap.from_most_frequent(name, column)
    codes = categories.encode_column(column)
    present_codes, first_indices = np.unique(codes, return_index=True)
    responses = present_codes == np.arange(1, len(categories.values) + 1)[:, None]
    return _Candidates(
        column[first_indices], np.bincount(codes, weights)[present_codes], list(categories.values), responses
    )


def _build_ramp_candidates(column: Array, weights: Array, quantile_count: int) -> _Candidates:
    """Return one ramp candidate for each pair of grid values of `column`. `weights` has one entry per row."""
    values = get_finite_values(column)
    distinct, counts = np.unique(values, return_counts=True)
    # With the neighbours of a frequent value, such as a port or a packet size, two ramps can isolate it.
    mode_indices = np.argsort(-counts, kind="stable")[: quantile_count // GRID_POINTS_PER_MODE]
    mode_neighbourhoods = distinct[(mode_indices[:, None] + [-1, 0, 1]).clip(0, len(distinct) - 1)]
    grid = np.union1d(compute_distinct_quantiles(values, quantile_count), mode_neighbourhoods).astype(np.float64)

    is_missing = np.isnan(column)
    grid_indices = np.searchsorted(grid, column[~is_missing]).clip(0, len(grid) - 1)
    grid_weights = np.bincount(grid_indices, weights[~is_missing], len(grid))
    starts, ends = np.triu_indices(len(grid), 1)  # every pair of values
    low, high = grid[starts], grid[ends]
    responses = ((grid - low[:, None]) / (high - low)[:, None]).clip(0, 1)
    ramps = list(zip(low.tolist(), high.tolist(), strict=True))
    if not is_missing.any():
        return _Candidates(grid, grid_weights, ramps, responses)

    # Add NaN to the grid, and a missing-value indicator: a ramp above the maximum.
    responses = np.pad(responses, ((0, 1), (0, 1)))
    responses[-1, -1] = 1
    maximum = float(grid[-1])
    ramps.append((maximum, maximum + max(1.0, abs(maximum))))
    return _Candidates(np.append(grid, np.nan), np.append(grid_weights, weights[is_missing].sum()), ramps, responses)


def _create_selection(candidates: _Candidates, curves: Array) -> ForwardSelection:
    """Return the forward selection of one column's `candidates` as regressors of `curves`, weighted by grid value."""
    importance = candidates.weights**0.5  # the square root upweights rare values
    scale = np.sqrt(importance / importance.sum())
    targets = (curves * scale).T / len(curves) ** 0.5
    selection = ForwardSelection(candidates.responses * scale, targets, RIDGE)
    selection.project_out(scale)  # the intercept, which the student's biases provide
    return selection
