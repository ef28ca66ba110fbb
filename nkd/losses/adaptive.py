"""The paper's loss, equation 3. Table 1's five methods are ablations of this loss."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits, Weights
from nkd._utils.errors import InputError, validate_number
from nkd.losses.hard import focal_loss
from nkd.losses.result import LossResult, RowLoss
from nkd.losses.soft import soft_target_loss
from nkd.losses.stop import stop_gradient
from nkd.losses.weight import DistanceWeight, distance, distance_backward
from nkd.nn import softmax, softmax_backward


@dataclass
class AdaptiveResult(LossResult):
    """A `LossResult` with its terms. `grad` is `soft_grad + hard_grad + alpha_grad`.

    Attributes
    ----------
    distance, alpha : arrays of shape (n,)
        D and α.
    soft, hard : arrays of shape (n,)
        Each row's soft and hard loss, before weighting by α and 1 - α.
    soft_grad : array of shape (n, C)
        α · d(soft)/dz / n.
    hard_grad : array of shape (n, C)
        (1 - α) · d(hard)/dz / n.
    alpha_grad : array of shape (n, C)
        Σ (soft - hard) · dα/dz / n, or zeros unless `through_weight`.
    """

    distance: Array
    alpha: Array
    soft: Array
    hard: Array
    soft_grad: Array
    hard_grad: Array
    alpha_grad: Array


@dataclass(frozen=True)
class AdaptiveLoss:
    """The batch mean of α · soft + (1 - α) · hard, where soft is `soft_target_loss` and hard is `focal_loss`.

    Parameters
    ----------
    temperature : float
        Softens both distributions in the soft loss.
    gamma : float
        The focal exponent. 0, with no `class_weights`, gives cross-entropy.
    class_weights : sequence of C floats, optional
        w. By default all classes have weight 1.
    through_weight : bool
        Whether to differentiate α too, through D and the median. By default α is held constant.
    weight : float or callable
        A fixed α in [0, 1], or a function from the batch's distances, shape (n,), to α, shape (n,).
    soften_distance : bool
        Whether D is measured at `temperature`, or else at 1.

    Raises
    ------
    InputError
        If a value is out of range, or `through_weight` is set and a callable `weight` has no `backward`.

    Examples
    --------
    >>> student, teacher = np.array([[2.0, 0.0]]), np.array([[6.0, 0.0]])
    >>> result = AdaptiveLoss()(student, teacher, np.array([0]))
    >>> result.alpha.round(3).tolist(), result.grad.shape  # D equals the median, so α = 1 - 1/e
    ([0.632], (1, 2))
    """

    temperature: float = 4.0
    gamma: float = 2.0
    class_weights: Weights | None = None
    through_weight: bool = False
    weight: float | Callable[[Array], Array] = field(default_factory=DistanceWeight)
    soften_distance: bool = True

    def __post_init__(self) -> None:
        validate_number("temperature", self.temperature, positive=True)
        validate_number("gamma", self.gamma)
        if not callable(self.weight):
            validate_number("weight", self.weight, maximum=1)
        elif self.through_weight and not hasattr(self.weight, "backward"):
            raise InputError("`through_weight` needs the rule's derivative; give it `backward`, as DistanceWeight has")
        for name in ("temperature", "gamma"):  # a NumPy float64 here would turn float32 training into float64
            object.__setattr__(self, name, float(getattr(self, name)))
        if self.class_weights is not None:  # with an array in it, a loss could not be compared with another
            object.__setattr__(self, "class_weights", tuple(np.atleast_1d(self.class_weights).tolist()))

    def __call__(self, student: Logits, teacher: Logits, labels: Labels, alpha: Array | None = None) -> AdaptiveResult:
        """Return the mean loss of one batch, its gradient for `student`, and their terms.

        Parameters
        ----------
        student, teacher : arrays of shape (n, C)
            Logits.
        labels : integer array of shape (n,)
        alpha : array of shape (n,), optional
            Overrides `weight`, which freezes α for a gradient check of a whole network.

        Returns
        -------
        AdaptiveResult

        Raises
        ------
        InputError
            If the shapes differ, a logit is not finite or a label is out of range.
        """
        soft = soft_target_loss(student, teacher, self.temperature)
        hard = focal_loss(student, labels, self.gamma, self.class_weights)

        if self.soften_distance:
            p_student, p_teacher, temperature = soft.p_student, soft.p_teacher, self.temperature
        else:
            p_student, p_teacher, temperature = softmax(np.asarray(student)), softmax(np.asarray(teacher)), 1.0
        distances = distance(p_student, p_teacher).astype(soft.value.dtype, copy=False)
        rule = self.weight if alpha is None else alpha
        alpha = _compute_row_alphas(rule, distances)
        if not self.through_weight:
            alpha = stop_gradient(alpha)

        result = combine_terms(soft, hard, alpha, distances)
        if self.through_weight and hasattr(rule, "backward"):  # the chain rule: loss to α, to D, to Ps, to z
            d_alpha = (soft.value - hard.value) / len(distances)
            d_distance = rule.backward(distances, d_alpha)
            d_p_student = distance_backward(p_student, p_teacher, d_distance)
            result.alpha_grad[:] = softmax_backward(p_student, d_p_student, temperature)
            result.grad += result.alpha_grad
        return result


def combine_terms(soft: RowLoss, hard: RowLoss, alpha: Array, distances: Array) -> AdaptiveResult:
    """Return the batch mean of α · soft + (1 - α) · hard, and its gradient with `alpha`, shape (n,), held constant."""
    row_count = len(alpha)
    soft_weight = alpha / row_count
    hard_weight = (1 - alpha) / row_count
    value = float(soft_weight.dot(soft.value) + hard_weight.dot(hard.value))
    soft_grad = soft_weight[:, None] * soft.grad
    hard_grad = hard_weight[:, None] * hard.grad
    grad = soft_grad + hard_grad
    alpha_grad = np.zeros(grad.shape, grad.dtype)
    return AdaptiveResult(value, grad, distances, alpha, soft.value, hard.value, soft_grad, hard_grad, alpha_grad)


def table1_losses(proposed: AdaptiveLoss, fixed_alpha: float = 0.5) -> dict[str, AdaptiveLoss]:
    """Return the five methods of the paper's Table 1, as ablations of `proposed`.

    Parameters
    ----------
    proposed : AdaptiveLoss
    fixed_alpha : float
        α of the methods that distil without the dynamic weight.

    Returns
    -------
    dict of str to AdaptiveLoss

    Examples
    --------
    >>> list(table1_losses(AdaptiveLoss()))
    ['student', 'kd', 'kd+dw', 'kd+focal', 'proposed']
    """
    without_focal = replace(proposed, gamma=0.0, class_weights=None)
    return {
        "student": replace(without_focal, weight=0.0),
        "kd": replace(without_focal, weight=fixed_alpha),
        "kd+dw": without_focal,
        "kd+focal": replace(proposed, weight=fixed_alpha),
        "proposed": proposed,
    }


def _compute_row_alphas(rule: float | Array | Callable[[Array], Array], distances: Array) -> Array:
    alpha = np.asarray(rule(distances) if callable(rule) else rule, distances.dtype)
    if alpha.ndim == 0:
        return np.full(len(distances), alpha)
    if alpha.shape != distances.shape:
        raise InputError(f"alpha has shape {alpha.shape}; give one number, or {len(distances)}, one per row")
    return alpha
