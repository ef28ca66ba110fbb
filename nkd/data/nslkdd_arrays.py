"""NSL-KDD as encoded arrays, for use with `nkd.nn` and `nkd.losses` alone."""

from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Labels
from nkd._utils.errors import InputError
from nkd._utils.files import PathLike
from nkd.data.generated_flows import generate
from nkd.data.schema import FAMILIES, FAMILY_BY_LABEL, FEATURES
from nkd.model import Encoder
from nkd.table import to_columns

GENERATED_SPLITS = {"train": (10_000, 1), "test": (6_000, 2)}  # (row count, seed)


class KddArrays(NamedTuple):
    """The result of `load_nsl_kdd`.

    Attributes
    ----------
    train_inputs, test_inputs : float32 arrays of shape (row_count, input_count)
        Values in [0, 1]. NSL-KDD has 121 inputs.
    train_labels, test_labels : integer arrays of shape (row_count,)
        Indices into `classes`.
    classes : tuple of str
        The first is "normal".
    """

    train_inputs: Array
    train_labels: Labels
    test_inputs: Array
    test_labels: Labels
    classes: tuple[str, ...]


def load_nsl_kdd(data_dir: PathLike | None = None, *, multiclass: bool = False, sample: bool = False) -> KddArrays:
    """Return KDDTrain+ and KDDTest+ with the paper's min-max and one-hot encoding, fitted on KDDTrain+ alone.

    Parameters
    ----------
    data_dir : path, optional
        The directory of the files. The default is $NKD_DATA, or else a cache into which they are downloaded.
    multiclass : bool
        Label the four attack families, instead of normal and attack.
    sample : bool
        Return generated traffic instead, which needs no files and has fewer inputs.

    Returns
    -------
    KddArrays

    Raises
    ------
    InputError
        If a file is missing or fails its checksum, or both `data_dir` and `sample` are given.

    Examples
    --------
    >>> data = load_nsl_kdd(sample=True)
    >>> len(data.train_inputs), len(data.test_labels), data.classes
    (10000, 6000, ('normal', 'attack'))
    """
    if sample and data_dir:
        raise InputError("`data_dir` and `sample` both specify the data; pass only one")
    train, test = map(generate_split, GENERATED_SPLITS) if sample else _read_splits(data_dir)
    encoder = Encoder.min_max(to_columns(train[list(FEATURES)]))
    classes = tuple(FAMILIES) if multiclass else ("normal", "attack")
    index_by_label = {label: list(FAMILIES).index(family) for label, family in FAMILY_BY_LABEL.items()}

    def encode_split(table: Any) -> tuple[Array, Labels]:
        family_indices = table["label"].map(index_by_label).to_numpy(np.intp)
        return encoder.encode(table), np.minimum(family_indices, len(classes) - 1)

    return KddArrays(*encode_split(train), *encode_split(test), classes)


def generate_split(split_name: str) -> Any:
    """Return the DataFrame of generated traffic that substitutes for the split "train" or "test"."""
    return generate(*GENERATED_SPLITS[split_name], novel=split_name != "train")


def _read_splits(data_dir: PathLike | None) -> list[Any]:
    import pandas as pd

    from nkd.data.nslkdd import TEST, TRAIN, locate_files  # importing urllib would slow every command

    paths = locate_files([TRAIN, TEST], data_dir)
    return [pd.read_csv(path, names=[*FEATURES, "label", "difficulty"]) for path in paths]
