"""The labelled samples and the history that a model stores from its updates."""

from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Labels
from nkd.model.student import Student, logits_to_classes
from nkd.table import Columns, take_rows

MAX_LABELLED_SAMPLES = 1000
UNSPECIFIED_ATTACK = -1  # the class of an attack whose label names no attack type, in a multiclass model


class LabelledSamples(NamedTuple):
    """Rows that the user labelled.

    Attributes
    ----------
    columns : Columns
        The columns that the student reads.
    classes : array of shape (row_count,)
        Indices into the student's classes, or UNSPECIFIED_ATTACK.
    """

    columns: Columns
    classes: Labels

    @property
    def is_attack(self) -> Array:
        """A boolean mask of the rows that are labelled as attacks."""
        return np.asarray(self.classes != 0)

    def predict_classes(self, student: Student) -> Labels:
        """Return the class that `student` predicts for each row."""
        return logits_to_classes(student.compute_logits(self.columns))

    def is_classified_correctly(self, student: Student) -> Array:
        """Return a boolean mask of the rows on which the prediction of `student` matches the label."""
        predictions = self.predict_classes(student)
        return np.where(self.classes == UNSPECIFIED_ATTACK, predictions > 0, predictions == self.classes)

    def take_rows(self, indices: Array) -> "LabelledSamples":
        """Return the samples at `indices`."""
        return LabelledSamples(take_rows(self.columns, indices), self.classes[indices])


class UpdateRecord(NamedTuple):
    """The summary of one update, as listed by `nkd info`.

    Attributes
    ----------
    date : str
    normal, attacks, traffic : int
        The counts of normal, attack and unlabelled rows.
    new_classes : tuple of str
        The classes that the update added.
    """

    date: str
    normal: int
    attacks: int
    traffic: int
    new_classes: tuple[str, ...]
