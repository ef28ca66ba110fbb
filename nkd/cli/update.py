"""`nkd update`: fine-tune a model on a few labelled rows, without its training data."""

import argparse
from contextlib import ExitStack

import numpy as np

from nkd._utils.arrays import Array
from nkd.cli.input import list_labelled_files, load_input_model, prefix_errors_with_input, read_model_input
from nkd.cli.output import describe_output, print_status
from nkd.cli.traffic import TrafficReader
from nkd.model import Model, save_model
from nkd.monitoring.evaluation import is_generated
from nkd.preprocessing import EncodedLabels, extract_labels, refine_attack_types
from nkd.readers import LoadedTable
from nkd.report import ProgressLine
from nkd.report.annotation_file import LABEL_COLUMN, ROW_COLUMN, is_annotation_file, restore_categories
from nkd.report.incident_text import list_limit_changes
from nkd.report.notices import GENERATED_TRAFFIC_WARNING, format_label_summary
from nkd.report.outliers import format_out_of_range_coverage
from nkd.report.update_summary import TrafficAlarms, format_label_conflicts, format_update_summary
from nkd.schema import find_missing_columns, select_columns
from nkd.table import count_rows
from nkd.updating import TrafficReservoir, update_model
from nkd.updating.update import cross_validate_update


def run(args: argparse.Namespace) -> None:
    model = load_input_model(args)
    files = read_model_input(model, args)
    with prefix_errors_with_input(args):
        encoded_labels = _read_labels(files, args, model)
    with ExitStack() as stack:
        traffic = TrafficReader.from_arguments(args.traffic, model, args).spool_streams(stack)
        reservoir = _sample_traffic(traffic, model, args.seed) if args.traffic else None
        with prefix_errors_with_input(args), ProgressLine() as progress:
            columns = restore_categories(files.columns, model, reservoir)
            updated = update_model(model, columns, encoded_labels, reservoir, args.seed)
            verdicts = cross_validate_update(updated, args.seed, progress)
        alarms = (
            TrafficAlarms(reservoir.row_count, reservoir.alarm_count, _count_alarms(traffic, updated.model))
            if reservoir
            else None
        )
    save_model(updated.model, args.output)

    row_numbers = _get_row_numbers(files)
    sections = [
        "\n".join([format_label_summary(encoded_labels), *format_label_conflicts(updated, row_numbers)]),
        format_update_summary(updated, verdicts, alarms, row_numbers),
    ]
    if limit_changes := list_limit_changes(model, updated.model):
        sections.append("\n".join(limit_changes))
    if model.recipe.guarded:
        sections.append(format_out_of_range_coverage(updated.model))
    sections.append(
        f"wrote {describe_output(args.output)}: {updated.model.student.network.parameters.size:,} parameters"
    )
    print_status("\n\n".join(sections), args.output)
    if is_generated(files.columns):
        print_status(GENERATED_TRAFFIC_WARNING, args.output)


def _read_labels(files: LoadedTable, args: argparse.Namespace, model: Model) -> EncodedLabels:
    """Return the encoded labels of `files`. In an annotation file, any original labels and verdicts are ignored."""
    is_annotated = bool(args.files) and is_annotation_file(files.columns)
    label_column = args.label or (LABEL_COLUMN if is_annotated else None)
    labelled_files = list_labelled_files(files, args)
    features, encoded_labels = extract_labels(
        files.columns, label_column, args.normal, args.ignore, model.labels, labelled_files, allow_new_attacks=True
    )
    if is_annotated or not model.settings.multiclass:
        return encoded_labels
    return refine_attack_types(
        {name: features[name] for name in features if name not in model.student.encoder.columns}, encoded_labels
    )


def _sample_traffic(traffic: TrafficReader, model: Model, seed: int) -> TrafficReservoir:
    reservoir = TrafficReservoir(model.student, seed)
    for parsed in traffic.read_batches():
        reservoir.add_batch(parsed.columns)
    return reservoir


def _count_alarms(traffic: TrafficReader, model: Model) -> int:
    scores = (model.student.score_rows(parsed.columns) for parsed in traffic.read_batches(is_quiet=True))
    return sum(int(np.count_nonzero(batch > 0)) for batch in scores)


def _get_row_numbers(files: LoadedTable) -> Array:
    """Return the column `row` of a file from `nkd pick` or `nkd predict --alarms`, or else each row's number from 1."""
    if not find_missing_columns(list(files.columns), [ROW_COLUMN]):
        row_numbers = select_columns(files.columns, [ROW_COLUMN])[ROW_COLUMN]
        if isinstance(row_numbers, np.ndarray) and row_numbers.dtype.kind == "i":
            return row_numbers
    return 1 + np.arange(count_rows(files.columns))
