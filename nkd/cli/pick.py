"""`nkd pick`: select rows to label by active learning, and write them to an annotation file."""

import argparse

from nkd._utils.errors import InputError
from nkd._utils.files import write_atomically
from nkd.cli.existing_output import validate_no_labels
from nkd.cli.input import load_input_model
from nkd.cli.output import describe_output, print_status
from nkd.cli.traffic import TrafficReader
from nkd.readers.source import get_display_name
from nkd.report.annotation_file import format_annotation_file
from nkd.schema import normalise_name
from nkd.updating import TrafficReservoir, select_rows_to_label
from nkd.updating.active_learning import validate_selection_count

NEXT_STEP_HINT = (
    "fill in its label column with normal, attack or an attack's name (blank if unsure), and run nkd update"
)


def run(args: argparse.Namespace) -> None:
    validate_selection_count(args.count)
    validate_no_labels(args.output)
    model = load_input_model(args)
    (path,) = args.files
    reservoir = TrafficReservoir(model.student, args.seed)
    column_names: dict[str, None] = {}
    for parsed in TrafficReader.from_arguments([path], model, args, read_all_columns=True).read_batches():
        # The files of a directory may spell a column's name differently.
        spellings = {normalise_name(name): name for name in column_names if name not in parsed.batch.columns}
        raw_columns = {
            name if name in column_names else spellings.get(normalise_name(name), name): column
            for name, column in parsed.batch.columns.items()
        }
        reservoir.add_batch(parsed.columns, {**raw_columns, **parsed.columns})
        column_names |= dict.fromkeys(raw_columns)
    column_names |= dict.fromkeys(model.student.encoder.host_columns)
    selection = select_rows_to_label(model, reservoir, args.count, args.seed)
    selected_count = len(selection.indices)
    if not selected_count:
        raise InputError(f"the model has a label for every row of {get_display_name(path)}; pick from other traffic")
    write_atomically(
        args.output,
        format_annotation_file(model, selection, reservoir, list(column_names)).encode(errors="backslashreplace"),
    )

    lines = [
        f"{reservoir.row_count:,} rows, {reservoir.alarm_count:,} alarms",
        f"wrote {selected_count:,} of them to {describe_output(args.output)}",
    ]
    if selected_count < args.count:
        lines.append("the others are duplicates of these, or of rows that the model has labels for")
    lines.append(NEXT_STEP_HINT)
    print_status("\n".join(lines), args.output)
