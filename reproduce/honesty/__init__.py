"""Generalisation study: held-out estimates against test rates on the same file, later rows and other captures."""

from reproduce.harness.study import Study
from reproduce.honesty.measure import measure_study
from reproduce.honesty.tables import build_tables

STUDY = Study(
    "honesty",
    "Held-out estimates against test traffic",
    measure_study,
    build_tables,
    files_help="labelled flow files, besides KDDTrain+",
    kdd_splits=("train",),
)
