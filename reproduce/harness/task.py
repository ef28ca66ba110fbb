"""The classification task of a study: NSL-KDD, generated traffic or user files, binary or multiclass."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.command import parse_column_names
from nkd._utils.errors import InputError, format_list
from nkd._utils.files import PathLike
from nkd._utils.seeds import Stage, make_rng
from nkd.data.schema import FAMILY_BY_LABEL, FEATURES
from nkd.monitoring.evaluation import is_generated
from nkd.preprocessing import Dataset, EncodedLabels, Holdout, encode_labels, extract_labels, refine_attack_types
from nkd.readers import ReadOptions, read_files
from nkd.readers.batch import DEFAULT_ENCODING
from nkd.readers.in_memory import to_dataframe
from nkd.table import take_rows
from nkd.teachers import ExternalClassifierTeacher
from nkd.training import Recipe, Settings, prepare_dataset
from reproduce.harness.data import KddSource
from reproduce.harness.evaluation import Evaluator
from reproduce.harness.files import compute_checksum

TEST_FRACTION = 0.2  # the fraction of the rows held out when there is no test file


class TaskReadOptions(NamedTuple):
    """Options for reading user files. Each field corresponds to the `nkd train` flag of the same name."""

    label: str | None = None
    normal: Any = ()
    ignore: Any = ()
    use: Sequence[str] = ()
    drop: Sequence[str] = ()
    text: Sequence[str] = ()
    encoding: str = DEFAULT_ENCODING
    decimal: str | None = None


class TaskRows(NamedTuple):
    """Labelled rows, as a DataFrame or as columns."""

    features: Any
    encoded_labels: EncodedLabels

    def take_rows(self, indices: Array) -> "TaskRows":
        features = self.features.iloc[indices] if hasattr(self.features, "iloc") else take_rows(self.features, indices)
        return TaskRows(features, self.encoded_labels.take_rows(indices))

    @property
    def label_names(self) -> Array:
        """Each row's attack type, or "normal"."""
        return np.asarray(np.array(self.encoded_labels.names)[self.encoded_labels.codes])


class PreparedTask(NamedTuple):
    """The training data and the test-set evaluator for one seed."""

    dataset: Dataset
    groups: Array  # each dataset row's attack family (NSL-KDD) or attack type (other data)
    evaluator: Evaluator


