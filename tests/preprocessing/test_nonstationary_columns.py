import numpy as np
import pandas as pd
import pytest

from nkd.model import Settings
from nkd.preprocessing.nonstationary_columns import NONSTATIONARY
from nkd.training import prepare_dataset

ROW_COUNT = 600
INDICES = np.arange(ROW_COUNT)
RNG = np.random.default_rng(0)


def find_exclusions(columns, labels=None, **settings):
    """Return the exclusions of `columns`, which are in time order, when their rows are shuffled."""
    table = pd.DataFrame({"ts": 1.7e9 + INDICES, "bytes": INDICES % 7, **columns}).sample(frac=1, random_state=0)
    return prepare_dataset(table, labels, Settings(**settings)).roles.left_out


@pytest.mark.parametrize(
    "values",
    [
        np.where(INDICES < 270, "monday", "tuesday"),
        [f"build {index // 40}" for index in INDICES],
        INDICES // 40,
        np.where(INDICES < 300, 5.0, 6.0),
        np.where(INDICES < 500, RNG.random(ROW_COUNT), np.nan),
    ],
)
def test_column_that_changes_with_time_is_excluded_unless_trusted(values):
    assert find_exclusions({"x": values})["x"] == NONSTATIONARY
    assert "x" not in find_exclusions({"x": values}, use=["x"])
    assert "x" not in find_exclusions({"x": values}, INDICES % 2)
    assert "service" not in find_exclusions({"service": values})


@pytest.mark.parametrize(
    "values",
    [
        RNG.choice([f"app{index}" for index in range(100)], ROW_COUNT),
        RNG.pareto(0.5, ROW_COUNT),
        RNG.random(ROW_COUNT) * (2 + np.sin(INDICES / 100)),  # a daily cycle
        np.where(INDICES < 580, "usual", "burst"),
        np.where(INDICES % 3, np.inf, RNG.random(ROW_COUNT)),
    ],
)
def test_stationary_column_is_kept(values):
    assert "x" not in find_exclusions({"x": values})
