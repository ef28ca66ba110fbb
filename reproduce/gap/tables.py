"""Build the tables of teachers, gains, reporting protocols and false-alarm modes."""

import csv
import io
from typing import Any

import numpy as np

from nkd.report import Table
from reproduce.gap.gains import compute_gain, compute_teacher_f1, get_runs
from reproduce.gap.measure import COMMON_FALSE_ALARM_RATE
from reproduce.gap.protocols import (
    MAX_DISTANCE,
    METHODS,
    PUBLISHED_F1,
    SimulatedTables,
    find_pareto_front,
    simulate_protocols,
)
from reproduce.gap.teachers import NETWORK
from reproduce.harness.evaluation import INVALID_PREFIX
from reproduce.harness.stats import HEADLINE_HEADINGS, HEADLINE_METRICS, format_mean_std, format_metrics
from reproduce.harness.study import Results
from reproduce.table1.claims import compute_published_gain
from reproduce.table1.modes import split_by_mode
from reproduce.table1.paper import PUBLISHED_RATES

_TABULATED_GAINS = (("kd", "student"), ("kd+dw", "kd"), ("kd+focal", "kd"), ("proposed", "kd"), ("proposed", "student"))
_PUBLISHED_ROW_NAME = "the paper, as printed"
_PROTOCOL_HEADINGS = [
    "protocol",
    "networks",
    *METHODS,
    *(f"proposed: {heading}" for heading in HEADLINE_HEADINGS[1:]),
    "distance: median (range)",
    f"within {MAX_DISTANCE:g}, %",
    "in the paper's order, %",
]


def build_tables(results: Results) -> dict[str, Table]:
    """Return the tables for `results`, by title. Generated traffic is not compared with the published rates."""
    tables = {
        "Teachers and their students with the proposed loss: mean ± s.d.": _build_teachers_table(results),
        "Gains in F1 by teacher, with 95% intervals": _build_gains_table(results),
        "Other metrics of the proposed loss, with 95% intervals": _build_other_metrics_table(results),
    }
    if results["generated"]:
        return tables
    front = find_pareto_front(simulate_protocols(results))
    published_false_alarms = f"{PUBLISHED_RATES['proposed']['false_alarm_rate']:.1f}"
    published_row = [_PUBLISHED_ROW_NAME, "", *(f"{f1:.1f}" for f1 in PUBLISHED_F1), published_false_alarms, *[""] * 4]
    return tables | {
        "Protocols that are nearer to the paper's table than every cheaper one: mean F1": Table(
            _PROTOCOL_HEADINGS, [*map(_format_protocol_row, front), published_row]
        ),
        "False alarms of the students, by mode and by type of normal row": _build_modes_table(results),
    }


def build_csv_files(results: Results) -> dict[str, str]:
    """Return gap.csv, with one line per reporting protocol, keyed by file name. Generated traffic has none."""
    if results["generated"]:
        return {}
    stream = io.StringIO()
    rows = map(_format_protocol_row, simulate_protocols(results))
    csv.writer(stream, lineterminator="\n").writerows([_PROTOCOL_HEADINGS, *rows])
    return {"gap.csv": stream.getvalue()}


def _build_teachers_table(results: Results) -> Table:
    rows = [
        [
            teacher,
            *format_metrics(get_runs(results, teacher, "teacher"), digits=1),
            format_mean_std(seed[teacher]["teacher"]["training_error"] for seed in results["seeds"]),
            *format_metrics(get_runs(results, teacher, "proposed"), digits=1),
        ]
        for teacher in compute_teacher_f1(results)
    ]
    baseline_row = [
        "none: the student alone",
        *[""] * 4,
        *format_metrics(get_runs(results, NETWORK, "student"), digits=1),
    ]
    student_headings = [f"student: {heading}" for heading in HEADLINE_HEADINGS]
    return Table(["teacher", *HEADLINE_HEADINGS, "training error", *student_headings], [baseline_row, *rows])


