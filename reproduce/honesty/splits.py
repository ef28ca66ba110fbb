"""Train/test splits of a labelled file."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array

SMALL_NORMAL_COUNT, SMALL_ATTACK_COUNT, LARGE_CLASS_COUNT = 100, 20, 2000
DUPLICATED_ROW_COUNT = 3  # rows per class that are duplicated
DUPLICATES_PER_ROW = 9  # duplicates per distinct row, so 90% of the rows are duplicates
MAX_DISTINCT_ROWS = 250  # distinct training rows per class


class TrainTestIndices(NamedTuple):
    """Row indices of a split. An index may occur more than once."""

    training: Array
    test: Array


def split_in_half(is_attack: Array, rng: np.random.Generator) -> TrainTestIndices:
    """Assign a random half of each class to training."""
    return _split_stratified(is_attack, len(is_attack), len(is_attack), rng)


def split_with_few_normals(is_attack: Array, rng: np.random.Generator) -> TrainTestIndices:
    return _split_stratified(is_attack, SMALL_NORMAL_COUNT, LARGE_CLASS_COUNT, rng)


def split_with_few_attacks(is_attack: Array, rng: np.random.Generator) -> TrainTestIndices:
    return _split_stratified(is_attack, LARGE_CLASS_COUNT, SMALL_ATTACK_COUNT, rng)


def split_with_duplicates(is_attack: Array, rng: np.random.Generator) -> TrainTestIndices:
    """Return a split in which duplicates of a few rows per class dominate both the training and the test set."""
    common = [
        rng.choice(np.flatnonzero(is_attack == label), DUPLICATED_ROW_COUNT, replace=False) for label in (False, True)
    ]

    def add_duplicates(rows: Array) -> Array:
        counts = np.bincount(is_attack[rows], minlength=2)
        copies = [
            rng.choice(candidates, DUPLICATES_PER_ROW * count) for candidates, count in zip(common, counts, strict=True)
        ]
        return rng.permutation(np.concatenate([rows, *copies]))

    training, test = _split_stratified(is_attack, MAX_DISTINCT_ROWS, MAX_DISTINCT_ROWS, rng)
    return TrainTestIndices(add_duplicates(training), add_duplicates(test))


def split_by_time(times: Array) -> TrainTestIndices:
    """Train on the earlier half of `times` and test on the later. Held-out estimates do not cover this shift."""
    earlier, later = np.array_split(np.argsort(times, kind="stable"), 2)
    return TrainTestIndices(earlier, later)


def _split_stratified(
    is_attack: Array, max_normal_count: int, max_attack_count: int, rng: np.random.Generator
) -> TrainTestIndices:
    """Sample at most the given count, and at most half, of each class for training. The rest is the test set."""
    training = []
    for label, max_count in ((False, max_normal_count), (True, max_attack_count)):
        rows = rng.permutation(np.flatnonzero(is_attack == label))
        training.append(rows[: min(max_count, len(rows) // 2)])
    chosen = np.sort(np.concatenate(training))
    return TrainTestIndices(chosen, np.setdiff1d(np.arange(len(is_attack)), chosen))


RANDOM_SPLITS: dict[str, Callable[[Array, np.random.Generator], TrainTestIndices]] = {
    "half of the file": split_in_half,
    "few normals": split_with_few_normals,
    "few attacks": split_with_few_attacks,
    "mostly copies": split_with_duplicates,
}
