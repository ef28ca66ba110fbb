"""Reproduce the paper's Table 1: for each seed, one teacher and several students for each of five methods."""

import argparse

from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.study import Study
from reproduce.harness.task import Task
from reproduce.table1.measure import SAMPLE_STUDENT_COUNT, STUDENT_COUNT, TEACHER_COUNT, measure_study
from reproduce.table1.plots import draw_plots
from reproduce.table1.tables import build_csv_files, build_tables


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = f"students per method and teacher (default: {STUDENT_COUNT}; sample: {SAMPLE_STUDENT_COUNT})"
    parser.add_argument("--students", type=int, metavar="N", help=help_text)
    PaperSettings.add_arguments(parser)
    Task.add_arguments(parser)


STUDY = Study(
    "table1",
    "Table 1: a teacher and five methods",
    measure_study,
    build_tables,
    draw_plots,
    build_csv_files,
    add_arguments=_add_arguments,
    kdd_splits=(),
    default_seed_count=TEACHER_COUNT,
)
