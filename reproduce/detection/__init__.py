"""Study of the robust recipe against the paper's recipe and tree ensembles, with an ablation."""

import argparse
from pathlib import Path

from reproduce.detection import ablation, comparison
from reproduce.detection.report import build_tables, create_plots
from reproduce.harness.runner import Runner
from reproduce.harness.study import Results, Study


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--other", type=Path, metavar="FILE", help="a second data set for the ablation, such as UNSW-NB15"
    )
    parser.add_argument(
        "--captures",
        type=Path,
        nargs=2,
        action="append",
        default=[],
        metavar="FILE",
        help="two labelled captures for the ablation, each scored by a model of the other; repeatable",
    )
    parser.add_argument("--ablation-seeds", type=int, metavar="N", help="(default: --seeds; 0 skips it)")


def _measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    return {"seeds": comparison.measure_study(runner)} | ablation.measure_study(args, runner)


STUDY = Study(
    "detection",
    "Detection at a set false-alarm rate",
    _measure_study,
    build_tables,
    create_plots,
    add_arguments=_add_arguments,
    kdd_splits=("train", "test", "test-21"),
)
