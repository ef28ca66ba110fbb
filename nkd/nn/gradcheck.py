"""Compare a hand-written gradient with finite differences."""

from __future__ import annotations  # avoids importing np.random, which scoring does not need

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError

# The relative error of a function that takes a few steps to compute.
ROUNDING_ERROR = 8 * float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class GradientCheck:
    """The result of a gradient check, which is truthy if `error` is at most `tolerance`.

    Attributes
    ----------
    error : float
        The largest error, relative to the gradient's largest entry.
    where : str
        The coordinate or direction of that error.
    tolerance : float
    hint : str
        The probable cause of a failure, if it is known.
    """

    error: float
    where: str
    tolerance: float
    hint: str = ""

    def __bool__(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        text = f"gradient {'passed' if self else 'FAILED'}: relative error {self.error:.1e} {self.where}"
        return f"{text}. Probably {self.hint}" if self.hint else text


def check_gradient(
    function: Callable[[Array], float],
    point: Array,
    gradient: Array,
    *,
    rng: np.random.Generator | None = None,
    coordinates: int = 200,
    directions: int = 8,
    step: float = 1e-6,
    tolerance: float = 1e-6,
) -> GradientCheck:
    """Compare `gradient` with central finite differences of `function` at `point`, in float64.

    Along a unit direction d, (f(x + h·d) - f(x - h·d)) / 2h must match gradient · d.

    Parameters
    ----------
    function : callable
        f, which maps an array of the shape of `point` to a float.
    point, gradient : arrays of equal shape
    rng : np.random.Generator, optional
        Samples the coordinates and directions. The default has seed 0.
    coordinates : int
        The maximum number of coordinate axes to test. They locate an error.
    directions : int
        The number of random directions to test. They cover the other coordinates.
    step : float
        h.
    tolerance : float
        The maximum relative error.

    Returns
    -------
    GradientCheck

    Raises
    ------
    InputError
        If the shapes of `point` and `gradient` differ.

    Examples
    --------
    >>> x = np.array([1.0, 2.0])
    >>> bool(check_gradient(lambda x: (x**2).sum(), x, 2 * x))
    True
    """
    point, gradient = np.asarray(point, np.float64), np.asarray(gradient, np.float64)
    if gradient.shape != point.shape:
        raise InputError(f"the gradient has shape {gradient.shape} and the point {point.shape}; they must match")
    rng = rng or np.random.default_rng(0)
    # Errors are relative to the largest entry, unless that is so small that rounding in f alone would fail it.
    rounding = ROUNDING_ERROR * max(abs(function(point)), 1.0) / step
    scale = max(float(np.abs(gradient).max()), rounding / tolerance)

    def compute_error(direction: Array) -> float:
        slope = (function(point + step * direction) - function(point - step * direction)) / (2 * step)
        error = abs(slope - float((gradient * direction).sum())) / scale
        return float(error) if np.isfinite(error) else np.inf

    errors = {}
    for flat_index in rng.permutation(point.size)[:coordinates]:
        direction = np.zeros(point.shape)
        direction.flat[flat_index] = 1
        index = tuple(np.argwhere(direction)[0].tolist())
        errors[f"at index {index}"] = compute_error(direction)
    for direction_index in range(directions):
        direction = rng.standard_normal(point.shape)
        errors[f"along random direction {direction_index}"] = compute_error(direction / np.linalg.norm(direction))
    where = max(errors, key=lambda location: errors[location])
    return GradientCheck(errors[where], where, tolerance)
