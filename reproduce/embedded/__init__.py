"""Study of on-device inference: 8-bit quantisation, header-only features and Cortex-M0 resource usage."""

import argparse
import sys
from functools import partial
from typing import Any

import nkd
from nkd.data.schema import CONTENT_FEATURES, FEATURES
from nkd.export import quantise
from nkd.model import logits_to_scores
from nkd.report import Table
from nkd.training.metrics import compute_metrics
from reproduce.embedded.device import find_missing_tools, run_on_device
from reproduce.harness.data import KddSource
from reproduce.harness.runner import Runner
from reproduce.harness.stats import HEADLINE_HEADINGS, HEADLINE_METRICS, format_metrics
from reproduce.harness.study import Results, Study
from reproduce.harness.workers import report_progress

# NSL-KDD lists a flow's own header fields first, then the payload's, then the counts over recent flows.
_FIRST_CONTENT_COLUMN = FEATURES.index(CONTENT_FEATURES[0])
FEATURE_SETS = {
    "all columns": FEATURES,
    "packet headers, with counts over recent flows": tuple(name for name in FEATURES if name not in CONTENT_FEATURES),
    "packet headers of one flow": FEATURES[:_FIRST_CONTENT_COLUMN],
}
_DEVICE_LABELS = {
    "flash": "flash, bytes",
    "flash_with_names": "flash with the category names, bytes",
    "stack": "stack, bytes",
    "ram": "RAM with the record, bytes",
    "instructions": "instructions a record, mean",
    "most_instructions": "instructions a record, most",
    "rows": "records run",
    "differ": "scores that differ from the NumPy reference",
}


def _measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    source, bundled = runner.source, nkd.load()
    device = None
    if missing := find_missing_tools():
        print(f"{', '.join(missing)} not found, so the Cortex-M0 run is skipped", file=sys.stderr)
    else:
        device = run_on_device(bundled.model_, source.load_split("test").features)
    seeds = runner.run_seeds("students", partial(_run_seed, source))
    return {"device": device, "bundled": _evaluate_quantisation(bundled, source), "seeds": seeds}


def _run_seed(source: KddSource, seed: int) -> dict[str, Any]:
    training = source.load_split("train")
    results = {}
    for name, columns in FEATURE_SETS.items():
        detector = nkd.Detector(seed=seed, only=columns).fit(training.features, training.labels)
        results[name] = _evaluate_quantisation(detector, source)
        report_progress(len(results) / len(FEATURE_SETS))
    return results


def _evaluate_quantisation(detector: nkd.Detector, source: KddSource) -> dict[str, Any]:
    """Return the float student's test metrics, and the 8-bit student's verdict agreement and change in F1."""
    test = source.load_split("test")
    float_scores = detector.score_rows(test.features)
    integer_scores = logits_to_scores(quantise(detector.student_).compute_logits(test.features))
    float_rates = compute_metrics(test.is_attack, float_scores)
    integer_rates = compute_metrics(test.is_attack, integer_scores)
    is_same_verdict = (float_scores > 0) == (integer_scores > 0)
    change_in_f1 = (integer_rates["f1"] or 0) - (float_rates["f1"] or 0)
    return float_rates | {"same": 100 * float(is_same_verdict.mean()), "change": change_in_f1}


def _build_tables(results: Results) -> dict[str, Table]:
    tables = {"Students for a device": _build_students_table(results)}
    if device := results["device"]:
        rows = [[label, device[key]] for key, label in _DEVICE_LABELS.items()]
        tables["The bundled student on a Cortex-M0"] = Table(["c-int8", "measured"], rows)
    return tables


def _build_students_table(results: Results) -> Table:
    runs_by_student = {"the bundled student": [results["bundled"]]}
    for name in FEATURE_SETS:
        runs_by_student[name] = [seed[name] for seed in results["seeds"]]
    rows = [
        [name, *format_metrics(runs, (*HEADLINE_METRICS, "same", "change"))] for name, runs in runs_by_student.items()
    ]
    return Table(["student", *HEADLINE_HEADINGS, "c-int8: same verdict, %", "c-int8: change in F1"], rows)


STUDY = Study("embedded", "The student on a device", _measure_study, _build_tables)
