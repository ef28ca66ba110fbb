import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nkd.preprocessing import Holdout


@given(st.lists(st.integers(0, 3), min_size=1, max_size=300), st.integers(0, 99))
def test_split_stratified_partitions_rows_and_preserves_class_fractions(labels, seed):
    labels = np.array(labels)
    split = Holdout(0.2, 0.1).split_stratified(labels, np.random.default_rng(seed))
    assert sorted(np.concatenate(split)) == list(range(len(labels)))
    for row_indices, fraction in ((split.validation, 0.2), (split.test, 0.1)):
        assert (
            np.abs(np.bincount(labels[row_indices], minlength=4) - fraction * np.bincount(labels, minlength=4)).max()
            < 1.5
        )


def test_split_stratified_samples_single_row_class_without_bias():
    labels = np.repeat([0, 1], [50, 1])
    is_in_test_set = [
        50 in Holdout().split_stratified(labels, np.random.default_rng(seed)).test for seed in range(1000)
    ]
    assert 0.07 < np.mean(is_in_test_set) < 0.13


def test_enlarge_for_threshold_grows_validation_only_if_rate_is_resolvable():
    fractions = [
        Holdout().enlarge_for_threshold(0.01, normal_count).validation for normal_count in (100, 400, 5000, 50_000)
    ]
    assert fractions == [0.15, 0.3, 0.2, 0.15]
