"""Study of incidents: real attack episodes merged into the normal traffic of other networks."""

import argparse
from pathlib import Path

from reproduce.harness.study import Study
from reproduce.hosts.measure import measure_study
from reproduce.hosts.tables import build_tables


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--captures",
        nargs=2,
        type=Path,
        metavar=("NORMAL", "SCANNED"),
        help="also train on the first packet capture, and score the flows of --attacker in the second",
    )
    parser.add_argument("--attacker", metavar="ADDRESS", help="the scanner in the second of --captures")


STUDY = Study(
    "hosts",
    "Episodes found, and false incidents",
    measure_study,
    build_tables,
    add_arguments=_add_arguments,
    files_help="the benchmark: one directory that has networks/ and attacks/, with flows in the canonical fields",
    kdd_splits=(),
)
