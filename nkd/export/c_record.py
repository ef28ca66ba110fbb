"""The layout of the C record struct: the identifiers of its fields, and the macro names of their categories."""

import re
from collections import Counter
from typing import NamedTuple

from nkd.export.templating import MAX_STEM_LENGTH, find_template_macros, to_c_identifiers
from nkd.model import CategoryMap, Encoder


class NumericField(NamedTuple):
    """A float member of the record, and the name of its source column."""

    identifier: str
    column: str
    is_host_feature: bool


class CategoricalField(NamedTuple):
    """A uint8_t member of the record, which holds a category code."""

    identifier: str
    categories: CategoryMap
    code_function: str  # the name of the C function that maps a string to its code
    constants: list[str]  # the macro name of each category's code


class RecordLayout(NamedTuple):
    """The members of the C record struct, in declaration order."""

    numeric_fields: list[NumericField]
    categorical_fields: list[CategoricalField]

    @classmethod
    def from_encoder(cls, encoder: Encoder, name: str) -> "RecordLayout":
        """Return the layout for the columns of `encoder`. `name` is the prefix of the C names."""
        identifiers = to_c_identifiers(encoder.columns, name)
        numeric_count = len(encoder.numeric_columns)
        numeric_fields = [
            NumericField(identifier, column, column in encoder.host_columns)
            for identifier, column in zip(identifiers[:numeric_count], encoder.numeric_columns, strict=True)
        ]
        used_names = find_template_macros(name)
        categorical_fields = []
        for identifier, category_map in zip(identifiers[numeric_count:], encoder.category_maps, strict=True):
            prefix = f"{name}_{identifier.strip('_')}".upper()
            constants = [
                _reserve_unique_name(f"{prefix}_{suffix}", used_names)
                for suffix in _build_constant_suffixes(category_map)
            ]
            categorical_fields.append(
                CategoricalField(identifier, category_map, f"{name}_{identifier}_code", constants)
            )
        return cls(numeric_fields, categorical_fields)


def _build_constant_suffixes(category_map: CategoryMap) -> list[str]:
    """Return the suffix of each category's macro name: `ftp-data` gives `FTP_DATA`.

    If a suffix would be empty or ambiguous, its special characters are escaped in hexadecimal, so `-` gives `x2D`.
    A numeric suffix would depend on the order of the categories, which changes with training.
    """
    texts = [
        value if category_map.match_case else value.encode(errors="replace").upper().decode()
        for value in category_map.values
    ]
    suffixes = [re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:MAX_STEM_LENGTH] for text in texts]
    suffix_counts = Counter(suffixes)
    return [
        suffix if suffix and suffix_counts[suffix] == 1 else _escape_as_hex(text)
        for suffix, text in zip(suffixes, texts, strict=True)
    ]


def _escape_as_hex(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", lambda match: f"x{ord(match.group()):02X}", text)[:MAX_STEM_LENGTH] or "EMPTY"


def _reserve_unique_name(constant: str, used_names: set[str]) -> str:
    """Append underscores to `constant` until it is not in `used_names`, and add it to that set."""
    while constant in used_names:
        constant += "_"
    used_names.add(constant)
    return constant
