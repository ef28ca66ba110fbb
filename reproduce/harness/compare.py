"""Compare custom losses with the methods of Table 1, on paired seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from nkd._utils.errors import InputError, format_list, validate_integer
from nkd._utils.files import PathLike
from nkd.losses import AdaptiveLoss, Loss, table1_losses
from nkd.nn import Activation, Optimizer
from nkd.nn.activations import validate_activation
from nkd.report import Table
from nkd.teachers import NetworkTeacher
from nkd.training import Balanced, Settings, resolve_recipe
from nkd.training.metrics import METRIC_NAMES
from reproduce.harness import cache
from reproduce.harness.custom_loss import (
    LossStateProbe,
    describe_class_weights,
    describe_temperature,
    replace_temperature,
    validate_loss,
)
from reproduce.harness.paired import PairedExperiment, get_student_seed, get_teacher_path
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.stats import compute_grouped_difference, flatten_runs, format_metrics, get_headline_headings
from reproduce.harness.task import Task
from reproduce.harness.workers import report_progress, run_jobs

RatesByMethod = dict[str, list[dict[str, Any]]]  # one seed's rates: for each method, one entry per student


@dataclass(frozen=True, repr=False)
class LossComparison:
    """The result of `compare`.

    Attributes
    ----------
    summary : nkd.report.Table
        Each method's rates, its paired difference in F1 from the proposed loss, its temperature and its class weights.
    table : pandas.DataFrame
        One row per student, with its method, its seed and its rates in percent.
    """

    summary: Table
    table: Any

    def text(self) -> str:
        """Return `summary` as plain text in aligned columns."""
        return self.summary.to_text()

    def __repr__(self) -> str:
        return self.text()


def compare(
    losses: Mapping[str, Loss | Balanced],
    *,
    sample: bool = False,
    seeds: int = 5,
    students: int = 1,
    epochs: int | None = None,
    temperature: float | None = None,
    hidden: Sequence[int] | None = None,
    learning_rate: float | None = None,
    optimizer: Callable[..., Optimizer] | None = None,
    activation: Activation | None = None,
    teacher: Any = None,
    data: PathLike | None = None,
    test: PathLike | None = None,
    multiclass: bool = False,
    data_dir: str | None = None,
    out: PathLike = "results",
    **read_options: Any,
) -> LossComparison:
    """Train students with each of `losses` and with Table 1's methods, on paired seeds, and compare their rates.

    Parameters
    ----------
    losses : mapping of str to Loss or Balanced
        The custom losses by name. Wrap an `AdaptiveLoss` in `Balanced` for the proposed loss's class weights.
    sample : bool
        Use generated traffic instead of NSL-KDD.
    seeds : int
        The number of teachers.
    students : int
        The number of students per loss and teacher.
    epochs : int, optional
        The students' epoch count.
    temperature : float, optional
        T for Table 1's methods, and for each custom loss that has an attribute or a parameter named `temperature`.
    hidden : sequence of int, optional
        The students' hidden layer sizes.
    learning_rate : float, optional
    optimizer : class or factory of an Optimizer, optional
    activation : Activation, optional
        These three apply to every student, and not to the teacher.
    teacher : sequence of int, NetworkTeacher or classifier, optional
        Hidden layer sizes or a `NetworkTeacher`, which are cached in `out` and shared with `python -m reproduce`; or
        any other teacher that `Detector` accepts, such as a fitted classifier.
    data, test : path, optional
        Labelled training and test files. `data` defaults to NSL-KDD, and `test` to a random fifth of `data`.
    multiclass : bool
        Classify attack types (in NSL-KDD, families) instead of normal versus attack.
    data_dir : str, optional
        The directory of the NSL-KDD files.
    out : path
        The directory in which the cache is stored.
    **read_options
        `label`, `normal`, `ignore`, `use`, `drop`, `text`, `encoding` and `decimal`, for reading `data` and `test`.

    Returns
    -------
    LossComparison

    Raises
    ------
    InputError
        If an argument is invalid, or a loss keeps state in a closure or a global variable.

    Examples
    --------
    >>> from nkd.losses import AdaptiveLoss
    >>> result = compare({"T = 2": AdaptiveLoss(temperature=2)}, sample=True, seeds=2)  # doctest: +SKIP
    >>> print(result.text())  # doctest: +SKIP
    """
    validate_integer("seeds", seeds)
    validate_integer("students", students)
    if reserved_names := losses.keys() & table1_losses(AdaptiveLoss()).keys():
        raise InputError(
            f"{format_list(sorted(reserved_names))} in `losses` is the name of a Table 1 method; rename it"
        )
    losses = {name: validate_loss(loss, name) for name, loss in losses.items()}
    if temperature is not None:
        losses = {name: replace_temperature(loss, temperature) for name, loss in losses.items()}
    if activation is not None:
        validate_activation(activation)
    student_options = _drop_none(optimizer=optimizer, activation=activation)
    task = Task.from_options(sample, data_dir, data, test, multiclass, **read_options)
    settings, external_teacher = _resolve_teacher(PaperSettings.from_defaults(sample), teacher)
    student_recipe = settings.to_recipe().changed(hidden=hidden)
    schedule = replace(settings.schedule, **_drop_none(epochs=epochs, learning_rate=learning_rate))
    settings = replace(settings, hidden=student_recipe.hidden, schedule=schedule, **_drop_none(temperature=temperature))
    output_directory = Path(out)

    dataset = task.prepare_data(settings.to_recipe(), seed=0).dataset
    recipe = resolve_recipe(Settings(settings.to_recipe(), teacher=external_teacher))
    probes = [LossStateProbe(loss, name, dataset, recipe) for name, loss in losses.items()]
    if external_teacher is None:
        uncached_seeds = [
            seed for seed in range(seeds) if not get_teacher_path(task, settings, seed, output_directory).exists()
        ]
        if uncached_seeds:
            jobs = [partial(_train_teacher, task, settings, seed, output_directory) for seed in uncached_seeds]
            run_jobs("teachers", jobs)

    rates_by_seed = []
    for seed in range(seeds):  # runs in this process, because a custom loss may not be picklable
        experiment = PairedExperiment(
            task, settings, seed, output_directory, external_teacher=external_teacher, student_options=student_options
        )
        rates = _run_table1_methods(experiment, students)
        for name, loss in losses.items():
            rates[name] = experiment.evaluate_students(loss, students)
        for probe in probes:
            probe.check_unchanged()
        rates_by_seed.append(rates)
    baselines = {
        name: loss if loss.class_weights is None else Balanced(loss) for name, loss in experiment.build_losses().items()
    }
    return _build_comparison(rates_by_seed, task, {**baselines, **losses})


def _drop_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _resolve_teacher(settings: PaperSettings, teacher: Any) -> tuple[PaperSettings, Any]:
    """Return the settings, and `teacher` if it is external (neither layer sizes nor a `NetworkTeacher`), else None."""
    if isinstance(teacher, Sequence):
        teacher = replace(settings.teacher, hidden=tuple(teacher))
    if isinstance(teacher, NetworkTeacher):
        return replace(settings, teacher=teacher), None
    return settings, teacher


def _train_teacher(task: Task, settings: PaperSettings, seed: int, output_directory: Path) -> int:
    """Train and cache the teacher of `seed`, and return its epoch count."""
    return len(PairedExperiment(task, settings, seed, output_directory, report_progress).teacher.loss_history)


def _run_table1_methods(experiment: PairedExperiment, student_count: int) -> RatesByMethod:
    """Return the test rates of `student_count` students for each method of Table 1."""

    def evaluate_methods() -> RatesByMethod:
        return {
            name: experiment.evaluate_students(loss, student_count) for name, loss in experiment.build_losses().items()
        }

    if experiment.external_teacher is not None or experiment.student_options:  # a cache key cannot identify their code
        return evaluate_methods()
    key = (experiment.task, experiment.settings, experiment.seed, student_count)
    path = cache.get_entry_path(experiment.output_directory, "compare", None, *key)
    rates: RatesByMethod = cache.load_or_compute(path, evaluate_methods)
    return rates


def _build_comparison(rates_by_seed: list[RatesByMethod], task: Task, losses: Mapping[str, Any]) -> LossComparison:
    """Build the summary and the per-student table from `rates_by_seed`."""
    summary_rows, records = [], []
    proposed = [runs["proposed"] for runs in rates_by_seed]
    for name, loss in losses.items():
        method_runs = [runs[name] for runs in rates_by_seed]
        difference = compute_grouped_difference(method_runs, proposed)
        configuration = [describe_temperature(loss), describe_class_weights(loss)]
        summary_rows.append([name, *format_metrics(flatten_runs(method_runs)), difference, *configuration])
        for seed, runs in enumerate(method_runs):
            records += [
                {"method": name, "seed": get_student_seed(seed, student_index), **run}
                for student_index, run in enumerate(runs)
            ]
    metadata = task.get_metadata()
    f1, *other_headings = get_headline_headings(task.multiclass)
    title = "generated traffic" if metadata["generated"] else metadata["tested_on"]
    headings = [title, f1, *other_headings, f"{f1} against proposed [95%]", "T", "class weights"]
    summary = Table(headings, summary_rows)
    return LossComparison(summary, pd.DataFrame(records, columns=["method", "seed", *METRIC_NAMES]))
