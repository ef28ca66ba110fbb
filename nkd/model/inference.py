"""The student's optimised forward pass. Tables and single records are read differently but share the arithmetic."""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd._utils.errors import InputError, sanitise_text
from nkd.model.encoder import BLOCK_ROWS, Encoder
from nkd.nn import Dense
from nkd.schema import find_column_indices
from nkd.table.values import parse_number

MAX_FOLDED_BIAS = 256  # float32 would round a larger bias, and so the score, by more than 1e-5
MAX_SINGLE_THREAD_OPERATIONS = 2**18  # multiply-adds; OpenBLAS uses threads only for larger products
MAX_CHUNK_ROWS = 64  # rows per matrix product
MIN_CHUNK_ROWS = 8  # smaller chunks would cost more than threading does


def multiply_single_threaded(rows: Array, weights: Array) -> Array:
    """Return `rows @ weights`, computed in chunks that are too small for the BLAS to use threads.

    Threads would wait for each other whenever a core is busy, and the thread count belongs to the calling program.
    """
    chunk_rows = min(MAX_CHUNK_ROWS, MAX_SINGLE_THREAD_OPERATIONS // max(weights.size, 1))
    if chunk_rows < MIN_CHUNK_ROWS or len(rows) <= chunk_rows:
        return np.asarray(rows.dot(weights))
    chunk_count = len(rows) // chunk_rows
    stacked_rows = chunk_count * chunk_rows
    result = np.empty((len(rows), weights.shape[1]), rows.dtype)
    stack = rows[:stacked_rows].reshape(chunk_count, chunk_rows, len(weights))
    np.matmul(stack, weights, out=result[:stacked_rows].reshape(chunk_count, chunk_rows, -1))
    np.matmul(rows[stacked_rows:], weights, out=result[stacked_rows:])
    return result


def multiply_each_row(rows: Array, weights: Array) -> Array:
    """Return `rows @ weights` by one product for each row, so that its rounding does not depend on the other rows."""
    return np.asarray(np.matmul(np.ascontiguousarray(rows)[:, None], weights)[:, 0])


class InferenceEngine:
    """The forward pass of `layers` on the inputs of `encoder`, with two optimisations.

    A category's weights are an embedding lookup, not a product with a one-hot vector. And the biases are folded: as
    max(x + b, 0) = max(x, -b) + b, each layer clamps at the floor -b, and b is propagated to one final addition.
    Folding is disabled if a propagated bias would exceed MAX_FOLDED_BIAS.
    """

    def __init__(self, encoder: Encoder, layers: Sequence[Dense]) -> None:
        first_layer, *later_layers = layers
        self.encoder = encoder
        self.ramp_weights = first_layer.weights[: len(encoder.ramps.column)]
        unknown_weights = np.zeros_like(first_layer.bias)
        self.category_weights = [
            np.vstack([unknown_weights, first_layer.weights[inputs]]) for inputs in encoder.category_slices
        ]

        biases = [first_layer.bias]
        for layer in later_layers:
            biases.append(biases[-1].astype(np.float64) @ layer.weights + layer.bias)
        self.has_folded_biases = all(np.abs(bias).max() <= MAX_FOLDED_BIAS for bias in biases)
        if not self.has_folded_biases:
            biases = [layer.bias for layer in layers]
        *hidden_biases, self.bias = (bias.astype(np.float32) for bias in biases)
        # Each step is the floor of one hidden layer, and the weights of the next layer.
        self.steps = [(-bias, layer.weights) for bias, layer in zip(hidden_biases, later_layers, strict=True)]

        # Python call overhead dominates the time for one record, so each of these does its step in one call.
        self.pack_as_float32 = struct.Struct(f"={len(encoder.numeric_columns)}f").pack
        self.get_values = itemgetter(*encoder.columns, encoder.columns[0])  # always returns a tuple
        self.no_history = dict.fromkeys(encoder.host_columns, 0.0)
        self.lookups = [
            (index, category_map.encode_value, list(weights))
            for index, (category_map, weights) in enumerate(
                zip(encoder.category_maps, self.category_weights, strict=True), len(encoder.numeric_columns)
            )
        ]

    def compute_margins(
        self,
        numeric_values: Array,
        has_missing: bool,
        embeddings: list[Array],
        steps: list[tuple[Array, Array]],
        multiply: Callable[[Array, Array], Array] = np.ndarray.dot,
    ) -> Array:
        """Return each attack logit minus the normal logit, given `numeric_values` and the categories' `embeddings`."""
        activations = multiply(self.encoder.ramps(numeric_values, has_missing), self.ramp_weights)
        for weights in embeddings:
            activations += weights
        for floor, weights in steps:
            np.maximum(activations, floor, out=activations)
            if not self.has_folded_biases:
                activations -= floor
            activations = multiply(activations, weights)
        return activations + self.bias

    @np.errstate(over="ignore", under="ignore")  # a value that overflows float32 saturates its ramps
    def compute_logits(self, table: Any, is_batch_invariant: bool = False) -> Logits:
        """Return the logits of `table`, of shape (row_count, class_count), with the normal logit at 0."""
        blocks, multiply = [], multiply_each_row if is_batch_invariant else multiply_single_threaded
        for numeric_values, codes in self.encoder.iterate_blocks(table):
            row_count = numeric_values.shape[1]
            has_missing = bool(np.isnan(numeric_values.max(initial=0)))  # the maximum propagates NaN
            embeddings = [
                weights.take(column_codes, 0)
                for weights, column_codes in zip(self.category_weights, codes, strict=True)
            ]
            steps = [(floor[:row_count], weights) for floor, weights in self._tiled_steps]
            blocks.append(self.compute_margins(numeric_values, has_missing, embeddings, steps, multiply))
        logits = np.zeros((sum(map(len, blocks)), 1 + len(self.bias)), np.float32, order="F")
        np.concatenate(blocks, out=logits[:, 1:])
        return logits

    @np.errstate(over="ignore", under="ignore", invalid="ignore")
    def score_record(self, record: Mapping[str, Any]) -> float:
        """Return the score of `record`, a mapping from column names to values."""
        if self.no_history and hasattr(record, "keys"):
            record = {**self.no_history, **record}
        try:
            values = self.get_values(record)
        except (KeyError, TypeError, IndexError):
            values = self._get_values_by_normalised_name(record)
        numeric_fields = values[: len(self.encoder.numeric_columns)]
        try:
            total = sum(numeric_fields, 0.0)
            has_missing = total != total  # the sum propagates NaN
            numeric_values = np.frombuffer(self.pack_as_float32(*numeric_fields), np.float32)
        except (TypeError, OverflowError, struct.error):  # None, a numeric string, or a float32 overflow
            has_missing = True
            numeric_values = np.array(
                list(map(_parse_numeric_value, self.encoder.numeric_columns, numeric_fields)), np.float32
            )
        embeddings = [weights[encode_value(values[index])] for index, encode_value, weights in self.lookups]
        score: float = max(self.compute_margins(numeric_values, has_missing, embeddings, self.steps).tolist())
        return score

    @cached_property
    def _tiled_steps(self) -> list[tuple[Array, Array]]:
        """`steps` with each floor tiled to BLOCK_ROWS, as `np.maximum` is several times slower when it broadcasts."""
        return [(np.tile(floor, (BLOCK_ROWS, 1)), weights) for floor, weights in self.steps]

    def _get_values_by_normalised_name(self, record: Mapping[str, Any]) -> tuple[Any, ...]:
        if not hasattr(record, "keys"):
            raise InputError(f"`record` must be a dict from column names to values, not a {type(record).__name__}")
        names = list(record.keys())
        return tuple(record[names[index]] for index in find_column_indices(names, self.encoder.columns, "the record"))


def _parse_numeric_value(name: str, value: object) -> float:
    try:
        return parse_number(value)
    except ValueError:
        raise InputError(f'{sanitise_text(name)} is "{sanitise_text(value)}", not a number') from None
