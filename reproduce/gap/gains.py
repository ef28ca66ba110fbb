"""Select the recorded runs of a teacher variant, and compute the paired gains between methods."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reproduce.harness.stats import ConfidenceInterval, compute_grouped_difference
from reproduce.harness.study import Results


def get_runs(results: Results, teacher: str, method: str, selection: str = "final") -> list[dict[str, Any]]:
    """Return each seed's test rates for `method` under the variant `teacher`. `selection` is a recorded rule's key."""
    return [seed[teacher][method][selection] for seed in results["seeds"]]


def compute_teacher_f1(results: Results) -> dict[str, float]:
    """Return the mean test F1 of each teacher variant, in ascending order."""
    means = {
        teacher: float(np.mean([run["f1"] for run in get_runs(results, teacher, "teacher")]))
        for teacher in results["seeds"][0]
    }
    return dict(sorted(means.items(), key=lambda item: item[1]))


def compute_gain(
    results: Results, teachers: Sequence[str], methods: tuple[str, str], metric: str = "f1", selection: str = "final"
) -> ConfidenceInterval:
    """Return the 95% interval of the gain in `metric` of `methods[0]` over `methods[1]`.

    The variants in `teachers` share a seed's split and initial weights, so their mean counts as one observation.
    """
    runs, baseline_runs = (
        [[seed[teacher][method][selection] for teacher in teachers] for seed in results["seeds"]] for method in methods
    )
    return compute_grouped_difference(runs, baseline_runs, metric)
