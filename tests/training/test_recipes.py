"""Detection quality of the default recipes, with their real settings, on generated traffic."""

import nkd
from nkd.data import generate
from nkd.training.metrics import compute_metrics


def generate_traffic(row_count, seed, **options):
    table = generate(row_count, seed, **options).drop(columns="origin")
    return table.drop(columns="label"), table["label"]


def evaluate_on_new_traffic(detector, **options):
    features, labels = generate_traffic(5000, seed=11, **options)
    return compute_metrics((labels != "normal").to_numpy(), detector.score_rows(features))


def test_robust_recipe_detects_attacks_with_labels():
    metrics = evaluate_on_new_traffic(nkd.Detector("robust", seed=0).fit(*generate_traffic(1000, seed=10)))
    assert metrics["auc"] > 98.5
    assert metrics["recall"] > 75
    assert metrics["false_alarm_rate"] < 3


def test_robust_recipe_detects_attacks_without_labels():
    """`overlap` is low because at its default this recipe's recall is under 15%, too low for a useful bound."""
    features, labels = generate_traffic(1500, seed=10, overlap=0.01)
    detector = nkd.Detector("robust", seed=0).fit(features[labels == "normal"])
    metrics = evaluate_on_new_traffic(detector, overlap=0.01)
    assert metrics["auc"] > 98.5
    assert metrics["recall"] > 75
    assert metrics["false_alarm_rate"] < 3


def test_paper_recipe_detects_attacks():
    metrics = evaluate_on_new_traffic(nkd.Detector("paper", seed=0).fit(*generate_traffic(1500, seed=10)))
    assert metrics["auc"] > 97.5
    assert metrics["recall"] > 88
    assert metrics["false_alarm_rate"] < 6
