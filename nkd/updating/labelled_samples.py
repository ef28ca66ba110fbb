"""Map an update's labels to classes, resolve conflicts by majority vote, and maintain the replay buffer."""

from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, format_list
from nkd.model import LabelledSamples, LabelNames, Model
from nkd.model.profile import hash_rows
from nkd.model.updates import MAX_LABELLED_SAMPLES, UNSPECIFIED_ATTACK
from nkd.preprocessing import EncodedLabels
from nkd.preprocessing.label_column import MAX_CLASSES
from nkd.preprocessing.label_roles import LabelRole, format_label, normalise_label
from nkd.preprocessing.update_labels import validate_update_labels
from nkd.table import concatenate_rows

# Labels that mean an attack but name no attack type.
GENERIC_ATTACK_LABELS = ("attack", "malicious", "anomaly", "anomalous", "abnormal", "intrusion", "1")


class LabelConflict(NamedTuple):
    """Rows that are equal in every column that the student reads, but have different labels."""

    indices: Array  # into the labelled rows
    resolved_class: int | None  # the majority class; None for a tie, which excludes the rows


class LabelResolution(NamedTuple):
    """The result of removing duplicates and conflicts from an update's labelled rows."""

    kept_indices: Array  # into the labelled rows
    conflicts: list[LabelConflict]
    retained_samples: LabelledSamples  # the replay buffer, without the rows that were labelled again
    overriding_indices: Array  # the labelled rows that contradict a label in the replay buffer


def map_labels_to_classes(model: Model, encoded_labels: EncodedLabels) -> tuple[Array, tuple[str, ...], LabelNames]:
    """Return each row's class index, the class names with any new ones last, and the updated `model.labels`."""
    known_labels = model.labels
    validate_update_labels(encoded_labels, known_labels, model.settings.multiclass)
    classes, verdicts = list(model.student.classes), list(known_labels.verdicts)
    class_by_code = [0]
    for value in encoded_labels.values[1:]:
        keys = list(map(normalise_label, classes))
        if not model.settings.multiclass:
            class_by_code.append(1)
        elif normalise_label(value) in keys[1:]:
            class_by_code.append(keys.index(normalise_label(value), 1))
        elif normalise_label(value) in GENERIC_ATTACK_LABELS:
            class_by_code.append(UNSPECIFIED_ATTACK)
        else:
            class_by_code.append(len(classes))
            classes.append(format_label(value))
            verdicts.append(_cast_class_label(value, verdicts))
    if len(classes) > MAX_CLASSES:
        raise InputError(f"the new labels give {len(classes):,} classes; group them into {MAX_CLASSES} or fewer")

    def extend_label_values(role: LabelRole, old_values: tuple[Any, ...]) -> tuple[Any, ...]:
        known_keys = set(
            map(normalise_label, (*known_labels.normal, *known_labels.attack_values, *known_labels.ignored))
        )
        new_values = [label.value for label in encoded_labels.label_counts if label.role is role]
        return (*old_values, *(value for value in new_values if normalise_label(value) not in known_keys))

    label_names = known_labels._replace(
        verdicts=tuple(verdicts),
        normal=extend_label_values(LabelRole.NORMAL, known_labels.normal),
        attack_values=extend_label_values(LabelRole.ATTACK, known_labels.attack_values),
    )
    return np.array(class_by_code)[encoded_labels.codes], tuple(classes), label_names


