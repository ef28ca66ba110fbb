"""Study of unsupervised training, against other libraries' anomaly detectors."""

from reproduce.harness.study import Study
from reproduce.unlabelled.measure import measure_study
from reproduce.unlabelled.tables import build_tables

STUDY = Study(
    "unlabelled",
    "Training with no labels",
    measure_study,
    build_tables,
    files_help="labelled flow files, besides NSL-KDD",
)
