"""Check the gradient of any loss by finite differences, and diagnose a failure."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.losses.arguments import get_optional_arguments, sample_optional_arguments
from nkd.losses.result import Loss, copy_loss, get_hidden_grads, validate_loss_result
from nkd.losses.stop import intercept_stop_gradient
from nkd.nn import GradientCheck, check_gradient
from nkd.nn.network import validate_hidden_grads

STEP = 1e-6  # of the finite differences
COARSE_STEP = 1e-2  # large enough to differentiate a value that is rounded to float32
RELATIVE_TOLERANCE = 1e-3  # within this, a gradient is imprecise but its formula is correct


def check_loss(
    loss: Loss,
    classes: int = 2,
    rows: int = 16,
    seed: int = 0,
    progress: float = 0.5,
    *,
    hidden: Sequence[int] = (32, 16),
    teacher_hidden: Sequence[int] = (1024, 512, 256, 128, 64, 32, 16),
) -> GradientCheck:
    """Compare `loss(...).grad` with finite differences of `loss(...).value` on a random float64 batch.

    Values that the loss passes through `stop_gradient` are held constant, as α is in `AdaptiveLoss`.
    If the loss takes `student_hidden`, its `hidden_grads` are checked too, with 0 for a layer that has none.

    Parameters
    ----------
    loss : Loss
    classes, rows : int
        The shape of the random logits is (rows, classes).
    seed : int
    progress : float
        Passed to a loss that has a `progress` parameter.
    hidden, teacher_hidden : sequence of int
        The widths of the random hidden activations, for a loss that takes them. The defaults are the paper's.

    Returns
    -------
    GradientCheck
        Truthy if the gradient is correct. Otherwise its `hint` gives the probable cause.

    Raises
    ------
    InputError
        If `loss` cannot be copied, or does not return a scalar value and a gradient of the right shape.

    Examples
    --------
    >>> from nkd.losses import cross_entropy
    >>> bool(check_loss(lambda student, teacher, labels: cross_entropy(student, labels).mean()))
    True
    """
    rng = np.random.default_rng(seed)
    student, teacher = 3 * rng.standard_normal((2, rows, classes))
    labels = rng.integers(classes, size=rows)
    arguments = sample_optional_arguments(rows, hidden, teacher_hidden, progress, seed)
    points = [student, *arguments["student_hidden"]]
    argument_names = get_optional_arguments(loss)
    stopped_values: list[Any] = []

    def compute_result(point_index: int, point: Array) -> Any:
        logits, *student_hidden = (point if index == point_index else other for index, other in enumerate(points))
        available = arguments | {"student_hidden": student_hidden}
        copies = {name: deepcopy(available[name]) for name in argument_names}
        return copy_loss(loss)(logits.copy(), teacher.copy(), labels.copy(), **copies)

    def record_value(value: Any) -> Any:
        stopped_values.append(deepcopy(value))
        return value

    def compute_value(point_index: int, point: Array) -> float:
        recorded_values = iter(deepcopy(stopped_values))
        with intercept_stop_gradient(lambda value: next(recorded_values, value)):
            return float(compute_result(point_index, point).value)

    with intercept_stop_gradient(record_value):
        result = validate_loss_result(compute_result(0, student), student)
    hidden_grads = validate_hidden_grads(get_hidden_grads(result), points[1:])
    gradients = {"the student's logits": np.asarray(result.grad)}
    if hidden_grads or "student_hidden" in argument_names:
        for index, values in enumerate(points[1:]):
            gradients[f"student_hidden[{index}]"] = hidden_grads.get(index, np.zeros_like(values))

    checks = []
    for point_index, (name, gradient) in enumerate(gradients.items()):
        function, point = partial(compute_value, point_index), points[point_index]
        check = check_gradient(function, point, gradient, rng=rng, step=STEP)
        if point_index > 0:
            check = replace(check, where=f"{check.where} of {name}")
        if not check:
            column_noun = "unit" if point_index > 0 else "class"
            return replace(check, hint=_diagnose_gradient(function, point, gradient, name, column_noun))
        checks.append(check)
    return max(checks, key=lambda check: check.error)


def _diagnose_gradient(
    compute_value: Callable[[Array], float], point: Array, gradient: Array, name: str, column_noun: str
) -> str:
    """Return the most probable cause of the difference between `gradient` and the numerical gradient for `name`."""
    if not (np.isfinite(gradient).all() and np.isfinite(compute_value(point))):
        return "the value or the gradient is NaN or infinite; look for a log or a division at 0"
    if compute_value(point) != compute_value(point):
        return "the value changes from one call to the next; keep the loss's state or its generator in a class"
    numerical = _compute_numerical_gradient(compute_value, point, STEP)
    if _is_close(gradient, numerical) or _is_close(
        gradient, _compute_numerical_gradient(compute_value, point, COARSE_STEP)
    ):
        return "the formula seems right but inexact; look for float32, or for an epsilon that only one of them has"
    if not numerical.any():
        return f"the value does not depend on {name}"

    factor = float((gradient * numerical).sum() / np.square(numerical).sum())
    if _is_close(gradient, factor * numerical):
        return _diagnose_scale_factor(factor, row_count=len(point))
    is_column_correct = [_is_close(actual, expected) for actual, expected in zip(gradient.T, numerical.T, strict=True)]
    if any(is_column_correct):
        return f"the gradient is right for some columns, but not for {column_noun} {is_column_correct.index(False)}"
    return (
        f"a term is missing or wrong; if a weight that depends on {name} is meant as a constant, "
        "pass it through nkd.losses.stop_gradient"
    )


def _diagnose_scale_factor(factor: float, row_count: int) -> str:
    for known_factor, hint in (
        (-1, "the gradient has the wrong sign"),
        (row_count, "the value is a mean over the rows, and the gradient is not divided by their number"),
        (1 / row_count, "the gradient is divided by the number of rows once more than the value is"),
        (0, "the gradient is 0, and the value's slope is not"),
    ):
        if np.isclose(factor, known_factor, rtol=RELATIVE_TOLERANCE):
            return hint
    return f"the gradient is {factor:.4g} times the true one; look for a constant, such as the temperature or a 2"


def _compute_numerical_gradient(compute_value: Callable[[Array], float], point: Array, step: float) -> Array:
    perturbations = (step * np.eye(1, point.size, index).reshape(point.shape) for index in range(point.size))
    differences = [
        compute_value(point + perturbation) - compute_value(point - perturbation) for perturbation in perturbations
    ]
    return np.asarray(np.reshape(differences, point.shape) / (2 * step))


def _is_close(actual: Array, expected: Array) -> bool:
    return bool(np.abs(actual - expected).max() <= RELATIVE_TOLERANCE * np.abs(expected).max())
