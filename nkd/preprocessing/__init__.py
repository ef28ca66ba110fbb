"""Prepare a table for training: label encoding, column selection and the train/validation/test split."""

from nkd.preprocessing.column_selection import select_features
from nkd.preprocessing.dataset import Dataset, DataSubset, drop_unlabelled_rows, make_dataset
from nkd.preprocessing.label_column import (
    extract_labels,
    extract_optional_labels,
    find_label_column,
    refine_attack_types,
)
from nkd.preprocessing.labels import EncodedLabels, encode_labels
from nkd.preprocessing.split import Holdout, Split

__all__ = [
    "DataSubset",
    "Dataset",
    "EncodedLabels",
    "Holdout",
    "Split",
    "drop_unlabelled_rows",
    "encode_labels",
    "extract_labels",
    "extract_optional_labels",
    "find_label_column",
    "make_dataset",
    "refine_attack_types",
    "select_features",
]
