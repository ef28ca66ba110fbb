"""Record gradient statistics during a student's training, with the training loop's step callback."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits
from nkd.losses import AdaptiveLoss, AdaptiveResult, Loss
from nkd.model import logits_to_classes
from nkd.nn import Dense, Network, softmax
from nkd.training import Balanced, Step
from reproduce.harness.paired import PairedExperiment

PERCENTILES = (5, 25, 50, 75, 95)
EASY_PROBABILITY = 0.9  # a row is easy if the student's probability for its label exceeds this
RECORDED_STEPS_PER_EPOCH = 25


class LossInputs(NamedTuple):
    """One step's batch, in the order of a loss's arguments."""

    student: Logits
    teacher: Logits
    labels: Labels


StepMetric = Callable[[Step, LossInputs], dict[str, Any]]  # returns statistics by name


def train_with_recorder(
    experiment: PairedExperiment, loss: Loss | Balanced, *step_metrics: StepMetric
) -> tuple[Network, dict[str, Any]]:
    """Train a student with `loss`. Return the network, and its test rates with the per-epoch step statistics."""
    recorder = _GradientRecorder(experiment, (_measure_direction, _measure_loss_terms, *step_metrics))
    network = experiment.train_student(loss, on_step=recorder)
    return network, experiment.evaluate_on_test(network) | recorder.summarise_epochs()


class _GradientRecorder:
    """A step callback that averages `step_metrics` over a regular sample of each epoch's steps."""

    def __init__(self, experiment: PairedExperiment, step_metrics: tuple[StepMetric, ...]) -> None:
        self.transfer_set = experiment.transfer_set
        self.step_metrics = step_metrics
        self.group_names, self.groups = np.unique(experiment.groups[experiment.dataset.split.fit], return_inverse=True)
        schedule = experiment.settings.schedule.limit_batch_size(len(self.groups))
        self.last_epoch = schedule.epochs - 1
        self.step_interval = max(1, len(self.groups) // schedule.batch_size // RECORDED_STEPS_PER_EPOCH)
        self.step_count = 0
        self.history: dict[str, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self.gradient_norms = np.zeros(len(self.groups))  # per row, in the last epoch
        self.is_easy = np.zeros(len(self.groups), bool)

    def __call__(self, step: Step) -> None:
        batch = LossInputs(
            step.forward.logits, self.transfer_set.teacher_logits[step.rows], self.transfer_set.labels[step.rows]
        )
        if step.epoch == self.last_epoch:
            # Undo the batch mean, so that rows of a short batch have equal weight.
            self.gradient_norms[step.rows] = _compute_row_norms(step.result.grad) * len(step.rows)
            self.is_easy[step.rows] = take_at_labels(softmax(batch.student), batch.labels) > EASY_PROBABILITY
        self.step_count += 1
        if self.step_count % self.step_interval:
            return
        for compute_metric in self.step_metrics:
            for name, value in compute_metric(step, batch).items():
                self.history[name][step.epoch].append(value)

    def summarise_epochs(self) -> dict[str, Any]:
        """Return each statistic's per-epoch means, and the groups' gradient contributions under "supply"."""
        by_epoch = {
            name: [np.mean(values, axis=0).tolist() for values in epochs.values()]
            for name, epochs in self.history.items()
        }
        return by_epoch | {"supply": self._compute_contributions()}

    def _compute_contributions(self) -> dict[str, dict[str, list[float]]]:
        """Return each group's percentage of the rows and of the gradient, for each of three groupings."""
        is_teacher_correct = logits_to_classes(self.transfer_set.teacher_logits) == self.transfer_set.labels
        groupings = {
            "group": {str(name): self.groups == index for index, name in enumerate(self.group_names)},
            "difficulty": {"easy": self.is_easy, "hard": ~self.is_easy},
            "teacher": {"teacher right": is_teacher_correct, "teacher wrong": ~is_teacher_correct},
        }
        return {
            grouping: {
                name: [100 * mask.mean(), _compute_percent(self.gradient_norms[mask], self.gradient_norms)]
                for name, mask in masks.items()
            }
            for grouping, masks in groupings.items()
        }


def _measure_direction(step: Step, batch: LossInputs) -> dict[str, Any]:
    """Return the percentage of rows whose gradient lowers their label's logit, and their percentage of the gradient."""
    is_opposed = take_at_labels(step.result.grad, batch.labels) > 0
    norms = _compute_row_norms(step.result.grad)
    return {"pushed_rows": 100 * is_opposed.mean(), "pushed_gradient": _compute_percent(norms[is_opposed], norms)}


def _measure_loss_terms(step: Step, batch: LossInputs) -> dict[str, Any]:
    """Return statistics of an adaptive loss's α and its soft and hard terms. Other losses give an empty result."""
    result = step.result
    if not isinstance(result, AdaptiveResult):
        return {}
    soft, hard = (_flatten_layers(step.backpropagate(grad)) for grad in (result.soft_grad, result.hard_grad))
    return {
        "alpha": np.percentile(result.alpha, PERCENTILES),
        "mean_alpha": result.alpha.mean(),
        "median": np.median(result.distance),
        "soft": [np.linalg.norm(layer) for layer in soft],
        "hard": [np.linalg.norm(layer) for layer in hard],
        "cosine": [_compute_cosine(*pair) for pair in zip(soft, hard, strict=True)],
        "hard_share": compute_hard_percent(result),
    }


def create_alpha_gradient_metric(loss: AdaptiveLoss) -> StepMetric:
    """Return a step metric for the gradient term that differentiating through the α of `loss` adds."""
    exact_loss = replace(loss, through_weight=True)

    def compute_metric(step: Step, batch: LossInputs) -> dict[str, Any]:
        result = exact_loss(*batch)
        grads = (result.soft_grad + result.hard_grad, result.alpha_grad)
        constant_alpha_grad, through_alpha_grad = (
            np.concatenate(_flatten_layers(step.backpropagate(grad))) for grad in grads
        )
        cosine = _compute_cosine(constant_alpha_grad, constant_alpha_grad + through_alpha_grad)
        return {
            "angle": np.degrees(np.arccos(cosine)),
            "extra": np.linalg.norm(through_alpha_grad) / np.linalg.norm(constant_alpha_grad),
        }

    return compute_metric


def create_comparison_metric(reference_loss: Loss) -> StepMetric:
    """Return a step metric that compares each layer's gradient with that of `reference_loss` on the same batch."""

    def compute_metric(step: Step, batch: LossInputs) -> dict[str, Any]:
        actual_layers, reference_layers = (
            _flatten_layers(step.backpropagate(grad)) for grad in (step.result.grad, reference_loss(*batch).grad)
        )
        return {
            "size": [np.linalg.norm(layer) for layer in actual_layers],
            "others_size": [np.linalg.norm(layer) for layer in reference_layers],
            "likeness": [_compute_cosine(*pair) for pair in zip(actual_layers, reference_layers, strict=True)],
        }

    return compute_metric


def compute_hard_percent(result: AdaptiveResult) -> float:
    """Return the hard term's percentage of the summed per-row norms of the logit gradients in `result`."""
    soft, hard = _compute_row_norms(result.soft_grad), _compute_row_norms(result.hard_grad)
    return _compute_percent(hard, soft + hard)


def take_at_labels(values: Array, labels: Labels) -> Array:
    """Return `values[row, labels[row]]` for each row."""
    return np.asarray(values[np.arange(len(labels)), labels])


def _compute_row_norms(grad: Logits) -> Array:
    return np.asarray(np.linalg.norm(grad, axis=1))


def _compute_percent(subset: Array, total: Array) -> float:
    return float(100 * subset.sum() / total.sum()) if total.any() else 0.0


def _flatten_layers(layers: list[Dense]) -> list[Array]:
    return [np.append(layer.weights, layer.bias).astype(np.float64) for layer in layers]


def _compute_cosine(first: Array, second: Array) -> float:
    norm_product = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.clip(first @ second / norm_product, -1, 1)) if norm_product else 0.0
