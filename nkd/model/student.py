"""The trained student, and the conversion of logits to scores and classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd._utils.errors import InputError
from nkd.model.activation_statistics import ActivationStatistics
from nkd.model.encoder import Encoder
from nkd.model.inference import InferenceEngine
from nkd.nn import Dense, Network


def logits_to_scores(logits: Logits) -> Array:
    """Return each row's score: its maximum attack logit minus its normal logit. A score above 0 is an alarm.

    Parameters
    ----------
    logits : array of shape (row_count, class_count)
        Column 0 is the normal class.

    Returns
    -------
    array of shape (row_count,)

    Examples
    --------
    >>> logits_to_scores(np.array([[1.0, 3.0, 2.0], [1.0, 0.0, -1.0]])).tolist()
    [2.0, -1.0]
    """
    attack_logits = np.asfortranarray(logits[:, 1:])  # a row-wise maximum is much faster in column-major order
    result: Array = attack_logits.max(axis=1) - logits[:, 0]
    return result


def logits_to_classes(logits: Logits) -> Array:
    """Return each row's argmax, which is 0 (normal) exactly where its score is at most 0.

    Parameters
    ----------
    logits : array of shape (row_count, class_count)

    Returns
    -------
    integer array of shape (row_count,)
    """
    is_attack = logits_to_scores(logits) > 0
    if logits.shape[1] == 2:
        return is_attack.astype(np.intp)
    return np.where(is_attack, 1 + logits[:, 1:].argmax(axis=1), 0)


def validate_student_network(network: Network) -> None:
    """Raise `InputError` unless `network` uses ReLU, which scoring, the model file and the exports assume."""
    if not network.is_relu:
        raise InputError(
            f"a student must be a Network with ReLU to be saved or exported, not a {type(network).__name__} with "
            f"{type(network.activation).__name__}; use ReLU, or score with network.logits and store it with pickle"
        )


class Student:
    """An encoder and a network, which is all that scoring and exporting need. Treat it as immutable.

    Parameters
    ----------
    encoder : Encoder
    network : Network
    classes : sequence of str
        The class names, of which the first is "normal".
    activation_statistics : ActivationStatistics

    Attributes
    ----------
    layers : list of Dense
        The network's layers, with the last one changed to output each attack logit minus the normal logit.
    """

    def __init__(
        self, encoder: Encoder, network: Network, classes: Sequence[str], activation_statistics: ActivationStatistics
    ) -> None:
        validate_student_network(network)
        self.encoder = encoder
        self.network = network
        self.classes = tuple(classes)
        self.activation_statistics = activation_statistics

        # Only differences between logits matter, so the last layer outputs each attack's margin over normal.
        *hidden_layers, output_layer = network.layers
        margin_layer = Dense(
            output_layer.weights[:, 1:] - output_layer.weights[:, :1], output_layer.bias[1:] - output_layer.bias[0]
        )
        self.layers = [*hidden_layers, margin_layer]
        self._engine = InferenceEngine(encoder, self.layers)

    def __reduce__(self) -> tuple[Any, ...]:
        return Student, (self.encoder, self.network, self.classes, self.activation_statistics)

    def compute_logits(self, table: Any, is_batch_invariant: bool = False) -> Logits:
        """Return logits of shape (row_count, class_count), with the normal logit at 0. `table` needs column names.

        `is_batch_invariant` is slower, and rounds each row's logits the same way in any table.
        """
        return self._engine.compute_logits(table, is_batch_invariant)

    def score_rows(self, table: Any) -> Array:
        """Return the score of each row of `table`, which needs column names."""
        return logits_to_scores(self._engine.compute_logits(table))

    def score_record(self, record: Mapping[str, Any]) -> float:
        """Return the score of `record`, a mapping from column names to values."""
        return self._engine.score_record(record)

    def shift_threshold(self, score: float) -> "Student":
        """Return a student whose scores are lower by `score`, by adding it to the normal class's bias."""
        network = self.network.copy()
        network.layers[-1].bias[0] += score
        return Student(self.encoder, network, self.classes, self.activation_statistics)
