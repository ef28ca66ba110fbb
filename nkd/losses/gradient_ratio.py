"""A corrected adaptive loss, whose α gives the soft and the hard term equal fractions of the gradient."""

from dataclasses import dataclass

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits, Weights
from nkd._utils.errors import validate_number
from nkd.losses.adaptive import AdaptiveResult, combine_terms
from nkd.losses.batch import validate_class_weights
from nkd.losses.hard import focal_loss
from nkd.losses.soft import soft_target_loss
from nkd.losses.stop import stop_gradient
from nkd.losses.weight import distance


def compute_equalising_alpha(soft_grad: Array, hard_grad: Array) -> float:
    """Return α = H / (S + H), which solves α · S = (1 - α) · H. If both are 0, return ½.

    S and H are the sums of the rows' Euclidean norms in `soft_grad` and `hard_grad`, each of shape (n, C).
    """
    soft_norm, hard_norm = (float(np.sqrt(np.square(grad).sum(axis=1)).sum()) for grad in (soft_grad, hard_grad))
    return hard_norm / (soft_norm + hard_norm) if soft_norm + hard_norm else 0.5


@dataclass(frozen=True)
class GradientRatioLoss:
    """The batch mean of α · soft + (1 - α) · hard, with one α for each batch that equalises the two gradients.

    In `AdaptiveLoss`, 1 - α is near 0 in the rows with a large hard loss, so the labels and their class weights
    supply almost none of the gradient. Here they always supply half:

        soft = T² · KL(Pt ‖ Ps)     S = Σ ‖d(soft)/dz‖ = Σ T · ‖Ps - Pt‖
        hard = -√w[y] · log p       H = Σ ‖d(hard)/dz‖ = Σ √w[y] · ‖P - Y‖
        α = H / (S + H)             dL/dz = (α · T · (Ps - Pt) + (1 - α) · √w[y] · (P - Y)) / n

    α is held constant. There is no focal factor, and the square root limits the false alarms that w causes.

    Parameters
    ----------
    temperature : float
        T > 0.
    class_weights : sequence of C floats, optional
        w, as `balanced_weights` returns it. By default all classes have weight 1.

    Raises
    ------
    InputError
        If `temperature` is not positive.

    Examples
    --------
    >>> result = GradientRatioLoss()(np.array([[2.0, 0.0]]), np.array([[6.0, 0.0]]), np.array([0]))
    >>> result.alpha.round(3).tolist(), result.soft_grad.round(3).tolist(), result.hard_grad.round(3).tolist()
    ([0.132], [[-0.103, 0.103]], [[-0.103, 0.103]])
    """

    temperature: float = 4.0
    class_weights: Weights | None = None

    def __post_init__(self) -> None:
        validate_number("temperature", self.temperature, positive=True)
        object.__setattr__(self, "temperature", float(self.temperature))  # a NumPy float64 would promote float32
        if self.class_weights is not None:  # a tuple keeps losses comparable
            object.__setattr__(self, "class_weights", tuple(np.atleast_1d(self.class_weights).tolist()))

    def __call__(self, student: Logits, teacher: Logits, labels: Labels) -> AdaptiveResult:
        """Return the batch mean, its gradient for `student`, and their terms. Both logits have shape (n, C)."""
        soft = soft_target_loss(student, teacher, self.temperature)
        weights = None if self.class_weights is None else np.sqrt(validate_class_weights(self.class_weights, soft.grad))
        hard = focal_loss(student, labels, gamma=0, class_weights=weights)
        alpha = stop_gradient(compute_equalising_alpha(soft.grad, hard.grad))
        return combine_terms(soft, hard, np.full_like(soft.value, alpha), distance(soft.p_student, soft.p_teacher))
