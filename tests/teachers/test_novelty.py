import numpy as np
import pytest

from nkd.model import logits_to_scores
from nkd.model.feature_scaler import FeatureScaler, compute_squared_distances
from nkd.table import to_columns
from nkd.teachers import NoveltyTeacher
from nkd.teachers.gaussian_mixture import MIN_VARIANCE, PRINCIPAL_AXIS_COUNT, GaussianMixture
from nkd.teachers.kmeans import choose_initial_centres
from nkd.teachers.neighbour_distance import NeighbourDistance, find_outliers
from nkd.teachers.novelty import SUSPECT_SCORE
from nkd.training import Settings, prepare_dataset


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_squared_distances_match_definition(rng):
    points, references = rng.normal(size=(7, 4)), rng.normal(size=(3, 4))
    np.testing.assert_allclose(
        compute_squared_distances(points, references), np.square(points - references[:, None]).sum(axis=2)
    )


@pytest.mark.parametrize("feature_count", [1, 5, PRINCIPAL_AXIS_COUNT + 1])
def test_single_component_deviance_matches_full_gaussian(rng, feature_count):
    points = (rng.normal(size=(500, feature_count)) @ rng.normal(size=(feature_count, feature_count))).astype(
        np.float32
    )
    covariance = np.atleast_2d(np.cov(points.T, bias=True)) + MIN_VARIANCE * np.eye(feature_count)
    offsets = points - points.mean(axis=0)
    mahalanobis = (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1)
    expected = mahalanobis + np.linalg.slogdet(covariance / MIN_VARIANCE)[1]
    np.testing.assert_allclose(GaussianMixture.fit(points, 1, rng).compute_deviances(points)[0], expected, rtol=2e-3)


def test_feature_scaler_gives_finite_distinct_points_for_missing_and_extreme_values():
    scaler = FeatureScaler(to_columns({"bytes": [1, 2, 3, np.nan], "proto": ["tcp", "tcp", None, "udp"]}))
    points = scaler(to_columns({"bytes": [2, np.nan, np.inf, -1e300, 2, 2], "proto": ["tcp"] * 4 + [None, "gre"]}))
    assert np.isfinite(points).all()
    assert len(np.unique(points, axis=0)) == 6


def test_initial_centres_cover_small_distant_cluster_and_never_repeat(rng):
    points = np.repeat([[0.0], [1.0], [1000.0]], [500, 500, 2], axis=0)
    assert sorted(choose_initial_centres(points, 8, rng).ravel()) == [0, 1, 1000]


@pytest.mark.parametrize(("group_size", "expected"), [(60, True), (120, False)])
def test_distant_group_is_outlier_only_below_max_attack_fraction(rng, group_size, expected):
    points = np.vstack([rng.normal(size=(3000, 5)), np.zeros((60, 5)), np.full((group_size, 5), 6)]).astype(np.float32)
    order = rng.permutation(len(points))
    outliers = find_outliers(points[order], NeighbourDistance(points[order], rng)(points[order]))
    is_outlier, is_burst = (mask[np.argsort(order)] for mask in outliers)
    assert set(is_outlier[3060:]) == set(is_burst[3060:]) == {expected}
    assert not is_outlier[3000:3060].any()
    assert is_outlier.mean() <= 0.05


def test_hidden_attack_scores_above_suspect_score_and_below_novel_row(rng):
    normal, attack = rng.uniform(0, 10, (3000, 6)), np.array([[1e3, 1e3, 1e3, 5, 5, 5]])
    teacher = NoveltyTeacher()(prepare_dataset(np.vstack([normal, attack.repeat(30, axis=0)]), None, Settings()), rng)
    hidden_score, novel_score = logits_to_scores(teacher(to_columns(np.vstack([attack, attack[:, ::-1]]))))
    assert teacher.has_suspects
    assert SUSPECT_SCORE < hidden_score < novel_score


def test_duplicated_anomaly_near_normal_rows_keeps_high_score(rng):
    sent = rng.uniform(0, 8, 3000)
    normal, attack = np.sinh([sent, sent + rng.normal(0, 0.1, 3000), *rng.normal(size=(6, 3000))]), np.zeros((8, 1))
    attack[:2] = np.sinh([[4.6], [3.4]])
    teacher = NoveltyTeacher()(prepare_dataset(np.hstack([normal, attack.repeat(60, axis=1)]).T, None, Settings()), rng)
    normal_scores, attack_score = (logits_to_scores(teacher(to_columns(table.T))) for table in (normal, attack))
    assert attack_score > np.quantile(normal_scores, 0.8)


def test_unseen_value_combination_scores_high_with_or_without_contamination(rng):
    sent = rng.uniform(0, 8, 3000)
    normal = np.sinh([sent, sent + rng.normal(0, 0.1, 3000)])
    attack = np.sinh([[7.0], [1.0]])
    for rows in (normal, np.hstack([normal, attack.repeat(60, axis=1)])):
        teacher = NoveltyTeacher()(prepare_dataset(rows.T, None, Settings()), rng)
        normal_scores, attack_score = (logits_to_scores(teacher(to_columns(table.T))) for table in (normal, attack))
        assert attack_score > np.quantile(normal_scores, 0.995)
