"""Format the summary of `nkd update`: alarm rates before and after, and conflicting labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Labels
from nkd._utils.errors import format_list
from nkd.model.updates import MAX_LABELLED_SAMPLES, UNSPECIFIED_ATTACK
from nkd.monitoring.alarm_rate_changes import (
    AlarmRateChange,
    measure_anomaly_recall,
    measure_labelled_rows,
    measure_prototypes,
)
from nkd.report.text import Table, format_percent
from nkd.updating import UpdateResult

MAX_LISTED_ROWS = 8
MAX_LISTED_CONFLICTS = 5
MAX_LISTED_ATTACK_TYPES = 10  # the prototype attack types that lose the most recall
MAX_UNREPORTED_RECALL_LOSS = 5  # percentage points
SYNTHETIC_PROTOTYPES_WARNING = (
    "The prototypes are synthetic, so the model may forget more, by an unknown amount; check it with nkd evaluate."
)


class TrafficAlarms(NamedTuple):
    """The unlabelled traffic's row count, and its alarm counts before and after the update."""

    row_count: int
    alarm_count_before: int
    alarm_count_after: int


def format_label_conflicts(result: UpdateResult, row_numbers: Array) -> list[str]:
    """Return a line for each label conflict in `result`. `row_numbers` identify the input rows to the user."""
    labelled_row_numbers, conflicts = row_numbers[result.labelled_indices], result.resolution.conflicts
    lines = []
    for indices, resolved_class in conflicts[:MAX_LISTED_CONFLICTS]:
        outcome = "they are excluded"
        if resolved_class is not None:
            name = "attack" if resolved_class == UNSPECIFIED_ATTACK else result.model.student.classes[resolved_class]
            outcome = f"they are treated as {format_list([name])}"
        lines.append(
            f"{_format_row_numbers(labelled_row_numbers[indices])} have identical inputs and different labels; "
            f"{outcome}"
        )
    if len(conflicts) > MAX_LISTED_CONFLICTS:
        lines.append(f"{len(conflicts) - MAX_LISTED_CONFLICTS:,} more groups of identical rows have conflicting labels")
    if result.resolution.overriding_indices.size:
        overriding_rows = _format_row_numbers(labelled_row_numbers[result.resolution.overriding_indices])
        lines.append(f"an earlier update had another label for {overriding_rows}; the new one replaces it")
    return lines


def format_update_summary(
    result: UpdateResult, verdicts: Labels | None, traffic: TrafficAlarms | None, row_numbers: Array
) -> str:
    """Return the text that `nkd update` prints.

    `verdicts` are the cross-validated classes of `result.trained_samples`, or None if there are none.
    """
    previous_model, model, trained_samples = result.previous_model, result.model, result.trained_samples
    changes = measure_labelled_rows("new labels, cross-validated", trained_samples, previous_model, verdicts)
    if traffic:
        changes.append(
            AlarmRateChange(
                "the traffic", traffic.row_count, *(100 * count / traffic.row_count for count in traffic[1:])
            )
        )
    earlier_samples = result.resolution.retained_samples
    changes += measure_labelled_rows(
        "earlier labels", earlier_samples, previous_model, earlier_samples.predict_classes(model.student)
    )
    overall, by_type = measure_prototypes(previous_model, model)
    changes += [
        *overall,
        *(change._replace(name=f"  {change.name}") for change in by_type[:MAX_LISTED_ATTACK_TYPES] if len(by_type) > 1),
    ]
    anomaly_changes = measure_anomaly_recall(previous_model, model)
    changes += anomaly_changes
    rows = [
        [
            change.name,
            change.row_count,
            format_percent(change.percent_before, 1),
            format_percent(change.percent_after, 1),
        ]
        for change in changes
    ]

    notes = _format_class_notes(result, verdicts)
    if degraded := [
        change.name
        for change in (*by_type, *anomaly_changes)
        if change.percent_before - (change.percent_after or 0) > MAX_UNREPORTED_RECALL_LOSS
    ]:
        notes.append(
            f"Recall falls on {format_list(degraded)}. If those are still attacks, check the rows labelled normal."
        )
    if previous_model.prototypes.is_synthetic:
        notes.append(SYNTHETIC_PROTOTYPES_WARNING)
    notes += _format_label_notes(result, row_numbers)
    return "\n".join([Table(["alarms in", "rows", "before %", "now %"], rows).to_text(), "", *notes])


def _format_class_notes(result: UpdateResult, verdicts: Labels | None) -> list[str]:
    """Return notes on new classes and, for a multiclass model, on the accuracy of the attack types."""
    new_classes, samples = result.model.updates[-1].new_classes, result.trained_samples
    notes = [f"New classes: {format_list(new_classes)}."] if new_classes else []
    has_attack_type = samples.classes > 0
    if len(result.model.student.classes) > 2 and verdicts is not None and has_attack_type.any():
        before, after = (
            np.count_nonzero((predicted == samples.classes)[has_attack_type])
            for predicted in (samples.predict_classes(result.previous_model.student), verdicts)
        )
        notes.append(
            f"Of {has_attack_type.sum():,} new attacks, {before:,} were classified correctly before, and {after:,} "
            "now (cross-validated)."
        )
    return notes


def _format_label_notes(result: UpdateResult, row_numbers: Array) -> list[str]:
    """Return notes on how many of the given labels the new model predicts, was trained on and stores."""
    labelled = result.labelled
    is_misclassified = ~labelled.is_classified_correctly(result.model.student)
    note = f"The new model agrees with {np.count_nonzero(~is_misclassified):,} of the {len(is_misclassified):,} labels"
    notes = [
        f"{note}; not with {_format_row_numbers(row_numbers[result.labelled_indices[is_misclassified]])}."
        if is_misclassified.any()
        else f"{note}."
    ]
    if len(result.trained_samples.classes) < len(result.resolution.kept_indices):
        notes.append(
            f"It was trained on {len(result.trained_samples.classes):,} of them; to use them all, train again."
        )
    elif len(result.data.labelled.classes) > MAX_LABELLED_SAMPLES:
        notes.append(f"It stores at most {MAX_LABELLED_SAMPLES:,} labelled rows, so some were discarded.")
    return notes


def _format_row_numbers(row_numbers: Sequence[int] | Array) -> str:
    text = format_list(row_numbers, MAX_LISTED_ROWS, str)
    return f"row {text}" if len(row_numbers) == 1 else f"rows {text}"
