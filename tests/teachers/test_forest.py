import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nkd.teachers import Boosting, forest
from nkd.teachers.forest import Forest, Tree


def traverse_tree(tree, row):
    node = 1
    while node < len(tree.split_columns):
        node = 2 * node + int(row[tree.split_columns[node]] > tree.split_bins[node])
    return tree.leaf_values[node]


@given(st.integers(1, 9), st.integers(1, 4), st.integers(0, 150), st.integers(0, 99))
def test_forest_matches_per_row_traversal(depth, tree_count, row_count, seed):
    rng, leaf_count = np.random.default_rng(seed), 2**depth
    trees = [
        Tree(
            rng.integers(3, size=leaf_count),
            rng.integers(256, size=leaf_count, dtype=np.uint8),
            rng.random(2 * leaf_count, np.float32),
        )
        for _ in range(tree_count)
    ]
    bins = rng.integers(256, size=(3, row_count), dtype=np.uint8)
    expected = [sum(traverse_tree(tree, row) for tree in trees) for row in bins.T]
    np.testing.assert_allclose(Forest(trees)(bins), expected, rtol=1e-6)


def test_forest_scores_do_not_depend_on_block_size(monkeypatch):
    rng = np.random.default_rng(0)
    bins = rng.integers(256, size=(3, 500), dtype=np.uint8)
    trees = Boosting(trees=3, depth=3).fit(bins, bins[0] > bins[1], rng, lambda tree_count: None)
    expected = trees(bins)
    monkeypatch.setattr(forest, "BLOCK_SIZE", 1)
    assert len(set(expected)) > 8
    np.testing.assert_array_equal(trees(bins), expected)
