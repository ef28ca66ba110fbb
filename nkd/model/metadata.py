"""The metadata that records how a model was trained. Field names are the JSON keys of the model file."""

import math
from typing import Annotated, Any, NamedTuple, TypeAlias

from nkd.model.settings import ComponentSpec

HELD_OUT, CROSS_FITTED, CALIBRATED = "held out", "cross-fitted", "calibrated"
HELD_OUT_BY_TIME = "held out by stretches of time"

# Loading a model checks each field against its annotation, including the predicates of these types.
FiniteFloat: TypeAlias = Annotated[float, math.isfinite]
PositiveInt: TypeAlias = Annotated[int, lambda value: value > 0]
OpenUnitFloat: TypeAlias = Annotated[float, lambda value: 0 < value < 1]
LabelValue: TypeAlias = str | bool | int | float
ClassLabels: TypeAlias = Annotated[
    tuple[LabelValue, ...],
    lambda labels: len(set(labels)) == len(labels),
    lambda labels: len(set(map(type, labels))) == 1,
]


class ColumnRoles(NamedTuple):
    """The columns of the training table.

    Attributes
    ----------
    given : tuple of str
        All column names, in order.
    left_out : dict of str to str
        The reason for each column that was excluded from training.
    """

    given: tuple[str, ...]
    left_out: dict[str, str]

    @property
    def included(self) -> list[str]:
        """The columns that were not excluded. The student may read only a subset of them."""
        return [name for name in self.given if name not in self.left_out]


class LabelNames(NamedTuple):
    """The label values of the training data, which are used to interpret the labels of other tables.

    Attributes
    ----------
    column : str or None
        The name of the label column.
    verdicts : tuple
        The label that is predicted for each class, normal first.
    normal, attack_values, ignored : tuple
        The values that were interpreted as normal, as an attack, and as unlabelled.
    attacks : tuple of str
        All attack types, which may come from a second column.
    """

    column: str | None
    verdicts: ClassLabels
    normal: tuple[LabelValue, ...]
    attack_values: tuple[LabelValue, ...]
    ignored: tuple[LabelValue, ...]
    attacks: tuple[str, ...]


class RecipeRecord(NamedTuple):
    """The training components that were actually used, including any class weights computed from the data.

    Attributes
    ----------
    name : str
    teacher, inputs, loss, schedule : ComponentSpec
    transfer : ComponentSpec or None
    guarded : bool
        Whether the student includes the constructed units of an out-of-range detector.
    """

    name: str
    teacher: ComponentSpec
    inputs: ComponentSpec
    transfer: ComponentSpec | None
    loss: ComponentSpec
    schedule: ComponentSpec
    guarded: bool


class Threshold(NamedTuple):
    """How the alarm threshold was set.

    Attributes
    ----------
    false_alarm_rate : float
        The target, as a fraction.
    rows : int
        The number of normal rows that set it.
    method : str
        HELD_OUT, HELD_OUT_BY_TIME, CROSS_FITTED or CALIBRATED.
    unchecked_rise : float
        Its increase, in score, from calibrations on unlabelled rows since labelled rows last set it.
    probability_offset : float or None
        Added to the attack logits by `predict_proba`, unless None.
    total_increase : float
        Its increase, in score, over all calibrations since training.
    alarm_percent : float or None
        If it was lowered to detect suspected attacks among the unlabelled `rows`, the percentage of them above it.
    """

    false_alarm_rate: OpenUnitFloat
    rows: PositiveInt
    method: str
    unchecked_rise: FiniteFloat = 0.0
    probability_offset: FiniteFloat | None = None
    total_increase: FiniteFloat = 0.0
    alarm_percent: FiniteFloat | None = None

    @property
    def min_false_alarm_rate(self) -> float:
        """The lowest rate that `rows` supports: the probability that a new normal row scores above all of them."""
        return 1 / (self.rows + 1)


class Timeouts(NamedTuple):
    """The timeouts that end a flow assembled from packets.

    Attributes
    ----------
    idle, active : int
        Seconds since the flow's last packet, and since its first.
    """

    idle: PositiveInt
    active: PositiveInt


class DetectionMetrics(NamedTuple):
    """The metrics of one model on a set of labelled rows.

    Attributes
    ----------
    accuracy, precision, recall, f1, false_alarm_rate, auc : float or None
        In percent, or None if undefined on these rows.
    false_alarms, normal, attacks : int
        Row counts.
    intervals : dict
        The 95% confidence interval, or None, of each rate except `auc`.
    """

    accuracy: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    false_alarm_rate: float | None
    auc: float | None
    false_alarms: int
    normal: int
    attacks: int
    intervals: dict[str, tuple[float, float] | None]


class OperatingPoint(NamedTuple):
    """The held-out results of a threshold that is set for a target false-alarm rate.

    Attributes
    ----------
    set_for : float
        The target, in percent.
    recall, false_alarm_rate : float or None
        The measured rates, in percent.
    supported : bool
        Whether there were enough normal rows for the target. If not, the threshold is just above all their scores.
    """

    set_for: float
    recall: float | None
    false_alarm_rate: float | None
    supported: bool


class HeldOutResults(NamedTuple):
    """Metrics on the held-out rows, which were used neither for training nor for setting the threshold.

    Attributes
    ----------
    teacher, student : DetectionMetrics
    student_on_new_rows : DetectionMetrics
        On the held-out rows that are not duplicates of a training row.
    operating_points : tuple of OperatingPoint
    """

    teacher: DetectionMetrics
    student: DetectionMetrics
    student_on_new_rows: DetectionMetrics
    operating_points: tuple[OperatingPoint, ...]

    def describe_unmeasured(self) -> list[str]:
        """Return a sentence for each metric that the held-out rows could not measure."""
        notes = []
        metrics = (("Detection", "attacks", "attack"), ("The false-alarm rate", "normal", "normal row"))
        for metric, count_field, row_type in metrics:
            if not getattr(self.student, count_field):
                notes.append(f"{metric} was not measured: no {row_type} was held out, as there were too few or none.")
            elif not getattr(self.student_on_new_rows, count_field):
                notes.append(
                    f"{metric} was not measured on new rows: every held-out {row_type} is a copy of one that trained."
                )
        return notes

    def to_dict(self) -> dict[str, Any]:
        """Return the results as built-in types, in the form of `Detector.held_out_`."""
        return {
            "normal": self.student.normal,
            "attacks": self.student.attacks,
            "teacher": self.teacher._asdict(),
            "student": self.student._asdict(),
            "student_on_new_rows": self.student_on_new_rows._asdict(),
            "operating_points": [point._asdict() for point in self.operating_points],
            "not_measured": self.describe_unmeasured(),
        }
