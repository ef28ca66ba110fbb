"""Update a model with a few labelled rows, and cross-validate the update."""

import datetime
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Labels
from nkd._utils.errors import InputError
from nkd._utils.seeds import Stage, make_rng
from nkd.model import LabelledSamples, Model, UpdateRecord
from nkd.preprocessing import EncodedLabels, drop_unlabelled_rows
from nkd.preprocessing.split import shuffle_within_classes
from nkd.table import count_rows, take_rows
from nkd.teachers import ProgressCallback, ignore_progress
from nkd.updating.fine_tuning import FineTuneConfig, UpdateData, fine_tune_student
from nkd.updating.labelled_samples import (
    LabelResolution,
    concatenate_samples,
    map_labels_to_classes,
    resolve_label_conflicts,
    sample_row_indices,
    update_replay_buffer,
)
from nkd.updating.reservoir import TrafficReservoir

MAX_LABELLED_ROWS = 100_000  # with more, training a new model is better
MAX_TRAINED_ROWS = 1000  # distinct rows per update, as fitting the Gaussian process takes cubic time
FOLD_COUNT = 3


class UpdateResult(NamedTuple):
    """An updated model, with the inputs of its update."""

    model: Model
    previous_model: Model
    labelled_indices: Array  # the input rows that have a label
    labelled: LabelledSamples  # the rows at `labelled_indices`
    resolution: LabelResolution
    trained_samples: LabelledSamples  # the subset of `labelled` that was trained on
    data: UpdateData
    config: FineTuneConfig


def update_model(
    model: Model,
    table: Any,
    encoded_labels: EncodedLabels,
    traffic: TrafficReservoir | None = None,
    seed: int = 0,
    config: FineTuneConfig | None = None,
) -> UpdateResult:
    """Fine-tune a model on labelled rows. The labels generalise to similar rows, and other verdicts are rehearsed.

    Parameters
    ----------
    model : Model
        It is not modified.
    table : table with column names
    encoded_labels : EncodedLabels
        One label per row of `table`. Unlabelled rows are skipped.
    traffic : TrafficReservoir, optional
        Recent unlabelled rows, to which the labels propagate.
    seed : int
    config : FineTuneConfig, optional

    Returns
    -------
    UpdateResult
        Its `model` is the updated model.

    Raises
    ------
    InputError
        If the labels do not match the rows, are ambiguous, all conflict, or are too many.
    """
    columns = model.student.encoder.read_columns(table)
    if len(encoded_labels.codes) != count_rows(columns):
        raise InputError(
            f"there are {len(encoded_labels.codes):,} `labels` for {count_rows(columns):,} rows; give one per row"
        )
    labelled_indices = np.flatnonzero(encoded_labels.codes >= 0)
    if len(labelled_indices) > MAX_LABELLED_ROWS:
        raise InputError(
            f"{len(labelled_indices):,} labelled rows exceed an update's limit of {MAX_LABELLED_ROWS:,}; "
            "train a new model on them"
        )
    columns, encoded_labels = drop_unlabelled_rows(columns, encoded_labels)
    classes, class_names, label_names = map_labels_to_classes(model, encoded_labels)
    labelled = LabelledSamples(columns, classes)
    resolution = resolve_label_conflicts(labelled, model.labelled_samples)

    rng = make_rng(seed, Stage.UPDATE)
    distinct = labelled.take_rows(resolution.kept_indices)
    is_misclassified = ~distinct.is_classified_correctly(model.student)
    trained_indices = sample_row_indices(is_misclassified, MAX_TRAINED_ROWS, rng)
    trained_samples = distinct.take_rows(trained_indices)
    unlabelled = traffic.get_sample().columns if traffic else take_rows(columns, slice(0))
    data = UpdateData(concatenate_samples(trained_samples, resolution.retained_samples), unlabelled, class_names)
    config = config or FineTuneConfig()
    student = fine_tune_student(model, data, config, rng)

    attack_count = int(np.count_nonzero(labelled.is_attack))
    record = UpdateRecord(
        date=datetime.date.today().isoformat(),
        normal=len(labelled_indices) - attack_count,
        attacks=attack_count,
        traffic=traffic.row_count if traffic else 0,
        new_classes=class_names[len(model.student.classes) :],
    )
    new_model = replace(
        model,
        student=student,
        labels=label_names,
        threshold=model.threshold._replace(probability_offset=None) if model.threshold else None,
        profile=model.profile.extend_ranges(student.encoder, columns),
        labelled_samples=update_replay_buffer(
            resolution.retained_samples, trained_samples, is_misclassified[trained_indices], rng
        ),
        updates=(*model.updates, record),
    )
    return UpdateResult(new_model, model, labelled_indices, labelled, resolution, trained_samples, data, config)


def cross_validate_update(
    result: UpdateResult, seed: int = 0, progress: ProgressCallback = ignore_progress
) -> Labels | None:
    """Return the out-of-fold class of each of `result.trained_samples`, or None if there are fewer than FOLD_COUNT."""
    samples = result.trained_samples
    if len(samples.classes) < FOLD_COUNT:
        return None
    rng = make_rng(seed, Stage.FOLDS)
    stratified_order = shuffle_within_classes(samples.classes, rng)
    folds = np.argsort(stratified_order) % FOLD_COUNT  # round-robin assignment stratifies the folds by class
    predictions = np.zeros(len(folds), np.intp)
    for fold in range(FOLD_COUNT):
        progress("cross-validation", fold, FOLD_COUNT)
        training_samples = concatenate_samples(
            samples.take_rows(np.flatnonzero(folds != fold)), result.resolution.retained_samples
        )
        student = fine_tune_student(
            result.previous_model, result.data._replace(labelled=training_samples), result.config, rng
        )
        test_indices = np.flatnonzero(folds == fold)
        predictions[test_indices] = samples.take_rows(test_indices).predict_classes(student)
    return predictions
