"""The stages from a table to a model, shared by the command line, `Detector` and the studies."""

import datetime
from dataclasses import replace
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.seeds import Stage, make_rng
from nkd.model import Model, RecipeRecord, Settings, Student, Threshold, TrainingProfile
from nkd.model.flow_definition import find_timeouts
from nkd.model.metadata import CROSS_FITTED, HELD_OUT, HELD_OUT_BY_TIME
from nkd.preprocessing import Dataset, make_dataset
from nkd.table import take_rows
from nkd.teachers import ProgressCallback, Teacher, ignore_progress
from nkd.teachers.novelty import SUSPECT_SCORE, TrainedNovelty
from nkd.training.component_specs import settings_to_specs, to_spec
from nkd.training.distil import distil
from nkd.training.held_out import compute_validation_scores, create_teacher_scorer, evaluate_held_out, score_subset
from nkd.training.host_limits import add_host_features
from nkd.training.incident_evidence import fit_incident_evidence
from nkd.training.out_of_range_units import OUT_OF_RANGE_SCORE
from nkd.training.probability import fit_probability_offset
from nkd.training.prototypes import compute_prototypes
from nkd.training.recipes import Recipe, resolve_recipe
from nkd.training.threshold import ValidationScores, compute_min_normal_rows, find_threshold

FOLD_COUNT = 5
MAX_ALARM_FRACTION = 0.04  # of the rows, that suspected attacks may bring above the threshold
SUSPECT_SAMPLE_SIZE = 20_000  # rows on which that fraction is measured


def prepare_dataset(features: Any, labels: Any, settings: Settings) -> Dataset:
    """Encode the labels, select the columns and split the rows.

    Parameters
    ----------
    features : table-like
    labels : array-like of shape (row_count,), EncodedLabels or None
        With None, all rows are treated as normal.
    settings : Settings

    Returns
    -------
    Dataset

    Raises
    ------
    InputError
        If the table, the labels or the settings are invalid.
    """
    recipe = resolve_recipe(settings)
    return make_dataset(features, labels, settings, recipe.holdout, recipe.false_alarm_rate)


def train_model(dataset: Dataset, settings: Settings, progress: ProgressCallback = ignore_progress) -> Model:
    """Run `train_teacher`, `distil` and `build_model`.

    Parameters
    ----------
    dataset : Dataset
        The result of `prepare_dataset`.
    settings : Settings
    progress : ProgressCallback

    Returns
    -------
    Model

    Examples
    --------
    >>> from nkd.training import PAPER, NetworkTeacher
    >>> settings = Settings(PAPER, teacher=NetworkTeacher(hidden=(8,)), epochs=1)
    >>> sizes = np.random.default_rng(0).random(500)
    >>> dataset = prepare_dataset({"size": sizes}, sizes > 0.5, settings)
    >>> train_model(dataset, settings).student.network.sizes
    (1, 32, 16, 2)
    """
    recipe = resolve_recipe(settings, dataset.has_attacks)
    teacher = train_teacher(dataset, recipe, settings.seed, progress)
    student = distil(dataset, teacher, recipe, settings.seed, progress=progress)
    return build_model(dataset, teacher, student, settings, progress)


def train_teacher(
    dataset: Dataset, recipe: Recipe, seed: int = 0, progress: ProgressCallback = ignore_progress
) -> Teacher:
    """Train `recipe.teacher` on the training split.

    Parameters
    ----------
    dataset : Dataset
    recipe : Recipe
    seed : int
    progress : ProgressCallback

    Returns
    -------
    Teacher

    Raises
    ------
    InputError
        If the teacher needs labelled attacks and `dataset` has none.
    """
    progress("teacher", 0, 1)
    return recipe.teacher(dataset, make_rng(seed, Stage.TEACHER), progress)


def build_model(
    dataset: Dataset,
    teacher: Teacher,
    student: Student,
    settings: Settings,
    progress: ProgressCallback = ignore_progress,
) -> Model:
    """Set the student's threshold, evaluate it and its teacher, and add host features, prototypes and metadata.

    If the validation split has too few normal rows for the false-alarm rate, the threshold is set by cross-fitting,
    which trains up to FOLD_COUNT more teachers and students.

    Parameters
    ----------
    dataset : Dataset
    teacher : Teacher
    student : Student
        The result of `distil`.
    settings : Settings
    progress : ProgressCallback

    Returns
    -------
    Model
    """
    recipe = resolve_recipe(settings, dataset.has_attacks)
    rate = recipe.false_alarm_rate
    progress("threshold", 0, FOLD_COUNT)
    teacher_scores, student_scores, method = _collect_threshold_scores(
        dataset, teacher, student, recipe, settings.seed, progress
    )
    host_student = add_host_features(dataset, student, settings.incidents_per_day, recipe.guarded)
    # Without labels, a held-out row that a host feature flags is part of a blatant attack, and no false alarm.
    held_out_scorer = (host_student if dataset.has_attacks else student).score_rows
    held_out = evaluate_held_out(
        dataset, create_teacher_scorer(teacher), held_out_scorer, (teacher_scores, student_scores), rate
    )
    prototypes = compute_prototypes(dataset, student, make_rng(settings.seed, Stage.PROTOTYPES))
    threshold, threshold_score = None, 0.0
    if rate is not None:
        threshold_score = student_scores.find_threshold(rate)
        offset = threshold_score + _fit_validation_offset(dataset, student) if dataset.has_attacks else None
        threshold = Threshold(float(rate), len(student_scores.normal), method, probability_offset=offset)
        if threshold_score == student_scores.suspect_threshold:
            alarm_fraction = float(np.mean(student_scores.normal > threshold_score))
            threshold = threshold._replace(alarm_percent=100 * alarm_fraction if alarm_fraction > rate else None)
    out_of_range_score = OUT_OF_RANGE_SCORE - threshold_score if recipe.guarded else None
    evidence = fit_incident_evidence(dataset, student.shift_threshold(threshold_score), settings, out_of_range_score)
    student = host_student.shift_threshold(threshold_score)
    return Model(
        student=student,
        columns=dataset.roles,
        labels=dataset.build_label_names(),
        settings=settings_to_specs(settings),
        recipe=RecipeRecord(
            name=recipe.name,
            teacher=to_spec(recipe.teacher),
            inputs=to_spec(recipe.inputs),
            transfer=to_spec(recipe.transfer),
            loss=to_spec(recipe.resolve_loss(dataset)),
            schedule=to_spec(recipe.schedule),
            guarded=recipe.guarded,
        ),
        threshold=threshold,
        profile=TrainingProfile.from_columns(student.encoder, dataset.columns),
        rows=len(dataset.labels),
        held_out=held_out,
        prototypes=prototypes,
        date=datetime.date.today().isoformat(),
        timeouts=find_timeouts(dataset.table),
        schema=dataset.schema,
        evidence=evidence,
    )


