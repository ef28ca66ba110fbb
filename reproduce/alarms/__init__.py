"""Study of feature attribution quality and of drift detection on out-of-distribution traffic."""

from reproduce.alarms.measure import measure_study
from reproduce.alarms.tables import build_tables
from reproduce.harness.study import Study

STUDY = Study(
    "alarms",
    "Reasons, and unfamiliar traffic",
    measure_study,
    build_tables,
    files_help="labelled flow files, besides NSL-KDD",
)
