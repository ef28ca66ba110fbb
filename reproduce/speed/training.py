"""Benchmark training against PyTorch and scikit-learn, each with the faster of one and two threads."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nkd._utils.arrays import Logits
from nkd.losses import AdaptiveLoss
from nkd.nn import Network
from nkd.training import Schedule, fit
from reproduce.harness.baselines import find_installed
from reproduce.harness.data import KddSource
from reproduce.harness.paired import PairedExperiment
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.task import Task
from reproduce.harness.workers import run_jobs
from reproduce.speed.timing import build_comparison_rows, check_agreement, time_interleaved

Trainer = Callable[[Network, AdaptiveLoss, Any, Logits | None, Any, Schedule, int], Network]
BASELINE_MODULES = {"PyTorch": "torch", "scikit-learn": "sklearn"}

TEACHER_SCHEDULE = Schedule(epochs=15, batch_size=512)  # no early stopping, so the workloads are equal
SAMPLE_TEACHER_EPOCHS = 2
QUICK_TEACHER_SCHEDULE = Schedule(epochs=5)

CHECK_STEPS = 4  # small enough that rounding errors have not made the networks diverge
CHECK_ROWS = 1000
LOGIT_TOLERANCE = 1e-3
ERROR_TOLERANCE = 0.75  # maximum difference in validation error between teachers, in percentage points

THREAD_COUNTS = (1, 2)
TRIAL_ROWS = 20_000  # rows used to select the thread count
TRIAL_REPEATS = 2

PEAK_MATRIX_SIDE = 2048
PEAK_REPEATS = 5
FLOPS_PER_MULTIPLY_ADD = 2
PRODUCTS_PER_STEP = 3  # per layer: forward pass, weight gradient and input gradient


def _train_nkd(
    initial_network: Network,
    loss: AdaptiveLoss,
    inputs: Any,
    teacher: Logits | None,
    labels: Any,
    schedule: Schedule,
    threads: int,
) -> Network:
    from threadpoolctl import threadpool_limits

    network = copy.deepcopy(initial_network)
    with threadpool_limits(threads, "blas"):
        fit(network, loss, inputs, teacher, labels, schedule, np.random.default_rng(0))
    return network


def _train_sklearn(
    initial_network: Network,
    loss: AdaptiveLoss,
    inputs: Any,
    teacher: Logits | None,
    labels: Any,
    schedule: Schedule,
    threads: int,
) -> Network:
    """Train an MLPClassifier from its own initial weights, and convert its logistic output to two logits."""
    from sklearn.neural_network import MLPClassifier
    from threadpoolctl import threadpool_limits

    _, *hidden, _ = initial_network.sizes
    model = MLPClassifier(
        tuple(hidden),
        alpha=0,
        batch_size=schedule.batch_size,
        max_iter=schedule.epochs,
        n_iter_no_change=schedule.epochs,
        random_state=0,
    )
    with threadpool_limits(threads, "blas"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # suppresses ConvergenceWarning
        model.fit(inputs, labels)
    blocks = [np.vstack([weights, bias]) for weights, bias in zip(model.coefs_, model.intercepts_, strict=True)]
    blocks[-1] = np.insert(blocks[-1], 0, values=0, axis=1)  # a logit of 0 for normal
    return Network(initial_network.sizes, np.concatenate([block.ravel() for block in blocks]))


def _get_baseline_trainer(name: str) -> Trainer:
    if name == "scikit-learn":
        return _train_sklearn
    from reproduce.speed import torch_baseline

    return torch_baseline.fit


class TrainingBenchmark:
    """The training data, losses and untrained networks of one seed."""

    def __init__(self, source: KddSource, seed: int = 0) -> None:
        self.data = PairedExperiment(Task(source), PaperSettings(), seed, Path())
        dataset = self.data.dataset
        settings = self.data.settings
        encoder = dataset.min_max_encoder
        self.inputs = encoder.encode(dataset.training.columns)
        self.labels = dataset.training.labels
        self.losses = self.data.build_losses()
        self.cross_entropy = self.losses["student"]
        rng = np.random.default_rng(seed)
        self.teacher = Network.random(settings.teacher.get_layer_sizes(dataset), rng)
        self.student = Network.random((encoder.input_count, *settings.hidden, len(dataset.classes)), rng)
        self.teacher_schedule = TEACHER_SCHEDULE
        if source.is_generated:
            self.teacher_schedule = replace(TEACHER_SCHEDULE, epochs=SAMPLE_TEACHER_EPOCHS)

    def get_trainers(self, *baselines: str) -> dict[str, Trainer]:
        """Return the trainers of nkd and of the installed `baselines`."""
        trainers: dict[str, Trainer] = {"nkd": _train_nkd}
        for name in find_installed({name: BASELINE_MODULES[name] for name in baselines}):
            trainers[name] = _get_baseline_trainer(name)
        return trainers

    def prepare_run(
        self, trainer: Trainer, initial_network: Network, loss: AdaptiveLoss, teacher: Logits | None, schedule: Schedule
    ) -> Callable[[], Network]:
        """Check `trainer` against nkd's for a few steps, and return a full training call at its faster thread count."""
        inputs, labels = self.inputs, self.labels

        def train_one_epoch(train: Trainer, count: int, threads: int) -> Network:
            logits = None if teacher is None else teacher[:count]
            return train(
                initial_network, loss, inputs[:count], logits, labels[:count], replace(schedule, epochs=1), threads
            )

        if trainer is not _train_sklearn:  # scikit-learn initialises its own weights
            count = CHECK_STEPS * schedule.batch_size
            nkd_values = train_one_epoch(_train_nkd, count, threads=1).logits(inputs[:CHECK_ROWS])
            baseline_values = train_one_epoch(trainer, count, threads=1).logits(inputs[:CHECK_ROWS])
            check_agreement("the baseline's network after four steps", nkd_values, baseline_values, LOGIT_TOLERANCE)
        trials = {str(threads): partial(train_one_epoch, trainer, TRIAL_ROWS, threads) for threads in THREAD_COUNTS}
        seconds = time_interleaved(trials, TRIAL_REPEATS)
        best_threads = min(THREAD_COUNTS, key=lambda threads: min(seconds[str(threads)]))
        return partial(trainer, initial_network, loss, inputs, teacher, labels, schedule, best_threads)

    def compute_teacher_logits(self) -> Logits:
        """Return the logits of a briefly trained teacher. The student's speed does not depend on the teacher."""
        quick = _train_nkd(
            self.student, self.cross_entropy, self.inputs, None, self.labels, QUICK_TEACHER_SCHEDULE, threads=1
        )
        return quick.logits(self.inputs)

    def compute_validation_error(self, network: Network) -> float:
        """Return the validation error of `network` as a percentage."""
        _, error = self.data.evaluate_on_validation(network)
        return error


