"""Histogram-based gradient boosting of decision trees, for normal against attack."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nkd._utils.arrays import Array
from nkd.teachers.binner import BIN_COUNT
from nkd.teachers.forest import Forest, Tree

MIN_COLUMNS_PER_TREE = 3  # lets a tree find interactions in a table with few columns
UNIFORM_SAMPLING_FRACTION = 0.2  # added to gradient-based sampling, so that every row can be drawn
MIN_SPLIT_GAIN = 1e-3  # minimum loss reduction of a split
EPSILON = 1e-30  # avoids 0 / 0 when all gradients are zero


@dataclass(frozen=True)
class Boosting:
    """Settings for Newton boosting of the log-odds, with row and column subsampling.

    Attributes
    ----------
    trees : int
        Number of trees.
    depth : int
        Depth of each tree.
    learning_rate : float
        Shrinkage factor of the leaf values.
    column_share : float
        Fraction of the columns sampled for each tree. A low value stops the score from depending on one column.
    rows : int
        Approximate number of rows sampled for each tree, with probability increasing with the gradient's magnitude.
    l2 : float
        L2 penalty λ on the leaf values.

    Examples
    --------
    >>> bins = np.arange(100, dtype=np.uint8)[None]
    >>> forest = Boosting(trees=5, depth=1).fit(bins, bins[0] >= 50, np.random.default_rng(0), lambda count: None)
    >>> (forest(bins[:, [49, 50]]) > 0).tolist()
    [False, True]
    """

    trees: int = 80
    depth: int = 7
    learning_rate: float = 0.25
    column_share: float = 0.35
    rows: int = 10_000
    l2: float = 1.0

    def fit(self, bins: Array, is_attack: Array, rng: np.random.Generator, on_tree: Callable[[int], None]) -> Forest:
        """Fit the trees.

        Parameters
        ----------
        bins : uint8 array of shape (column_count, row_count)
            The output of a `Binner`.
        is_attack : bool array of shape (row_count,)
        rng : np.random.Generator
        on_tree : callable
            Called after each tree with the number of trees so far.

        Returns
        -------
        Forest
        """
        trees = []
        scores = np.zeros(len(is_attack), np.float32)
        column_count = min(len(bins), max(MIN_COLUMNS_PER_TREE, round(self.column_share * len(bins))))
        for tree_index in range(self.trees):
            probabilities = (1 + np.tanh(scores / 2)) / 2  # the logistic function, without overflow
            gradient, hessian = probabilities - is_attack, probabilities * (1 - probabilities)
            magnitudes = np.abs(gradient)
            sampling_rates = np.minimum(
                1, self.rows * (magnitudes / (magnitudes.sum() + EPSILON) + UNIFORM_SAMPLING_FRACTION / len(magnitudes))
            )
            rows = np.flatnonzero(rng.random(len(magnitudes), np.float32) < sampling_rates)
            columns = rng.choice(len(bins), column_count, replace=False)
            sample = np.array([bins[column].take(rows) for column in columns])
            tree = self._grow_tree(sample, gradient[rows] / sampling_rates[rows], hessian[rows] / sampling_rates[rows])
            trees.append(tree._replace(split_columns=columns[tree.split_columns]))
            scores += Forest(trees[-1:])(bins)
            on_tree(tree_index + 1)
        return Forest(trees)

    def _grow_tree(self, bins: Array, gradient: Array, hessian: Array) -> Tree:
        """Grow one tree level by level.

        A leaf with gradient sum G and Hessian sum H has the value -G / (H + λ), and lowers the loss by G² / (H + λ).
        """
        leaf_count = 2**self.depth
        split_bins = np.full(leaf_count, BIN_COUNT - 1, np.uint8)  # until a node is split, all rows go left
        tree = Tree(np.zeros(leaf_count, np.intp), split_bins, np.zeros(2 * leaf_count, np.float32))
        splits = _CandidateSplits(bins, gradient, hessian)
        nodes = np.ones(len(gradient), np.intp)  # each row's current node
        open_nodes: Array = np.ones(1, np.intp)  # the nodes that can be split at this level
        left_sums = splits.compute_left_sums(nodes, open_nodes)
        for level in range(self.depth):
            scores = self._score_leaves(left_sums) + self._score_leaves(left_sums[:, -1:] - left_sums)
            is_split = scores.max(axis=1) - scores[:, -1] > MIN_SPLIT_GAIN  # the last candidate sends all rows left
            parents, best = open_nodes[is_split], scores.argmax(axis=1)[is_split]
            tree.split_columns[parents], tree.split_bins[parents] = splits.columns[best], splits.bins[best]
            nodes = tree.descend(bins, nodes)
            if level + 1 < self.depth:  # sum the smaller child's rows only, and subtract to get its sibling's sums
                row_counts = np.bincount(nodes, minlength=leaf_count)
                smaller = 2 * parents + (row_counts[2 * parents + 1] < row_counts[2 * parents])
                smaller_sums = splits.compute_left_sums(nodes, smaller)
                open_nodes = np.concatenate([smaller, smaller ^ 1])
                left_sums = np.concatenate([smaller_sums, left_sums[is_split] - smaller_sums])
        gradient_sums, hessian_sums = (np.bincount(nodes, values, 2 * leaf_count) for values in (gradient, hessian))
        tree.leaf_values[:] = -self.learning_rate * gradient_sums / (hessian_sums + self.l2)
        return tree

    def _score_leaves(self, sums: Array) -> Array:
        """Return G² / (H + λ) for `sums` of G + iH."""
        scores: Array = np.square(sums.real)
        scores /= sums.imag + self.l2
        return scores


class _CandidateSplits:
    """Every (column, bin) at which the rows of `bins` can be split, in one flat sequence.

    A row's derivatives are the complex number G + iH, so that one histogram sums both in one pass.
    """

    def __init__(self, bins: Array, gradient: Array, hessian: Array) -> None:
        bin_counts = bins.max(axis=1, initial=0).astype(np.intp) + 1
        offsets = bin_counts.cumsum() - bin_counts
        self.columns = np.repeat(np.arange(len(bins)), bin_counts)
        self.bins = np.arange(len(self.columns)) - offsets[self.columns]
        self._offsets = offsets
        self._row_bins = bins
        self._derivatives = gradient.astype(np.float64) + 1j * hessian

    def compute_left_sums(self, row_nodes: Array, nodes: Array) -> Array:
        """Return (node_count, candidate_count): the sum of G + iH over the rows of each of `nodes` that go left."""
        slots = np.full(max(row_nodes.max(initial=0), nodes.max(initial=0)) + 1, -1)
        slots[nodes] = np.arange(len(nodes))
        row_slots = slots.take(row_nodes)
        rows = np.flatnonzero(row_slots >= 0)
        indices = self._row_bins.take(rows, axis=1) + self._offsets[:, None]
        indices += len(self.columns) * row_slots.take(rows)
        derivatives = self._derivatives.take(rows)
        histograms = np.zeros((len(nodes), len(self.columns)), complex)
        for column_indices in indices:
            np.add.at(histograms.ravel(), column_indices, derivatives)
        totals = histograms[:, self.columns == 0].sum(axis=1, keepdims=True)
        histograms[:, self._offsets[1:]] -= totals  # restarts the cumulative sum at each column
        return histograms.cumsum(axis=1, out=histograms)
