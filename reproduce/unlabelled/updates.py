"""Update a model trained with no labels on normal labels alone, with and without rehearsal of synthetic anomalies."""

from typing import Any

import numpy as np

from nkd.model import Model
from nkd.preprocessing import encode_labels
from nkd.schema import find_missing_columns
from nkd.table import take_rows
from nkd.training.metrics import compute_metrics
from nkd.updating import TrafficReservoir, select_rows_to_label, update_model
from nkd.updating.fine_tuning import FineTuneConfig
from reproduce.unlabelled.splits import UnlabelledSplit

LABEL_COUNT = 50
FINE_TUNE_CONFIGS = {"updated": FineTuneConfig(), "updated, no anomalies rehearsed": FineTuneConfig(anomaly_count=0)}


def can_score(model: Model, traffic: UnlabelledSplit) -> bool:
    """Return whether `traffic` has every per-flow column that `model` reads."""
    return not find_missing_columns(list(traffic.columns), model.student.encoder.flow_columns)


def measure_update(model: Model, traffic: UnlabelledSplit, seed: int) -> dict[str, Any]:
    """Label rows from the earlier half of the normal test rows, and return each model's metrics on the rest."""
    normal_indices = np.flatnonzero(~traffic.is_test_attack)
    earlier_indices = normal_indices[: len(normal_indices) // 2]
    test_indices = np.setdiff1d(np.arange(len(traffic.is_test_attack)), earlier_indices)
    earlier, test = (take_rows(traffic.test_columns, indices) for indices in (earlier_indices, test_indices))
    sample = TrafficReservoir(model.student, seed)
    sample.add_batch(earlier)
    picked = select_rows_to_label(model, sample, LABEL_COUNT, seed).indices
    rows, encoded_labels = take_rows(earlier, picked), encode_labels(["normal"] * len(picked))
    models = {"as trained": model} | {
        name: update_model(model, rows, encoded_labels, sample, seed, config).model
        for name, config in FINE_TUNE_CONFIGS.items()
    }
    is_attack = traffic.is_test_attack[test_indices]
    return {name: compute_metrics(is_attack, candidate.student.score_rows(test)) for name, candidate in models.items()}