@dataclass(frozen=True)
class Task:
    """A data source with its label and subsampling options.

    The `repr` identifies files by checksum and not by path, because cache keys include it.
    """

    source: KddSource = field(default_factory=KddSource)  # used if `files` is empty
    files: tuple[Path, ...] = field(default=(), repr=False)  # the training file, then the optional test file
    file_checksums: tuple[str, ...] = ()
    read_options: TaskReadOptions = field(default_factory=TaskReadOptions)
    multiclass: bool = False
    max_training_rows: int | None = None
    attack_fraction: float | None = None  # the maximum fraction of attacks, in training and in testing

    @classmethod
    def from_options(
        cls,
        sample: bool = False,
        data_dir: str | None = None,
        data: PathLike | None = None,
        test: PathLike | None = None,
        multiclass: bool = False,
        **options: Any,
    ) -> "Task":
        """Validate the arguments of `compare` or a study, and return their task. Without `data`, it uses NSL-KDD."""
        if unknown := options.keys() - set(TaskReadOptions._fields):
            raise InputError(f"unknown argument {format_list(sorted(unknown))}")
        for name, value in options.items():
            if isinstance(value, list):
                options[name] = tuple(value)  # hashable, for use in cache keys
        read_options = TaskReadOptions(**options)
        if data is None:
            changed_names = [
                name for name, value in read_options._asdict().items() if value != getattr(TaskReadOptions(), name)
            ]
            if test is not None or changed_names:
                raise InputError(
                    f"`{changed_names[0] if changed_names else 'test'}` applies only to a user file; pass `data` too"
                )
            return cls(KddSource.from_options(sample, data_dir), multiclass=multiclass)
        if sample or data_dir:
            raise InputError(
                f"`data` and `{'sample' if sample else 'data_dir'}` both specify the training data; pass only one"
            )
        files = tuple(Path(path) for path in (data, test) if path is not None)
        for path in files:
            if not path.is_file():
                raise InputError(f"{path} is not a file; pass a regular file, because each seed reads the data again")
        task = cls(KddSource(), files, tuple(map(compute_checksum, files)), read_options, multiclass)
        if len(set(task.file_checksums)) < len(files):
            raise InputError(
                "`test` is a copy of `data`; pass a different file, or omit `test` to hold out part of `data`"
            )
        return task

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        """Add the flags that `from_arguments` reads to `parser`."""
        add = parser.add_argument
        add("--data", type=Path, metavar="FILE", help="any labelled file that nkd train reads (default: NSL-KDD)")
        add("--test", type=Path, metavar="FILE", help="the test file (default: a random fifth of --data)")
        add("--multiclass", action="store_true", help="classify attack types; in NSL-KDD, attack families")
        add = parser.add_argument_group("reading --data and --test, as in nkd train").add_argument
        add("--label", metavar="COLUMN")
        for flag in ("--normal", "--ignore"):
            add(flag, action="append", default=[], metavar="LABEL")
        for flag in ("--use", "--drop", "--text"):
            add(flag, action="extend", type=parse_column_names, default=[], metavar="A,B")
        add("--encoding", default=DEFAULT_ENCODING)
        add("--decimal", choices=(".", ","), metavar="MARK")

    @classmethod
    def from_arguments(cls, args: argparse.Namespace) -> "Task":
        """Return the task that the parsed flags `args` specify."""
        options = {name: getattr(args, name) for name in TaskReadOptions._fields}
        return cls.from_options(args.sample, args.data_dir, args.data, args.test, args.multiclass, **options)

    def get_metadata(self) -> dict[str, Any]:
        """Return the description of the data that is stored in a study's results."""
        has_generated_rows = (
            is_generated(_read_labelled_files(self.files, self.read_options)[0].features)
            if self.files
            else self.source.is_generated
        )
        if not self.files:
            tested_on = "generated traffic" if has_generated_rows else "KDDTest+"
        else:
            tested_on = self.files[1].name if self.files[1:] else f"a random fifth of {self.files[0].name}"
        return {
            "generated": has_generated_rows,
            "checksums": dict(zip((path.name for path in self.files), self.file_checksums, strict=True))
            or self.source.checksums,
            "tested_on": tested_on,
            "multiclass": self.multiclass,
            "is_the_papers": not (self.files or has_generated_rows or self.multiclass),
        }

    def prepare_data(self, recipe: Recipe, seed: int) -> PreparedTask:
        """Return the training data and the evaluator for `seed`. No test row influences the training data."""
        training, test = self._split_train_test(seed)
        if self.max_training_rows or self.attack_fraction:
            training = self._subsample_rows(training, make_rng(seed, Stage.TRAFFIC_SAMPLE))
        if self.files and isinstance(recipe.teacher, ExternalClassifierTeacher):
            if not self.files[1:]:
                raise InputError(
                    "a fitted `teacher` may have been trained on any row of `data`; pass a `test` file of unseen rows"
                )
            # Pass the features to the teacher as a DataFrame, as `nkd.read` returns them.
            training = training._replace(features=to_dataframe(dict(training.features)))
        if not training.encoded_labels.is_attack.any():
            raise InputError(
                "`data` has no labelled attacks, which the paper's method needs; pass a file that has some"
            )
        label_names = {*training.label_names, *test.label_names}
        is_kdd = set(FEATURES) <= set(training.features) and label_names <= set(FAMILY_BY_LABEL)
        groups, test_groups = (
            _map_to_families(rows.label_names) if is_kdd else rows.label_names for rows in (training, test)
        )

        encoded_labels = _encode_groups(training.encoded_labels, groups) if self.multiclass else training.encoded_labels
        settings = Settings(recipe, seed, self.multiclass, use=self.read_options.use, drop=self.read_options.drop)
        dataset = prepare_dataset(training.features, encoded_labels, settings)
        evaluator = Evaluator(
            features=test.features,
            groups=test_groups,
            is_unseen=~np.isin(test.label_names, training.label_names),
            training_groups=groups,
            classes=dataset.classes if self.multiclass else None,
            attack_fraction=self.attack_fraction,
        )
        return PreparedTask(dataset, groups, evaluator)

    def _split_train_test(self, seed: int) -> tuple[TaskRows, TaskRows]:
        """Return the labelled training and test rows. Without a test file, use a stratified split drawn with `seed`."""
        if not self.files:
            splits = (self.source.load_split(name) for name in ("train", "test"))
            training, test = (TaskRows(split.features, encode_labels(split.labels)) for split in splits)
            return training, test
        rows, first_file_row_count = _read_labelled_files(self.files, self.read_options)
        labelled_indices = np.flatnonzero(rows.encoded_labels.codes >= 0)
        if self.files[1:]:
            is_test = labelled_indices >= first_file_row_count
        else:
            split = Holdout(0, TEST_FRACTION).split_stratified(
                rows.encoded_labels.codes[labelled_indices], make_rng(seed, Stage.FOLDS)
            )
            is_test = np.isin(np.arange(len(labelled_indices)), split.test)
        if len(np.unique(rows.encoded_labels.is_attack[labelled_indices[is_test]])) < 2:
            raise InputError("the test rows must include normal rows and attacks; pass a `test` file that has both")
        return rows.take_rows(labelled_indices[~is_test]), rows.take_rows(labelled_indices[is_test])

    def _subsample_rows(self, training: TaskRows, rng: np.random.Generator) -> TaskRows:
        """Return a random sample of `training`, limited by `max_training_rows` and `attack_fraction`."""
        is_attack = training.encoded_labels.is_attack
        normal_indices, attack_indices = (
            rng.permutation(np.flatnonzero(is_attack == label)) for label in (False, True)
        )
        fraction = min(self.attack_fraction or 1, is_attack.mean())
        row_count = min(self.max_training_rows or len(is_attack), len(normal_indices) / (1 - fraction))
        indices = np.append(
            normal_indices[: round(row_count * (1 - fraction))], attack_indices[: round(row_count * fraction)]
        )
        return training.take_rows(np.sort(indices))


