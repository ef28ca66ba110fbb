from dataclasses import replace

import numpy as np
import pytest

from nkd.model import logits_to_scores
from nkd.table import to_columns
from nkd.teachers import Boosting
from nkd.teachers.binner import Binner
from nkd.training import Settings, prepare_dataset


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_boosting_learns_interaction_with_missing_values_and_categories(rng):
    x, proto = rng.normal(size=3000), rng.choice(["tcp", "udp", "icmp"], 3000)
    x[:300] = np.nan
    is_attack, columns = np.isnan(x) | ((x > 0.5) ^ (proto == "udp")), to_columns({"x": x, "proto": proto})
    bins = Binner(columns, is_attack)(columns)
    trees = Boosting(trees=20, depth=4, learning_rate=0.5).fit(bins, is_attack, rng, lambda tree_count: None)
    assert ((trees(bins) > 0) == is_attack).mean() > 0.99


def test_novelty_term_raises_score_of_unseen_value_combination(quick, rng):
    size, is_attack = rng.random(4000), np.arange(4000) % 2
    columns = {"sent": size, "received": size + 0.02 * rng.random(4000), "errors": rng.normal(4 * is_attack)}
    dataset = prepare_dataset(columns, is_attack, Settings())
    probes = {"sent": np.array([0.2, 0.2]), "received": np.array([0.21, 0.9]), "errors": np.array([0.5, 0.5])}

    def compute_score_difference(novelty_weight):
        trainer = replace(quick.teacher, novelty_weight=novelty_weight)
        normal_score, anomaly_score = logits_to_scores(trainer(dataset, rng)(probes))
        return anomaly_score - normal_score

    assert compute_score_difference(5) > compute_score_difference(0) + 1


def test_novelty_term_vanishes_if_trees_give_all_normal_rows_one_score(quick, rng):
    is_attack = np.arange(2000) % 2
    dataset = prepare_dataset(
        {"size": rng.random(2000), "errors": is_attack * rng.integers(1, 9, 2000)}, is_attack, Settings(use=["errors"])
    )
    trainer = replace(quick.teacher, attacks=Boosting(trees=5, depth=1))
    scores = logits_to_scores(trainer(dataset, rng)({"size": np.array([0.5, 1000.0]), "errors": np.zeros(2)}))
    assert scores[0] == scores[1] < 0


def test_root_split_has_largest_gain_of_all_candidates(rng):
    bins = rng.integers([[3], [40], [256]], size=(3, 500)).astype(np.uint8)
    is_attack = rng.random(500) < bins[1] / 40
    forest = Boosting(trees=1, depth=1, learning_rate=1).fit(bins, is_attack, rng, lambda tree_count: None)

    def compute_leaf_value(is_member):  # at log-odds 0, a row has gradient 0.5 - y and Hessian 0.25
        return (is_attack[is_member] - 0.5).sum() / (0.25 * is_member.sum() + 1)

    def compute_gain(is_left):
        return sum(compute_leaf_value(side) * (is_attack[side] - 0.5).sum() for side in (is_left, ~is_left))

    is_left = max((column <= bin_index for column in bins for bin_index in range(256)), key=compute_gain)
    expected = np.where(is_left, compute_leaf_value(is_left), compute_leaf_value(~is_left))
    np.testing.assert_allclose(forest(bins), expected, rtol=1e-5)
