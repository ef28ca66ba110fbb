"""Sensitivity analysis of the settings that the paper leaves unspecified. No default is chosen from its results."""

from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.study import Study
from reproduce.sensitivity.measure import measure_study
from reproduce.sensitivity.report import build_tables, draw_plots

STUDY = Study(
    "sensitivity",
    "Sensitivity to the settings that the paper leaves unspecified",
    measure_study,
    build_tables,
    draw_plots,
    add_arguments=PaperSettings.add_arguments,
)
