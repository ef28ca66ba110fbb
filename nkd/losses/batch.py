"""Validation and conversion of a loss's inputs: logits, labels and class weights."""

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits, Weights
from nkd._utils.errors import InputError


def validate_logits(logits: Logits, argument: str, shape: tuple[int, ...] | None = None) -> Logits:
    """Return `logits` as finite floats of shape (n, C), which must equal `shape` if that is given."""
    logits = np.asarray(logits)
    if logits.ndim != 2 or len(logits) == 0 or logits.shape[1] < 2:
        raise InputError(f"`{argument}` has shape {logits.shape}; give logits as (rows, classes), at least (1, 2)")
    if shape is not None and logits.shape != shape:
        raise InputError(f"`{argument}` has shape {logits.shape} and the student's logits {shape}; they must match")
    if np.count_nonzero(np.isfinite(logits)) < logits.size:
        raise InputError(f"`{argument}` holds NaN or infinity; logits must be finite")
    return to_column_major(logits)


def to_column_major(logits: Logits) -> Logits:
    """Return `logits` as floats in column-major order, in which NumPy sums over few classes several times faster."""
    return np.asfortranarray(logits, np.promote_types(logits.dtype, np.float32))


def one_hot(labels: Labels, like: Logits) -> Array:
    """Return Y, shaped as `like`: 1 at each row's label and 0 elsewhere."""
    labels = np.asarray(labels)
    row_count, class_count = like.shape
    if labels.shape != (row_count,) or labels.dtype.kind not in "iub":
        raise InputError(f"`labels` are {labels.dtype} of shape {labels.shape}; give {row_count} integers, one per row")
    is_label = np.equal.outer(np.arange(class_count), labels).T
    if np.count_nonzero(is_label) < row_count:
        row = is_label.any(axis=1).argmin()
        raise InputError(f"label {labels[row]} in row {row} is out of range; use 0 to {class_count - 1}")
    result: Array = is_label.astype(like.dtype)
    return result


def validate_class_weights(class_weights: Weights, like: Logits) -> Array:
    """Return w, one finite number of at least 0 for each class of `like`."""
    weights = np.asarray(class_weights, like.dtype)
    class_count = like.shape[1]
    if weights.shape != (class_count,) or not all(0 <= weight < np.inf for weight in weights.tolist()):
        raise InputError(f"`class_weights` must be {class_count} numbers of at least 0, not {weights.tolist()}")
    return weights
