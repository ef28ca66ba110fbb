"""PyTorch implementation of the same networks and losses, with its fastest standard settings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from nkd._utils.arrays import Array, Labels, Logits
from nkd.losses import AdaptiveLoss
from nkd.nn import Network
from nkd.training import Schedule

torch.set_flush_denormal(True)


def fit(
    initial_network: Network,
    loss: AdaptiveLoss,
    inputs: Array,
    teacher: Logits | None,
    labels: Labels,
    schedule: Schedule,
    threads: int,
) -> Network:
    """Train from the same weights in the same batch order as `nkd.training.fit` with seed 0."""
    torch.set_num_threads(threads)
    model = _to_torch_model(initial_network)
    adam = torch.optim.Adam(model.parameters(), schedule.learning_rate, fused=True)
    all_inputs = torch.from_numpy(inputs)
    compute_loss = _build_objective(loss, teacher, labels)
    rng = np.random.default_rng(0)
    for _ in range(schedule.epochs):
        order = torch.from_numpy(rng.permutation(len(inputs)))
        for rows in order.split(schedule.batch_size):
            adam.zero_grad()
            logits = model(all_inputs.index_select(0, rows))
            compute_loss(logits, rows).backward()
            adam.step()
    return Network(initial_network.sizes, _flatten_parameters(model))


def _to_torch_model(network: Network) -> Any:
    modules: list[Any] = []
    for layer in network.layers:
        if modules:
            modules.append(torch.nn.ReLU(inplace=True))
        linear = torch.nn.Linear(*layer.weights.shape)
        linear.weight.data = torch.tensor(layer.weights.T.copy())
        linear.bias.data = torch.tensor(layer.bias)
        modules.append(linear)
    return torch.nn.Sequential(*modules)


def _flatten_parameters(model: Any) -> Array:
    """Return the weights and biases of `model` in the layout of `Network.parameters`."""
    blocks = []
    for module in model:
        if isinstance(module, torch.nn.Linear):
            blocks.append(module.weight.T.detach().numpy().ravel())
            blocks.append(module.bias.detach().numpy())
    return np.concatenate(blocks)


def _build_objective(loss: AdaptiveLoss, teacher: Logits | None, labels: Labels) -> Callable[[Any, Any], Any]:
    """Return the loss as a function of a batch's logits and row indices."""
    y = torch.from_numpy(labels)
    temperature = loss.temperature
    if teacher is None or loss.weight == 0:
        return lambda logits, rows: functional.cross_entropy(logits, y[rows])
    log_teacher = functional.log_softmax(torch.from_numpy(teacher) / temperature, dim=1)
    row_weights = None if loss.class_weights is None else torch.tensor(loss.class_weights, dtype=torch.float32)[y]

    def compute_loss(logits: Any, rows: Any) -> Any:
        log_student = functional.log_softmax(logits / temperature, dim=1)
        log_target = log_teacher[rows]
        target = log_target.exp()
        soft = temperature**2 * (target * (log_target - log_student)).sum(dim=1)
        hard = functional.cross_entropy(logits, y[rows], reduction="none")
        if row_weights is not None:
            hard = row_weights[rows] * (1 - torch.exp(-hard)) ** loss.gamma * hard
        alpha: Any = loss.weight
        if callable(alpha):
            with torch.no_grad():
                distance = (target - log_student.exp()).norm(dim=1)
                alpha = 1 - torch.exp(-distance / distance.median())
        return (alpha * soft + (1 - alpha) * hard).mean()

    return compute_loss
