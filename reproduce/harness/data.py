"""Load the NSL-KDD splits, or generated traffic as a substitute."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

import nkd
from nkd._utils.arrays import Array
from nkd.data import nslkdd
from nkd.data.nslkdd_arrays import GENERATED_SPLITS, generate_split
from nkd.data.schema import FAMILIES, FAMILY_BY_LABEL, FEATURES

_FILE_NAMES = {"train": nslkdd.TRAIN, "test": nslkdd.TEST, "test-21": nslkdd.TEST_21}


class KddSplit(NamedTuple):
    """One NSL-KDD file. `features` holds only the 41 KDD features."""

    features: Any  # a DataFrame
    labels: Array  # each row's attack type, or "normal"
    difficulty: Array | None

    @property
    def is_attack(self) -> Array:
        return np.asarray(self.labels != "normal")

    @property
    def family_indices(self) -> Array:
        """Each row's index into FAMILIES."""
        unique_labels, inverse = np.unique(self.labels, return_inverse=True)
        return np.array([list(FAMILIES).index(FAMILY_BY_LABEL[name]) for name in unique_labels])[inverse]


@dataclass(frozen=True)
class KddSource:
    """The (split name, path) pairs of checksum-verified NSL-KDD files. No paths means generated traffic."""

    paths: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_options(
        cls, sample: bool, data_dir: str | None, split_names: tuple[str, ...] = ("train", "test")
    ) -> "KddSource":
        """Locate the files of `split_names`. Return the generated source if `sample` is set or no split is needed."""
        if sample or not split_names:
            return cls()
        paths = nslkdd.locate_files([_FILE_NAMES[split_name] for split_name in split_names], data_dir)
        return cls(tuple(zip(split_names, map(str, paths), strict=True)))

    @property
    def is_generated(self) -> bool:
        return not self.paths

    @property
    def checksums(self) -> dict[str, str]:
        """The SHA-256 of each file, by file name."""
        return {_FILE_NAMES[split_name]: nslkdd.SHA256[_FILE_NAMES[split_name]] for split_name, _ in self.paths}

    def __repr__(self) -> str:
        """Identify the data by content and not by path, because cache keys include this string."""
        if self.is_generated:
            return f"generated {GENERATED_SPLITS}"
        return f"NSL-KDD {nslkdd.SHA256}"

    def load_split(self, name: str) -> KddSplit:
        """Return the split `name`: "train", "test" or "test-21". Each is loaded once per process."""
        return _load_split(self, name)


@cache
def _load_split(source: KddSource, split_name: str) -> KddSplit:
    table = generate_split(split_name) if source.is_generated else nkd.read(dict(source.paths)[split_name])
    difficulty = None if source.is_generated else table["difficulty"].to_numpy()
    return KddSplit(table[list(FEATURES)], table["label"].to_numpy(str), difficulty)
