"""Split a data set into unlabelled training rows and labelled test rows."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.preprocessing import drop_unlabelled_rows
from nkd.preprocessing.split import find_time_order
from nkd.table import Columns, take_rows, to_columns
from reproduce.harness.data import KddSource
from reproduce.harness.files import read_labelled_file

CONTAMINATION_FRACTIONS = (0.001, 0.005, 0.02)
MAX_CONTAMINATION = max(CONTAMINATION_FRACTIONS)


class UnlabelledSplit(NamedTuple):
    """Training indices into `columns`, and a test set. Training uses `normal`, optionally contaminated."""

    columns: Columns
    normal: Array
    attacks: Array  # indices available for contamination, in random order
    test_columns: Columns
    is_test_attack: Array
    has_times: bool

    def add_contamination(
        self, rows: Array, fraction: float = MAX_CONTAMINATION, use_duplicates: bool = False
    ) -> Array:
        """Append attack indices to `rows` so that they are `fraction` of the result, rounded up.

        With `use_duplicates`, a single attack is repeated.
        """
        count = math.ceil(len(rows) * fraction / (1 - fraction))
        return np.append(rows, np.resize(self.attacks[:1] if use_duplicates else self.attacks, count))


def split_nsl_kdd(source: KddSource, rng: np.random.Generator) -> UnlabelledSplit:
    """Train on the normal rows of the training file and test on the whole test file."""
    training, test = source.load_split("train"), source.load_split("test")
    normal, attacks = np.flatnonzero(~training.is_attack), rng.permutation(np.flatnonzero(training.is_attack))
    return UnlabelledSplit(
        to_columns(training.features), normal, attacks, to_columns(test.features), test.is_attack, False
    )


def split_shuffled(
    columns: Columns, is_attack: Array, training_count: int, rng: np.random.Generator
) -> UnlabelledSplit:
    """Train on the normal rows among `training_count` random ones, and test on all others."""
    training, test = np.split(rng.permutation(len(is_attack)), [training_count])
    normal, attacks = training[~is_attack[training]], training[is_attack[training]]
    return UnlabelledSplit(columns, normal, attacks, take_rows(columns, test), is_attack[test], False)


def split_file(path: Path, rng: np.random.Generator) -> UnlabelledSplit:
    """Train on half of the normal rows (the earlier half, given timestamps) and test on the rest and the attacks.

    Up to half of the attacks are reserved for contamination and excluded from the test set.
    """
    columns, encoded_labels = drop_unlabelled_rows(*read_labelled_file(path))
    is_attack = encoded_labels.is_attack
    time_order = find_time_order(columns)
    order = rng.permutation(len(is_attack)) if time_order is None else time_order
    training_indices, test_indices = np.array_split(order[~is_attack[order]], 2)
    attacks = rng.permutation(np.flatnonzero(is_attack))
    contaminants, test_attacks = np.split(
        attacks, [min(len(attacks) // 2, round(2 * MAX_CONTAMINATION * len(training_indices)))]
    )
    test_indices = np.append(test_indices, test_attacks)
    return UnlabelledSplit(
        columns,
        np.sort(training_indices),
        contaminants,
        take_rows(columns, test_indices),
        is_attack[test_indices],
        time_order is not None,
    )
