"""Type aliases for arrays. In shapes, n is the row count and C is the class count."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Logits: TypeAlias = Array  # (n, C) floats
Labels: TypeAlias = Array  # (n,) integers; class 0 is normal
Weights: TypeAlias = Array | Sequence[float]  # (C,) floats
