"""Study of `nkd monitor` as a real process: restarts, speed, memory and latency. It needs Linux's /proc."""

import argparse

from reproduce.harness.study import Study
from reproduce.monitor.measure import measure_study
from reproduce.monitor.tables import build_tables


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--long-run-minutes",
        type=float,
        default=50,
        metavar="N",
        help="end the run of 50 million flows early, after this time (default: 50)",
    )


STUDY = Study(
    "monitor",
    "Restarts, speed and memory of nkd monitor",
    measure_study,
    build_tables,
    add_arguments=_add_arguments,
    files_help="the directory of the host benchmark, whose longest network is replayed",
    kdd_splits=(),
    default_seed_count=3,
)
