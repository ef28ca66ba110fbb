"""Analyse the gradients of the adaptive loss, and optionally of a custom loss."""

import argparse

from reproduce.gradients.measure import measure_study
from reproduce.gradients.plots import draw_plots
from reproduce.gradients.tables import build_tables
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.study import Study
from reproduce.harness.task import Task


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--loss", metavar="FILE.py:NAME", help="a custom loss to analyse too; executes the file")
    PaperSettings.add_arguments(parser)
    Task.add_arguments(parser)


STUDY = Study(
    "gradients",
    "The adaptive loss's gradients",
    measure_study,
    build_tables,
    draw_plots,
    add_arguments=_add_arguments,
    kdd_splits=(),
)
