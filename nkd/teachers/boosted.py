"""The robust recipe's teacher: gradient-boosted trees for known attacks, plus a novelty score for unseen ones."""

from dataclasses import dataclass, field, replace

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd.losses import AdaptiveLoss, balanced_weights
from nkd.model import Encoder, logits_to_scores
from nkd.nn import Network
from nkd.nn.training_loop import Schedule, fit
from nkd.preprocessing import Dataset
from nkd.table import Columns, take_rows
from nkd.teachers.binner import Binner
from nkd.teachers.network import TrainedNetwork
from nkd.teachers.novelty import NoveltyTeacher
from nkd.teachers.teacher import (
    ProgressCallback,
    Scorer,
    Teacher,
    TeacherTrainer,
    build_logits,
    ignore_progress,
    require_labels,
)
from nkd.teachers.trees import Boosting

NOVELTY_SAMPLE_SIZE = 10_000  # maximum normal rows that fit the novelty teacher, and that scale its score
SCALING_QUANTILES = (0.5, 0.9, 0.99)  # of the normal rows' scores; see `BoostedTeacher.novelty_weight`
MIN_MARGIN = 0.5  # in log-odds
MIN_NOVELTY_SPREAD = 4.0  # avoids amplifying small differences when the normal rows are nearly identical
MAX_ATTACK_TYPE_ROWS = 300_000  # attack rows that train the attack-type classifier
ATTACK_TYPE_HIDDEN_SIZES = (128, 64)
ATTACK_TYPE_SCHEDULE = Schedule(epochs=15, learning_rate=3e-3, decay=True)


@dataclass(frozen=True)
class BoostedTeacher:
    """Trainer of a teacher whose score is the trees' log-odds plus a weighted novelty score.

    The novelty score is fitted on normal rows only, so it extends to unseen attack types. With several attack
    classes, a small network predicts the attack type, which does not change the score.

    Attributes
    ----------
    attacks : Boosting
        Settings of the trees, which separate attacks from normal rows.
    novelty : TeacherTrainer
        Trainer of the novelty teacher.
    novelty_weight : float
        The novelty term's rise from the median to the 99th percentile of normal rows, in units of the trees' scale.
        That is the smaller of two distances between the normal rows' log-odds. One is from the median to the 90th
        percentile, so that novelty does not replace the trees' ranking where they separate the classes. The other, the
        margin, is from the 99th percentile up to 0, so that novelty costs little recall where the classes overlap.
    balance_names : bool
        Whether the attack-type classifier's focal loss has balanced class weights. They raise the recall of rare
        types, and slightly lower the accuracy over all attacks.
    """

    attacks: Boosting = field(default_factory=Boosting)
    novelty: TeacherTrainer = field(default_factory=NoveltyTeacher)
    novelty_weight: float = 1.5
    balance_names: bool = True

    def __call__(
        self, dataset: Dataset, rng: np.random.Generator, progress: ProgressCallback = ignore_progress
    ) -> Teacher:
        """Return the teacher trained on `dataset`. Raise `InputError` if no row is labelled as an attack."""
        require_labels(dataset)
        is_attack = dataset.training.labels > 0
        binner = Binner(dataset.training.columns, is_attack)
        bins = binner(dataset.training.columns)
        trees = self.attacks.fit(
            bins, is_attack, rng, lambda tree_count: progress("teacher", tree_count, self.attacks.trees)
        )

        def score_with_trees(columns: Columns) -> Array:
            return trees(binner(columns))

        scorer = self._add_novelty_score(score_with_trees, dataset, rng) if self.novelty_weight else score_with_trees
        type_classifier = self._train_attack_type_classifier(dataset, rng) if len(dataset.classes) > 2 else None

        def compute_logits(columns: Columns) -> Logits:
            scores = scorer(columns)
            return build_logits(scores, type_classifier(columns) if type_classifier else np.zeros_like(scores)[:, None])

        return compute_logits

    def _add_novelty_score(self, tree_scorer: Scorer, dataset: Dataset, rng: np.random.Generator) -> Scorer:
        """Train the novelty teacher, and return a scorer that adds its weighted score to that of `tree_scorer`."""
        split = dataset.split
        fit_indices, validation_indices = (
            rng.permutation(indices[dataset.labels[indices] == 0])[:NOVELTY_SAMPLE_SIZE]
            for indices in (split.fit, split.validation)
        )
        novelty_dataset = replace(dataset, split=split._replace(fit=fit_indices, validation=fit_indices[:0]))
        novelty_teacher = self.novelty(novelty_dataset, rng, ignore_progress)
        # On its own training rows, the margin of the trees would be overestimated.
        sample = dataset.take_subset(validation_indices if validation_indices.size else fit_indices).columns
        tree_median, tree_decile, tree_percentile = np.quantile(tree_scorer(sample), SCALING_QUANTILES).tolist()
        median, _, percentile = np.quantile(logits_to_scores(novelty_teacher(sample)), SCALING_QUANTILES).tolist()
        tree_scale = min(tree_decile - tree_median, max(-tree_percentile, MIN_MARGIN))
        weight = self.novelty_weight * tree_scale / max(percentile - median, MIN_NOVELTY_SPREAD)
        return lambda columns: tree_scorer(columns) + weight * (logits_to_scores(novelty_teacher(columns)) - median)

    def _train_attack_type_classifier(self, dataset: Dataset, rng: np.random.Generator) -> TrainedNetwork:
        """Return a network, trained on the attack rows of `dataset`, whose classes are the attack types."""
        training, type_count = dataset.training, len(dataset.classes) - 1
        indices = rng.permutation(np.flatnonzero(training.labels > 0))[:MAX_ATTACK_TYPE_ROWS]
        labels = training.labels[indices] - 1
        encoder = Encoder.from_quantiles(training.columns)
        network = Network.random((encoder.input_count, *ATTACK_TYPE_HIDDEN_SIZES, type_count), rng)
        class_weights = balanced_weights(labels, type_count) if self.balance_names else None
        focal_loss = AdaptiveLoss(weight=0.0, class_weights=class_weights)
        inputs = encoder.encode(take_rows(training.columns, indices))
        fit(network, focal_loss, inputs, None, labels, ATTACK_TYPE_SCHEDULE.limit_batch_size(len(indices)), rng)
        return TrainedNetwork(encoder, network, [])
