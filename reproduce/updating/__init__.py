"""Study of few-label model updates, against other incremental learning methods."""

from reproduce.harness.study import Study
from reproduce.updating.measure import measure_study
from reproduce.updating.plots import create_plots
from reproduce.updating.tables import build_tables

STUDY = Study(
    "updating",
    "Updating with a few labels",
    measure_study,
    build_tables,
    create_plots,
    files_help="labelled captures with the same columns",
)
