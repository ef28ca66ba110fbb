"""The three update scenarios: data set shift, transfer to another capture, and ten sequential updates."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.model import load_model
from nkd.preprocessing import (
    Dataset,
    DataSubset,
    EncodedLabels,
    drop_unlabelled_rows,
    encode_labels,
    refine_attack_types,
    select_features,
)
from nkd.preprocessing.split import find_time_order
from nkd.table import Columns, take_rows, to_columns
from nkd.training import Settings, prepare_dataset, train_model
from nkd.training.metrics import compute_metrics
from nkd.updating import FineTuneConfig, select_rows_to_label
from nkd.updating.update import cross_validate_update
from reproduce.harness.data import KddSource
from reproduce.harness.files import read_labelled_file
from reproduce.harness.recipes import get_fine_tune_config, get_robust_recipe
from reproduce.updating.learners import FROZEN, UPDATE, Learner, UpdateLearner, build_learners, build_update_variants

PICKED, RANDOM, FALSE_ALARMS_ONLY = "picked", "random", "the false alarms alone"
LABEL_COUNTS, MAIN_LABEL_COUNT = (25, 50, 100, 200, 400), 200  # labels drawn from the test file
SMALL_LABEL_COUNT = 50  # labels per capture and per sequential update
MIN_ROWS_PER_TYPE = 10  # attack types with fewer held-out rows are not scored
STEP_COUNT = 10
INITIAL_TYPES = ("normal", "neptune", "smurf")  # classes in the training set of the initial model
STEP_NORMAL_COUNT = 2000  # normal rows per step
MAX_ROWS_PER_TYPE = 1000  # per attack type, in each step and in the test set
TEST_NORMAL_COUNT = 10_000


class LabelledPool(NamedTuple):
    """Rows with ground-truth labels, which act as the labelling oracle."""

    columns: Columns
    encoded_labels: EncodedLabels

    def take_rows(self, rows: Array) -> "LabelledPool":
        return LabelledPool(take_rows(self.columns, rows), self.encoded_labels.take_rows(rows))

    def take_subset(self, rows: Array) -> DataSubset:
        return DataSubset(take_rows(self.columns, rows), self.encoded_labels.is_attack[rows].astype(np.intp))

    def compute_rates(self, learner: Learner) -> dict[str, Any]:
        return compute_metrics(self.encoded_labels.is_attack, learner.score(self.columns))

    def compute_recalls(self, learner: Learner) -> dict[str, float]:
        """Return the recall of each attack type with at least MIN_ROWS_PER_TYPE rows."""
        is_alarm, label_codes = learner.score(self.columns) > 0, self.encoded_labels.codes
        scored_codes = [
            code for code, row_count in enumerate(np.bincount(label_codes)) if code and row_count >= MIN_ROWS_PER_TYPE
        ]
        return {
            self.encoded_labels.names[code]: 100 * float(is_alarm[label_codes == code].mean()) for code in scored_codes
        }

    def select_samples(self, strategy: str, count: int, picker: UpdateLearner, rng: np.random.Generator) -> DataSubset:
        """Return `count` labelled rows, selected at random or by the active-learning query of `picker`."""
        if strategy == RANDOM:
            return self.take_subset(rng.permutation(len(self.encoded_labels.codes))[:count])
        return self.take_subset(
            select_rows_to_label(picker.model, picker.sample_traffic(self.columns), count, picker.seed).indices
        )


def run_dataset_shift(source: KddSource, baselines: list[str], seed: int) -> dict[str, Any]:
    """Label rows from one half of the test file, and score the other half and the training file's held-out rows."""
    rng = np.random.default_rng(seed)
    settings = Settings(get_robust_recipe(source.is_generated))  # seed 0 reproduces the bundled student's split
    training, test = _load_kdd_split(source, "train"), _load_kdd_split(source, "test")
    dataset = prepare_dataset(*training, settings)
    model = train_model(dataset, settings) if source.is_generated else load_model()
    old = training.take_rows(dataset.split.test)
    pool, test_pool = map(test.take_rows, np.array_split(rng.permutation(len(test.encoded_labels.codes)), 2))

    nkd_learner = UpdateLearner(model, seed, get_fine_tune_config(source.is_generated))
    initial_learners = build_learners(nkd_learner, dataset.training, baselines)
    results: dict[str, Any] = {
        "before": {name: old.compute_rates(learner) for name, learner in initial_learners.items()}
    }
    for strategy in (PICKED, RANDOM):
        results[strategy] = {}
        for count in [MAIN_LABEL_COUNT] if source.is_generated else LABEL_COUNTS:
            labelled = pool.select_samples(strategy, count, nkd_learner, rng)
            results[strategy][count] = {
                name: {"new": test_pool.compute_rates(learner), "old": old.compute_rates(learner), "seconds": seconds}
                for name, learner, seconds in _update_learners(initial_learners, labelled, pool.columns)
            }
            if (strategy, count) == (PICKED, MAIN_LABEL_COUNT):
                start_time = time.perf_counter()
                cross_validate_update(nkd_learner.run_update(labelled, pool.columns), seed)
                results["seconds with cross-validation"] = time.perf_counter() - start_time
    return results


