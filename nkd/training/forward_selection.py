"""Greedy forward selection for least-squares regression (orthogonal least squares)."""

import numpy as np

from nkd._utils.arrays import Array


class ForwardSelection:
    """Rank candidate regressors by how much of the targets' variance each explains beyond those already selected.

    `candidates` has one vector per row, and `targets` one per column. Selecting a candidate orthogonalises all of them
    against it (modified Gram-Schmidt). `gains` holds ‖r · targets‖² / (‖r‖² + `ridge`) for each residual r.
    """

    def __init__(self, candidates: Array, targets: Array, ridge: float) -> None:
        self._residuals, self._targets, self._ridge = candidates.astype(np.float64), targets, ridge
        self.gains = self._compute_gains()

    def select(self, index: int) -> None:
        """Add the candidate at `index` to the regressors, and update `gains`."""
        self.project_out(self._residuals[index])

    def project_out(self, direction: Array) -> None:
        """Remove `direction`, which is orthogonal to the earlier ones, from every candidate, and update `gains`."""
        unit = direction / (np.linalg.norm(direction) or 1)
        self._residuals -= np.outer(self._residuals @ unit, unit)
        self.gains = self._compute_gains()

    def _compute_gains(self) -> Array:
        products = self._residuals @ self._targets
        return np.asarray(_sum_row_squares(products) / (_sum_row_squares(self._residuals) + self._ridge))


def _sum_row_squares(matrix: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", matrix, matrix))
