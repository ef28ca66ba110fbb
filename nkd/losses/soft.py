"""The loss against the teacher's softened distribution (Hinton, Vinyals and Dean, 2015)."""

from dataclasses import dataclass

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd.losses.batch import validate_logits
from nkd.losses.result import RowLoss
from nkd.nn import log_softmax


@dataclass
class SoftLoss(RowLoss):
    """A `RowLoss` with the two softened distributions that it compares.

    Attributes
    ----------
    p_student, p_teacher : arrays of shape (n, C)
    """

    p_student: Array
    p_teacher: Array


def soft_target_loss(student: Logits, teacher: Logits, temperature: float = 4.0) -> SoftLoss:
    """Return T² · KL(Pt ‖ Ps) for each row, with both distributions softened at T.

    d/dz KL = (Ps - Pt) / T, so the factor T² gives T · (Ps - Pt), whose magnitude does not vanish as T grows.

    Parameters
    ----------
    student, teacher : arrays of shape (n, C)
        Logits.
    temperature : float
        T > 0.

    Returns
    -------
    SoftLoss
        Unreduced values, shape (n,), and gradients for the student's logits, shape (n, C).

    Raises
    ------
    InputError
        If the shapes differ, a logit is not finite or `temperature` is not positive.

    Examples
    --------
    >>> soft_target_loss(np.zeros((1, 2)), np.log([[3.0, 1.0]]), temperature=1).grad.round(2).tolist()
    [[-0.25, 0.25]]
    """
    student = validate_logits(student, "student")
    teacher = validate_logits(teacher, "teacher", student.shape).astype(student.dtype, copy=False)
    log_student = log_softmax(student, temperature)
    log_teacher = log_softmax(teacher, temperature)
    p_student = np.exp(log_student)
    p_teacher = np.exp(log_teacher)
    return SoftLoss(
        value=temperature**2 * (p_teacher * (log_teacher - log_student)).sum(axis=1),
        grad=temperature * (p_student - p_teacher),
        p_student=p_student,
        p_teacher=p_teacher,
    )