def run_cross_capture(training_path: Path, others: list[Path], baselines: list[str], seed: int) -> list[dict[str, Any]]:
    """Train on `training_path`. For each of `others`, label rows from its earlier half and test on its later half."""
    rng = np.random.default_rng(seed)
    source_pool, settings = _load_capture(training_path), Settings(seed=seed)
    dataset = prepare_dataset(*source_pool, settings)
    model = train_model(dataset, settings)
    old = source_pool.take_rows(np.append(dataset.split.validation, dataset.split.test))
    nkd_learner = UpdateLearner(model, seed, FineTuneConfig())
    initial_learners = build_learners(nkd_learner, dataset.training, baselines)
    recalls_before = {name: old.compute_recalls(learner) for name, learner in initial_learners.items()}

    def evaluate_updates(
        learners: dict[str, Learner], labelled: DataSubset, earlier: LabelledPool, later: LabelledPool
    ) -> dict[str, Any]:
        results = {}
        for name, learner, _ in _update_learners(learners, labelled, earlier.columns):
            before, current = recalls_before.get(name, recalls_before[UPDATE]), old.compute_recalls(learner)
            max_recall_loss = max((before[attack] - current[attack] for attack in before), default=None)
            results[name] = later.compute_rates(learner) | {"most recall lost": max_recall_loss}
        return results

    pairs = []
    for path in others:
        capture = _load_capture(path)
        time_order = find_time_order(capture.columns)
        row_order = np.arange(len(capture.encoded_labels.codes)) if time_order is None else time_order
        earlier, later = map(capture.take_rows, np.array_split(row_order, 2))
        picked, random_subset = (
            earlier.select_samples(strategy, SMALL_LABEL_COUNT, nkd_learner, rng) for strategy in (PICKED, RANDOM)
        )
        results = {
            PICKED: evaluate_updates(initial_learners | build_update_variants(nkd_learner), picked, earlier, later),
            RANDOM: evaluate_updates(initial_learners, random_subset, earlier, later),
        }
        false_alarms = np.flatnonzero((picked.labels == 0) & (nkd_learner.score(picked.columns) > 0))
        false_alarm_subset = DataSubset(take_rows(picked.columns, false_alarms), picked.labels[false_alarms])
        results[PICKED] |= evaluate_updates(
            {FALSE_ALARMS_ONLY: initial_learners[UPDATE if false_alarms.size else FROZEN]},
            false_alarm_subset,
            earlier,
            later,
        )
        pairs.append(results)
    return pairs


