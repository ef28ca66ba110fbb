"""Run an export on the input files of `nkd export`, and report how its results differ from the model's."""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

from nkd._utils.arrays import Array
from nkd._utils.command import print_stderr
from nkd._utils.errors import InputError
from nkd._utils.files import PathLike
from nkd._utils.pcap_file import write_pcap
from nkd.cli.input import build_read_options, read_model_input
from nkd.export import Export, run_export
from nkd.export.c_tracker import DEFAULT_TABLE_SIZE
from nkd.export.tracker_comparison import compare_with_nfstream, compile_tracker, track_capture
from nkd.model import Model, logits_to_classes
from nkd.readers import read_files
from nkd.readers.directory import resolve_input_files
from nkd.readers.format_detection import is_capture
from nkd.readers.pcap import read_capture_frames
from nkd.readers.source import ByteSource
from nkd.report.notices import format_skipped_records

FLOW_MISMATCH_NOTE = (
    "nfstream separates VLANs and supports more link layers than nkd_ip_start; see the manual's page on packets"
)


def compare_on_records(exported: Export, model: Model, args: argparse.Namespace) -> list[str]:
    """Return report lines that compare the verdicts of `exported` and `model` on the flow records in `args`."""
    columns = read_model_input(model, args).columns
    expected = logits_to_classes(model.student.compute_logits(columns))
    is_mismatch = run_export(exported, model.student, columns).classes != expected
    return [_format_verdict_mismatches(is_mismatch)]


def compare_on_captures(exported: Export, model: Model, args: argparse.Namespace) -> list[str]:
    """Return report lines that compare flows and verdicts on each capture in `args`.

    The tracker runs twice: with a table that never fills, and with the default table size.
    """
    lines = []
    for input_path in args.files:
        input_files = resolve_input_files(input_path, build_read_options(args, model))
        lines += [line for path, _ in input_files.files for line in _compare_on_capture(exported, model, path, args)]
        for line in format_skipped_records(input_files.skipped_counts):
            print_stderr(line)
    return lines


def _compare_on_capture(exported: Export, model: Model, path: PathLike, args: argparse.Namespace) -> list[str]:
    source, student = ByteSource(path), model.student
    if not is_capture(source):
        raise InputError(f"{source.name} is not a packet capture; give a pcap or pcapng file, or omit `packets`")
    with ExitStack() as stack:
        capture_path = stack.enter_context(source.to_seekable_file())
        options = build_read_options(args, model)._replace(optional_columns=())  # the tracker gives no history
        files = read_files([capture_path], options, [source.name])
        for line in format_skipped_records(files.skipped_counts):
            print_stderr(line)
        columns = files.columns
        expected = logits_to_classes(student.compute_logits(columns))
        pcap_path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nkd-")), "plain.pcap")
        with pcap_path.open("wb") as stream:
            write_pcap(read_capture_frames(capture_path, source.name), stream)
        large, small = (
            compare_with_nfstream(
                track_capture(stack.enter_context(compile_tracker(exported, size)), student, pcap_path),
                student,
                columns,
            )
            for size in (max(len(expected), DEFAULT_TABLE_SIZE), DEFAULT_TABLE_SIZE)
        )

    lines = [
        f"{source.name}, with a table that holds every flow:",
        f"  {large.is_identical.sum():,} of nfstream's {len(expected):,} flows "
        f"are among the tracker's {large.flow_count:,}",
    ]
    if not large.is_identical.all() or large.flow_count != len(expected):
        lines.append(f"  {FLOW_MISMATCH_NOTE}")
    added_count = ((small.classes > 0) & (expected == 0)).sum()
    lost_count = ((small.classes == 0) & (expected > 0)).sum()
    return [
        *lines,
        f"  {_format_verdict_mismatches(large.classes != expected)}",
        f"with a table of {DEFAULT_TABLE_SIZE} flows:",
        f"  {small.evicted_count:,} flows are evicted, and {(~small.is_identical).sum():,} of nfstream's are changed",
        f"  {_format_verdict_mismatches(small.classes != expected)}: {added_count:,} more alarms, {lost_count:,} lost",
    ]


def _format_verdict_mismatches(is_mismatch: Array) -> str:
    return f"{is_mismatch.sum():,} of {len(is_mismatch):,} verdicts differ from the model's ({is_mismatch.mean():.2%})"
