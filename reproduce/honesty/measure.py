"""Train on each split of each file and evaluate on the remaining rows."""

import argparse
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError
from nkd.model import Model
from nkd.preprocessing import EncodedLabels, drop_unlabelled_rows
from nkd.schema import find_missing_columns
from nkd.table import Columns, take_rows
from nkd.training import Settings, calibrate, prepare_dataset, train_model
from nkd.training.metrics import compute_metrics
from nkd.training.threshold import find_threshold
from reproduce.harness.files import get_display_name, read_labelled_file
from reproduce.harness.recipes import get_robust_recipe
from reproduce.harness.runner import Runner
from reproduce.harness.study import Results
from reproduce.harness.workers import report_progress
from reproduce.honesty.splits import RANDOM_SPLITS, TrainTestIndices, split_by_time

HALF_SPLIT, TEMPORAL_SPLIT = "half of the file", "earlier half"
TIME_COLUMN = "ts"  # a file with this column is treated as a capture
FALSE_ALARM_RATE = 0.01
CONTAMINATION_FRACTION = 0.02  # attacks per normal row in the unlabelled data passed to `calibrate`
Files = tuple[Path | None, ...]  # a path of None selects generated traffic


class LabelledTraffic(NamedTuple):
    """The labelled rows of one file."""

    columns: Columns
    encoded_labels: EncodedLabels


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    files: Files = (None,) if args.sample else (Path(dict(runner.source.paths)["train"]), *runner.paths)
    cases = {_get_source_name(path): partial(_run_seed, path, files) for path in files}
    return {"checksums": runner.checksums, "files": runner.run_cases("honesty", cases)}


def _run_seed(path: Path | None, files: Files, seed: int) -> dict[str, Any]:
    traffic, rng = _load_traffic(path), np.random.default_rng(seed)
    settings = Settings(get_robust_recipe(is_generated=path is None), seed)
    splits = {name: split(traffic.encoded_labels.is_attack, rng) for name, split in RANDOM_SPLITS.items()}
    if TIME_COLUMN in traffic.columns:
        splits[TEMPORAL_SPLIT] = split_by_time(traffic.columns[TIME_COLUMN])

    results: dict[str, Any] = {"cuts": {}, "elsewhere": {}}
    for index, (name, split) in enumerate(splits.items()):
        report_progress(index / len(splits))
        try:
            dataset = prepare_dataset(
                take_rows(traffic.columns, split.training), traffic.encoded_labels.take_rows(split.training), settings
            )
        except InputError:
            if name == TEMPORAL_SPLIT:  # the earlier half may lack a class
                continue
            raise
        model = train_model(dataset, settings)
        assert model.held_out
        results["cuts"][name] = {
            "promised": model.held_out.student._asdict(),
            "fresh": _evaluate_rows(model, traffic, split.test),
        }
        if name == HALF_SPLIT:
            results["hidden attacks"] = _evaluate_contaminated_calibration(model, traffic, split, rng)
            for other in files:
                if other != path and TIME_COLUMN in traffic.columns and _can_score(model, _load_traffic(other)):
                    results["elsewhere"][_get_source_name(other)] = _evaluate_transfer(model, _load_traffic(other), rng)
    return results


def _evaluate_contaminated_calibration(
    model: Model, traffic: LabelledTraffic, split: TrainTestIndices, rng: np.random.Generator
) -> dict[str, Any]:
    """Calibrate on normal test rows contaminated with attacks, with and without the prototype recall check."""
    is_attack = traffic.encoded_labels.is_attack[split.test]
    normal = split.test[~is_attack]
    rows = np.append(normal, rng.choice(split.test[is_attack], round(CONTAMINATION_FRACTION * len(normal))))
    table = take_rows(traffic.columns, rows)
    unlimited_threshold = find_threshold(model.student.score_rows(table), FALSE_ALARM_RATE)
    unconstrained = replace(model, student=model.student.shift_threshold(unlimited_threshold))
    return {
        "refused": _try_calibrate(model, table) is None,
        "recall": _evaluate_rows(unconstrained, traffic, split.test)["recall"],
        "remembered": unconstrained.estimate_recall(),
    }


def _evaluate_transfer(model: Model, other: LabelledTraffic, rng: np.random.Generator) -> dict[str, Any]:
    """Evaluate on half of the capture `other`, before and after calibrating on the normal rows of its other half."""
    training, test = RANDOM_SPLITS[HALF_SPLIT](other.encoded_labels.is_attack, rng)
    normal = training[~other.encoded_labels.is_attack[training]]
    calibrated = _try_calibrate(model, take_rows(other.columns, normal))
    return {
        "as trained": _evaluate_rows(model, other, test),
        "calibrated": calibrated and _evaluate_rows(calibrated, other, test),
    }


def _try_calibrate(model: Model, table: Columns) -> Model | None:
    """Return `model` calibrated on the unlabelled `table`, or None if `calibrate` raises InputError."""
    try:
        return calibrate(model, table, FALSE_ALARM_RATE).model
    except InputError:
        return None


def _evaluate_rows(model: Model, traffic: LabelledTraffic, rows: Array) -> dict[str, Any]:
    return compute_metrics(traffic.encoded_labels.is_attack[rows], model.student.score_rows(traffic.columns)[rows])


def _can_score(model: Model, traffic: LabelledTraffic) -> bool:
    return not find_missing_columns(list(traffic.columns), model.student.encoder.flow_columns)


@cache
def _load_traffic(path: Path | None) -> LabelledTraffic:
    return LabelledTraffic(*drop_unlabelled_rows(*read_labelled_file(path)))


def _get_source_name(path: Path | None) -> str:
    """Return the file name of `path` without extensions, or "generated" for None."""
    return get_display_name(path) if path else "generated"
