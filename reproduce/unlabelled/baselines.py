"""Third-party anomaly detectors with default settings, on the same scaled features as nkd's teacher."""

from collections.abc import Callable

import numpy as np

from nkd._utils.arrays import Array
from nkd.model.feature_scaler import FeatureScaler
from nkd.table import Columns
from nkd.teachers import Scorer

BASELINE_MODULES = {
    "IsolationForest": "sklearn",
    "nearest neighbours": "sklearn",
    "ECOD": "pyod",
    "autoencoder": "pyod",
}


def fit_anomaly_baseline(name: str, training: Columns, seed: int) -> Scorer:
    """Fit the detector `name` to `training` and return its scorer. Higher scores are more anomalous."""
    scaler = FeatureScaler(training)
    score = _fit_estimator(name, np.ascontiguousarray(scaler(training)), seed)
    return lambda columns: np.asarray(score(np.ascontiguousarray(scaler(columns))))


def _fit_estimator(name: str, features: Array, seed: int) -> Callable[[Array], Array]:
    if name == "IsolationForest":
        from sklearn.ensemble import IsolationForest

        forest = IsolationForest(random_state=seed).fit(features)
        return lambda rows: -forest.score_samples(rows)
    if name == "nearest neighbours":
        from sklearn.neighbors import NearestNeighbors

        index = NearestNeighbors().fit(features)
        return lambda rows: index.kneighbors(rows)[0].mean(axis=1)
    if name == "ECOD":
        from pyod.models.ecod import ECOD

        detector = ECOD().fit(features)
    else:
        from pyod.models.auto_encoder import AutoEncoder

        detector = AutoEncoder(random_state=seed, verbose=0).fit(features)
    return lambda rows: detector.decision_function(rows)
