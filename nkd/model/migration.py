"""Convert between format versions: migrate a version 1 file, and write version 2 where it suffices."""

import re
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.model.encoder import Encoder
from nkd.model.out_of_distribution import compute_ood_radius
from nkd.model.profile import TrainingProfile
from nkd.model.prototypes import MAX_PROTOTYPES, SCORE_QUANTILE_COUNT, Prototypes
from nkd.model.settings import Settings
from nkd.table import Columns, Text

# Version 1 stored the `repr` of the teacher and of the loss. These are the built-in recipes' defaults.
_TEACHERS = {
    "robust": "BoostedTeacher(attacks=Boosting(trees=200, depth=7, rate=0.1, column_share=0.3, rows=20000, l2=1.0), "
    "oddness=Boosting(trees=60, depth=7, rate=0.2, column_share=0.4, rows=20000, l2=1.0), "
    "novelty=0.5, balance_names=True)",
    "paper": "NetworkTeacher(hidden=(1024, 512, 256, 128, 64, 32, 16), schedule=Schedule(epochs=40, batch_size=512, "
    "rate=0.001, decay=False, patience=4, dropout=0.0, weight_decay=0.0))",
}
_LOSSES = {
    "robust": "ScoreMatching(width=4.0)",
    "paper": "AdaptiveLoss(temperature=4.0, gamma=2.0, class_weights=None, through_weight=False, "
    "weight=DistanceWeight(beta=None), soften_distance=True)",
}
_EPOCHS = {"robust": 30, "paper": 20}
_FALSE_ALARM_RATES = {"robust": 0.01, "paper": None}
_HIDDEN = [32, 16]
_RADIUS_SAMPLE_SIZE = 2048
_VERSION_3_SETTINGS = ("fields", "host_features", "incidents_per_day")


def lower_version(metadata: dict[str, Any], has_host_features: bool) -> dict[str, Any]:
    """Return version 3 `metadata` as version 2, unless the model has host features or sets a newer setting."""
    settings = metadata["settings"]
    if has_host_features or any(settings[name] != Settings._field_defaults[name] for name in _VERSION_3_SETTINGS):
        return metadata
    old_settings = {name: value for name, value in settings.items() if name not in _VERSION_3_SETTINGS}
    return metadata | {"version": 2, "settings": old_settings}


