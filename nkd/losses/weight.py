"""The dynamic weight of section 3.3: the soft loss weighs more in rows where student and teacher differ more."""

from bisect import insort
from dataclasses import dataclass, field

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import validate_number


def distance(student: Array, teacher: Array) -> Array:
    """Return the Euclidean distance D = ‖Pt - Ps‖₂ for each row.

    Parameters
    ----------
    student, teacher : arrays of shape (n, C)
        The probabilities Ps and Pt.

    Returns
    -------
    array of shape (n,)

    Examples
    --------
    >>> distance(np.array([[1.0, 0.0]]), np.array([[0.0, 1.0]])).round(3).tolist()
    [1.414]
    """
    result: Array = np.sqrt(np.square(teacher - student).sum(axis=1))
    return result


def distance_backward(student: Array, teacher: Array, grad: Array) -> Array:
    """Backpropagate through `distance`: dD/dPs = (Ps - Pt) / D, taken as 0 where D is 0.

    Parameters
    ----------
    student, teacher : arrays of shape (n, C)
        The probabilities Ps and Pt.
    grad : array of shape (n,)
        dL/dD.

    Returns
    -------
    array of shape (n, C)
        dL/dPs.
    """
    length = distance(student, teacher)[:, None]
    direction = np.divide(student - teacher, length, out=np.zeros_like(student), where=length > 0)
    result: Array = grad[:, None] * direction
    return result


def compute_median(values: Array) -> float:
    """Return the mean of the two middle values. On one batch, sorting is several times faster than `np.median`."""
    ordered = np.sort(values)
    lower, upper = _get_median_indices(len(values))
    return (float(ordered[lower]) + float(ordered[upper])) / 2


def _get_median_indices(count: int) -> tuple[int, int]:
    """Return the indices of the two middle values of `count` sorted ones. They are equal if `count` is odd."""
    return (count - 1) // 2, count // 2


def _compute_alpha(distances: Array, scale: float) -> Array:
    """Return 1 - exp(-D / `scale`), where `scale` is 1 / β, or its limit if `scale` is 0."""
    if scale == 0:
        return (distances > 0).astype(distances.dtype)
    return -np.expm1(distances / -scale)  # expm1(x) is exp(x) - 1, without the rounding of a subtraction


@dataclass(frozen=True)
class DistanceWeight:
    """The weighting rule α = 1 - exp(-β · D), with one α for each row.

    Parameters
    ----------
    beta : float, optional
        A fixed β > 0. By default β = 1 / median(D) over the batch.

    Examples
    --------
    >>> DistanceWeight()(np.array([0.0, 1.0, 2.0])).round(3).tolist()
    [0.0, 0.632, 0.865]
    """

    beta: float | None = None

    def __post_init__(self) -> None:
        if self.beta is not None:
            validate_number("beta", self.beta, positive=True)

    def __call__(self, distances: Array) -> Array:
        """Return α for `distances`, both of shape (n,). At median 0 it is the limit: 0 where D is 0, else 1."""
        return _compute_alpha(distances, self._compute_scale(distances))

    def backward(self, distances: Array, grad: Array) -> Array:
        """Given `grad` g = dL/dα, return dL/dD. All arrays have shape (n,).

        With m the median, dα[i]/dD[i] = exp(-D[i] / m) / m, and dα[i]/dm is that times -D[i] / m.
        The median is the mean of the two middle rows (one row twice, in an odd batch), so each
        of them also gets half of Σ g[i] · dα[i]/dm. At median 0, α is a step and all this is 0.
        """
        scale = self._compute_scale(distances)
        if scale == 0:
            return np.zeros_like(distances)
        ratio = distances / scale
        result: Array = grad * np.exp(-ratio) / scale
        if self.beta is None:
            d_median = -(result * ratio).sum()
            order = np.argsort(distances, kind="stable")
            for index in _get_median_indices(len(order)):
                result[order[index]] += d_median / 2
        return result

    def _compute_scale(self, distances: Array) -> float:
        """Return 1 / β."""
        return compute_median(distances) if self.beta is None else 1 / self.beta


@dataclass
class StepDistanceWeight:
    """The other reading of α = 1 - exp(-β · D): one α for each step, with the median over the past steps.

    A step's D is the mean of its rows' distances, and β = 1 / median(D of all earlier steps). As the student
    approaches the teacher, D drops below that median and α falls. The first step is its own median.

    Each call is one step and is recorded. `Detector` and `compare` train a copy; pass `fit` a new instance each time.

    Examples
    --------
    >>> weight = StepDistanceWeight()
    >>> [weight(np.array(distances)).round(3).tolist() for distances in ([0.2, 0.6], [0.1, 0.3])]
    [[0.632, 0.632], [0.393, 0.393]]
    """

    _sorted_history: list[float] = field(default_factory=list, init=False, repr=False)  # each past step's D
    _scale: float = field(default=0.0, init=False, repr=False)  # 1 / β of the latest step

    def __call__(self, distances: Array) -> Array:
        """Return the step's α for each of `distances`, both of shape (n,), and record the step's D."""
        step_distance = float(distances.mean())
        history = self._sorted_history or [step_distance]
        lower, upper = _get_median_indices(len(history))
        self._scale = (history[lower] + history[upper]) / 2
        insort(self._sorted_history, step_distance)
        return _compute_alpha(np.full_like(distances, step_distance), self._scale)

    def backward(self, distances: Array, grad: Array) -> Array:
        """Given `grad` g = dL/dα for the latest call, return dL/dD. All arrays have shape (n,).

        The median m of past steps is a constant, and all rows share α, so each row gets
        mean(g) · exp(-mean(D) / m) / m. This is 0 at median 0, and in the first step, where α is always 1 - 1/e.
        """
        if self._scale == 0 or len(self._sorted_history) == 1:
            return np.zeros_like(distances)
        return np.full_like(distances, grad.mean() * np.exp(-distances.mean() / self._scale) / self._scale)
