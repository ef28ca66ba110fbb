"""Express each of the paper's claims as a paired difference, and classify it by sign and effect size."""

from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.training.metrics import to_percent
from reproduce.harness.stats import ConfidenceInterval, get_headline_headings, stack_metric
from reproduce.harness.study import Results
from reproduce.table1.paper import PUBLISHED_RATES

RunsBySeed = list[list[dict[str, Any]]]  # one method's results: for each teacher, one entry per student
F1_CLAIMS = {
    "Proposed beats the student alone": ("proposed", "student"),
    "Proposed beats plain distillation": ("proposed", "kd"),
    "Plain distillation beats the student alone": ("kd", "student"),
    "The dynamic weight helps plain distillation": ("kd+dw", "kd"),
    "The focal loss helps plain distillation": ("kd+focal", "kd"),
    "Both beat the dynamic weight alone": ("proposed", "kd+dw"),
    "Both beat the focal loss alone": ("proposed", "kd+focal"),
}


class Claim(NamedTuple):
    """A claim that the mean of `differences` is positive."""

    text: str
    metric: str
    differences: Array  # shape (seed_count, student_count)
    claimed_gain: float | None = None  # the published gain, if the paper reports one for this task
    methods: tuple[str, str] | None = None  # (method, baseline), if the claim compares F1


def group_by_method(results: Results) -> dict[str, RunsBySeed]:
    """Return the per-seed results in `results`, grouped by method."""
    seeds = results["seeds"]
    return {method: [seed[method] for seed in seeds] for method in seeds[0]}


def compute_published_gain(method: str, baseline: str) -> float:
    """Return the paper's F1 for `method` minus its F1 for `baseline`."""
    return PUBLISHED_RATES[method]["f1"] - PUBLISHED_RATES[baseline]["f1"]


def build_claims(results: Results) -> list[Claim]:
    """Return all claims for `results`, starting with the paper's two main claims."""
    runs = group_by_method(results)
    f1, *_ = get_headline_headings(results["multiclass"])
    claims = []
    for text, (method, baseline) in F1_CLAIMS.items():
        claimed_gain = compute_published_gain(method, baseline) if results["is_the_papers"] else None
        differences = stack_metric(runs[method], "f1") - stack_metric(runs[baseline], "f1")
        claims.append(Claim(text, f1, differences, claimed_gain, (method, baseline)))
    rare_gain, common_gain = (
        compute_recalls(runs["kd+focal"], subset) - compute_recalls(runs["kd"], subset) for subset in ("rare", "common")
    )
    return [
        *claims,
        Claim(
            "The dynamic weight steadies plain distillation",
            "fewer setbacks",
            _compute_error_increases(runs["kd"]) - _compute_error_increases(runs["kd+dw"]),
        ),
        Claim("The focal loss finds more rare attacks", "recall", rare_gain),
        Claim("It helps rare attacks more than common ones", "recall", rare_gain - common_gain),
    ]


def classify_claim(interval: ConfidenceInterval, claimed_gain: float | None) -> str:
    """Return the verdict that `interval` supports on `claimed_gain`, or on a positive gain if that is None."""
    if np.isnan(interval.mean):
        return "not measured"
    if interval.high < 0:
        return "reversed"
    is_positive = interval.low > 0
    if claimed_gain is None:
        return "real" if is_positive else "undecided"
    if interval.high < claimed_gain:
        return "real but smaller" if is_positive else "smaller than claimed, perhaps zero"
    return "as large as claimed" if is_positive else "undecided"


def compute_recalls(runs_by_seed: RunsBySeed, subset: str, key: str = "hits") -> Array:
    """Return the recall on the attack `subset`, with shape (seed_count, student_count); NaN if the subset is empty."""
    return np.array([[to_percent(*run[key].get(subset, (0, 0))) for run in runs] for runs in runs_by_seed], float)


def _compute_error_increases(runs_by_seed: RunsBySeed) -> Array:
    """Return each student's mean epoch-to-epoch increase in validation errors per 10,000 rows; decreases count as 0."""
    error_percent = stack_metric(runs_by_seed, "curve")[..., 1]
    increases = np.diff(error_percent).clip(min=0)
    return np.asarray(100 * increases.mean(axis=-1)) if increases.size else np.full(increases.shape[:2], np.nan)
