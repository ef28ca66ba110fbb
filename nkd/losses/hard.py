"""Losses against the true label: cross-entropy, and the focal loss of section 3.4."""

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits, Weights
from nkd._utils.errors import validate_number
from nkd.losses.batch import one_hot, validate_class_weights, validate_logits
from nkd.losses.result import RowLoss
from nkd.nn import log_softmax


def cross_entropy(student: Logits, labels: Labels) -> RowLoss:
    """Return -log p for each row, where p is the student's probability P at the label.

    log p = z[y] - log Σ exp z, so with the one-hot labels Y the gradient is P - Y.

    Parameters
    ----------
    student : array of shape (n, C)
        The student's logits z.
    labels : integer array of shape (n,)
        The class y of each row.

    Returns
    -------
    RowLoss
        Unreduced values, shape (n,), and gradients for z, shape (n, C).

    Raises
    ------
    InputError
        If a shape is wrong, a logit is not finite or a label is out of range.

    Examples
    --------
    >>> loss = cross_entropy(np.zeros((1, 2)), np.array([1]))
    >>> loss.value.round(3).tolist(), loss.grad.tolist()
    ([0.693], [[0.5, -0.5]])
    """
    student = validate_logits(student, "student")
    targets = one_hot(labels, student)
    log_student = log_softmax(student)
    log_p = (log_student * targets).sum(axis=1)
    return RowLoss(value=-log_p, grad=np.exp(log_student) - targets)


def focal_loss(student: Logits, labels: Labels, gamma: float = 2.0, class_weights: Weights | None = None) -> RowLoss:
    """Return w[y] · (1 - p)^γ · L for each row, where L = -log p is the cross-entropy.

    Since p = exp(-L), dp/dL = -p, and the product rule gives the derivative for L:

        w[y] · (1 - p)^γ + γ · p · loss / (1 - p)

    The gradient is that derivative times dL/dz. As p tends to 1 the last term tends to 0, for γ below 1 too.

    Parameters
    ----------
    student : array of shape (n, C)
        The student's logits z.
    labels : integer array of shape (n,)
        The class y of each row.
    gamma : float
        γ ≥ 0.
    class_weights : sequence of C floats, optional
        w ≥ 0. By default all are 1.

    Returns
    -------
    RowLoss
        Unreduced values, shape (n,), and gradients for z, shape (n, C).

    Raises
    ------
    InputError
        As `cross_entropy` does, or if `gamma` or `class_weights` is invalid.

    Examples
    --------
    >>> focal_loss(np.zeros((1, 2)), np.array([1])).value.round(3).tolist()  # 0.5² · log 2
    [0.173]
    """
    validate_number("gamma", gamma)
    unweighted = cross_entropy(student, labels)
    if gamma == 0 and class_weights is None:
        return unweighted
    p = np.exp(-unweighted.value)
    one_minus_p = 1 - p
    factor = one_minus_p**gamma
    if class_weights is not None:
        factor *= validate_class_weights(class_weights, unweighted.grad).take(labels)
    loss = factor * unweighted.value
    one_minus_p[one_minus_p == 0] = 1  # the loss is 0 there, so any divisor gives the limit
    slope = factor + gamma * p * loss / one_minus_p
    return RowLoss(value=loss, grad=slope[:, None] * unweighted.grad)


def balanced_weights(labels: Labels, classes: int) -> Array:
    """Return w[i] = n / (C · n[i]), which gives every class the same total weight.

    Parameters
    ----------
    labels : integer array of shape (n,)
    classes : int
        C.

    Returns
    -------
    array of shape (C,)
        An absent class has weight 0.

    Examples
    --------
    >>> balanced_weights(np.array([0, 0, 0, 1]), 2).round(2).tolist()
    [0.67, 2.0]
    """
    counts = one_hot(labels, like=np.empty((len(labels), classes))).sum(axis=0)
    weights: Array = np.divide(len(labels), classes * counts, out=np.zeros(classes), where=counts > 0)
    return weights
