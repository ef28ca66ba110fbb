"""A loss on a hidden layer: the hint of FitNets (Romero and others, 2015)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits
from nkd._utils.errors import InputError, validate_number
from nkd.losses.adaptive import AdaptiveLoss
from nkd.losses.arguments import call_loss
from nkd.losses.result import Loss, LossResult, get_hidden_grads, is_loss

RIDGE = 1e-3  # λ per row, which keeps the regression solvable when a unit is constant


def compute_hint(student: Array, teacher: Array) -> tuple[float, Array]:
    """Return the fraction of the variance of `teacher` that a linear map of `student` misses, and its gradient.

    With H and G the student's and teacher's activations, each centred on its batch mean:

        hint = min over W of (‖H · W - G‖² + λ · ‖W‖²) / ‖G‖²,    so W = (Hᵀ · H + λ · I)⁻¹ · Hᵀ · G
        d(hint)/dH = 2 · (H · W - G) · Wᵀ / ‖G‖²

    No gradient flows through W, because d(hint)/dW is 0 at the minimum.
    """
    h, g = (values - values.mean(axis=0, dtype=np.float64) for values in (student, teacher))
    ridge = RIDGE * len(h)
    regressor = np.linalg.solve(h.T @ h + ridge * np.eye(h.shape[1]), h.T @ g)
    residual = h @ regressor - g
    scale = np.square(g).sum() or 1.0  # a constant teacher gives a hint of 0
    value = (np.square(residual).sum() + ridge * np.square(regressor).sum()) / scale
    return float(value), 2 * residual @ regressor.T / scale


@dataclass(frozen=True)
class HintLoss:
    """`loss` + `weight` · hint, where the hint trains a student's hidden layer to predict one of the teacher's.

    FitNets learns the regressor between the two layers by gradient descent, in a stage before distillation. Here it is
    solved for each batch (see `compute_hint`), so a batch needs many more rows than the student's layer has units.

    Parameters
    ----------
    loss : Loss
        The default is Table 1's plain distillation, `kd`.
    weight : float
    student_layer, teacher_layer : int
        Indices into the hidden layers. A negative index counts from the last.

    Raises
    ------
    InputError
        If `loss` is not a loss or `weight` is negative; when called, if a layer does not exist.

    Examples
    --------
    >>> from nkd.losses import check_loss
    >>> bool(check_loss(HintLoss(weight=2.0)))
    True
    """

    loss: Loss = field(default_factory=lambda: AdaptiveLoss(gamma=0.0, weight=0.5))
    weight: float = 1.0
    student_layer: int = 0
    teacher_layer: int = -1

    def __post_init__(self) -> None:
        validate_number("weight", self.weight)
        if not is_loss(self.loss):
            raise InputError("`loss` must be a function of two sets of logits and the labels, such as AdaptiveLoss()")

    def __call__(
        self,
        student: Logits,
        teacher: Logits,
        labels: Labels,
        student_hidden: Sequence[Array],
        teacher_hidden: Sequence[Array],
        progress: float = 0.0,
        row_indices: Array | None = None,
    ) -> LossResult:
        """Return the mean loss of one batch, with gradients for the logits and for the student's hidden layer."""
        arguments: dict[str, Any] = {"student_hidden": student_hidden, "teacher_hidden": teacher_hidden}
        result = call_loss(self.loss, student, teacher, labels, progress=progress, row_indices=row_indices, **arguments)
        hint, hint_grad = compute_hint(
            _get_layer(student_hidden, self.student_layer, "student_layer"),
            _get_layer(teacher_hidden, self.teacher_layer, "teacher_layer"),
        )
        hidden_grads = dict(get_hidden_grads(result))
        hidden_grads[self.student_layer] = hidden_grads.get(self.student_layer, 0) + self.weight * hint_grad
        return LossResult(result.value + self.weight * hint, result.grad, hidden_grads=hidden_grads)


def _get_layer(hidden: Sequence[Array], index: int, argument: str) -> Array:
    if index not in range(-len(hidden), len(hidden)):
        raise InputError(f"`{argument}` is {index}, but the network's hidden layers are 0 to {len(hidden) - 1}")
    return hidden[index]
