"""The argument parser of every command. Each flag is named after the corresponding Python argument.

The docstring of a command's `_add_*_arguments` function is its help text.
"""

import argparse
from typing import Any

from nkd import __version__
from nkd._utils.command import CommandParser, parse_column_names, parse_layer_sizes
from nkd._utils.errors import quote_value

_FILES_HELP = "CSV, ARFF, Parquet, a flow tool's log, a packet capture, or a directory of them; - is standard input"


def build_parser() -> argparse.ArgumentParser:
    """Return the argument parser of `nkd`, with a subparser for each command."""
    parser = CommandParser(prog="nkd", description="Tiny intrusion detectors for network flows.")
    parser.add_argument("--version", action="version", version=f"nkd {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_arguments in {
        "train": _add_train_arguments,
        "predict": _add_predict_arguments,
        "monitor": _add_monitor_arguments,
        "evaluate": _add_evaluate_arguments,
        "calibrate": _add_calibrate_arguments,
        "pick": _add_pick_arguments,
        "update": _add_update_arguments,
        "export": _add_export_arguments,
        "example": _add_example_arguments,
        "info": _add_info_arguments,
        "sample": _add_sample_arguments,
    }.items():
        add_arguments(commands.add_parser(name, help=add_arguments.__doc__, description=add_arguments.__doc__))
    return parser


def _add_train_arguments(command: argparse.ArgumentParser) -> None:
    """train a student on flow records, with labels or without"""
    _add_labelled_file_arguments(command)
    _add_output_argument(command, "MODEL", "the model file to write")
    _add_seed_argument(command)
    add = command.add_argument
    add("--unlabelled", action="store_true", help="use no labels: assume that the rows are mostly normal")
    add("--recipe", choices=("robust", "paper"), default="robust", help="(default: robust)")
    add("--multiclass", action="store_true", help="also predict the attack's class")
    add("--false-alarm-rate", type=float, metavar="R", help="a fraction of normal rows (default for robust: 0.01)")
    add(
        "--host-features",
        action=argparse.BooleanOptionalAction,
        help="use what each source did recently (default: with no labels, if the rows have times and addresses)",
    )
    add("--incidents-per-day", type=float, default=1.0, metavar="N", help="false incidents to allow (default: 1)")
    _add_column_list_argument(command, "--drop", "exclude these columns")
    _add_column_list_argument(command, "--use", "include these columns even if they look like ids or the label")
    _add_column_list_argument(command, "--only", "include only these columns")
    _add_column_list_argument(command, "--text", "treat these columns as categorical even if they hold numbers")
    add("--hidden", type=parse_layer_sizes, metavar="32,16", help="the student's hidden layers")
    add("--epochs", type=int, metavar="N", help="the student's epochs")
    add(
        "--teacher-hidden", type=parse_layer_sizes, metavar="A,B", help="use a network teacher with these hidden layers"
    )
    add("--teacher-epochs", type=int, metavar="N", help="use a network teacher with at most this many epochs")
    add("--temperature", type=float, metavar="T", help="use the adaptive loss, at this temperature (4)")
    add("--gamma", type=float, metavar="G", help="use the adaptive loss, with this focal exponent (2)")
    add("--alpha", type=float, metavar="A", help="use the adaptive loss, with this fixed weight")
    add("--through-weight", action="store_true", default=None, help="use the adaptive loss, differentiating its weight")
    add("--balanced", action="store_true", help="use the adaptive loss, with weights that balance the classes")


def _add_predict_arguments(command: argparse.ArgumentParser) -> None:
    """write verdict,score for each row, as the rows arrive"""
    _add_file_arguments(command, "+", _FILES_HELP)
    _add_model_argument(command)
    _add_optional_output_argument(command, "the file to write")
    add = command.add_argument
    add("--alarms", action="store_true", help="write the alarms only, with their row, time, addresses, ports and id")
    add("--reasons", action="store_true", help="add the three columns that raise each alarm's score most")
    add("--group", action="store_true", help="group each source's alarms that are close in time into incidents")
    add("--gap", type=float, metavar="SECONDS", help="the time with no alarm that ends an incident (default: 300)")
    add("--min-alarms", type=int, metavar="N", help="the alarms that open an incident (default: the model's)")
    add("--format", choices=("csv", "jsonl"), help="(default: jsonl if OUT ends in .jsonl, and otherwise csv)")
    _add_column_list_argument(command, "--keep", "copy these columns to the output")
    _add_allowlist_argument(command)


def _add_monitor_arguments(command: argparse.ArgumentParser) -> None:
    """follow a Zeek or Suricata log across rotations and restarts, and write its incidents"""
    add = command.add_argument
    add("log", metavar="LOG", help="the current conn.log or eve.json")
    add("-m", "--model", required=True, help="a model file; SIGHUP reloads it and the allowlist")
    _add_output_argument(command, "OUT", "the JSON lines file to append to, in the Elastic Common Schema")
    _add_allowlist_argument(command)
    add("--state", metavar="FILE", help="the checkpoint (default: OUT.state)")
    _add_field_argument(command)
    command.set_defaults(encoding="utf-8", decimal=None, time_format=None)


def _add_evaluate_arguments(command: argparse.ArgumentParser) -> None:
    """compare verdicts with labels, or report the alarm rate"""
    _add_labelled_file_arguments(command)
    _add_model_argument(command)
    _add_optional_output_argument(command, "the file to write")
    command.add_argument("--json", action="store_true", help="print JSON")
    command.add_argument("--int8", action="store_true", help="score as the c-int8 export does")
    command.add_argument("--report", metavar="OUT.html", help="also write a self-contained page")