def benchmark_teacher(source: KddSource, repeats: int) -> dict[str, Any]:
    benchmark = TrainingBenchmark(source)
    schedule = benchmark.teacher_schedule
    runs = {
        name: benchmark.prepare_run(trainer, benchmark.teacher, benchmark.cross_entropy, None, schedule)
        for name, trainer in benchmark.get_trainers("PyTorch", "scikit-learn").items()
    }
    trained: dict[str, Network] = {}

    def train_and_keep(name: str) -> None:
        trained[name] = runs[name]()

    seconds = time_interleaved({name: partial(train_and_keep, name) for name in runs}, repeats)
    errors = {name: benchmark.compute_validation_error(network) for name, network in trained.items()}
    for name, error in errors.items():
        check_agreement(f"the validation error of {name}'s teacher", errors["nkd"], error, ERROR_TOLERANCE)

    peak = _measure_peak_flops()
    achieved = _count_teacher_flops(benchmark) / float(np.median(seconds["nkd"]))
    return {
        "rows": build_comparison_rows(f"teacher, {schedule.epochs} epochs", seconds),
        "facts": {
            "matrix-multiply peak, all cores": f"{peak / 1e9:.0f} GFLOP/s",
            "the teacher's share of it, counting the rows it skips as done": f"{100 * achieved / peak:.0f}%",
        },
    }


def _measure_peak_flops() -> float:
    square = np.ones((PEAK_MATRIX_SIDE, PEAK_MATRIX_SIDE), np.float32)
    seconds = time_interleaved({"product": lambda: square @ square}, PEAK_REPEATS)
    return FLOPS_PER_MULTIPLY_ADD * PEAK_MATRIX_SIDE**3 / min(seconds["product"])


def _count_teacher_flops(benchmark: TrainingBenchmark) -> int:
    weights = sum(layer.weights.size for layer in benchmark.teacher.layers)
    rows_seen = len(benchmark.labels) * benchmark.teacher_schedule.epochs
    return PRODUCTS_PER_STEP * FLOPS_PER_MULTIPLY_ADD * weights * rows_seen


def benchmark_student(source: KddSource, repeats: int) -> dict[str, Any]:
    benchmark = TrainingBenchmark(source)
    logits = benchmark.compute_teacher_logits()
    schedule = Schedule()
    runs = {
        name: benchmark.prepare_run(trainer, benchmark.student, benchmark.losses["proposed"], logits, schedule)
        for name, trainer in benchmark.get_trainers("PyTorch").items()
    }
    work = f"one student, adaptive loss, {schedule.epochs} epochs"
    return {"rows": build_comparison_rows(work, time_interleaved(runs, repeats))}


def benchmark_table1(source: KddSource, seeds: int) -> dict[str, Any]:
    """Time Table 1. nkd runs seeds as `python -m reproduce` does, including worker start-up and data loading."""
    benchmark = TrainingBenchmark(source)
    baseline = benchmark.get_trainers("PyTorch").get("PyTorch")
    if baseline is None:
        return {"rows": []}
    train_teacher = benchmark.prepare_run(
        baseline, benchmark.teacher, benchmark.cross_entropy, None, benchmark.teacher_schedule
    )
    logits = benchmark.compute_teacher_logits()
    student_runs = [
        benchmark.prepare_run(baseline, benchmark.student, loss, logits, Schedule())
        for loss in benchmark.losses.values()
    ]

    def run_nkd() -> None:
        run_jobs("nkd's Table 1", [partial(_run_table1_seed, source, seed) for seed in range(seeds)])

    def run_pytorch() -> None:
        for _ in range(seeds):
            train_teacher()
            for train_student in student_runs:
                train_student()

    seconds = time_interleaved({"nkd": run_nkd, "PyTorch": run_pytorch}, repeats=1)
    work = f"Table 1: {seeds} seeds, teachers of {benchmark.teacher_schedule.epochs} epochs"
    return {"rows": build_comparison_rows(work, seconds)}


def _run_table1_seed(source: KddSource, seed: int) -> None:
    benchmark = TrainingBenchmark(source, seed)
    inputs, labels = benchmark.inputs, benchmark.labels
    teacher = _train_nkd(
        benchmark.teacher, benchmark.cross_entropy, inputs, None, labels, benchmark.teacher_schedule, threads=1
    )
    logits = teacher.logits(inputs)
    for loss in benchmark.losses.values():
        _train_nkd(benchmark.student, loss, inputs, logits, labels, Schedule(), threads=1)
