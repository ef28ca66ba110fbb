"""Compute a model's metrics on a table: detection rates if it has labels, and the alarm rate if it has none."""

from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd._utils.errors import InputError
from nkd.data.generated_capture import MAC_ADDRESS
from nkd.data.schema import ORIGIN_COLUMN
from nkd.model import Model, Student, logits_to_classes, logits_to_scores
from nkd.monitoring.drift import DriftMonitor
from nkd.preprocessing import EncodedLabels, drop_unlabelled_rows, encode_labels, refine_attack_types
from nkd.preprocessing.labels import to_class_indices
from nkd.table import Columns, Text
from nkd.training.metrics import ConfusionMatrix, compute_metrics, count_successes_by_group, to_percent
from nkd.training.threshold import compute_operating_points, find_threshold

CHANCE_AUC = 50.0


class Evaluation(NamedTuple):
    """The result on labelled rows.

    `metrics` holds JSON values, and its first keys are the columns of table1.csv. `is_attack` and `scores` have one
    entry for each labelled row.
    """

    metrics: dict[str, Any]
    confusion_matrix: ConfusionMatrix
    is_attack: Array
    scores: Array


class UnlabelledEvaluation(NamedTuple):
    """The result on rows with no labels. `metrics` holds JSON values, with alarm rates in percent."""

    metrics: dict[str, Any]


def evaluate_labelled(
    model: Model, columns: Columns, encoded_labels: EncodedLabels, logits: Logits | None = None
) -> Evaluation:
    """Compare the model's verdicts on `columns` with `encoded_labels`. Unlabelled rows are excluded.

    `logits`, such as those of the quantised student, replace the model's if they are given.
    """
    student = model.student
    logits = student.compute_logits(columns) if logits is None else logits
    logits = logits[encoded_labels.codes >= 0]
    columns, encoded_labels = drop_unlabelled_rows(columns, encoded_labels)
    used_names = (*student.encoder.columns, encoded_labels.column)
    unused_columns = {name: column for name, column in columns.items() if name not in used_names}
    encoded_labels = refine_attack_types(unused_columns, encoded_labels)
    is_attack, scores = encoded_labels.is_attack, logits_to_scores(logits)
    confusion = ConfusionMatrix.from_predictions(is_attack, scores > 0)
    normal_count = confusion.false_positives + confusion.true_negatives
    attack_count = confusion.true_positives + confusion.false_negatives
    operating_points = compute_operating_points(
        lambda rate: find_threshold(scores[~is_attack], rate), normal_count, is_attack, scores
    )
    metrics = {
        **_describe_model(model),
        **compute_metrics(is_attack, scores),
        "normal": normal_count,
        "attacks": attack_count,
        "caught": confusion.true_positives,
        "false_alarms": confusion.false_positives,
        "missed": confusion.false_negatives,
        "quiet": confusion.true_negatives,
        "always_attack": compute_always_attack_rates(normal_count, attack_count),
        "by_type": _compute_metrics_by_type(student, encoded_labels, logits),
        **_describe_data(model, columns),
        "unlabelled": encoded_labels.unlabelled_count,
        "operating_points": [point._asdict() for point in operating_points],
    }
    return Evaluation(metrics, confusion, is_attack, scores)


def compute_accuracy(model: Model, features: Any, labels: Any) -> float:
    """Return the fraction of labelled rows of `features` that are classified correctly.

    If `labels` are binary and their attack label is not a class of the model, any attack class counts as correct.
    """
    verdicts = logits_to_classes(model.compute_logits(features))
    encoded_labels = encode_labels(labels, known_labels=model.labels)
    if len(encoded_labels.codes) != len(verdicts):
        raise InputError(
            f"`y` has {len(encoded_labels.codes):,} labels for {len(verdicts):,} rows; give one label for each row"
        )
    labelled, encoded_labels = drop_unlabelled_rows({"verdict": verdicts}, encoded_labels)
    expected_classes = to_class_indices(encoded_labels, model.student.classes)
    if len(encoded_labels.values) == 2 and expected_classes.min() < 0:
        return float(np.mean((labelled["verdict"] > 0) == encoded_labels.is_attack))
    return float(np.mean(labelled["verdict"] == expected_classes))


def _compute_metrics_by_type(
    student: Student, encoded_labels: EncodedLabels, logits: Logits
) -> dict[str, dict[str, Any]]:
    """Return each attack type's row count, recall and, for a multiclass `student`, classification accuracy."""
    codes, label_count = encoded_labels.codes, len(encoded_labels.values)
    is_correct = logits_to_classes(logits) == to_class_indices(encoded_labels, student.classes)
    alarm_counts = count_successes_by_group(codes, logits_to_scores(logits) > 0, label_count)
    correct_counts = count_successes_by_group(codes, is_correct, label_count)
    metrics = {}
    for code, name in enumerate(encoded_labels.names[1:], 1):
        metrics[name] = {"rows": alarm_counts[code][1], "recall": to_percent(*alarm_counts[code])}
        if len(student.classes) > 2:
            metrics[name]["named_right"] = to_percent(*correct_counts[code])
    return metrics


def evaluate_unlabelled(model: Model, columns: Columns, logits: Logits) -> UnlabelledEvaluation:
    """Return the alarm rate of `logits`, which the model or its quantised student computed from `columns`."""
    scores = logits_to_scores(logits)
    alarm_count = int(np.count_nonzero(scores > 0))
    metrics = {
        **_describe_model(model),
        "rows": len(scores),
        "alarms": alarm_count,
        "alarm_share": to_percent(alarm_count, len(scores)),
        "threshold_set_for": 100 * model.threshold.false_alarm_rate if model.threshold else None,
        **_describe_data(model, columns),
    }
    return UnlabelledEvaluation(metrics)


def compute_always_attack_rates(normal_count: int, attack_count: int) -> dict[str, float | None]:
    """Return the rates, in percent, of the baseline that raises an alarm for every row."""
    confusion = ConfusionMatrix(
        true_positives=attack_count, false_positives=normal_count, false_negatives=0, true_negatives=0
    )
    return confusion.compute_rates() | {"auc": CHANCE_AUC if normal_count and attack_count else None}


def is_generated(columns: Columns) -> bool:
    """Return whether `columns` contain a marker value that `nkd sample` writes."""
    markers = [(columns.get(ORIGIN_COLUMN), "generated"), (columns.get("src_mac"), MAC_ADDRESS)]
    return any(isinstance(column, Text) and marker in column.values for column, marker in markers)


def _describe_model(model: Model) -> dict[str, Any]:
    """Return the first columns of table1.csv, which identify the model."""
    parameter_count = model.student.network.parameters.size
    return {"method": model.recipe.name, "seed": model.settings.seed, "parameters": parameter_count}


def _describe_data(model: Model, columns: Columns) -> dict[str, Any]:
    """Return the overlap of `columns` with the training set, their drift, and whether they are generated."""
    monitor = DriftMonitor.from_table(model, columns)
    return {
        "training_share": model.profile.estimate_training_overlap(model.student.encoder, columns),
        "unfamiliar_share": monitor.estimate_ood_fraction(),
        "unfamiliar_warning": monitor.get_warning(),
        "generated": is_generated(columns),
    }
