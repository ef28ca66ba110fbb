"""The training pipeline, from a table to a model. `train_model` runs its stages in order."""

from nkd.model import Settings
from nkd.nn.training_loop import Epoch, Schedule, Step, fit
from nkd.teachers import NetworkTeacher
from nkd.training.calibration import Calibration, calibrate
from nkd.training.distil import distil, fit_student_network, prepare_transfer_set, train_student
from nkd.training.input_selection import LearntInputs, MinMaxInputs
from nkd.training.pipeline import build_model, prepare_dataset, train_model, train_teacher
from nkd.training.recipes import PAPER, RECIPES, ROBUST, Balanced, Recipe, resolve_recipe
from nkd.training.transfer import Transfer, TransferSet, build_transfer_set

__all__ = [
    "PAPER",
    "RECIPES",
    "ROBUST",
    "Balanced",
    "Calibration",
    "Epoch",
    "LearntInputs",
    "MinMaxInputs",
    "NetworkTeacher",
    "Recipe",
    "Schedule",
    "Settings",
    "Step",
    "Transfer",
    "TransferSet",
    "build_model",
    "build_transfer_set",
    "calibrate",
    "distil",
    "fit",
    "fit_student_network",
    "prepare_dataset",
    "prepare_transfer_set",
    "resolve_recipe",
    "train_model",
    "train_student",
    "train_teacher",
]
