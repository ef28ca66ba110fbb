"""Two later distillation losses as baselines, with their authors' CIFAR-100 settings, not tuned for flows."""

from dataclasses import dataclass

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits
from nkd.losses import LossResult, RowLoss, cross_entropy, soft_target_loss
from nkd.nn import log_softmax


@dataclass(frozen=True)
class DecoupledKD:
    """Decoupled knowledge distillation (Zhao, Cui, Song, Qiu and Liang, CVPR 2022).

    The soft loss is decomposed into two separately weighted terms:

        target = T² · KL over two outcomes: the label, or any other class
        others = T² · KL over the other classes alone, whose probabilities are Q
        loss   = cross-entropy + min(progress / warm_up, 1) · (target_weight · target + others_weight · others)

    The two outcomes have the logits z[y] and R = T · log Σ exp(z[other] / T), and dR/dz[other] = Qs.
    The gradient of `others` is T · (Qs - Qt). With two classes Q is 1, so only `target` remains.
    """

    temperature: float = 4.0
    target_weight: float = 1.0
    others_weight: float = 8.0
    warm_up: float = 20 / 240  # fraction of training

    def __call__(self, student: Logits, teacher: Logits, labels: Labels, progress: float) -> LossResult:
        is_label = labels[:, None] == np.arange(student.shape[1])
        student_outcomes, log_qs = self._decouple_logits(student, is_label)
        teacher_outcomes, log_qt = self._decouple_logits(teacher, is_label)
        qs, qt = np.exp(log_qs), np.exp(log_qt)

        target = soft_target_loss(student_outcomes, teacher_outcomes, self.temperature)
        others_value = self.temperature**2 * (qt * (log_qt - log_qs)).sum(axis=1)
        others_grad = self.temperature * (qs - qt)

        value = self.target_weight * target.value + self.others_weight * others_value
        label_grad, rest_grad = self.target_weight * target.grad.T
        grad = np.empty(student.shape, value.dtype)
        grad[is_label] = label_grad
        grad[~is_label] = (rest_grad[:, None] * qs + self.others_weight * others_grad).ravel()

        hard = cross_entropy(student, labels)
        warm_up_factor = min(progress / self.warm_up, 1)
        return RowLoss(hard.value + warm_up_factor * value, hard.grad + warm_up_factor * grad).mean()

    def _decouple_logits(self, logits: Logits, is_label: Array) -> tuple[Logits, Array]:
        """Return the two outcomes' logits, shape (row_count, 2), and log Q, shape (row_count, class_count - 1)."""
        others = logits[~is_label].reshape(len(logits), -1)
        log_q = log_softmax(others, self.temperature)
        rest_logit = others[:, 0] - self.temperature * log_q[:, 0]  # log Q = (z - R) / T for every non-label class
        return np.column_stack([logits[is_label], rest_logit]), log_q


@dataclass(frozen=True)
class StandardisedKD:
    """Distillation with logit standardisation (Sun, Ren, Li, Wang and Cao, CVPR 2024).

    The soft loss compares each row's standard scores, s = (z - mean z) / σ, so it ignores the logits' scale.
    A gradient g for s becomes, for z:

        (g - mean g - s · mean(g · s)) / σ

    With two classes s is always ±1, so this is 0 and the student learns from the labels alone.
    """

    temperature: float = 2.0
    soft_weight: float = 9.0
    hard_weight: float = 0.1

    def __call__(self, student: Logits, teacher: Logits, labels: Labels) -> LossResult:
        scores, std = _standardise_logits(student)
        teacher_scores, _ = _standardise_logits(teacher)
        soft = soft_target_loss(scores, teacher_scores, self.temperature)
        soft_grad = (soft.grad - _compute_row_means(soft.grad) - scores * _compute_row_means(soft.grad * scores)) / std
        hard = cross_entropy(student, labels)
        return RowLoss(
            value=self.soft_weight * soft.value + self.hard_weight * hard.value,
            grad=self.soft_weight * soft_grad + self.hard_weight * hard.grad,
        ).mean()


def _standardise_logits(logits: Logits) -> tuple[Logits, Array]:
    """Return the z-scores s of `logits`, and σ. Uses float64, as the gradient's terms nearly cancel for small σ."""
    logits = logits.astype(np.float64)
    centred = logits - _compute_row_means(logits)
    std = np.sqrt(_compute_row_means(centred**2))
    std[std == 0] = 1  # constant logits have z-scores of 0 for any divisor
    return centred / std, std


def _compute_row_means(values: Array) -> Array:
    return np.asarray(values.mean(axis=1, keepdims=True))
