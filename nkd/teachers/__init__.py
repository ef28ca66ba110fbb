"""Teachers and their trainers. A teacher is any function from raw columns to finite logits."""

from nkd.teachers.boosted import BoostedTeacher
from nkd.teachers.external import ExternalClassifierTeacher, get_training_columns
from nkd.teachers.network import NetworkTeacher, TrainedNetwork
from nkd.teachers.novelty import NoveltyTeacher
from nkd.teachers.teacher import (
    ProgressCallback,
    Scorer,
    Teacher,
    TeacherTrainer,
    compute_logits_in_blocks,
    ignore_progress,
)
from nkd.teachers.trees import Boosting

__all__ = [
    "BoostedTeacher",
    "Boosting",
    "ExternalClassifierTeacher",
    "NetworkTeacher",
    "NoveltyTeacher",
    "ProgressCallback",
    "Scorer",
    "Teacher",
    "TeacherTrainer",
    "TrainedNetwork",
    "compute_logits_in_blocks",
    "get_training_columns",
    "ignore_progress",
]
