"""Softmax with a temperature, and its derivative."""

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd._utils.errors import InputError


def log_softmax(logits: Logits, temperature: float = 1.0) -> Array:
    """Return log P for each row, where P = exp(z / T) / Σ exp(z / T).

    Subtracting the row's largest logit leaves P unchanged and puts the sum between 1 and C,
    so nothing overflows and the log needs no epsilon.

    Parameters
    ----------
    logits : array of shape (n, C)
        z.
    temperature : float
        T. A higher value gives a flatter distribution.

    Returns
    -------
    array of shape (n, C)

    Raises
    ------
    InputError
        If `temperature` is not positive.
    """
    if not temperature > 0:
        raise InputError(f"`temperature` must be above 0, not {temperature!r}")
    shifted: Array = logits - logits.max(axis=1, keepdims=True)
    if temperature != 1:
        shifted = shifted / temperature
    result: Array = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result


def softmax(logits: Logits, temperature: float = 1.0) -> Array:
    """Return the probabilities P = exp(z / T) / Σ exp(z / T) for each row.

    Parameters
    ----------
    logits : array of shape (n, C)
        z.
    temperature : float
        T. A higher value gives a flatter distribution.

    Returns
    -------
    array of shape (n, C)

    Raises
    ------
    InputError
        If `temperature` is not positive.

    Examples
    --------
    >>> softmax(np.log([[1.0, 9.0]]), temperature=2).round(2).tolist()
    [[0.25, 0.75]]
    """
    return np.exp(log_softmax(logits, temperature))


def softmax_backward(probabilities: Array, grad: Array, temperature: float = 1.0) -> Array:
    """Backpropagate through softmax.

    dP[i]/dz[j] = P[i] · (δ[i, j] - P[j]) / T, and summing over i gives P · (g - Σ g · P) / T.

    Parameters
    ----------
    probabilities : array of shape (n, C)
        P, from `softmax`.
    grad : array of shape (n, C)
        g = dL/dP.
    temperature : float
        The T that gave P.

    Returns
    -------
    array of shape (n, C)
        dL/dz.
    """
    result: Array = probabilities * (grad - (grad * probabilities).sum(axis=1, keepdims=True)) / temperature
    return result
