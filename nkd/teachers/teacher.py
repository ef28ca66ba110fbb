"""Type aliases and helper functions shared by all teachers."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd._utils.errors import InputError
from nkd.preprocessing import Dataset
from nkd.table import Columns, count_rows, take_rows

Teacher: TypeAlias = Callable[[Columns], Logits]
Scorer: TypeAlias = Callable[[Columns], Array]
ProgressCallback: TypeAlias = Callable[[str, int, int], None]  # (stage, completed_count, total_count)
TeacherTrainer: TypeAlias = Callable[[Dataset, np.random.Generator, ProgressCallback], Teacher]

BOUNDARY_QUANTILE = 0.99  # of the normal rows' scores: the threshold at the default false-alarm rate
BLOCK_ROWS = 2**17  # rows per call of a teacher, which bounds the memory of its encoded inputs


def ignore_progress(stage: str, completed_count: int, total_count: int) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


def compute_logits_in_blocks(teacher: Teacher, columns: Columns) -> Logits:
    """Return a teacher's logits for a table of any size, in bounded memory.

    Parameters
    ----------
    teacher : Teacher
    columns : Columns

    Returns
    -------
    array of shape (row_count, class_count)
    """
    starts = range(0, count_rows(columns), BLOCK_ROWS)
    return np.concatenate([teacher(take_rows(columns, slice(start, start + BLOCK_ROWS))) for start in starts])


def build_logits(scores: Array, attack_type_logits: Array) -> Logits:
    """Return logits with 0 for the normal class and `scores` for each row's top class in `attack_type_logits`."""
    attack_logits = scores[:, None] + (attack_type_logits - attack_type_logits.max(axis=1, keepdims=True))
    return np.column_stack([np.zeros_like(scores), attack_logits])


def require_labels(dataset: Dataset) -> None:
    """Raise `InputError` if `dataset` has no row labelled as an attack."""
    if not dataset.has_attacks:
        raise InputError(
            "this teacher needs both normal and attack rows, and no row is labelled as an attack; label some, "
            "or keep the default `recipe` and teacher, which need no labels"
        )
