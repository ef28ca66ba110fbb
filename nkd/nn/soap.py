"""SOAP, a second-order optimiser: Adam in the eigenbasis of each layer's gradient covariance."""

from collections.abc import Sequence

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import validate_integer
from nkd.nn.layers import split_into_matrices
from nkd.nn.optimizers import MIN_MOMENT, Adam

MAX_ROTATED_SIZE = 512  # a longer side of a matrix keeps Q = I, because its QR decomposition takes cubic time
DAMPING = 1e-6  # δ as a fraction of the largest eigenvalue; it keeps C + δI invertible when a unit has no gradient


class SOAP:
    """Shampoo with Adam in the preconditioner's eigenbasis (Vyas and others, 2024, arXiv:2409.11321).

    Adam scales each weight separately, so it is slow where inputs are correlated. SOAP first rotates the gradient to
    coordinates that are nearly uncorrelated. For a layer's matrix W, with the bias as its last row, and its gradient G:

        G′ = Q_Lᵀ · G · Q_R                          rotate
        N′ = m̂ / (√v̂ + ε)                            Adam's update, from the moments m and v of G′
        W  = W - learning rate · Q_L · N′ · Q_Rᵀ     rotate back
        L  = β₂ · L + G · Gᵀ                         the covariance of G's rows, up to a factor
        R  = β₂ · R + Gᵀ · G                         and of its columns

    Q_L and Q_R start as I. Every `refresh_interval` steps, one step of orthogonal iteration moves them towards the
    eigenvectors of L and R. With A = Q_L(old)ᵀ · Q_L(new), and B likewise from Q_R, the moments then change basis:

        m = Aᵀ · m · B          v = (A ∘ A)ᵀ · v · (B ∘ B)

    The second is exact if the entries of G′ are uncorrelated; ∘ is the element-wise product. Vyas and others instead
    start from an eigendecomposition, and only reorder v.

    Parameters
    ----------
    parameters : array of shape (parameter_count(sizes),)
        The flat buffer of a `Network`, which `step` updates in place.
    sizes : sequence of int
        The layer widths, input first.
    learning_rate : float
    betas : (float, float)
        β₁ and β₂, as in `Adam`.
    epsilon : float
        ε. It exceeds the rounding error of a rotation, which N′ would otherwise amplify.
    refresh_interval : int
        The number of steps between updates of Q_L and Q_R.

    Examples
    --------
    The first step is Adam's. The second has learnt the gradient's direction, and moves along it.

    >>> theta, gradient = np.zeros(2), np.array([3.0, 4.0])
    >>> soap = SOAP(theta, sizes=(1, 1), learning_rate=0.1, refresh_interval=1)
    >>> soap.step(gradient)
    >>> theta.round(2).tolist()
    [-0.1, -0.1]
    >>> soap.step(gradient)
    >>> theta.round(2).tolist()
    [-0.17, -0.19]
    """

    def __init__(
        self,
        parameters: Array,
        sizes: Sequence[int],
        learning_rate: float = 1e-2,
        betas: tuple[float, float] = (0.9, 0.95),
        epsilon: float = 1e-7,
        refresh_interval: int = 20,
    ) -> None:
        validate_integer("refresh_interval", refresh_interval)
        self.sizes = sizes
        self.learning_rate = learning_rate
        self.refresh_interval = refresh_interval
        self.matrices = split_into_matrices(parameters, sizes)
        self.bases = [[_Eigenbasis(size, parameters.dtype) for size in matrix.shape] for matrix in self.matrices]
        # One Adam serves all layers. Its parameters are zeroed before each step, so they become -learning rate · N′.
        self.adam = Adam(np.zeros_like(parameters), learning_rate, betas, epsilon)
        self._rotated_updates = split_into_matrices(self.adam.parameters, sizes)

    def step(self, gradient: Array) -> None:
        """Apply one update. `gradient` has the shape of the parameters and is not modified."""
        rotated_grads = []
        for grad, (left, right) in zip(split_into_matrices(gradient, self.sizes), self.bases, strict=True):
            rotated_grads.append(_change_basis(grad, left.vectors, right.vectors))
            left.accumulate_covariance(grad, decay=self.adam.betas[1])
            right.accumulate_covariance(grad.T, decay=self.adam.betas[1])
        self.adam.parameters.fill(0)
        self.adam.learning_rate = self.learning_rate
        self.adam.step(np.concatenate(rotated_grads, axis=None))
        for matrix, update, (left, right) in zip(self.matrices, self._rotated_updates, self.bases, strict=True):
            matrix += _change_basis(update, left.inverse, right.inverse)
        if self.adam.steps % self.refresh_interval == 0:
            self._refresh_bases()

    def _refresh_bases(self) -> None:
        """Update each Q_L and Q_R, and express Adam's moments in the new bases."""
        moments = (split_into_matrices(moment, self.sizes) for moment in (self.adam.m, self.adam.v))
        for m, v, bases in zip(*moments, self.bases, strict=True):
            changes = [basis.refresh_vectors() for basis in bases]
            m[:] = _change_basis(m, *changes)
            v[:] = _change_basis(v, *(None if change is None else change**2 for change in changes))
            v[v < MIN_MOMENT] = 0  # before it decays to denormal numbers


class _Eigenbasis:
    """A covariance C, which is L or R, and its approximate eigenvectors Q. `vectors` is None while Q = I."""

    def __init__(self, size: int, dtype: np.dtype[np.floating]) -> None:
        self.covariance = np.zeros((size, size), dtype) if size <= MAX_ROTATED_SIZE else None
        self.vectors: Array | None = None
        self.inverse: Array | None = None

    def accumulate_covariance(self, grad: Array, decay: float) -> None:
        """Set C = `decay` · C + `grad` · `grad`ᵀ."""
        if self.covariance is not None:
            self.covariance *= decay
            self.covariance += grad @ grad.T.copy()  # for small matrices, faster than NumPy's symmetric product

    def refresh_vectors(self) -> Array | None:
        """Set Q to the orthogonal factor of (C + δI) · Q, and return Q(old)ᵀ · Q(new), or None if Q is unchanged."""
        if self.covariance is None:
            return None
        self.covariance[np.abs(self.covariance) < MIN_MOMENT] = 0  # before it decays to denormal numbers
        old_vectors = (
            np.eye(len(self.covariance), dtype=self.covariance.dtype) if self.vectors is None else self.vectors
        )
        product = self.covariance @ old_vectors
        eigenvalues = (old_vectors * product).sum(axis=0)  # the diagonal of Qᵀ · C · Q
        if not 0 < eigenvalues.max() < np.inf:
            return None
        product += DAMPING * eigenvalues.max() * old_vectors
        self.vectors = np.linalg.qr(product[:, np.argsort(-eigenvalues, kind="stable")])[0]
        self.inverse = self.vectors.T.copy()
        change: Array = old_vectors.T @ self.vectors
        return change


def _change_basis(matrix: Array, left: Array | None, right: Array | None) -> Array:
    """Return `left`ᵀ · `matrix` · `right`, where None is the identity."""
    if left is not None:
        matrix = left.T @ matrix
    return matrix if right is None else matrix @ right
