from dataclasses import replace

import numpy as np
import pytest

import nkd
from nkd.model import save_model


def test_prototypes_cover_every_type_with_ten_rows(detector, traffic):
    prototypes, counts = detector.model_.prototypes, traffic[1].value_counts()
    assert set(counts.index[counts >= 10]) <= set(prototypes.types)
    assert 50 < len(prototypes.types) <= 256
    assert prototypes.cluster_sizes.min() >= 10
    assert prototypes.cluster_sizes[np.array(prototypes.types) == "neptune"].sum() == counts["neptune"]
    assert (prototypes.classes == 0).tolist() == [name == "normal" for name in prototypes.types]


def test_prototypes_estimate_recall_at_threshold(detector, traffic):
    attack_scores = detector.score_rows(traffic[0])[traffic[1] != "normal"]
    for threshold in np.quantile(attack_scores, [0.1, 0.5, 0.9]):
        estimated_recall = detector.model_.prototypes.estimate_recall(detector.student_.shift_threshold(threshold))
        assert estimated_recall == pytest.approx(100 * (attack_scores > threshold).mean(), abs=2)


def test_prototypes_hold_observed_values_and_no_excluded_column(quick):
    rng = np.random.default_rng(0)
    labels = np.repeat(["normal", "common", "rare"], [30_000, 5000, 10])
    table = {
        "dst_port": np.where(labels == "rare", 7, rng.choice([22, 443], len(labels))),
        "size": np.where(labels == "common", np.nan, rng.random(len(labels))),
        "src_ip": rng.choice(["10.0.0.1", "10.0.0.2"], len(labels)),
        "secret": rng.random(len(labels)),
    }
    prototypes = nkd.Detector(quick, drop=["secret"], epochs=1).fit(table, labels).model_.prototypes
    types = np.array(prototypes.types)
    assert list(prototypes.columns) == ["dst_port", "size"]
    assert prototypes.columns["dst_port"][types == "rare"].tolist() == [7]
    assert prototypes.cluster_sizes[types == "rare"].tolist() == [10]
    assert set(prototypes.columns["dst_port"]) == {7, 22, 443}
    assert np.isnan(prototypes.columns["size"]).tolist() == (types == "common").tolist()


def test_prototype_types_come_from_second_label_column(quick, traffic):
    features, names = traffic
    prototypes = (
        nkd.Detector(quick, epochs=1).fit(features.assign(attack_cat=names), names != "normal").model_.prototypes
    )
    assert {"neptune", "smurf"} <= set(prototypes.types)


@pytest.mark.parametrize(("column_count", "type_count"), [(80, 1), (400, 200)])
def test_prototypes_add_at_most_100_kb_to_file(quick, tmp_path, column_count, type_count):
    rng = np.random.default_rng(0)
    table, labels = (
        rng.normal(size=(5000, column_count)),
        [f"type {row % type_count}" if row < 2400 else "normal" for row in range(5000)],
    )
    recipe = replace(quick, inputs=replace(quick.inputs, rows=4, values=8))
    model = nkd.Detector(recipe, epochs=1).fit(table, labels).model_
    save_model(model, tmp_path / "with")
    save_model(replace(model, prototypes=model.prototypes._replace(is_synthetic=True)), tmp_path / "without")
    assert len(model.prototypes.attack_types) == type_count
    assert (tmp_path / "with").stat().st_size - (tmp_path / "without").stat().st_size <= 100_000