def resolve_label_conflicts(new_samples: LabelledSamples, replay_buffer: LabelledSamples | None) -> LabelResolution:
    """Deduplicate `new_samples` by majority vote. A new label overrides one for the same row in `replay_buffer`."""
    replay_buffer = replay_buffer or new_samples.take_rows(np.zeros(0, np.intp))
    hashes, old_hashes = np.split(
        hash_rows(concatenate_rows([new_samples.columns, replay_buffer.columns])), [len(new_samples.classes)]
    )
    order = np.argsort(hashes, kind="stable")
    kept_indices, conflicts = [], []
    for duplicates in np.split(order, np.flatnonzero(np.diff(hashes[order])) + 1):
        classes = new_samples.classes[duplicates]
        majority_class = _find_majority_class(classes)
        if any(_is_conflicting(classes, class_index).any() for class_index in set(classes.tolist())):
            conflicts.append(LabelConflict(duplicates, majority_class))
        if majority_class is not None:
            kept_indices.append(duplicates[np.argmax(classes == majority_class)])
    if not kept_indices:
        raise InputError("every labelled row has a duplicate with a different label; give identical rows one label")

    sorted_indices = np.sort(kept_indices)
    _, new_matches, old_matches = np.intersect1d(hashes[sorted_indices], old_hashes, return_indices=True)
    relabelled = sorted_indices[new_matches]
    overriding = relabelled[_is_conflicting(new_samples.classes[relabelled], replay_buffer.classes[old_matches])]
    retained = np.setdiff1d(np.arange(len(old_hashes)), old_matches)
    conflicts.sort(key=lambda conflict: int(conflict.indices[0]))
    return LabelResolution(sorted_indices, conflicts, replay_buffer.take_rows(retained), np.sort(overriding))


def concatenate_samples(first: LabelledSamples, second: LabelledSamples) -> LabelledSamples:
    """Return the samples of `first` followed by those of `second`."""
    return LabelledSamples(concatenate_rows([first.columns, second.columns]), np.append(first.classes, second.classes))


def sample_row_indices(is_misclassified: Array, max_rows: int, rng: np.random.Generator) -> Array:
    """Return the sorted indices of at most `max_rows` random rows.

    Rows in the boolean mask `is_misclassified` have priority for `max_rows // 2` of them.
    """
    order = rng.permutation(len(is_misclassified))
    has_priority = is_misclassified[order] & (is_misclassified[order].cumsum() <= max_rows // 2)
    return np.sort(order[np.argsort(~has_priority, kind="stable")][:max_rows])


def update_replay_buffer(
    old_samples: LabelledSamples, new_samples: LabelledSamples, is_misclassified: Array, rng: np.random.Generator
) -> LabelledSamples:
    """Return at most MAX_LABELLED_SAMPLES of `old_samples` and `new_samples`; each is guaranteed half the capacity."""
    max_new_count = max(MAX_LABELLED_SAMPLES - len(old_samples.classes), MAX_LABELLED_SAMPLES // 2)
    new_samples = new_samples.take_rows(sample_row_indices(is_misclassified, max_new_count, rng))
    kept_indices = np.sort(rng.permutation(len(old_samples.classes))[: MAX_LABELLED_SAMPLES - len(new_samples.classes)])
    return concatenate_samples(old_samples.take_rows(kept_indices), new_samples)


def _is_conflicting(classes: Array, other_classes: Array | int) -> Array:
    """Return where `classes` contradict `other_classes`. UNSPECIFIED_ATTACK is compatible with every attack class."""
    are_both_attacks = (classes != 0) & (other_classes != 0)
    return np.asarray(
        (classes != other_classes)
        & ~(are_both_attacks & ((classes == UNSPECIFIED_ATTACK) | (other_classes == UNSPECIFIED_ATTACK)))
    )


def _find_majority_class(classes: Array) -> int | None:
    """Return 0 if most of `classes` are normal, None for a tie, and otherwise the most frequent attack type."""
    attacks = classes[classes != 0]
    if 2 * len(attacks) <= len(classes):
        return 0 if 2 * len(attacks) < len(classes) else None
    typed_attacks = attacks[attacks > 0]
    return int(np.bincount(typed_attacks).argmax()) if typed_attacks.size else UNSPECIFIED_ATTACK


def _cast_class_label(value: Any, verdicts: list[Any]) -> Any:
    """Cast the new class label `value` to the type of `verdicts`, as `predict` returns all labels in one array."""
    if isinstance(verdicts[0], str):
        return format_label(value)
    if not format_label(value).lstrip("-").isdecimal() or isinstance(verdicts[0], bool):
        raise InputError(
            f"the model's labels are {format_list(verdicts)}, so {format_list([value])} has the wrong type; use numbers"
        )
    return type(verdicts[0])(format_label(value))