def run_sequential_updates(source: KddSource, baselines: list[str], seed: int) -> dict[str, Any]:
    """Introduce the training file's attack types step by step. No step contains an earlier step's type."""
    rng = np.random.default_rng(seed)
    all_rows = _load_kdd_split(source, "train")
    pool, test_pool = map(all_rows.take_rows, np.array_split(rng.permutation(len(all_rows.encoded_labels.codes)), 2))
    first, *steps = _assign_types_to_steps(all_rows.encoded_labels, 2 if source.is_generated else STEP_COUNT, rng)
    old = pool.take_rows(np.flatnonzero(np.isin(pool.encoded_labels.codes, [0, *first])))
    settings = Settings(get_robust_recipe(source.is_generated), seed)
    dataset = prepare_dataset(*old, settings)
    model = train_model(dataset, settings)
    nkd_learner = UpdateLearner(model, seed, get_fine_tune_config(source.is_generated))
    initial_learners = build_learners(nkd_learner, _take_full_training_rows(dataset), baselines)
    traffic = [_sample_rows(pool, label_codes, STEP_NORMAL_COUNT, rng) for label_codes in steps]
    test_pool = _sample_rows(test_pool, np.concatenate([first, *steps]), TEST_NORMAL_COUNT, rng)

    def evaluate_updates(learner: Learner, groups: list[Array]) -> dict[str, Any]:
        label_codes, scores = test_pool.encoded_labels.codes, learner.score(test_pool.columns)
        is_introduced = np.isin(label_codes, [0, *np.concatenate(groups)])
        recalls = [100 * float(np.mean(scores[np.isin(label_codes, group)] > 0)) for group in groups]
        return compute_metrics(label_codes[is_introduced] > 0, scores[is_introduced]) | {"recall by step": recalls}

    results: dict[str, Any] = {}
    for strategy in (PICKED, RANDOM):
        current: dict[str, Any] = (
            initial_learners | build_update_variants(nkd_learner) if strategy == PICKED else initial_learners
        )
        results[strategy] = {name: [evaluate_updates(learner, [first])] for name, learner in current.items()}
        for step, rows in enumerate(traffic):
            labelled = rows.select_samples(strategy, SMALL_LABEL_COUNT, current[UPDATE], rng)
            current = {name: learner for name, learner, _ in _update_learners(current, labelled, rows.columns)}
            for name, learner in current.items():
                results[strategy][name].append(evaluate_updates(learner, [first, *steps[: step + 1]]))
    return results


def _update_learners(
    learners: dict[str, Learner], labelled: DataSubset, traffic: Columns
) -> Iterator[tuple[str, Learner, float]]:
    """Yield each learner's name, its state after learning from `labelled`, and the elapsed seconds."""
    for name, learner in learners.items():
        start_time = time.perf_counter()
        yield name, learner.learn_labels(labelled, traffic), time.perf_counter() - start_time


def _load_kdd_split(source: KddSource, split_name: str) -> LabelledPool:
    file = source.load_split(split_name)
    return LabelledPool(to_columns(file.features), encode_labels(file.labels))


def _load_capture(path: Path) -> LabelledPool:
    columns, encoded_labels = drop_unlabelled_rows(*read_labelled_file(path))
    excluded = select_features(columns, encoded_labels.is_attack).left_out
    return LabelledPool(columns, refine_attack_types({name: columns[name] for name in excluded}, encoded_labels))


def _take_full_training_rows(dataset: Dataset) -> DataSubset:
    """Return the training rows including constant columns, which a refitted model may use."""
    return DataSubset(take_rows(dataset.table, dataset.split.fit), dataset.training.labels)


def _assign_types_to_steps(encoded_labels: EncodedLabels, steps: int, rng: np.random.Generator) -> list[Array]:
    """Return the initial model's attack types, then each step's: one frequent type and some rare ones."""
    first = np.flatnonzero(np.isin(encoded_labels.names, INITIAL_TYPES))[1:]
    by_frequency = np.argsort(-np.bincount(encoded_labels.codes), kind="stable")
    others = by_frequency[~np.isin(by_frequency, [0, *first])]
    return [first, *(others[step::steps] for step in rng.permutation(steps))]


def _sample_rows(rows: LabelledPool, attack_codes: Array, normal: int, rng: np.random.Generator) -> LabelledPool:
    max_counts = {0: normal} | dict.fromkeys(attack_codes.tolist(), MAX_ROWS_PER_TYPE)
    chosen = [
        rng.permutation(np.flatnonzero(rows.encoded_labels.codes == code))[:count] for code, count in max_counts.items()
    ]
    return rows.take_rows(rng.permutation(np.concatenate(chosen)))
