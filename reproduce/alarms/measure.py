"""Train on half of each data set, then evaluate on the other half and on shifted data."""

import argparse
from functools import lru_cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.model import Model
from nkd.preprocessing import EncodedLabels, drop_unlabelled_rows, encode_labels
from nkd.preprocessing.split import find_time_order
from nkd.table import Columns, take_rows, to_columns
from nkd.training import Settings, prepare_dataset, train_model
from reproduce.alarms.attributions import BASELINE_MODULES, SHAP, compare_attributions
from reproduce.alarms.drift import (
    TIMED_ROW_COUNT,
    convert_times_to_seconds,
    evaluate_drift_detection,
    measure_overhead,
    scale_min_max,
)
from reproduce.harness.baselines import find_installed
from reproduce.harness.data import KddSource
from reproduce.harness.files import GENERATED_ROW_COUNT, read_labelled_file
from reproduce.harness.recipes import get_robust_recipe
from reproduce.harness.runner import Runner
from reproduce.harness.study import Results

SEED_MULTIPLIER = 4  # more seeds for the drift warning, because false warnings are rare
MAX_TRAINING_ROWS = 10_000  # keeps the total training time to minutes
OTHER_HALF = "its other half"

Files = dict[str, Path | None]  # a path of None selects NSL-KDD


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    files = runner.get_named_inputs("KDDTrain+")
    baselines = [] if args.sample else find_installed(BASELINE_MODULES)

    def run_files(seeds: range, is_full_run: bool) -> dict[str, list[Any]]:
        cases = {name: partial(_run_seed, runner.source, files, name, baselines, is_full_run) for name in files}
        return runner.run_cases("alarms", cases, seeds=seeds)

    full_runs = run_files(runner.seeds, is_full_run=True)
    extra_runs = run_files(range(args.seeds, SEED_MULTIPLIER * args.seeds), is_full_run=False)
    return {
        "shap": metadata.version("shap") if SHAP in baselines else None,
        "checksums": runner.checksums,
        "files": {name: full_runs[name] + extra_runs[name] for name in files},
        "costs": measure_overhead(GENERATED_ROW_COUNT if args.sample else TIMED_ROW_COUNT, args.seeds),
    }


def _run_seed(
    source: KddSource, files: Files, name: str, baselines: list[str], is_full_run: bool, seed: int
) -> dict[str, Any]:
    """Evaluate drift detection on data set `name`, and also the attributions if `is_full_run`."""
    rng = np.random.default_rng(seed)
    columns, encoded_labels = _load_labelled_rows(source, files[name])

    def train_on_rows(rows: Array) -> Model:
        settings = Settings(get_robust_recipe(source.is_generated), seed)
        rows = np.sort(rng.permutation(rows)[:MAX_TRAINING_ROWS])
        return train_model(
            prepare_dataset(take_rows(columns, rows), encoded_labels.take_rows(rows), settings), settings
        )

    training_indices, test_indices = np.array_split(rng.permutation(len(encoded_labels.codes)), 2)
    model, other_half = train_on_rows(training_indices), take_rows(columns, np.sort(test_indices))
    tables: dict[str, Columns | None] = {
        OTHER_HALF: other_half,
        "the same, times in seconds": convert_times_to_seconds(other_half),
    }
    if files[name] is None:
        test, title = to_columns(source.load_split("test").features), "generated" if source.is_generated else "KDDTest+"
        tables |= {title: test, f"{title}, scaled to 0-1": scale_min_max(test)}
    for other, path in files.items():
        if (
            path
            and other != name
            and set(model.student.encoder.flow_columns) <= set(table := _load_labelled_rows(source, path)[0])
        ):
            tables[other] = table
    results: dict[str, Any] = {
        "unfamiliar": {title: evaluate_drift_detection(model, table) for title, table in tables.items() if table}
    }

    if is_full_run:
        results["reasons"] = compare_attributions(model, other_half, baselines, rng)
        if (time_order := find_time_order(columns)) is not None:
            earlier, later = np.array_split(time_order, 2)
            results["unfamiliar"]["its later half, if the earlier trains"] = evaluate_drift_detection(
                train_on_rows(earlier), take_rows(columns, later)
            )
    return results


@lru_cache
def _load_labelled_rows(source: KddSource, path: Path | None) -> tuple[Columns, EncodedLabels]:
    if path:
        return drop_unlabelled_rows(*read_labelled_file(path))
    training = source.load_split("train")
    return to_columns(training.features), encode_labels(training.labels)
