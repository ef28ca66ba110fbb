"""scikit-learn's own checks of an estimator, and its wrappers."""

import numpy as np
import pytest
from sklearn.model_selection import cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import nkd
from nkd import InputError
from reproduce.harness.recipes import QUICK_ROBUST

NO_NORMAL_LABEL = "its labels are 1 and 2, or one and two, and nkd does not guess which is normal"
FLOAT32 = "scores are float32, whose last digit can depend on a row's index in a block; the check requires 1e-7"
EXPECTED_FAILURES = {
    "check_estimators_dtypes": NO_NORMAL_LABEL,
    "check_classifier_data_not_an_array": NO_NORMAL_LABEL,
    "check_classifiers_classes": NO_NORMAL_LABEL,
    "check_classifier_not_supporting_multiclass": "several attack names are merged into one class, and are no error",
    "check_supervised_y_2d": "a column of labels is taken without a warning",
    "check_estimators_empty_data_messages": "it is rejected with a different message",
    "check_methods_sample_order_invariance": FLOAT32,
    "check_methods_subset_invariance": FLOAT32,
    "check_fit2d_1sample": "it is rejected with a different message",
}
QUICK_DETECTOR = nkd.Detector(QUICK_ROBUST.changed(false_alarm_rate=0.1))


@parametrize_with_checks([QUICK_DETECTOR], expected_failed_checks=lambda estimator: EXPECTED_FAILURES)
def test_detector_passes_estimator_checks(estimator, check, monkeypatch):
    """Ten of the checks fit on 10 to 21 rows, which nkd rejects. The limit is lifted, so that they check the rest."""
    if check.func.__name__ == "check_array_api_input":
        pytest.xfail("nkd computes in NumPy alone")
    monkeypatch.setattr("nkd.preprocessing.dataset.MIN_ROWS", 2)
    monkeypatch.setattr("nkd.preprocessing.dataset.MIN_ROWS_PER_CLASS", 1)
    monkeypatch.setattr("nkd.training.prototypes.MIN_CLUSTER_SIZE", 1)
    check(estimator)


def test_cross_validated_predictions_keep_false_alarm_rate(quick, traffic):
    is_attack = (traffic[1] != "normal").to_numpy()
    assert cross_val_predict(nkd.Detector(quick), traffic[0], is_attack * 1, cv=2)[~is_attack].mean() < 0.03


def test_cross_validated_probabilities_do_not_depend_on_class_coding(quick, traffic):
    features, is_attack = traffic[0], (traffic[1] != "normal").to_numpy()
    numbered, named = (
        cross_val_predict(nkd.Detector(quick), features, labels, cv=2, method="predict_proba")
        for labels in (is_attack * 1, np.where(is_attack, "attack", "normal"))
    )
    rates = [(probabilities[~is_attack] > 0.5).mean() for probabilities in (numbered[:, 1], named[:, 0])]
    assert max(rates) < 0.06
    assert abs(rates[0] - rates[1]) < 0.02


@pytest.mark.parametrize(("normal", "merged"), [("normal", True), (None, False)])
def test_fit_rejects_detectable_label_encoding(quick, traffic, normal, merged):
    labels = np.where(traffic[1] == "normal", "normal", "attack") if merged else traffic[1]
    with pytest.raises(InputError, match="give it 0 for normal and 1 for an attack"):
        cross_val_predict(nkd.Detector(quick, normal=normal), traffic[0], labels, cv=2, method="predict_proba")
