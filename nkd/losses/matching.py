"""Regression on the teacher's score, which preserves its ranking where its probabilities saturate at 0 or 1."""

from dataclasses import dataclass

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits
from nkd._utils.errors import validate_number
from nkd.losses.batch import validate_logits
from nkd.losses.result import LossResult, RowLoss
from nkd.losses.soft import soft_target_loss
from nkd.nn import softmax


@dataclass(frozen=True)
class ScoreMatching:
    """Match the teacher's score and, with several attack classes, its distribution over them. Labels are not used.

    The score s is the largest attack logit minus the normal logit, and t is the teacher's. Both pass through
    f(s) = width · asinh(s / width), which is linear near the decision boundary and logarithmic far from it,
    so that the student's capacity goes to the range in which a threshold can lie.

        loss = ½ · w · (f(s) - f(t))²,    d/ds = w · (f(s) - f(t)) / √(1 + (s / width)²)

    The weight w is 2τ where s < t and 2 · (1 - τ) elsewhere, which is expectile regression (Newey and Powell, 1987).
    ds/dz is +1 at the largest attack logit and -1 at the normal one. The attack-type term is the
    soft-target loss on the attack logits alone, weighted by the teacher's probability of an attack.

    Parameters
    ----------
    width : float
        The positive scale at which f changes from linear to logarithmic.
    expectile : float
        τ, in (0, 1]. Above ½, a student that cannot tell two rows apart gives both nearly the higher score.

    Examples
    --------
    >>> round(ScoreMatching()(np.zeros((1, 2)), np.array([[0.0, 1.0]])).value, 3)
    0.49
    """

    width: float = 4.0
    expectile: float = 0.5

    def __post_init__(self) -> None:
        validate_number("width", self.width, positive=True)
        validate_number("expectile", self.expectile, positive=True, maximum=1)

    def __call__(self, student: Logits, teacher: Logits, labels: Labels | None = None) -> LossResult:
        """Return the batch mean and its gradient for `student`. Both arrays of logits have shape (n, C)."""
        student = validate_logits(student, "student")
        teacher = validate_logits(teacher, "teacher", student.shape)
        s = student[:, 1:].max(axis=1) - student[:, 0]
        t = teacher[:, 1:].max(axis=1) - teacher[:, 0]
        residual = self.squash(s) - self.squash(t)
        w = 1 - (2 * self.expectile - 1) * np.sign(residual)
        value = w * residual**2 / 2
        slope = w * residual / np.sqrt(1 + (s / self.width) ** 2)

        grad = np.zeros_like(student)
        grad[:, 0] = -slope
        if student.shape[1] == 2:
            grad[:, 1] = slope
        else:
            largest_attack = 1 + student[:, 1:].argmax(axis=1)
            grad[np.arange(len(student)), largest_attack] = slope
            p_attack = 1 - softmax(teacher)[:, 0]
            attack_type_loss = soft_target_loss(student[:, 1:], teacher[:, 1:], temperature=1.0)
            value += p_attack * attack_type_loss.value
            grad[:, 1:] += p_attack[:, None] * attack_type_loss.grad
        return RowLoss(value, grad).mean()

    def squash(self, scores: Array) -> Array:
        """Return f(s)."""
        result: Array = self.width * np.arcsinh(scores / self.width)
        return result
