"""Serialise recipes, losses and teachers as `ComponentSpec`s for the model file, and rebuild nkd's own classes."""

from dataclasses import fields
from typing import Any

import numpy as np

from nkd.losses import AdaptiveLoss, DistanceWeight, ScoreMatching
from nkd.model import ComponentSpec, Settings
from nkd.nn.training_loop import Schedule
from nkd.preprocessing import Holdout
from nkd.teachers import BoostedTeacher, Boosting, ExternalClassifierTeacher, NetworkTeacher, NoveltyTeacher
from nkd.training.input_selection import LearntInputs, MinMaxInputs
from nkd.training.recipes import Balanced, Recipe
from nkd.training.transfer import Transfer

_COMPONENT_CLASSES: dict[str, Any] = {
    component_class.__name__: component_class
    for component_class in (
        AdaptiveLoss,
        Balanced,
        BoostedTeacher,
        Boosting,
        DistanceWeight,
        Holdout,
        LearntInputs,
        MinMaxInputs,
        NetworkTeacher,
        NoveltyTeacher,
        Recipe,
        Schedule,
        ScoreMatching,
        Transfer,
    )
}


def to_spec(value: Any) -> Any:
    """Convert `value` to built-in scalars, tuples and `ComponentSpec`s. A custom object keeps only its name."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str | ComponentSpec):
        return value
    if isinstance(value, ExternalClassifierTeacher):
        return to_spec(value.classifier)
    if type(value) in _COMPONENT_CLASSES.values():
        return ComponentSpec(
            type(value).__name__, {field.name: to_spec(getattr(value, field.name)) for field in fields(value)}
        )
    if isinstance(value, list | tuple | set | range) or hasattr(value, "tolist"):
        return tuple(to_spec(item) for item in value)
    return ComponentSpec(getattr(value, "__name__", type(value).__name__))


def settings_to_specs(settings: Settings) -> Settings:
    """Return `settings` with `to_spec` applied to every field but `fields`, which is copied."""
    return Settings(*(to_spec(value) for value in settings))._replace(fields=dict(settings.fields or {}) or None)


def from_spec(value: Any) -> Any:
    """Invert `to_spec`. A component with custom code stays a `ComponentSpec`, which `resolve_recipe` rejects."""
    if not isinstance(value, ComponentSpec) or value.fields is None or value.kind not in _COMPONENT_CLASSES:
        return value
    arguments = {name: from_spec(item) for name, item in value.fields.items()}
    if any(isinstance(item, ComponentSpec) for item in arguments.values()):
        return value
    try:
        return _COMPONENT_CLASSES[value.kind](**arguments)
    except (TypeError, ValueError):  # unknown fields must not stop the model from loading and scoring
        return value
