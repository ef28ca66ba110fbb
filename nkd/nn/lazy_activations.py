"""A teacher's hidden activations, computed only for the layers that a loss reads."""

from collections.abc import Callable, Sequence
from typing import Any

from nkd._utils.arrays import Array


class LazyActivations(Sequence[Array]):
    """A sequence of `layer_count` read-only arrays, of which item i is `compute_layer(i)`, cached on first access.

    On NSL-KDD, all layers of the paper's teacher would take 0.9 GB, and its last one takes 7 MB.
    """

    def __init__(self, layer_count: int, compute_layer: Callable[[int], Array]) -> None:
        self._layer_indices = range(layer_count)
        self._compute_layer = compute_layer
        self._cache: dict[int, Array] = {}

    def __len__(self) -> int:
        return len(self._layer_indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[layer_index] for layer_index in self._layer_indices[index]]
        layer_index = self._layer_indices[index]
        if layer_index not in self._cache:
            self._cache[layer_index] = self._compute_layer(layer_index).view()
            self._cache[layer_index].flags.writeable = False
        return self._cache[layer_index]
