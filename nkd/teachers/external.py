"""Adapt a fitted classifier of another library, such as scikit-learn, to the teacher interface."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd._utils.errors import InputError, format_list
from nkd.preprocessing import Dataset
from nkd.preprocessing.label_roles import normalise_label
from nkd.table import Columns, Text, take_rows
from nkd.teachers.teacher import ProgressCallback, Teacher, ignore_progress

MIN_PROBABILITY = 1e-6  # keeps the logarithm finite; a random forest returns exact zeros


@dataclass(frozen=True)
class ExternalClassifierTeacher:
    """Trainer that wraps a fitted classifier as a teacher, without training it.

    Attributes
    ----------
    classifier : object with `predict_proba`
        Receives every column, excluded ones too, in the user's input format: an array or a DataFrame.
    """

    classifier: Any

    def __call__(
        self, dataset: Dataset, rng: np.random.Generator, progress: ProgressCallback = ignore_progress
    ) -> "ClassifierAdapter":
        """Return the teacher. Raise `InputError` if the classifier's classes do not match those of `dataset`."""
        return ClassifierAdapter(
            self.classifier, self._build_class_mapping(dataset), dataset.empty_frame, dataset.roles.given
        )

    def _build_class_mapping(self, dataset: Dataset) -> Array:
        """Return the 0/1 matrix from the classifier's classes to those of `dataset`. Ignored labels map to none."""
        label_names = dataset.build_label_names()
        classifier_labels = [
            normalise_label(value) for value in getattr(self.classifier, "classes_", sorted(label_names.verdicts))
        ]
        normal_labels = {normalise_label(value) for value in (label_names.verdicts[0], *label_names.normal)}
        if not normal_labels.intersection(classifier_labels) and sorted(classifier_labels) == ["0", "1"]:
            normal_labels = {"0"}
        ignored_labels = {normalise_label(value) for value in label_names.ignored}
        class_indices = {normalise_label(value): index for index, value in enumerate(label_names.verdicts)}

        mapping = np.zeros((len(classifier_labels), len(label_names.verdicts)))
        for index, label in enumerate(classifier_labels):
            if label in normal_labels:
                mapping[index, 0] = 1
            elif label not in ignored_labels and len(label_names.verdicts) == 2:
                mapping[index, 1] = 1
            elif label not in ignored_labels and label in class_indices:
                mapping[index, class_indices[label]] = 1
        unmatched = {
            label for label, row in zip(classifier_labels, mapping, strict=True) if not row.any()
        } - ignored_labels
        if unmatched or not mapping[:, 0].any():
            raise InputError(
                f"the classes of `teacher` are {format_list(classifier_labels)}; "
                f"fit it on {format_list(label_names.verdicts)}"
            )
        return mapping


@dataclass(frozen=True, eq=False)
class ClassifierAdapter:
    """A teacher that calls `classifier` on all columns of a data set and converts the probabilities to logits."""

    classifier: Any
    class_mapping: Array  # (classifier's class count, data set's class count)
    empty_frame: Any
    column_names: tuple[str, ...]  # of the input table, which has no computed host features

    def __call__(self, columns: Columns) -> Logits:
        probabilities = np.asarray(self.classifier.predict_proba(self._to_input_format(columns)), np.float64)
        class_count = len(self.class_mapping)
        if probabilities.shape[1:] != (class_count,) or not np.isfinite(probabilities).all():
            raise InputError(f"`teacher` must give {class_count} finite probabilities per row, one per class")
        return probabilities_to_logits(probabilities @ self.class_mapping)

    def _to_input_format(self, columns: Columns) -> Any:
        """Return `columns` as an array, or as a DataFrame with the names and dtypes of `empty_frame`."""
        arrays = [
            column.map_values(column.values, np.nan, object) if isinstance(column, Text) else column
            for column in map(columns.__getitem__, self.column_names)
        ]
        if self.empty_frame is None:
            return np.column_stack(arrays)
        frame = type(self.empty_frame)(dict(enumerate(arrays)))
        return frame.astype(dict(enumerate(self.empty_frame.dtypes))).set_axis(self.empty_frame.columns, axis=1)


def probabilities_to_logits(probabilities: Array) -> Logits:
    """Return the logarithms of `probabilities`, clipped to be finite."""
    logits: Logits = np.log(probabilities.clip(MIN_PROBABILITY), dtype=np.float32)
    return logits


def get_training_columns(teacher: Teacher, dataset: Dataset) -> Columns:
    """Return the training rows with the columns that `teacher` reads.

    Parameters
    ----------
    teacher : Teacher
        An external classifier was fitted on the excluded columns too, so it gets them.
    dataset : Dataset

    Returns
    -------
    Columns
    """
    return (
        take_rows(dataset.table, dataset.split.fit)
        if isinstance(teacher, ClassifierAdapter)
        else dataset.training.columns
    )
