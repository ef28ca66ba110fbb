"""Read the input files and labels that a command's arguments specify."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nkd._utils.command import print_stderr
from nkd._utils.errors import InputError
from nkd.model import BUNDLED_MODEL_PATH, LabelNames, Model, load_model
from nkd.model.host_columns import HostColumnAppender
from nkd.model.nfstream_check import list_checked_columns
from nkd.preprocessing import EncodedLabels, extract_labels, extract_optional_labels
from nkd.preprocessing.label_column import LabelledFile
from nkd.readers import LoadedTable, RawBatch, ReadOptions, read_files
from nkd.readers.source import describe_sources, get_display_name
from nkd.report.notices import format_skipped_records
from nkd.schema import normalise_name
from nkd.schema.fields import FLOW_ID
from nkd.schema.flow_schema import validate_overrides
from nkd.schema.flows import may_describe_flow
from nkd.schema.timestamps import validate_time_format
from nkd.table import InvalidColumn
from nkd.table.adapters import to_table_view


def list_input_paths(args: argparse.Namespace) -> list[str]:
    """Return all input paths in `args`, with those of `--normal-file` and `--attack-file` last."""
    paths = [*args.files, *getattr(args, "normal_file", []), *getattr(args, "attack_file", [])]
    if not paths:
        raise InputError("no input file; pass one or more, or `normal_file` and `attack_file`")
    return paths


def describe_input(args: argparse.Namespace) -> str:
    """Return the display name of the input files in `args`, for messages."""
    return describe_sources(list(map(get_display_name, list_input_paths(args))))


@contextmanager
def prefix_errors_with_input(args: argparse.Namespace) -> Iterator[None]:
    """Prefix the input's display name to any `InputError` that does not already start with a file name."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(tuple(map(get_display_name, list_input_paths(args)))):
            raise
        raise InputError(f"{describe_input(args)}: {error}") from None


def build_read_options(
    args: argparse.Namespace, model: Model | None = None, with_identifiers: bool = False
) -> ReadOptions:
    """Return the read options from the flags in `args`, with the column types and flow timeouts of any `model`.

    With `with_identifiers` or host features, the columns that may give a canonical field are read too.
    """
    validate_time_format(args.time_format)
    overrides = dict(args.field)
    options = ReadOptions(
        encoding=args.encoding, decimal=args.decimal, time_format=args.time_format, field_overrides=overrides
    )
    if model is None:
        return options

    def validate_batch(batch: RawBatch) -> None:
        validate_overrides(batch.columns, overrides, args.time_format, batch.is_sparse)
        model.validate_table(batch.columns)

    extra_keys = set(map(normalise_name, [*list_checked_columns(model), *filter(None, overrides.values())]))
    encoder = model.student.encoder
    with_identifiers = with_identifiers or bool(encoder.host_columns)
    if with_identifiers:
        extra_keys |= set(map(normalise_name, [*model.list_field_columns(), *encoder.host_columns]))

    def is_extra_column(name: str) -> bool:
        return normalise_name(name) in extra_keys or (with_identifiers and may_describe_flow(name))

    field_columns = model.schema.columns if model.schema and encoder.host_columns else {}
    return options._replace(
        numeric_columns=[name for name in encoder.numeric_columns if name not in encoder.host_columns],
        optional_columns=encoder.host_columns,
        typed_columns={name: field for field, names in field_columns.items() if field != FLOW_ID for name in names},
        categorical_columns=encoder.categorical_columns,
        extra_column_filter=is_extra_column if extra_keys or with_identifiers else None,
        timeouts=model.timeouts,
        field_overrides={**(model.settings.fields or {}), **overrides},
        validate_first_batch=validate_batch,
    )


def load_input_model(args: argparse.Namespace) -> Model:
    """Load the model that `args` name, or the bundled one, and add the overrides of `--field`."""
    return load_model(args.model or BUNDLED_MODEL_PATH).with_fields(dict(args.field))


def read_input_files(args: argparse.Namespace, options: ReadOptions) -> LoadedTable:
    """Load the input files into memory, and report skipped records on standard error."""
    files = read_files(list_input_paths(args), options)
    for line in format_skipped_records(files.skipped_counts):
        print_stderr(line)
    return files


def read_model_input(model: Model, args: argparse.Namespace) -> LoadedTable:
    """Load the input files with the column types of `model`, and add the host features that a file does not carry.

    Invalid values in other columns are not errors.
    """
    encoder = model.student.encoder
    options = build_read_options(args, model)._replace(typed_columns=None)
    if encoder.host_columns:
        options = options._replace(extra_column_filter=None)  # which would read the times and ports as strings
    files = read_input_files(args, options)
    for name in encoder.columns:
        if isinstance(files.columns[name], InvalidColumn):
            raise InputError(files.columns[name].error_message)
    if encoder.host_columns:
        carried = {name: files.columns.pop(name) for name in encoder.host_columns}
        with prefix_errors_with_input(args):
            appender = HostColumnAppender(model, args.time_format)
            computed = encoder.select_columns(appender.append_to_log(to_table_view(files.columns)))
        starts = np.cumsum(files.row_counts)[:-1]
        for name, values in carried.items():
            is_carried = np.repeat([not np.isnan(chunk).all() for chunk in np.split(values, starts)], files.row_counts)
            files.columns[name] = np.where(is_carried, values, computed[name])
    return files


def list_labelled_files(files: LoadedTable, args: argparse.Namespace) -> list[LabelledFile]:
    """Return the files of `--normal-file` and `--attack-file`, each with its row count and label."""
    paths_and_labels = [*((path, False) for path in args.normal_file), *((path, True) for path in args.attack_file)]
    row_counts = files.row_counts[len(args.files) :]
    return [
        LabelledFile(path, row_count, is_attack)
        for (path, is_attack), row_count in zip(paths_and_labels, row_counts, strict=True)
    ]


def split_features_and_labels(
    files: LoadedTable, args: argparse.Namespace, known_labels: LabelNames | None = None
) -> tuple[dict[str, Any], EncodedLabels]:
    """Return the feature columns and the encoded labels of `files`, according to the label flags in `args`."""
    return extract_labels(
        files.columns, args.label, args.normal, args.ignore, known_labels, list_labelled_files(files, args)
    )


def has_label_flags(args: argparse.Namespace) -> bool:
    """Return whether any flag in `args` specifies the labels' location or meaning."""
    return bool(args.label or args.normal or args.ignore or args.normal_file or args.attack_file)


def find_optional_labels(files: LoadedTable, args: argparse.Namespace, model: Model) -> EncodedLabels | None:
    """Return the encoded labels of `files` for `model`, or None if no flag or column provides any."""
    if has_label_flags(args):
        return split_features_and_labels(files, args, model.labels)[1]
    return extract_optional_labels(files.columns, model)
