"""Independent random streams from one seed, so that a change in one stage does not alter another stage's draws."""

from __future__ import annotations  # avoids importing np.random, which scoring does not need

from enum import IntEnum

import numpy as np

from nkd._utils.errors import validate_integer


class Stage(IntEnum):
    """The id of a random stream. Students of one seed share their initial weights and batch order, for any loss."""

    SPLIT = 0
    TEACHER = 1
    INITIAL_WEIGHTS = 2
    BATCH_ORDER = 3
    TRANSFER_SET = 4
    FOLDS = 5
    PROTOTYPES = 6
    TRAFFIC_SAMPLE = 7
    ACTIVE_LEARNING = 8
    UPDATE = 9
    DRIFT_MONITOR = 10
    EPISODES = 11


def make_rng(seed: int, stage: Stage) -> np.random.Generator:
    """Return a new generator for the stream `stage` of `seed`."""
    validate_integer("seed", seed, minimum=0)
    return np.random.default_rng([seed, stage])
