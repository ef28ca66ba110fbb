import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nkd
from nkd import InputError
from nkd.data import generate
from nkd.losses import AdaptiveLoss
from nkd.nn import parameter_count
from nkd.training import NetworkTeacher, Schedule
from nkd.training.metrics import compute_metrics


@pytest.fixture(scope="module")
def gaussian_classes():
    rng = np.random.default_rng(0)
    attack = rng.random(400) < 0.5
    return rng.normal(size=(400, 3)) + 2 * attack[:, None], attack


def test_detector_generalises_to_new_traffic(detector):
    test_table = generate(2000, seed=9)
    assert compute_metrics((test_table["label"] != "normal").to_numpy(), detector.score_rows(test_table))["auc"] > 95
    assert detector.student_.network.parameters.size <= 4466
    assert detector.score(test_table, test_table["label"]) > 0.85


def test_scoring_methods_give_same_verdict(detector, traffic, tmp_path):
    features = traffic[0][:200]
    scores, verdicts = detector.score_rows(features), detector.predict(features)
    assert detector.classes_.tolist() == ["attack", "normal"]
    assert (verdicts == np.where(scores > 0, "attack", "normal")).all()
    log_odds = -np.diff(np.log(detector.predict_proba(features))).ravel()
    np.testing.assert_allclose(log_odds, scores + detector.model_.threshold.probability_offset, atol=1e-6)
    assert detector.score_record(features.iloc[0].to_dict()) == pytest.approx(scores[0], abs=1e-4)
    detector.save(tmp_path / "model.npz")
    for restored in (nkd.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(detector))):
        for table in (features, features.to_numpy(), features.iloc[:, ::-1].rename(columns=str.upper)):
            assert (restored.predict(table) == verdicts).all()


@pytest.mark.parametrize("labels", [("normal", "attack"), ("BENIGN", "Malicious"), (0, 1), (False, True)])
@pytest.mark.parametrize("table", [np.asarray, pd.DataFrame])
def test_roc_auc_is_independent_of_label_order(quick, gaussian_classes, labels, table):
    features, y = table(gaussian_classes[0]), np.array(labels)[gaussian_classes[1] * 1]
    assert (
        cross_val_score(nkd.Detector(quick, false_alarm_rate=0.05), features, y, cv=2, scoring="roc_auc").min() > 0.95
    )


def test_detector_works_in_pipeline_and_grid_search(quick, gaussian_classes):
    pipeline = make_pipeline(StandardScaler(), nkd.Detector(quick, false_alarm_rate=0.05))
    search = GridSearchCV(pipeline, {"detector__hidden": [(4,), (8, 4)]}, cv=2, scoring="roc_auc").fit(
        *gaussian_classes
    )
    assert is_classifier(search.best_estimator_)
    assert search.best_estimator_[-1].student_.network.sizes[1:-1] == search.best_params_["detector__hidden"]
    assert (search.predict(gaussian_classes[0]) == gaussian_classes[1]).mean() > 0.9


def test_clone_is_unfitted_and_refits_deterministically(detector, traffic):
    restored = clone(detector)
    with pytest.raises(NotFittedError, match="not fitted"):
        restored.predict(traffic[0])
    np.testing.assert_array_equal(restored.fit(*traffic).score_rows(traffic[0]), detector.score_rows(traffic[0]))
    assert (restored.set_params(seed=1).fit(*traffic).score_rows(traffic[0]) != detector.score_rows(traffic[0])).any()


# The paper recipe has an input for each of 38 numbers and each category, so its size depends on the data.
@pytest.mark.parametrize("recipe", ["robust", "paper"])
def test_multiclass_predicts_attack_type(quick, traffic, recipe):
    options = (
        {"recipe": quick, "epochs": 20}
        if recipe == "robust"
        else {"recipe": "paper", "teacher": NetworkTeacher((32,)), "epochs": 10}
    )
    detector = nkd.Detector(multiclass=True, **options).fit(*traffic)
    verdicts = detector.predict(traffic[0])
    assert detector.classes_.tolist() == sorted(set(traffic[1]))
    assert (verdicts == traffic[1]).mean() > 0.8
    assert ((verdicts != "normal") == (detector.score_rows(traffic[0]) > 0)).all()
    categories = traffic[0].select_dtypes(exclude="number")
    paper_input_count = traffic[0].shape[1] - categories.shape[1] + categories.nunique().sum()
    paper_size = parameter_count((paper_input_count, 32, 16, len(detector.classes_)))
    assert detector.student_.network.parameters.size <= {"robust": 4466, "paper": paper_size}[recipe]


def test_clone_keeps_external_teacher_fitted(quick, traffic):
    features = traffic[0].select_dtypes("number").assign(id=range(2000))
    forest = RandomForestClassifier(10, random_state=0).fit(features, traffic[1])
    detector = clone(nkd.Detector(quick, teacher=forest, loss=AdaptiveLoss())).fit(features, traffic[1])
    assert detector.held_out_["student"]["auc"] > 95
    assert "id" in detector.left_out_


