"""The optional arguments of a loss, which it receives by having a parameter of the same name.

progress        the fraction of training steps that are complete, in [0, 1)
row_indices     the batch's indices into the training rows, shape (n,)
student_hidden  the outputs of the student's hidden layers, first to last, each of shape (n, unit_count)
teacher_hidden  those of the teacher, if it is a network
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits
from nkd._utils.errors import InputError

OPTIONAL_ARGUMENTS = ("progress", "row_indices", "student_hidden", "teacher_hidden")


def get_optional_arguments(loss: Callable[..., Any]) -> list[str]:
    """Return the names in OPTIONAL_ARGUMENTS that are parameters of `loss`."""
    return [name for name in inspect.signature(loss).parameters if name in OPTIONAL_ARGUMENTS]


def select_arguments(names: Sequence[str], available: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries `names` of `available`, or raise `InputError` if one is absent or None."""
    for name in names:
        if name not in available:
            raise InputError(f"`loss` takes {name}, but is evaluated on logits alone here; use fit or compare")
        if available[name] is None:
            raise InputError(f"`loss` takes {name}, but there is none; use a NetworkTeacher, or pass {name} to fit")
    return {name: available[name] for name in names}


def call_loss(loss: Callable[..., Any], student: Logits, teacher: Logits, labels: Labels, **available: Any) -> Any:
    """Return the result of `loss` for a batch, passing only the optional arguments that it takes."""
    return loss(student, teacher, labels, **select_arguments(get_optional_arguments(loss), available))


def sample_optional_arguments(
    row_count: int, student_sizes: Sequence[int], teacher_sizes: Sequence[int] | None, progress: float, seed: int = 0
) -> dict[str, Any]:
    """Return all optional arguments for a random batch, with activations in the range of both ReLU and tanh."""
    rng = np.random.default_rng(seed)

    def sample_activations(sizes: Sequence[int]) -> list[Array]:
        return [rng.uniform(0.1, 0.9, (row_count, size)) for size in sizes]

    return {
        "progress": progress,
        "row_indices": np.arange(row_count),
        "student_hidden": sample_activations(student_sizes),
        "teacher_hidden": None if teacher_sizes is None else sample_activations(teacher_sizes),
    }
