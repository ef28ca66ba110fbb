"""Train on each data set's normal rows, clean and contaminated with attacks, and evaluate on the rest."""

import argparse
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError
from nkd.model import Model
from nkd.preprocessing import Dataset
from nkd.table import take_rows
from nkd.teachers import Scorer
from nkd.training import (
    Settings,
    build_model,
    calibrate,
    distil,
    prepare_dataset,
    resolve_recipe,
    train_model,
    train_teacher,
)
from nkd.training.held_out import compute_validation_scores, create_teacher_scorer
from nkd.training.metrics import compute_metrics
from reproduce.harness.baselines import find_installed
from reproduce.harness.data import KddSource
from reproduce.harness.recipes import get_robust_recipe
from reproduce.harness.runner import Runner
from reproduce.harness.study import Results
from reproduce.harness.workers import report_progress
from reproduce.unlabelled.baselines import BASELINE_MODULES, fit_anomaly_baseline
from reproduce.unlabelled.ranking import measure_ranking
from reproduce.unlabelled.splits import (
    CONTAMINATION_FRACTIONS,
    MAX_CONTAMINATION,
    UnlabelledSplit,
    split_file,
    split_nsl_kdd,
)
from reproduce.unlabelled.updates import can_score, measure_update

FALSE_ALARM_RATE = 0.01
STABILITY_SEED_MULTIPLIER = 4
SLOW_BASELINES = ("autoencoder", "ECOD")  # trained on clean rows only


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    files = runner.get_named_inputs("KDDTest+")
    baselines = [name for name in find_installed(BASELINE_MODULES) if not (args.sample and name in SLOW_BASELINES)]
    cases = {name: partial(_run_seed, runner.source, path, runner.paths, baselines) for name, path in files.items()}
    large_files = runner.get_named_inputs("KDDTrain+")
    ranking = runner.run_cases(
        "ranking", {name: partial(measure_ranking, runner.source, path) for name, path in large_files.items()}
    )
    stability_cases = {name: partial(_measure_auc, runner.source, path) for name, path in files.items() if path}
    stability = runner.run_cases(
        "stability", stability_cases, seeds=range(STABILITY_SEED_MULTIPLIER * len(runner.seeds))
    )
    return {
        "ranking": {name: seeds for name, seeds in ranking.items() if seeds[0]},
        "stability": {name: seeds for name, seeds in stability.items() if seeds[0] is not None},
        "pyod": metadata.version("pyod") if "ECOD" in baselines else None,
        "checksums": runner.checksums,
        "files": runner.run_cases("unlabelled", cases),
    }


def _measure_auc(source: KddSource, path: Path, seed: int) -> float | None:
    """Return the AUC of a student trained on clean rows, or None for a capture, whose AUC is near 100."""
    traffic = split_file(path, np.random.default_rng(seed))
    if traffic.has_times:
        return None
    model = _train_on_rows(traffic, traffic.normal, Settings(get_robust_recipe(source.is_generated), seed))
    return float(_evaluate_on_test_rows(traffic, model.student.score_rows)["auc"])


def _train_on_rows(traffic: UnlabelledSplit, rows: Array, settings: Settings) -> Model:
    return train_model(prepare_dataset(take_rows(traffic.columns, rows), None, settings), settings)