def _add_calibrate_arguments(command: argparse.ArgumentParser) -> None:
    """reset the threshold from your own normal traffic"""
    _add_labelled_file_arguments(command)
    _add_model_argument(command)
    _add_output_argument(command, "MODEL", "the model file to write")
    command.add_argument("--false-alarm-rate", type=float, metavar="R", required=True, help="a fraction: 0.01 is 1%%")


def _add_pick_arguments(command: argparse.ArgumentParser) -> None:
    """select the most informative rows to label"""
    _add_file_arguments(command, 1, _FILES_HELP)
    _add_model_argument(command)
    _add_optional_output_argument(command, "the CSV file")
    _add_seed_argument(command)
    command.add_argument("-n", "--count", type=int, default=50, metavar="N", help="rows to select (default: 50)")


def _add_update_arguments(command: argparse.ArgumentParser) -> None:
    """correct a model with a few labelled rows, without its training data"""
    _add_labelled_file_arguments(command)
    _add_model_argument(command)
    _add_output_argument(command, "MODEL", "the model file to write")
    _add_seed_argument(command)
    command.add_argument(
        "--traffic", action="append", default=[], metavar="FILE", help="recent rows, which need no labels; repeatable"
    )


def _add_export_arguments(command: argparse.ArgumentParser) -> None:
    """write the student as one file with no dependencies"""
    _add_file_arguments(
        command, "*", "flow records, or with --packets captures, on which to compare the export with the model"
    )
    _add_model_argument(command)
    _add_output_argument(command, "OUT", "the file to write; C in NAME.c gets a header, NAME.h")
    command.add_argument("--format", required=True, choices=("c", "c-int8", "python", "onnx"))
    command.add_argument("--name", default="nkd", help="the prefix of the C names (default: nkd)")
    command.add_argument(
        "--packets", action="store_true", help="add a flow tracker in C, for a model trained on a capture"
    )


def _add_example_arguments(command: argparse.ArgumentParser) -> None:
    """copy a complete C program that uses an export"""
    command.add_argument(
        "program",
        choices=("filter", "watch", "firmware"),
        help="from CSV lines to verdicts; from a live capture to alarms; from packets to verdicts on a Cortex-M0",
    )
    command.add_argument("directory", nargs="?", default=".", help="the output directory (default: the current one)")


def _add_info_arguments(command: argparse.ArgumentParser) -> None:
    """describe a model"""
    _add_model_argument(command)
    _add_optional_output_argument(command, "the file to write")
    command.add_argument("--json", action="store_true", help="print JSON")


def _add_sample_arguments(command: argparse.ArgumentParser) -> None:
    """write generated traffic: labelled rows in NSL-KDD's schema, or a packet capture"""
    _add_output_argument(command, "FILE", "the CSV file to write, or the capture if it ends in .pcap")
    _add_seed_argument(command)
    command.add_argument("--rows", type=int, default=10_000, metavar="N", help="(default: 10000)")


def _add_file_arguments(command: argparse.ArgumentParser, nargs: str | int, help_text: str) -> None:
    command.add_argument("files", nargs=nargs, metavar="FILE", help=help_text)
    command.add_argument("--encoding", default="utf-8-sig", help="the files' text encoding (default: UTF-8)")
    command.add_argument("--decimal", choices=(".", ","), metavar="MARK", help=". or , (default: detected)")
    command.add_argument(
        "--time-format",
        metavar="FORMAT",
        help="day-first, month-first, a strptime format, or seconds or days for numbers (default: detected)",
    )
    _add_field_argument(command)


def _add_allowlist_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--allowlist", metavar="FILE", help="suppress the alarms that match a line SOURCE [DESTINATION [PORT]]"
    )


def _add_field_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--field",
        action="append",
        type=_parse_field_override,
        default=[],
        metavar="NAME=COLUMN",
        help="the column that gives a field such as timestamp, src_ip or dst_port (default: detected); repeatable",
    )


def _parse_field_override(text: str) -> tuple[str, str | None]:
    """Parse `NAME=COLUMN` as an argparse type. An empty column means that none gives the field."""
    field, separator, column = (part.strip() for part in text.partition("="))
    if not separator:
        raise argparse.ArgumentTypeError(f"expected NAME=COLUMN, such as src_ip=client, not {quote_value(text)}")
    return field, column or None


def _add_labelled_file_arguments(command: argparse.ArgumentParser) -> None:
    _add_file_arguments(command, "*", _FILES_HELP)
    command.add_argument("--label", metavar="COLUMN", help="the label column (default: detected)")
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    command.add_argument(
        "--normal", **repeatable, metavar="LABEL", help="a label that means normal; * is a wildcard; repeatable"
    )
    command.add_argument(
        "--ignore", **repeatable, metavar="LABEL", help="a label whose rows are excluded; like --normal"
    )
    command.add_argument("--normal-file", **repeatable, metavar="FILE", help="a file of normal rows only; repeatable")
    command.add_argument("--attack-file", **repeatable, metavar="FILE", help="a file of attacks only; repeatable")


def _add_column_list_argument(command: argparse.ArgumentParser, flag: str, help_text: str) -> None:
    command.add_argument(
        flag, action="extend", type=parse_column_names, default=[], metavar="A,B", help=f"{help_text}; repeatable"
    )


def _add_model_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument("-m", "--model", help="a model file (default: the bundled NSL-KDD student)")


def _add_output_argument(command: argparse.ArgumentParser, metavar: str, help_text: str) -> None:
    command.add_argument("-o", "--output", required=True, metavar=metavar, help=f"{help_text}; - is standard output")


def _add_optional_output_argument(command: argparse.ArgumentParser, help_text: str) -> None:
    command.add_argument("-o", "--output", default="-", metavar="OUT", help=f"{help_text} (default: standard output)")


def _add_seed_argument(command: argparse.ArgumentParser) -> None:
    command.add_argument("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")