@cache
def _read_labelled_files(files: tuple[Path, ...], read_options: TaskReadOptions) -> tuple[TaskRows, int]:
    """Return the rows of all `files`, with the most specific attack types available, and the first file's row count."""
    table = read_files(
        files,
        ReadOptions(
            categorical_columns=read_options.text, encoding=read_options.encoding, decimal=read_options.decimal
        ),
    )
    features, encoded_labels = extract_labels(
        table.columns, read_options.label, read_options.normal or None, read_options.ignore
    )
    return TaskRows(features, refine_attack_types(features, encoded_labels)), table.row_counts[0]


def _map_to_families(types: Array) -> Array:
    """Return the NSL-KDD family of each attack type in `types`."""
    unique_types, inverse = np.unique(types, return_inverse=True)
    return np.asarray(np.array([FAMILY_BY_LABEL[name] for name in unique_types])[inverse])


def _encode_groups(encoded_labels: EncodedLabels, groups: Array) -> EncodedLabels:
    """Return `encoded_labels` re-encoded with one attack class for each attack group in `groups`."""
    attack_groups, inverse = np.unique(groups[encoded_labels.is_attack], return_inverse=True)
    codes = np.zeros(len(groups), np.intp)
    codes[encoded_labels.is_attack] = 1 + inverse
    return encoded_labels._replace(codes=codes, values=[encoded_labels.values[0], *attack_groups.tolist()])