def migrate_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Convert version 1 `metadata` to version 2. Version 1 stored no date, held-out results or prototypes."""
    old_settings = metadata["settings"]
    name = old_settings.get("recipe", "robust")
    input_columns = [*metadata["numbers"], *(category_map["name"] for category_map in metadata["texts"])]
    verdicts = old_settings.get("labels", metadata["classes"])
    rate = old_settings.get("false_alarm_rate")
    return metadata | {
        "columns": {"given": old_settings.get("features", input_columns), "left_out": old_settings.get("left_out", {})},
        "labels": {
            "column": old_settings.get("label"),
            "verdicts": verdicts,
            "normal": [old_settings.get("normal", verdicts[0])],
            "attack_values": old_settings.get("attack_names", []),
            "ignored": [],
            "attacks": old_settings.get("attack_names", []),
        },
        "settings": _infer_settings(metadata, name),
        "recipe": {
            "name": name,
            "teacher": _create_name_only_spec(old_settings.get("teacher", "not recorded")),
            "inputs": _create_name_only_spec("not recorded"),
            "transfer": None if name == "paper" else _create_name_only_spec("not recorded"),
            "loss": _create_name_only_spec(_get_effective_loss(old_settings)),
            "schedule": _create_name_only_spec(old_settings.get("schedule", "not recorded")),
            "guarded": False,
        },
        "threshold": rate
        and {"false_alarm_rate": rate, "rows": old_settings["threshold_rows"], "method": "not recorded"},
        "rows": old_settings.get("rows"),
        "held_out": None,
        "typical": None,
        "date": None,
        "corrections": None,
        "updates": [],
    }


def synthesise_prototypes(encoder: Encoder, profile: TrainingProfile) -> Prototypes:
    """Return prototypes sampled from the histograms in `profile`. They have no labels, so all count as normal."""
    rng = np.random.default_rng(0)
    columns = _sample_rows(encoder, profile, np.ones(MAX_PROTOTYPES), rng)
    sample = _sample_rows(encoder, profile, rng.random(_RADIUS_SAMPLE_SIZE), rng)
    return Prototypes(
        columns=columns,
        classes=np.zeros(MAX_PROTOTYPES, np.intp),
        types=("normal",) * MAX_PROTOTYPES,
        cluster_sizes=np.ones(MAX_PROTOTYPES, np.intp),
        score_offsets=np.zeros((MAX_PROTOTYPES, SCORE_QUANTILE_COUNT), np.float32),
        ood_radius=compute_ood_radius(columns, sample),
        is_synthetic=True,
    )


def _sample_rows(encoder: Encoder, profile: TrainingProfile, positions: Array, rng: np.random.Generator) -> Columns:
    """Return a row for each of `positions`, with its columns sampled independently from the histograms in `profile`.

    A number lies at its row's position in its bin, from 0 for the lower bound to 1 for the upper one.
    """
    size = len(positions)

    def sample_bins(fractions: Array) -> Array:
        return rng.choice(len(fractions), size, p=fractions.astype(np.float64) / fractions.sum(dtype=np.float64))

    columns: dict[str, Any] = {}
    for name, (minimum, maximum), edges, fractions in zip(
        encoder.numeric_columns, profile.ranges, profile.edges, profile.numeric_histograms, strict=True
    ):
        bounds, bins = np.array([minimum, *edges, maximum, np.nan]), sample_bins(fractions)
        columns[name] = ((1 - positions) * bounds[bins] + positions * bounds[bins + 1]).astype(np.float32)
    for category_map, fractions in zip(profile.seen_categories, profile.category_histograms, strict=True):
        columns[category_map.name] = Text(sample_bins(fractions) - 1, category_map.values)
    return columns


def _infer_settings(metadata: dict[str, Any], recipe_name: str) -> dict[str, Any]:
    """Infer the user's settings from the differences between `metadata` and the defaults of `recipe_name`."""
    old_settings = metadata["settings"]
    settings = {
        "recipe": recipe_name if recipe_name in _EPOCHS else _create_name_only_spec(recipe_name),
        "seed": old_settings.get("seed", 0),
        "multiclass": len(metadata["classes"]) > 2,
        "drop": [column for column, reason in old_settings.get("left_out", {}).items() if reason == "as asked"],
    }
    normal = old_settings.get("normal", old_settings.get("labels", ["normal"])[0])
    if str(normal).lower().rstrip(".") not in ("normal", "benign", "0", "0.0", "false"):
        settings["normal"] = normal
    if metadata["sizes"][1:-1] != _HIDDEN:
        settings["hidden"] = metadata["sizes"][1:-1]
    if old_settings.get("false_alarm_rate") != _FALSE_ALARM_RATES.get(recipe_name):
        settings["false_alarm_rate"] = old_settings.get("false_alarm_rate")
    epochs = re.search(r"epochs=(\d+)", old_settings.get("schedule", ""))
    if epochs and int(epochs[1]) != _EPOCHS.get(recipe_name):
        settings["epochs"] = int(epochs[1])
    if old_settings.get("teacher") not in (None, _TEACHERS.get(recipe_name)):
        settings["teacher"] = _create_name_only_spec(old_settings["teacher"])
    if old_settings.get("loss") not in (None, _LOSSES.get(recipe_name)):
        settings["loss"] = _create_name_only_spec(_get_effective_loss(old_settings))
    return settings


def _get_effective_loss(old_settings: dict[str, Any]) -> str:
    """Return the loss's `repr`, corrected for the balanced class weights that version 1 applied but did not record."""
    return str(old_settings.get("loss", "not recorded")).replace("class_weights=None", "class_weights=balanced")


def _create_name_only_spec(name: str) -> dict[str, Any]:
    """Return the JSON of a `ComponentSpec` that has only a `name`, so it can be displayed but not rebuilt."""
    return {"kind": name, "fields": None}