def _run_seed(
    source: KddSource, path: Path | None, paths: list[Path], baselines: list[str], seed: int
) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    traffic = split_file(path, rng) if path else split_nsl_kdd(source, rng)
    settings = Settings(get_robust_recipe(source.is_generated), seed)

    model, clean = _compare_with_baselines(traffic, traffic.normal, settings, baselines)
    report_progress(1 / 2)
    fast_baselines = [name for name in baselines if name not in SLOW_BASELINES]
    _, contaminated = _compare_with_baselines(
        traffic, traffic.add_contamination(traffic.normal), settings, fast_baselines
    )
    results = {"clean": clean, "hidden": contaminated, "copies": _evaluate_duplicate_attacks(traffic, settings, model)}
    results["fractions"] = {
        f"{fraction:.1%}": _evaluate_on_test_rows(
            traffic,
            _train_on_rows(traffic, traffic.add_contamination(traffic.normal, fraction), settings).student.score_rows,
        )
        for fraction in CONTAMINATION_FRACTIONS[:-1]
    } | {f"{MAX_CONTAMINATION:.1%}": contaminated["student"]}
    if path:  # KDDTest+ is never used to set a threshold
        results["calibrated"] = _evaluate_calibration(traffic, model, rng)
    if traffic.has_times:
        untimed = take_rows({name: traffic.columns[name] for name in model.columns.included}, traffic.normal)
        random_split_model = train_model(prepare_dataset(untimed, None, settings), settings)
        results["split at random"] = _evaluate_on_test_rows(traffic, random_split_model.student.score_rows)
        others = [
            other
            for other in (split_file(other_path, rng) for other_path in paths if other_path != path)
            if other.has_times
        ]
        results["updated"] = {
            "its own network": [measure_update(model, traffic, seed)],
            "another network": [measure_update(model, other, seed) for other in others if can_score(model, other)],
        }
    return results


def _compare_with_baselines(
    traffic: UnlabelledSplit, rows: Array, settings: Settings, baselines: list[str]
) -> tuple[Model, dict[str, Any]]:
    """Train nkd and `baselines` on the same `rows`, and tune their thresholds on the same validation rows."""
    dataset = prepare_dataset(take_rows(traffic.columns, rows), None, settings)
    recipe = resolve_recipe(settings, has_attacks=False)
    teacher = train_teacher(dataset, recipe, settings.seed)
    student = distil(dataset, teacher, recipe, settings.seed)
    model = build_model(dataset, teacher, student, settings)
    others = {"its teacher": create_teacher_scorer(teacher)}
    others |= {name: fit_anomaly_baseline(name, dataset.training.columns, settings.seed) for name in baselines}
    return model, {
        "student": _evaluate_on_test_rows(traffic, model.student.score_rows),
        **{
            name: _evaluate_on_test_rows(traffic, score, _find_threshold(score, dataset))
            for name, score in others.items()
        },
    }


def _find_threshold(score: Scorer, dataset: Dataset) -> float:
    return compute_validation_scores(score, dataset).find_threshold(FALSE_ALARM_RATE)


def _evaluate_on_test_rows(traffic: UnlabelledSplit, score: Scorer, threshold: float = 0.0) -> dict[str, Any]:
    return compute_metrics(traffic.is_test_attack, score(traffic.test_columns) - threshold)


def _evaluate_duplicate_attacks(traffic: UnlabelledSplit, settings: Settings, clean: Model) -> dict[str, Any] | None:
    """Contaminate training with duplicates of one attack that `clean` detects, and test if it is still detected."""
    detected = traffic.attacks[clean.student.score_rows(take_rows(traffic.columns, traffic.attacks)) > 0]
    if not detected.size:
        return None
    rows = traffic._replace(attacks=detected).add_contamination(traffic.normal, use_duplicates=True)
    student = _train_on_rows(traffic, rows, settings).student
    is_still_detected = bool(student.score_rows(take_rows(traffic.columns, detected[:1]))[0] > 0)
    return _evaluate_on_test_rows(traffic, student.score_rows) | {"still caught": is_still_detected}


def _evaluate_calibration(traffic: UnlabelledSplit, model: Model, rng: np.random.Generator) -> dict[str, Any]:
    """Calibrate on unlabelled test rows, clean and contaminated. Return each recall, or None on InputError."""
    test_traffic = traffic._replace(attacks=rng.permutation(np.flatnonzero(traffic.is_test_attack)))
    normal = np.flatnonzero(~traffic.is_test_attack)
    results: dict[str, Any] = {}
    for name, rows in {"clean": normal, "hidden": test_traffic.add_contamination(normal)}.items():
        try:
            student = calibrate(model, take_rows(traffic.test_columns, rows), FALSE_ALARM_RATE).model.student
            results[name] = _evaluate_on_test_rows(traffic, student.score_rows)["recall"]
        except InputError:
            results[name] = None
    return results
