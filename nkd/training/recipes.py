"""Recipes: immutable training configurations of teacher, inputs, transfer set, loss and schedule."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nkd._utils.errors import InputError, format_list, sanitise_text, validate_integer
from nkd.losses import AdaptiveLoss, GradientRatioLoss, Loss, ScoreMatching, balanced_weights
from nkd.losses.result import is_loss
from nkd.model import ComponentSpec, Settings
from nkd.model.file import MAX_HIDDEN_UNITS
from nkd.nn import parameter_count
from nkd.nn.training_loop import Schedule
from nkd.preprocessing import Dataset, Holdout
from nkd.teachers import BoostedTeacher, ExternalClassifierTeacher, NetworkTeacher, NoveltyTeacher, TeacherTrainer
from nkd.training.incident_evidence import validate_incidents_per_day
from nkd.training.input_selection import PAPER_HIDDEN_SIZES, InputSelector, LearntInputs, MinMaxInputs
from nkd.training.threshold import validate_false_alarm_rate
from nkd.training.transfer import Transfer

MAX_HIDDEN_WEIGHTS = 4_000_000  # leaves capacity in a model file for the first layer's weights


@dataclass(frozen=True)
class Balanced:
    """An adaptive loss whose class weights w[i] = n / (C · n[i]) are computed from the training rows.

    Attributes
    ----------
    loss : AdaptiveLoss or GradientRatioLoss

    Raises
    ------
    InputError
        If `loss` is of another type.
    """

    loss: AdaptiveLoss | GradientRatioLoss = field(default_factory=AdaptiveLoss)

    def __post_init__(self) -> None:
        if not isinstance(self.loss, AdaptiveLoss | GradientRatioLoss):
            raise InputError(
                "Balanced takes an AdaptiveLoss or GradientRatioLoss; other losses can call nkd.losses.balanced_weights"
            )


@dataclass(frozen=True)
class Recipe:
    """A training configuration. The defaults are the paper's.

    Attributes
    ----------
    name : str
    holdout : Holdout
        Sizes of the validation and test splits.
    teacher : TeacherTrainer
    inputs : InputSelector
    transfer : Transfer or None
        Augmentation of the transfer set. With None, the transfer set is the training rows.
    loss : Loss or Balanced
    hidden : tuple of int
        Sizes of the student's hidden layers.
    schedule : Schedule
        The student's training schedule.
    false_alarm_rate : float or None
        Target for the threshold, as a fraction. With None, the verdict is the argmax of the trained logits.
    guarded : bool
        Whether the student gets an `OutOfRangeDetector`. This requires `LearntInputs`.
    standardise_units : bool
        Whether the student's random initial weights are adapted to the transfer set by `Network.standardise_units`.

    Raises
    ------
    InputError
        If `hidden`, `false_alarm_rate` or `guarded` is invalid.
    """

    name: str = "paper"
    holdout: Holdout = field(default_factory=Holdout)
    teacher: TeacherTrainer = field(default_factory=NetworkTeacher)
    inputs: InputSelector = field(default_factory=MinMaxInputs)
    transfer: Transfer | None = None
    loss: Loss | Balanced = field(default_factory=Balanced)
    hidden: tuple[int, ...] = PAPER_HIDDEN_SIZES
    schedule: Schedule = field(default_factory=Schedule)
    false_alarm_rate: float | None = None
    guarded: bool = False
    standardise_units: bool = False

    def __post_init__(self) -> None:
        for size in self.hidden:
            validate_integer("hidden", size)
        if not 0 < sum(self.hidden) <= MAX_HIDDEN_UNITS or parameter_count(self.hidden) > MAX_HIDDEN_WEIGHTS:
            raise InputError(
                f"`hidden` needs a layer, at most {MAX_HIDDEN_UNITS:,} units and {MAX_HIDDEN_WEIGHTS:,} weights"
            )
        if self.false_alarm_rate is not None:
            validate_false_alarm_rate(self.false_alarm_rate)
        if self.guarded and not isinstance(self.inputs, LearntInputs):
            raise InputError("a `guarded` recipe needs LearntInputs, which reserves the out-of-range detector's inputs")

    def changed(self, epochs: int | None = None, **fields: Any) -> "Recipe":
        """Return a copy with some fields replaced. Arguments that are None are ignored.

        Parameters
        ----------
        epochs : int, optional
            Replaces `schedule.epochs`.
        **fields
            New values of the recipe's attributes.

        Returns
        -------
        Recipe

        Examples
        --------
        >>> recipe = ROBUST.changed(epochs=5, hidden=[16, 8], false_alarm_rate=None)
        >>> recipe.schedule.epochs, recipe.hidden, recipe.false_alarm_rate
        (5, (16, 8), 0.01)
        """
        overrides = {name: value for name, value in fields.items() if value is not None}
        if "hidden" in overrides:
            overrides["hidden"] = tuple(np.ravel(overrides["hidden"]).tolist())
        if epochs is not None:
            overrides["schedule"] = replace(overrides.get("schedule", self.schedule), epochs=epochs)
        return replace(self, **overrides)

    def resolve_loss(self, dataset: Dataset) -> Loss:
        """Return `loss`, with class weights from the training rows of `dataset` only if it is `Balanced`."""
        if not isinstance(self.loss, Balanced):
            return self.loss
        return replace(self.loss.loss, class_weights=balanced_weights(dataset.training.labels, len(dataset.classes)))


PAPER = Recipe()
ROBUST = Recipe(
    name="robust",
    teacher=BoostedTeacher(),
    inputs=LearntInputs(rows=40),
    transfer=Transfer(real=100_000, swapped=0.6, boundary_repeats=0.6),
    loss=AdaptiveLoss(),
    schedule=Schedule(8, 1024, learning_rate=0.06, decay=True, weight_decay=5e-5, optimizer="soap", warmup=0.1),
    false_alarm_rate=0.01,
    standardise_units=True,
)
RECIPES = {recipe.name: recipe for recipe in (ROBUST, PAPER)}


def resolve_recipe(settings: Settings, has_attacks: bool = True) -> Recipe:
    """Return the recipe that `settings` names, with the overrides in `settings` applied.

    Parameters
    ----------
    settings : Settings
    has_attacks : bool
        If False, a recipe with a `BoostedTeacher` becomes the unlabelled recipe, which uses only its novelty teacher.

    Returns
    -------
    Recipe

    Raises
    ------
    InputError
        If the recipe, the loss or the teacher is invalid, or is custom code that a model file could not store.

    Examples
    --------
    >>> resolve_recipe(Settings("robust"), has_attacks=False).name
    'unlabelled'
    """
    for argument in ("recipe", "loss", "teacher"):
        component = getattr(settings, argument)
        if isinstance(component, type):
            raise InputError(
                f"`{argument}` is the class {component.__name__}; pass an instance, such as {component.__name__}()"
            )
        if isinstance(component, ComponentSpec):
            raise InputError(
                f"`{argument}` was {sanitise_text(repr(component), 200)}, which a model file cannot store; "
                "pass it again with set_params"
            )
    if not (settings.loss is None or isinstance(settings.loss, Balanced) or is_loss(settings.loss)):
        raise InputError(f"`loss` must be a function of two sets of logits and the labels, not {settings.loss!r}")
    validate_incidents_per_day(settings.incidents_per_day)
    recipe = _get_named_recipe(settings.recipe)
    has_custom_teacher = not (settings.teacher is None or isinstance(settings.teacher, NoveltyTeacher))
    if not has_attacks and not has_custom_teacher and isinstance(recipe.teacher, BoostedTeacher):
        recipe = _to_unlabelled_recipe(recipe, recipe.teacher.novelty)
    return recipe.changed(
        teacher=_to_teacher_trainer(settings.teacher),
        loss=settings.loss,
        hidden=settings.hidden,
        epochs=settings.epochs,
        false_alarm_rate=settings.false_alarm_rate,
    )


def _to_unlabelled_recipe(recipe: Recipe, novelty: TeacherTrainer) -> Recipe:
    """Return the variant of `recipe`, with the same student size, for rows that are all treated as normal.

    The only anomalies in the transfer set are synthetic perturbations of real rows. The student has no labels and must
    learn the teacher's whole ranking, so it uses score matching. The teacher squashes its own score, and a large
    `width` keeps the loss nearly quadratic. Real attacks lie where synthetic rows are sparse, and a symmetric loss
    scores them too low.
    """
    inputs = recipe.inputs if isinstance(recipe.inputs, LearntInputs) else LearntInputs()
    transfer = recipe.transfer or Transfer()
    return replace(
        recipe,
        name="unlabelled",
        teacher=novelty,
        inputs=replace(inputs, rows=min(inputs.rows, 32), made_up=0.03),
        transfer=replace(
            transfer, real=min(transfer.real, 50_000), swapped=1.3, most_swapped=0.2, made_up=0.03, boundary_repeats=0.5
        ),
        schedule=replace(recipe.schedule, epochs=recipe.schedule.epochs * 5 // 4, weight_decay=1e-5),
        loss=ScoreMatching(width=30.0, expectile=0.85),
        guarded=True,
    )


def _get_named_recipe(recipe: Any) -> Recipe:
    """Return `recipe` if it is a `Recipe`, or else the entry of `RECIPES` with that name."""
    if isinstance(recipe, Recipe):
        return recipe
    if not isinstance(recipe, str) or recipe not in RECIPES:
        raise InputError(f'there is no `recipe` "{sanitise_text(recipe)}"; choose from {format_list(RECIPES)}')
    return RECIPES[recipe]


def _to_teacher_trainer(teacher: Any) -> Any:
    """Wrap `teacher` if it is a fitted classifier. A trainer or None is returned unchanged."""
    if hasattr(teacher, "predict_proba"):
        return ExternalClassifierTeacher(teacher)
    if teacher is not None and not callable(teacher):
        raise InputError(f"`teacher` needs predict_proba, and a {type(teacher).__name__} has none")
    return teacher
