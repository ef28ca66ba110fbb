"""Study of the exported flow tracker: agreement with nfstream, flow table size and Cortex-M0 resource usage."""

import argparse

from reproduce.harness.study import Study
from reproduce.packets.measure import measure_study
from reproduce.packets.tables import build_tables


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--attacker",
        action="append",
        default=[],
        metavar="ADDRESS",
        help="an address whose flows are attacks; repeatable",
    )


STUDY = Study(
    "packets",
    "From packets to verdicts",
    measure_study,
    build_tables,
    add_arguments=_add_arguments,
    files_help="packet captures",
    kdd_splits=(),
)
