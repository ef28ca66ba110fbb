"""Encode and validate the free-text labels of an update, so that a comment is not mistaken for an attack type."""

import re
from typing import Any

from nkd._utils.errors import InputError, format_list
from nkd.model import LabelNames
from nkd.preprocessing.label_parser import LabelParse
from nkd.preprocessing.label_roles import matches_pattern, normalise_label, parse_label_value, to_pattern_list
from nkd.preprocessing.labels import (
    LABEL_REMEDY,
    EncodedLabels,
    encode_labels,
    make_ambiguous_label_error,
    to_label_column,
)
from nkd.table import to_categorical

_COMMENT = re.compile(
    r"^x$|\b(i|me|my|we|us|our|this|that|it|is|was|the|just|only|see|ask|same|ditto|known|internal|routine|scheduled"
    r"|backups?|updates?|monitoring|maintenance|printer|noise|test(ing)?)\b"
)


def validate_update_labels(encoded_labels: EncodedLabels, known_labels: LabelNames, is_multiclass: bool) -> None:
    """Raise `InputError` for a label that was encoded as a new attack type and may be a comment or mean normal."""
    known_attacks = set(map(normalise_label, (*known_labels.attacks, *known_labels.attack_values)))
    attacks = [value for value in encoded_labels.values[1:] if normalise_label(value) not in known_attacks]
    parses = {value: parse_label_value(value) for value in attacks}
    new_names = [value for value in attacks if parses[value] is not LabelParse.ATTACK]
    if ambiguous := [
        name for name in new_names if parses[name] is LabelParse.ANSWER or _COMMENT.search(normalise_label(name))
    ]:
        raise make_ambiguous_label_error(ambiguous)
    if len(new_names) > 1 and not is_multiclass and not (encoded_labels.codes == 0).any():
        raise InputError(
            f"none of the labels {format_list(new_names)} says normal, and one may mean it; {LABEL_REMEDY}"
        )


def encode_update_labels(labels: Any, normal: Any, ignore: Any, known_labels: LabelNames) -> EncodedLabels:
    """Encode an update's `labels`. There are few of them, so a pattern in `normal` need not match any."""
    keys = [normalise_label(value) for value in to_categorical(to_label_column(labels)).values]
    normal_patterns = [
        pattern for pattern in to_pattern_list(normal) if any(matches_pattern(pattern, key) for key in keys)
    ]
    if normal_patterns:
        normal_patterns += [label for label in known_labels.normal if normalise_label(label) in keys]
    return encode_labels(labels, normal_patterns, ignore, known_labels, allow_new_attacks=True)
