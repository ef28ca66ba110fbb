"""A trained model: its encoder, inference, metadata and file format. This package needs only NumPy."""

from nkd.model.activation_statistics import ActivationStatistics
from nkd.model.encoder import CategoryMap, Encoder, Ramps
from nkd.model.file import BUNDLED_MODEL_PATH, load_model, save_model
from nkd.model.metadata import (
    ColumnRoles,
    DetectionMetrics,
    HeldOutResults,
    LabelNames,
    OperatingPoint,
    RecipeRecord,
    Threshold,
    Timeouts,
)
from nkd.model.model import Model
from nkd.model.profile import TrainingProfile
from nkd.model.prototypes import Prototypes
from nkd.model.settings import ComponentSpec, Settings
from nkd.model.student import Student, logits_to_classes, logits_to_scores
from nkd.model.updates import LabelledSamples, UpdateRecord

__all__ = [
    "BUNDLED_MODEL_PATH",
    "ActivationStatistics",
    "CategoryMap",
    "ColumnRoles",
    "ComponentSpec",
    "DetectionMetrics",
    "Encoder",
    "HeldOutResults",
    "LabelNames",
    "LabelledSamples",
    "Model",
    "OperatingPoint",
    "Prototypes",
    "Ramps",
    "RecipeRecord",
    "Settings",
    "Student",
    "Threshold",
    "Timeouts",
    "TrainingProfile",
    "UpdateRecord",
    "load_model",
    "logits_to_classes",
    "logits_to_scores",
    "save_model",
]
