"""Build Table 1 with the published rates, the cost table and the verdict on each claim."""

from nkd._utils.errors import pluralise
from nkd.report import RATE_HEADINGS, Table
from nkd.training.metrics import METRIC_NAMES
from reproduce.harness.paired import get_student_seed
from reproduce.harness.stats import (
    HEADLINE_METRICS,
    ConfidenceInterval,
    compute_grouped_difference,
    flatten_runs,
    format_mean_std,
    format_metrics,
    get_headline_headings,
)
from reproduce.harness.study import Results
from reproduce.table1.claims import RunsBySeed, build_claims, classify_claim, group_by_method
from reproduce.table1.modes import MODE_BOUNDARY, split_by_mode
from reproduce.table1.paper import PUBLISHED_RATES

_METHOD_DESCRIPTIONS = {
    "teacher": "the large network",
    "student": "the small network, trained on the labels alone",
    "kd": "plain knowledge distillation: the teacher's soft targets and the labels, at a fixed weight",
    "kd+dw": "distillation with the dynamic weight between those two",
    "kd+focal": "distillation with the focal loss for the labels",
    "proposed": "distillation with both: the adaptive loss",
}


def build_csv_files(results: Results) -> dict[str, str]:
    """Return table1.csv, with one line per network in `results`, keyed by file name."""
    lines = [",".join(["method", "seed", "parameters", *METRIC_NAMES])]
    for method, runs_by_seed in group_by_method(results).items():
        for seed, runs in enumerate(runs_by_seed):
            for student_index, run in enumerate(runs):
                rates = ("" if run[key] is None else f"{run[key]:.4f}" for key in METRIC_NAMES)
                lines.append(
                    ",".join([method, str(get_student_seed(seed, student_index)), str(run["parameters"]), *rates])
                )
    return {"table1.csv": "\n".join(lines) + "\n"}


def build_tables(results: Results) -> dict[str, Table]:
    """Return the tables for `results`, by title."""
    runs = group_by_method(results)
    teacher_count, student_count = (len(flatten_runs(runs[method])) for method in ("teacher", "proposed"))
    counts_text = f"{pluralise(teacher_count, 'teacher')} and {pluralise(student_count, 'student')} a method"
    rates_title = f"Rates in percent on {results['tested_on']}: mean ± s.d. of {counts_text}"
    if results["is_the_papers"]:
        rates_title += " (the paper's figure)"
    if results["multiclass"]:
        rates_title += "; precision, recall and F1 are means over the classes"
    claims_title = "Claims: paired gains in points. The verdict goes by the interval that allows for all ten"
    tables = {
        "Methods": Table(["method", "is"], list(_METHOD_DESCRIPTIONS.items())),
        rates_title: _build_rates_table(runs, results["is_the_papers"]),
        "Cost of the network alone, on one core": _build_cost_table(runs),
        claims_title: _build_claims_table(results),
        "Against the student alone: paired differences in points, with 95% intervals": _build_differences_table(
            runs, results["multiclass"]
        ),
    }
    if results["is_the_papers"]:
        tables[f"False-alarm modes: below {MODE_BOUNDARY:g}% is low"] = _build_modes_table(runs)
    return tables


def _build_rates_table(runs: dict[str, RunsBySeed], has_published_rates: bool) -> Table:
    rows = []
    for method, runs_by_seed in runs.items():
        values = []
        for key in METRIC_NAMES:
            value = format_mean_std(run[key] for run in flatten_runs(runs_by_seed))
            if has_published_rates and key in PUBLISHED_RATES[method]:
                value += f" ({PUBLISHED_RATES[method][key]:.2f})"
            values.append(value)
        rows.append([method, *values])
    return Table(["method", *RATE_HEADINGS.values()], rows)


def _build_differences_table(runs: dict[str, RunsBySeed], multiclass: bool) -> Table:
    rows = [
        [method, *(compute_grouped_difference(runs_by_seed, runs["student"], key) for key in HEADLINE_METRICS)]
        for method, runs_by_seed in runs.items()
        if method not in ("teacher", "student")
    ]
    return Table(["method", *get_headline_headings(multiclass)], rows)


def _build_modes_table(runs: dict[str, RunsBySeed]) -> Table:
    rows = []
    for method, runs_by_seed in runs.items():
        method_runs, row = flatten_runs(runs_by_seed), [method]
        for mode_runs in split_by_mode(method_runs).values():
            row += [f"{len(mode_runs)} of {len(method_runs)}", *format_metrics(mode_runs, ["false_alarm_rate"])]
        rows.append(row)
    return Table(["method", "runs in the low mode", "false alarms", "runs in the high mode", "false alarms"], rows)


def _build_cost_table(runs: dict[str, RunsBySeed]) -> Table:
    rows = []
    for name, runs_by_seed in (("teacher", runs["teacher"]), ("student", runs["proposed"])):
        sizes = [runs_by_seed[0][0][key] for key in ("parameters", "bytes", "multiply_adds")]
        rows.append([name, *sizes, *format_metrics(flatten_runs(runs_by_seed), ("one_row", "in_batch"))])
    return Table(["model", "parameters", "bytes", "multiply-adds", "µs, one row", "µs a row, in a batch"], rows)


def _build_claims_table(results: Results) -> Table:
    runs, claims = group_by_method(results), build_claims(results)
    rows = []
    for claim in claims:
        adjusted = ConfidenceInterval.from_differences(claim.differences, comparison_count=len(claims))
        row = {"claim": claim.text, "in": claim.metric}
        if results["is_the_papers"]:
            row["paper"] = "no figure" if claim.claimed_gain is None else f"{claim.claimed_gain:+.2f}"
        row |= {
            "nkd [95%]": str(ConfidenceInterval.from_differences(claim.differences)),
            "allowing for ten": adjusted.format_bounds(),
        }
        for key in ("false_alarm_rate", "auc"):
            row[RATE_HEADINGS[key]] = ""
            if claim.methods:
                method, baseline = claim.methods
                row[RATE_HEADINGS[key]] = f"{compute_grouped_difference(runs[method], runs[baseline], key).mean:+.2f}"
        rows.append(row | {"verdict": classify_claim(adjusted, claim.claimed_gain)})
    return Table(list(rows[0]), [list(row.values()) for row in rows])
