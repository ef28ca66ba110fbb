"""`nkd sample`: write generated traffic, as CSV or as a packet capture."""

import argparse

from nkd._utils.command import print_stderr
from nkd._utils.files import open_atomically
from nkd._utils.pcap_file import write_pcap
from nkd.cli.output import describe_output
from nkd.data import generate
from nkd.data.generated_capture import SCANNER, generate_capture


def run(args: argparse.Namespace) -> None:
    if args.output.lower().endswith(".pcap"):
        _write_capture(args)
    else:
        _write_table(args)


def _write_table(args: argparse.Namespace) -> None:
    table = generate(args.rows, args.seed)
    with open_atomically(args.output) as stream:
        compression = {"method": "gzip", "mtime": 0} if args.output.endswith(".gz") else None
        table.to_csv(stream, index=False, lineterminator="\n", compression=compression)
    print_stderr(f"wrote {len(table):,} rows of generated traffic to {describe_output(args.output)}")


def _write_capture(args: argparse.Namespace) -> None:
    frames = generate_capture(args.rows, args.seed)
    with open_atomically(args.output) as stream:
        write_pcap(frames, stream)
    print_stderr(
        f"wrote {len(frames):,} generated packets to {describe_output(args.output)}; any from {SCANNER} are a port scan"
    )
