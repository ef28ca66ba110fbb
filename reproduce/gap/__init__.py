"""Explain the gap to the paper's Table 1 by teacher quality and by model selection. No default is chosen from it."""

from functools import partial

from reproduce.gap.measure import DEFAULT_SETTINGS, SEED_COUNT, measure_study
from reproduce.gap.plots import draw_plots
from reproduce.gap.tables import build_csv_files, build_tables
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.study import Study

STUDY = Study(
    "gap",
    "The gap to the paper: better teachers, and selection on the test set",
    measure_study,
    build_tables,
    draw_plots,
    build_csv_files,
    add_arguments=partial(PaperSettings.add_arguments, defaults=DEFAULT_SETTINGS),
    default_seed_count=SEED_COUNT,
)
