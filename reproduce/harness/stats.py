"""Means, standard deviations and paired Student's t confidence intervals over seeds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.report import RATE_HEADINGS

HEADLINE_METRICS = ("f1", "false_alarm_rate", "auc")  # F1 is always reported with the other two
HEADLINE_HEADINGS = [RATE_HEADINGS[key] for key in HEADLINE_METRICS]
CONFIDENCE = 0.95
INTEGRATION_STEPS = 100_000  # for the numerical integration of Student's t density, which NumPy does not provide


def get_headline_headings(multiclass: bool) -> list[str]:
    """Return `HEADLINE_HEADINGS`, with F1 labelled as a macro average if `multiclass` is set."""
    f1, *other_headings = HEADLINE_HEADINGS
    return [f"macro {f1}" if multiclass else f1, *other_headings]


def format_mean_std(values: Iterable[float | None], digits: int = 2) -> str:
    """Format `values` as "mean ± s.d.", or as "n/a" if there are none or any is missing."""
    array = np.array(list(values), float)
    if not array.size or np.isnan(array).any():
        return "n/a"
    mean = f"{array.mean():,.{digits}f}"
    if len(array) == 1:
        return mean
    return f"{mean} ± {array.std(ddof=1):,.{digits}f}"


def format_metrics(
    runs: Sequence[Mapping[str, Any]], keys: Sequence[str] = HEADLINE_METRICS, digits: int = 2
) -> list[str]:
    """Return "mean ± s.d." over `runs` for each metric in `keys`."""
    return [format_mean_std((run[key] for run in runs), digits) for key in keys]


class ConfidenceInterval(NamedTuple):
    """A mean difference and its confidence interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def from_pairs(
        cls, values: Iterable[float | None], baseline_values: Iterable[float | None]
    ) -> "ConfidenceInterval":
        """Return the 95% paired t interval of `values` - `baseline_values`. One pair gives infinite bounds."""
        return cls.from_differences(np.array(list(values), float) - np.array(list(baseline_values), float))

    @classmethod
    def from_differences(cls, differences: Array, comparison_count: int = 1) -> "ConfidenceInterval":
        """Return the t interval of the mean of `differences`, with shape (seed_count,) or (seed_count, student_count).

        One teacher's students are not independent, so their mean counts as one observation. The Bonferroni
        correction gives `comparison_count` such intervals a joint confidence of at least 95%.
        """
        seed_count = len(differences)
        seed_means = differences.reshape(seed_count, -1).mean(axis=1)
        mean = float(seed_means.mean())
        half_width = math.inf
        if seed_count > 1:
            confidence = 1 - (1 - CONFIDENCE) / comparison_count
            half_width = float(
                compute_t_quantile(seed_count - 1, confidence) * seed_means.std(ddof=1) / seed_count**0.5
            )
        return cls(mean, mean - half_width, mean + half_width)

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    def format_bounds(self) -> str:
        """Return "[low, high]", or an empty string if the bounds are not finite."""
        return f"[{self.low:+.2f}, {self.high:+.2f}]" if math.isfinite(self.low) else ""

    def __str__(self) -> str:
        return f"{self.mean:+.2f} {self.format_bounds()}".strip() if math.isfinite(self.mean) else "n/a"


def compute_paired_difference(
    runs: Sequence[Mapping[str, Any]], baseline_runs: Sequence[Mapping[str, Any]], key: str = "f1"
) -> ConfidenceInterval:
    """Return the interval of the paired difference in metric `key` between `runs` and `baseline_runs`."""
    return ConfidenceInterval.from_pairs((run[key] for run in runs), (run[key] for run in baseline_runs))


def flatten_runs(runs_by_seed: Sequence[Sequence[Mapping[str, Any]]]) -> list[Mapping[str, Any]]:
    """Return the students' results in `runs_by_seed` as one list."""
    return [run for runs in runs_by_seed for run in runs]


def stack_metric(runs_by_seed: Sequence[Sequence[Mapping[str, Any]]], key: str) -> Array:
    """Return metric `key` with shape (seed_count, student_count, ...), with NaN for missing values."""
    return np.array([[run[key] for run in runs] for runs in runs_by_seed], float)


def compute_grouped_difference(
    runs: Sequence[Sequence[Mapping[str, Any]]],
    baseline_runs: Sequence[Sequence[Mapping[str, Any]]],
    key: str = "f1",
    comparison_count: int = 1,
) -> ConfidenceInterval:
    """Return the interval of the paired difference in metric `key`, for methods with several students per seed."""
    return ConfidenceInterval.from_differences(
        stack_metric(runs, key) - stack_metric(baseline_runs, key), comparison_count
    )


def compute_t_quantile(degrees_of_freedom: int, confidence: float = CONFIDENCE) -> float:
    """Return t such that Student's distribution has probability `confidence` between -t and t.

    With t = √ν · tan θ, the density of θ is proportional to cos θ^(ν - 1). Its range is finite, so it is integrated
    by the midpoint rule.
    """
    edges = np.linspace(0, math.pi / 2, INTEGRATION_STEPS + 1)
    starts, ends = edges[:-1], edges[1:]
    density = np.cos((starts + ends) / 2) ** (degrees_of_freedom - 1)
    cumulative_mass = np.cumsum(density)
    angle = np.interp(confidence, cumulative_mass / cumulative_mass[-1], ends)
    return math.sqrt(degrees_of_freedom) * math.tan(angle)