def _group_teachers(results: Results) -> dict[str, list[str]]:
    """Return the teacher variants of each table row: each alone, then pooled on either side of the published F1."""
    f1_by_teacher, published_f1 = compute_teacher_f1(results), PUBLISHED_RATES["teacher"]["f1"]
    groups = {teacher: [teacher] for teacher in f1_by_teacher}
    if not results["generated"]:
        groups[f"all below {published_f1}"] = [name for name, f1 in f1_by_teacher.items() if f1 < published_f1]
        groups[f"all above {published_f1}"] = [name for name, f1 in f1_by_teacher.items() if f1 >= published_f1]
    return {name: teachers for name, teachers in groups.items() if teachers}


def _build_gains_table(results: Results) -> Table:
    f1_by_teacher = compute_teacher_f1(results)
    rows: list[list[Any]] = [
        [
            name,
            f"{np.mean([f1_by_teacher[teacher] for teacher in teachers]):.1f}",
            *(compute_gain(results, teachers, methods) for methods in _TABULATED_GAINS),
        ]
        for name, teachers in _group_teachers(results).items()
    ]
    if not results["generated"]:
        published_gains = (f"{compute_published_gain(*methods):+.2f}" for methods in _TABULATED_GAINS)
        rows.append([_PUBLISHED_ROW_NAME, f"{PUBLISHED_F1[0]:.1f}", *published_gains])
    return Table(["teacher", "its F1", *(" − ".join(methods) for methods in _TABULATED_GAINS)], rows)


def _build_other_metrics_table(results: Results) -> Table:
    """Return the proposed loss's gains in false alarms and AUC, and in F1 at a common validation false-alarm rate."""
    columns = {
        heading: (key, "final") for heading, key in zip(HEADLINE_HEADINGS[1:], HEADLINE_METRICS[1:], strict=True)
    }
    columns[f"F1, thresholds for {COMMON_FALSE_ALARM_RATE:.0%}"] = ("f1", "thresholded")
    rows = [
        [name, baseline, *(compute_gain(results, teachers, ("proposed", baseline), *keys) for keys in columns.values())]
        for name, teachers in _group_teachers(results).items()
        for baseline in ("student", "kd")
    ]
    return Table(["teacher", "against", *columns], rows)


def _format_protocol_row(tables: SimulatedTables) -> list[Any]:
    """Return the values of `_PROTOCOL_HEADINGS` for one protocol's `tables`."""
    protocol, distances, mean_rates = tables.protocol, tables.distances, tables.rates.mean(axis=0)
    return [
        ("" if protocol.is_valid else INVALID_PREFIX) + (", ".join(protocol.choices) or "no choice"),
        protocol.network_count,
        *(f"{rate:.1f}" for rate in (*mean_rates[:, 0], *mean_rates[-1, 1:])),
        f"{tables.median_distance:.2f} ({distances.min():.2f} to {distances.max():.2f})",
        f"{100 * (distances <= MAX_DISTANCE).mean():.0f}",
        f"{100 * tables.has_published_order.mean():.0f}",
    ]


def _build_modes_table(results: Results) -> Table:
    """Return the false-alarm counts of the five students of each `NETWORK` teacher, by mode."""
    runs = [run for method in METHODS[1:] for run in get_runs(results, NETWORK, method)]
    subsets = {"udp_private": "udp/private", "other": "other"}
    rows = [
        [
            mode,
            len(mode_runs),
            *format_metrics(mode_runs, ["false_alarm_rate"]),
            *(format_mean_std((run[key][0] for run in mode_runs), digits=0) for key in subsets),
        ]
        for mode, mode_runs in split_by_mode(runs).items()
    ]
    headings = [f"alarms on {runs[0][key][1]:,} {name} normal rows" for key, name in subsets.items()]
    return Table(["mode", "students", "false alarms", *headings], rows)
