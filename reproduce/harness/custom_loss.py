"""Load, configure and describe a custom loss, and detect state that would leak from one student to the next."""

import inspect
import runpy
from copy import deepcopy
from dataclasses import is_dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from nkd._utils.errors import InputError, sanitise_text
from nkd.losses import Loss
from nkd.losses.arguments import call_loss, sample_optional_arguments
from nkd.losses.result import copy_loss, get_hidden_grads, is_loss, validate_loss_result
from nkd.preprocessing import Dataset
from nkd.training import Balanced, NetworkTeacher, Recipe

PROBE_ROW_COUNT = 16


def load_loss(name: str) -> Loss | Balanced:
    """Return the loss that `name` refers to, as `file.py:name` or `module:name`. This executes the file or module."""
    location, _, attribute = name.rpartition(":")
    if not location:
        raise InputError(f'`loss` "{sanitise_text(name)}" names no file; give it as my_loss.py:name')
    if location.endswith(".py") and not Path(location).is_file():
        raise InputError(f"there is no file {sanitise_text(location, 300)}; check the path in `loss`")
    try:
        namespace = runpy.run_path(location) if location.endswith(".py") else vars(import_module(location))
    except ModuleNotFoundError as error:
        raise InputError(f"`loss` needs the module {error.name}; install it, or name a file that ends in .py") from None
    if attribute not in namespace:
        raise InputError(
            f'{sanitise_text(location, 300)} defines no "{sanitise_text(attribute)}"; check the name in `loss`'
        )
    return validate_loss(namespace[attribute], name)


def validate_loss(loss: Any, name: str) -> Loss | Balanced:
    """Return `loss`, or raise `InputError` if it is neither a loss function nor a `Balanced`."""
    if not (isinstance(loss, Balanced) or is_loss(loss)):
        raise InputError(
            f'"{sanitise_text(name)}" is not a loss; pass a function or callable object that takes '
            "the student's logits, the teacher's logits and the labels"
        )
    result: Loss | Balanced = loss
    return result


def replace_temperature(loss: Any, temperature: float) -> Any:
    """Return `loss` with its dataclass field or parameter `temperature` set, and that of the loss that it wraps."""
    if is_dataclass(loss) and not isinstance(loss, type):
        changes = {"temperature": temperature} if "temperature" in loss.__dataclass_fields__ else {}
        if "loss" in loss.__dataclass_fields__:
            changes["loss"] = replace_temperature(loss.loss, temperature)  # type: ignore[attr-defined]
        if changes:
            return replace(loss, **changes)
    if "temperature" in inspect.signature(loss).parameters:
        return partial(loss, temperature=temperature)
    if hasattr(loss, "temperature"):
        loss = copy_loss(loss)
        loss.temperature = temperature
    return loss


def describe_temperature(loss: Any) -> str:
    """Return the temperature of `loss` or of the loss that it wraps, or "unknown" if it exposes none."""
    if callable(loss) and (parameter := inspect.signature(loss).parameters.get("temperature")):
        return f"{parameter.default}".removesuffix(".0")
    if hasattr(loss, "temperature"):
        return f"{loss.temperature}".removesuffix(".0")
    return describe_temperature(loss.loss) if hasattr(loss, "loss") else "unknown"


def describe_class_weights(loss: Any) -> str:
    """Return "balanced", "none" or the class weights of `loss`, or "unknown" if it does not expose them."""
    if isinstance(loss, Balanced):
        return "balanced"
    if hasattr(loss, "class_weights"):
        return "none" if loss.class_weights is None else ", ".join(f"{weight:.3g}" for weight in loss.class_weights)
    return describe_class_weights(loss.loss) if hasattr(loss, "loss") else "unknown"


class LossStateProbe:
    """Detects loss state in a closure or a global variable, which copying the loss for each student cannot reset.

    With such state, a fresh copy's gradient for a fixed random batch differs from its initial gradient.
    `recipe` gives the sizes of the hidden layers. Without it, a loss that needs more than logits raises `InputError`.
    """

    def __init__(self, loss: Loss | Balanced, name: str, dataset: Dataset, recipe: Recipe | None = None) -> None:
        self.loss, self.name = Recipe(loss=loss).resolve_loss(dataset), name
        class_count = len(dataset.classes)
        rng = np.random.default_rng(0)
        self.student_logits, self.teacher_logits = rng.standard_normal((2, PROBE_ROW_COUNT, class_count), np.float32)
        self.labels = rng.integers(class_count, size=PROBE_ROW_COUNT)
        self.arguments: dict[str, Any] = {"progress": 0.5}
        if recipe:
            teacher_sizes = recipe.teacher.hidden if isinstance(recipe.teacher, NetworkTeacher) else None
            self.arguments = sample_optional_arguments(PROBE_ROW_COUNT, recipe.hidden, teacher_sizes, **self.arguments)
        self.initial_gradient = self._compute_gradient()

    def check_unchanged(self) -> None:
        """Raise `InputError` if the gradient for the probe batch differs from `initial_gradient`."""
        if not np.array_equal(self._compute_gradient(), self.initial_gradient, equal_nan=True):
            raise InputError(
                f'"{sanitise_text(self.name)}" keeps state that would pass from one student to the next; '
                "store it in instance attributes, or take an argument named progress"
            )

    def _compute_gradient(self) -> Any:
        """Return all gradients of a fresh copy of the loss for the probe batch, as one vector."""
        batch = deepcopy((self.student_logits, self.teacher_logits, self.labels))
        result = call_loss(copy_loss(self.loss), *batch, **deepcopy(self.arguments))
        validate_loss_result(result, self.student_logits)
        return np.concatenate([result.grad, *get_hidden_grads(result).values()], axis=None)