def test_load_restores_arguments_for_identical_refit(quick, traffic, tmp_path):
    recipe = quick.changed(name="custom", schedule=Schedule(2, 64))
    arguments = {"hidden": (8,), "drop": ("count",), "false_alarm_rate": 0.05, "seed": 4, "normal": ("norm*", "back")}
    original = nkd.Detector(recipe, loss=AdaptiveLoss(2, class_weights=np.array([1, 2])), **arguments).fit(*traffic)
    original.save(tmp_path / "model.npz")
    loaded = nkd.load(tmp_path / "model.npz")
    assert (arguments | {"recipe": recipe}).items() <= loaded.get_params().items()
    assert loaded.held_out_ == original.held_out_
    np.testing.assert_array_equal(clone(loaded).fit(*traffic).score_rows(traffic[0]), original.score_rows(traffic[0]))


def test_refit_after_load_requires_custom_loss(quick, traffic, tmp_path):
    def custom_loss(*batch):
        return AdaptiveLoss()(*batch)

    nkd.Detector(quick, loss=custom_loss, epochs=1).fit(*traffic).save(tmp_path / "model.npz")
    loaded = nkd.load(tmp_path / "model.npz")
    with pytest.raises(InputError, match="`loss` was custom_loss"):
        loaded.fit(*traffic)
    assert loaded.set_params(loss=custom_loss).fit(*traffic).model_.recipe.loss.kind == "custom_loss"


def test_not_fitted_error_is_picklable():
    with pytest.raises(NotFittedError) as raised:
        nkd.Detector().predict([[1]])
    restored = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(restored, InputError)
    assert restored.args == raised.value.args


def test_calibrate_sets_false_alarm_rate(detector):
    normal = generate(3000, seed=5).query("label == 'normal'")
    assert (pickle.loads(pickle.dumps(detector)).calibrate(normal, 0.1).score_rows(normal) > 0).mean() == pytest.approx(
        0.1, abs=0.002
    )


@pytest.mark.parametrize(
    ("settings", "rows", "labels", "message"),
    [
        ({}, 400, ["neptune"] * 400, "both normal and attack"),
        ({"recipe": "paper"}, 400, ["normal"] * 400, "no row is labelled as an attack"),
        ({"multiclass": True}, 400, ["normal"] * 400, "needs labelled attacks"),
        ({}, 400, ["dos"] * 400, "both normal and attack"),
        ({}, 10, [0, 1] * 5, "too few rows"),
        ({}, 50, ["normal"] * 10 + ["Background"] * 40, '10, after excluding 40 rows labelled "Background"'),
        ({}, 400, [0, 1] * 100, "200 labels for 400 rows"),
        ({"false_alarm_rate": 5}, 400, [0, 1] * 200, "`false_alarm_rate` is a fraction"),
        ({}, 400, ["ok", "bad"] * 200, "name it with `normal`"),
        ({"epochs": 0}, 400, [0, 1] * 200, "`epochs` must be"),
        ({"recipe": "best"}, 400, [0, 1] * 200, "no `recipe`"),
        ({"hidden": (0,)}, 400, [0, 1] * 200, "`hidden` must be"),
        ({"teacher": 3}, 400, [0, 1] * 200, "predict_proba"),
    ],
)
def test_fit_rejects_invalid_input(gaussian_classes, settings, rows, labels, message):
    with pytest.raises(InputError, match=message):
        nkd.Detector(**settings).fit(gaussian_classes[0][:rows], labels)


def test_score_rows_runs_on_dask_cluster(detector, traffic):
    distributed, dataframe = pytest.importorskip("dask.distributed"), pytest.importorskip("dask.dataframe")
    with (
        distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster,
        distributed.Client(cluster),
    ):
        flows = dataframe.from_pandas(traffic[0], npartitions=3)
        scored = flows.map_partitions(
            lambda partition: partition.assign(score=detector.score_rows(partition))
        ).compute()
    np.testing.assert_allclose(scored["score"], detector.score_rows(traffic[0]), atol=1e-4)


def test_calibrate_finds_label_column(detector, traffic):
    features, labels = traffic
    with pytest.raises(nkd.InputError, match="label some of the alarms"):
        copy.copy(detector).calibrate(features)
    calibrated = copy.copy(detector).calibrate(features.assign(is_attack=labels != "normal"))
    assert calibrated.model_.threshold.rows == (labels == "normal").sum()
    assert calibrated.remembered_recall_ > 70


@pytest.mark.parametrize("labelled", [True, False])
def test_detector_ignores_underflow_under_errstate_raise(quick, quick_updates, traffic, labelled):
    features, labels = traffic
    features = features.assign(serror_rate=features["serror_rate"].replace(0, 1e-60))
    with np.errstate(all="raise"):
        detector = nkd.Detector(quick).fit(features, labels if labelled else None)
        for method in ("predict_proba", "explain", "unfamiliar"):
            assert len(getattr(detector, method)(features)) == len(features)
        rows = detector.pick(features, 10)
        detector.update(features.iloc[rows], labels.iloc[rows], features)
        assert b"nkd_score" in nkd.export.export(detector, "c-int8").content
        assert np.geterr()["under"] == "raise"
