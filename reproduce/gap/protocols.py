"""Simulate reporting protocols by resampling the recorded seeds, and compare each table with the published one.

The criteria were fixed before the study was run. A table's distance is the root mean square difference between its
six F1 values and the published ones. A protocol reproduces the published table if its median distance is at most
MAX_DISTANCE. Its cost is the number of networks that it trains; ties go to the one with fewer undisclosed choices.
"""

from itertools import combinations, product
from math import comb
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from reproduce.gap import teachers
from reproduce.harness.stats import HEADLINE_METRICS
from reproduce.harness.study import Results
from reproduce.table1.paper import PUBLISHED_RATES

MAX_DISTANCE = 1.0  # F1 points
RUN_COUNTS = (1, 2, 4, 8)
MAX_SUBSET_COUNT = 2000  # with more subsets of the seeds than this, they are sampled and not enumerated
METHODS = tuple(PUBLISHED_RATES)  # the teacher, then the students in ascending order of published F1
PUBLISHED_F1 = np.array([PUBLISHED_RATES[method]["f1"] for method in METHODS])
# The undisclosed choices of each teacher variant that has the paper's type, and the networks trained to obtain it.
_TEACHER_VARIANTS = {
    teachers.NETWORK: ((), 1),
    teachers.REGULARISED: (("weight decay",), 1),
    teachers.BEST_EPOCH: (("teacher's best epoch",), 1),
    teachers.REGULARISED_BEST_EPOCH: (("weight decay", "teacher's best epoch"), 1),
    teachers.BEST_CANDIDATE: (("weight decay", "teacher's best epoch"), teachers.CANDIDATE_COUNT),
}


class ReportingProtocol(NamedTuple):
    """A rule for producing one Table 1 from `run_count` seeds. Each selection is by test F1."""

    teacher: str  # the teacher variant
    selects_student_epoch: bool = False
    run_count: int = 1
    selects_each_row: bool = False  # report each method's best run; if False, report the run with the best teacher

    @property
    def choices(self) -> list[str]:
        """The descriptions of the choices that differ from Table 1's protocol."""
        teacher_choices, candidate_count = _TEACHER_VARIANTS[self.teacher]
        if not self.selects_each_row:
            candidate_count *= self.run_count
        optional_choices = {
            f"best of {candidate_count} teachers": candidate_count > 1,
            "students' best epoch": self.selects_student_epoch,
            f"each row's best of {self.run_count} runs": self.selects_each_row,
        }
        return [*teacher_choices, *(choice for choice, is_used in optional_choices.items() if is_used)]

    @property
    def is_valid(self) -> bool:
        """Whether the protocol selects nothing on the test set."""
        return self in (ReportingProtocol(teachers.NETWORK), ReportingProtocol(teachers.REGULARISED))

    @property
    def network_count(self) -> int:
        """The number of teachers and students trained for one table."""
        _, candidate_count = _TEACHER_VARIANTS[self.teacher]
        return self.run_count * candidate_count + (len(METHODS) - 1) * (self.run_count if self.selects_each_row else 1)


class SimulatedTables(NamedTuple):
    """The tables that `protocol` reports, one per subset of the recorded seeds."""

    protocol: ReportingProtocol
    rates: Array  # shape (table_count, len(METHODS), len(HEADLINE_METRICS))

    @property
    def distances(self) -> Array:
        """Each table's root mean square difference from PUBLISHED_F1."""
        return np.asarray(np.sqrt(((self.rates[..., 0] - PUBLISHED_F1) ** 2).mean(axis=1)))

    @property
    def median_distance(self) -> float:
        return float(np.median(self.distances))

    @property
    def has_published_order(self) -> Array:
        """For each table, whether the five students rank by F1 as in the paper."""
        return np.asarray((np.diff(self.rates[:, 1:, 0]) > 0).all(axis=1))


def simulate_protocols(results: Results) -> list[SimulatedTables]:
    """Simulate each protocol for which `results` has enough seeds. Sort by cost, choice count and median distance."""
    protocols = [
        ReportingProtocol(teacher, selects_epoch, run_count, selects_each_row)
        for teacher, selects_epoch, run_count, selects_each_row in product(
            _TEACHER_VARIANTS, (False, True), RUN_COUNTS, (False, True)
        )
        if run_count <= len(results["seeds"]) and (run_count > 1 or not selects_each_row)
    ]
    return sorted(
        (simulate_protocol(results, protocol, np.random.default_rng(0)) for protocol in protocols),
        key=lambda tables: (tables.protocol.network_count, len(tables.protocol.choices), tables.median_distance),
    )


def simulate_protocol(results: Results, protocol: ReportingProtocol, rng: np.random.Generator) -> SimulatedTables:
    """Apply `protocol` to subsets of `protocol.run_count` distinct seeds of `results`."""
    student_key = "best_epoch" if protocol.selects_student_epoch else "final"
    runs = [
        [seed[protocol.teacher][method]["final" if method == "teacher" else student_key] for method in METHODS]
        for seed in results["seeds"]
    ]
    rates = np.array([[[run[key] for key in HEADLINE_METRICS] for run in seed_runs] for seed_runs in runs])
    # Shape (table_count, run_count, method_count, metric_count).
    candidates = rates[_select_subsets(len(rates), protocol.run_count, rng)]
    ranked_f1 = candidates[:, :, :, :1] if protocol.selects_each_row else candidates[:, :, :1, :1]
    best_indices = ranked_f1.argmax(axis=1, keepdims=True)
    return SimulatedTables(protocol, np.take_along_axis(candidates, best_indices, axis=1)[:, 0])


def find_pareto_front(simulations: list[SimulatedTables]) -> list[SimulatedTables]:
    """Return the `simulations`, given in ascending order of cost, that are nearer than every cheaper one."""
    front: list[SimulatedTables] = []
    for tables in simulations:
        if not front or tables.median_distance < front[-1].median_distance:
            front.append(tables)
    return front


def _select_subsets(seed_count: int, subset_size: int, rng: np.random.Generator) -> Array:
    """Return all subsets of the seed indices, or MAX_SUBSET_COUNT random ones, with shape (count, `subset_size`)."""
    if comb(seed_count, subset_size) <= MAX_SUBSET_COUNT:
        return np.array(list(combinations(range(seed_count), subset_size)))
    return rng.random((MAX_SUBSET_COUNT, seed_count)).argsort(axis=1)[:, :subset_size]
