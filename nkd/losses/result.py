"""The interface of a loss function, and its result types."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd._utils.errors import InputError, sanitise_text
from nkd.losses.arguments import get_optional_arguments


@dataclass
class LossResult:
    """The loss of a batch, reduced by the mean.

    Attributes
    ----------
    value : float
    grad : array of shape (n, C)
        The gradient of `value` for the student's logits.
    hidden_grads : mapping of int to array, optional
        For each index i whose `student_hidden[i]` the loss reads, the partial derivative of `value` for that array.
    """

    value: float
    grad: Array
    hidden_grads: Mapping[int, Array] | None = field(default=None, kw_only=True)


@dataclass
class RowLoss:
    """The unreduced loss of a batch.

    Attributes
    ----------
    value : array of shape (n,)
    grad : array of shape (n, C)
        The gradient of each row's value for that row's logits.

    Examples
    --------
    >>> RowLoss(np.array([1.0, 3.0]), np.ones((2, 2))).mean().value
    2.0
    """

    value: Array
    grad: Array

    def mean(self) -> LossResult:
        """Return the batch mean and its gradient, `grad` / n."""
        row_count = len(self.value)
        return LossResult(float(self.value.sum()) / row_count, self.grad / row_count)


# (student logits, teacher logits, labels) -> result. Any such function can be trained and checked. It may also take
# the optional arguments in arguments.py.
Loss: TypeAlias = Callable[..., LossResult]


def get_hidden_grads(result: LossResult) -> Mapping[int, Array]:
    """Return the `hidden_grads` of `result`, which may be any object with a `value` and a `grad`."""
    hidden_grads = getattr(result, "hidden_grads", None)
    if hidden_grads is not None and not isinstance(hidden_grads, Mapping):
        raise InputError(f"`hidden_grads` is a {type(hidden_grads).__name__}; pass a dict of layer index to gradient")
    return hidden_grads or {}


def is_loss(candidate: Any) -> bool:
    """Return whether `candidate` has the call signature of a loss."""
    try:
        keywords = dict.fromkeys(get_optional_arguments(candidate))
        inspect.signature(candidate).bind("student", "teacher", "labels", **keywords)
    except TypeError:
        return False
    return not isinstance(candidate, type)


def copy_loss(loss: Loss) -> Loss:
    """Return a deep copy of `loss`, so that training does not change the state of the original."""
    try:
        return copy.deepcopy(loss)
    except TypeError as error:
        raise InputError(
            f"each student gets a copy of `loss`, and this one cannot be copied ({sanitise_text(error)}); "
            "keep files and the like outside it"
        ) from None


def validate_loss_result(result: Any, logits: Logits) -> Any:
    """Return `result`, or raise `InputError` unless it has a scalar value and a gradient shaped as `logits`."""
    if not (hasattr(result, "value") and hasattr(result, "grad")):
        raise InputError(f"`loss` returned a {type(result).__name__}; return LossResult(value, grad)")
    if np.ndim(result.value):
        advice = "end it with .mean()" if isinstance(result, RowLoss) else "return RowLoss(value, grad).mean()"
        raise InputError(f"`loss` returned a value for each row, and not the batch's mean; {advice}")
    if np.shape(result.grad) != logits.shape:
        raise InputError(f"the gradient of `loss` has shape {np.shape(result.grad)}; give the logits', {logits.shape}")
    return result
