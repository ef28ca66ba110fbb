"""Incremental learning methods. Each learner is immutable, and `learn_labels` returns the updated learner."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits
from nkd.losses import AdaptiveLoss, LossResult, cross_entropy
from nkd.model import Model, Student
from nkd.model.feature_scaler import FeatureScaler
from nkd.model.migration import synthesise_prototypes
from nkd.preprocessing import DataSubset, EncodedLabels
from nkd.schema import select_columns
from nkd.table import Columns, concatenate_rows
from nkd.teachers import Scorer
from nkd.training import Schedule, fit
from nkd.updating import FineTuneConfig, TrafficReservoir, UpdateResult, update_model
from reproduce.harness.baselines import fit_tree_baseline

FROZEN, UPDATE, FINE_TUNING = "frozen", "nkd update", "plain fine-tuning"
MLP, LIGHTGBM = "MLPClassifier.partial_fit", "LightGBM, refitted"
BASELINE_MODULES = {MLP: "sklearn", LIGHTGBM: "lightgbm"}

# The baselines' hyperparameters were selected from a few candidates on the sequential updates within KDDTrain+.
FINE_TUNING_SCHEDULE = Schedule(epochs=30, batch_size=32, learning_rate=3e-4)
MLP_EPOCHS, MLP_PASSES = 10, 100  # passes over the original rows and over the new labels
NEW_SAMPLE_WEIGHT = 100.0  # LightGBM sample weight of a newly labelled row; original rows have weight 1


class Learner(Protocol):
    def score(self, columns: Columns) -> Array:
        """Return scores that are above 0 for an alarm."""

    def learn_labels(self, labelled: DataSubset, traffic: Columns) -> "Learner":
        """Return the learner after one more set of labels."""


@dataclass(frozen=True)
class UpdateLearner:
    model: Model
    seed: int
    config: FineTuneConfig
    uses_traffic: bool = True

    def score(self, columns: Columns) -> Array:
        return self.model.student.score_rows(columns)

    def sample_traffic(self, traffic: Columns) -> TrafficReservoir:
        sample = TrafficReservoir(self.model.student, self.seed)
        sample.add_batch(traffic)
        return sample

    def run_update(self, labelled: DataSubset, traffic: Columns) -> UpdateResult:
        encoded_labels = EncodedLabels(labelled.labels, ["normal", "attack"], [])
        sample = self.sample_traffic(traffic) if self.uses_traffic else None
        return update_model(self.model, labelled.columns, encoded_labels, sample, self.seed, self.config)

    def learn_labels(self, labelled: DataSubset, traffic: Columns) -> "UpdateLearner":
        return replace(self, model=self.run_update(labelled, traffic).model)


class FrozenLearner(NamedTuple):
    score: Scorer

    def learn_labels(self, labelled: DataSubset, traffic: Columns) -> "FrozenLearner":
        return self


class FineTuningLearner(NamedTuple):
    """Fine-tunes the student with cross-entropy on the new labels only."""

    student: Student
    rng: np.random.Generator

    def score(self, columns: Columns) -> Array:
        return self.student.score_rows(columns)

    def learn_labels(self, labelled: DataSubset, traffic: Columns) -> "FineTuningLearner":
        encoder, network = self.student.encoder, self.student.network.copy()
        inputs = encoder.encode(labelled.columns)
        fit(network, _compute_cross_entropy, inputs, None, labelled.labels, FINE_TUNING_SCHEDULE, self.rng)
        return self._replace(
            student=Student(encoder, network, self.student.classes, self.student.activation_statistics)
        )


class PartialFitLearner(NamedTuple):
    """An MLPClassifier with the student's layer sizes, on standardised numeric and one-hot categorical features."""

    scaler: FeatureScaler
    classifier: Any

    @classmethod
    def from_rows(cls, old: DataSubset, seed: int) -> "PartialFitLearner":
        from sklearn.neural_network import MLPClassifier

        return cls(FeatureScaler(old.columns), MLPClassifier((32, 16), random_state=seed)).run_partial_fit(
            old, MLP_EPOCHS
        )

    def score(self, columns: Columns) -> Array:
        return np.asarray(self.classifier.predict_proba(self.scaler(columns).astype(np.float64))[:, 1] - 0.5)

    def learn_labels(self, labelled: DataSubset, traffic: Columns) -> "PartialFitLearner":
        return self.run_partial_fit(labelled, MLP_PASSES)

    def run_partial_fit(self, rows: DataSubset, pass_count: int) -> "PartialFitLearner":
        classifier, features = copy.deepcopy(self.classifier), self.scaler(rows.columns).astype(np.float64)
        for _ in range(pass_count):
            classifier.partial_fit(features, rows.labels, classes=[0, 1])
        return self._replace(classifier=classifier)


class RefitLearner(NamedTuple):
    """LightGBM, refitted on the original rows and all labels received so far."""

    rows: DataSubset
    weights: Array
    seed: int
    score: Scorer

    @classmethod
    def from_rows(cls, rows: DataSubset, weights: Array, seed: int) -> "RefitLearner":
        return cls(rows, weights, seed, fit_tree_baseline("LightGBM", rows, seed, weights).score)

    def learn_labels(self, labelled: DataSubset, traffic: Columns) -> "RefitLearner":
        columns = concatenate_rows([self.rows.columns, select_columns(labelled.columns, list(self.rows.columns))])
        weights = np.append(self.weights, np.full(len(labelled.labels), NEW_SAMPLE_WEIGHT))
        return self.from_rows(DataSubset(columns, np.append(self.rows.labels, labelled.labels)), weights, self.seed)


def build_learners(nkd_learner: UpdateLearner, old: DataSubset, baselines: list[str]) -> dict[str, Learner]:
    """Return nkd's learner and the baselines, each trained on `old`, the model's training rows."""
    model, seed = nkd_learner.model, nkd_learner.seed
    factories: dict[str, Callable[[], Any]] = {
        FROZEN: lambda: FrozenLearner(model.student.score_rows),
        UPDATE: lambda: nkd_learner,
        FINE_TUNING: lambda: FineTuningLearner(model.student, np.random.default_rng(seed)),
        MLP: lambda: PartialFitLearner.from_rows(old, seed),
        LIGHTGBM: lambda: RefitLearner.from_rows(old, np.ones(len(old.labels)), seed),
    }
    return {name: factory() for name, factory in factories.items() if name not in BASELINE_MODULES or name in baselines}


def build_update_variants(nkd_learner: UpdateLearner) -> dict[str, Learner]:
    """Return ablations of nkd's update, each with one component changed."""
    synthetic = synthesise_prototypes(nkd_learner.model.student.encoder, nkd_learner.model.profile)
    return {
        "adaptive loss": replace(nkd_learner, config=replace(nkd_learner.config, loss=AdaptiveLoss())),
        "no new inputs": replace(nkd_learner, config=replace(nkd_learner.config, max_new_inputs=0)),
        "no traffic": replace(nkd_learner, uses_traffic=False),
        "no typical rows": replace(nkd_learner, model=replace(nkd_learner.model, prototypes=synthetic)),
    }


def _compute_cross_entropy(student: Logits, teacher: Logits, labels: Labels) -> LossResult:
    return cross_entropy(student, labels).mean()
