"""Losses, each beside its gradient. Read in this order: hard, soft, weight, adaptive, gradient_ratio."""

from nkd.losses.adaptive import AdaptiveLoss, AdaptiveResult, table1_losses
from nkd.losses.check import check_loss
from nkd.losses.gradient_ratio import GradientRatioLoss
from nkd.losses.hard import balanced_weights, cross_entropy, focal_loss
from nkd.losses.hint import HintLoss
from nkd.losses.matching import ScoreMatching
from nkd.losses.result import Loss, LossResult, RowLoss
from nkd.losses.soft import SoftLoss, soft_target_loss
from nkd.losses.stop import stop_gradient
from nkd.losses.weight import DistanceWeight, StepDistanceWeight, distance

__all__ = [
    "AdaptiveLoss",
    "AdaptiveResult",
    "DistanceWeight",
    "GradientRatioLoss",
    "HintLoss",
    "Loss",
    "LossResult",
    "RowLoss",
    "ScoreMatching",
    "SoftLoss",
    "StepDistanceWeight",
    "balanced_weights",
    "check_loss",
    "cross_entropy",
    "distance",
    "focal_loss",
    "soft_target_loss",
    "stop_gradient",
    "table1_losses",
]