def _fit_validation_offset(dataset: Dataset, student: Student) -> float:
    """Return the probability offset of a `student` with no threshold, fitted on the validation rows."""
    indices = dataset.split.validation
    return fit_probability_offset(
        student.compute_logits(take_rows(dataset.table, indices)), dataset.labels[indices] > 0
    )


def _collect_threshold_scores(
    dataset: Dataset, teacher: Teacher, student: Student, recipe: Recipe, seed: int, progress: ProgressCallback
) -> tuple[ValidationScores, ValidationScores, str]:
    """Return the scores that set the teacher's and the student's threshold, and the name of the method."""
    rate = recipe.false_alarm_rate
    teacher_scores = compute_validation_scores(create_teacher_scorer(teacher), dataset)
    student_scores = compute_validation_scores(student.score_rows, dataset)
    method = HELD_OUT if dataset.time_order is None else HELD_OUT_BY_TIME
    if rate is not None and len(student_scores.normal) < compute_min_normal_rows(rate):
        method = CROSS_FITTED
        teacher_fold_scores, student_fold_scores = _compute_cross_fitted_scores(dataset, recipe, seed, progress)
        teacher_scores = teacher_scores._replace(normal=np.append(teacher_scores.normal, teacher_fold_scores))
        student_scores = student_scores._replace(normal=np.append(student_scores.normal, student_fold_scores))
    if recipe.guarded:
        student_scores = student_scores._replace(max_threshold=OUT_OF_RANGE_SCORE)
    if isinstance(teacher, TrainedNovelty) and teacher.has_suspects and not dataset.has_attacks:
        limit = _find_suspect_threshold(dataset, student, student_scores, method)
        teacher_scores = teacher_scores._replace(suspect_threshold=limit)
        student_scores = student_scores._replace(suspect_threshold=limit)
    return teacher_scores, student_scores, method


def _find_suspect_threshold(dataset: Dataset, student: Student, validation: ValidationScores, method: str) -> float:
    """Return SUSPECT_SCORE, or the lowest higher threshold that at most MAX_ALARM_FRACTION of the rows exceed."""
    scores = validation.normal
    if method == HELD_OUT_BY_TIME:  # a burst of attacks can be a far larger fraction of the validation blocks
        sample = np.arange(0, len(dataset.labels), 1 + len(dataset.labels) // SUSPECT_SAMPLE_SIZE)
        scores = score_subset(student.score_rows, dataset, sample)
    return max(SUSPECT_SCORE, find_threshold(scores, MAX_ALARM_FRACTION))


def _compute_cross_fitted_scores(
    dataset: Dataset, recipe: Recipe, seed: int, progress: ProgressCallback
) -> tuple[Array, Array]:
    """Return the teachers' and the students' out-of-fold scores of the normal training rows."""
    split = dataset.split
    if dataset.time_order is None:
        normal_indices = make_rng(seed, Stage.FOLDS).permutation(split.fit[dataset.training.labels == 0])
    else:
        normal_indices = dataset.time_order[np.isin(dataset.time_order, split.fit)]
    teacher_fold_scores, student_fold_scores = [], []
    for fold, indices in enumerate(np.array_split(normal_indices, min(FOLD_COUNT, len(normal_indices)))):
        progress("threshold", fold, FOLD_COUNT)
        fold_dataset = replace(dataset, split=split._replace(fit=np.setdiff1d(split.fit, indices)))
        teacher = train_teacher(fold_dataset, recipe, seed)
        student = distil(fold_dataset, teacher, recipe, seed)
        teacher_fold_scores.append(score_subset(create_teacher_scorer(teacher), dataset, indices))
        student_fold_scores.append(score_subset(student.score_rows, dataset, indices))
    return np.concatenate(teacher_fold_scores), np.concatenate(student_fold_scores)
