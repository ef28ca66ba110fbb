"""Vectorised inference for an ensemble of decision trees, using bitsets of rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.teachers.binner import BIN_COUNT

BLOCK_SIZE = 2**18  # row count times tree count per block, chosen to fit the CPU cache
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 64, 2**15


class Tree(NamedTuple):
    """A full binary tree. Node i's children are 2i and 2i + 1; the root is 1."""

    split_columns: Array
    split_bins: Array  # a row goes to the right child if its bin index exceeds this
    leaf_values: Array  # indexed by node; the leaves are the upper half of the nodes

    def descend(self, bins: Array, nodes: Array) -> Array:
        """Return each row's child node, given its current node in `nodes` and the (column_count, row_count) `bins`."""
        row_count = bins.shape[1]
        flat_indices = (self.split_columns * row_count).take(nodes)  # of each row's split value in bins.ravel()
        flat_indices += np.arange(row_count)
        goes_right = bins.ravel().take(flat_indices) > self.split_bins.take(nodes)
        children: Array = 2 * nodes + goes_right
        return children


class Forest:
    """Trees of equal depth, whose leaf values sum to the log-odds of an attack.

    The rows that reach a node are stored as a bitset. Propagating bitsets is much faster than traversing per row.
    """

    def __init__(self, trees: Sequence[Tree]) -> None:
        columns, bins, self.leaf_values = map(np.array, zip(*trees, strict=True))  # (tree_count, node_count)
        splits, split_indices = np.unique(columns * BIN_COUNT + bins, return_inverse=True)  # nodes share splits
        self.split_columns = splits // BIN_COUNT
        self.split_bins = (splits % BIN_COUNT).astype(np.uint8)[:, None]
        self.split_indices: Array = split_indices.reshape(columns.shape).T  # (node_count, tree_count)

    def __call__(self, bins: Array) -> Array:
        """Return the score of each row of `bins`, which has shape (column_count, row_count)."""
        tree_count, node_count = self.leaf_values.shape
        offsets = node_count * np.arange(tree_count)[:, None]  # of each tree in the flattened leaf_values
        scores = np.empty(bins.shape[1], np.float32)
        block_rows = int(np.clip(BLOCK_SIZE // tree_count, MIN_BLOCK_ROWS, MAX_BLOCK_ROWS))
        for start in range(0, len(scores), block_rows):
            block = slice(start, start + block_rows)
            scores[block] = self.leaf_values.take(offsets + self._find_leaves(bins[:, block])).sum(axis=0)
        return scores

    def _find_leaves(self, bins: Array) -> Array:
        """Return the index of each row's leaf in each tree, with shape (tree_count, row_count)."""
        inner_count, tree_count = self.split_indices.shape
        row_count = bins.shape[1]
        split_bitsets = np.packbits(bins[self.split_columns] > self.split_bins, axis=1)  # the rows that go right
        leaves = np.ones((tree_count, row_count), np.min_scalar_type(2 * inner_count - 1))
        node_bitsets = np.empty((inner_count, tree_count, split_bitsets.shape[1]), np.uint8)
        node_bitsets[1] = 0xFF
        for level in range(inner_count.bit_length() - 1):
            nodes = slice(2**level, 2 ** (level + 1))
            right_bitsets = split_bitsets.take(self.split_indices[nodes], axis=0)
            right_bitsets &= node_bitsets[nodes]
            leaves += leaves
            leaves += np.unpackbits(np.bitwise_or.reduce(right_bitsets), axis=1, count=row_count)
            if nodes.stop < inner_count:
                np.bitwise_xor(node_bitsets[nodes], right_bitsets, out=node_bitsets[0::2][nodes])
                node_bitsets[1::2][nodes] = right_bitsets
        return leaves
