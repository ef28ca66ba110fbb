"""Evaluate the adaptive loss across conditions: binary or multiclass, common or rare attacks, many or few labels."""

from reproduce.conditions.measure import measure_study
from reproduce.conditions.report import build_tables, draw_plots
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.study import Study

STUDY = Study(
    "conditions",
    "Where the adaptive loss helps",
    measure_study,
    build_tables,
    draw_plots,
    add_arguments=PaperSettings.add_arguments,
    files_help="labelled files to evaluate in addition to NSL-KDD",
)
