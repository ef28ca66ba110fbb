"""LightGBM and random forest baselines, trained on the same rows as nkd."""

import sys
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd.model import CategoryMap
from nkd.model.encoder import MAX_MAGNITUDE
from nkd.preprocessing import DataSubset
from nkd.schema import select_columns
from nkd.table import Columns, Text, to_float32
from nkd.teachers import Scorer, Teacher
from nkd.teachers.external import probabilities_to_logits

BASELINE_MODULES = {"LightGBM": "lightgbm", "random forest": "sklearn"}


class TreeBaseline(NamedTuple):
    """A fitted tree ensemble, exposed both as a scorer and as a teacher."""

    score: Scorer
    teacher: Teacher
    node_count: int


def find_installed(modules: dict[str, str]) -> list[str]:
    """Return the keys of `modules` whose module is installed, and report the others on standard error."""
    installed_names = [name for name, module in modules.items() if find_spec(module)]
    for name in modules:
        if name not in installed_names:
            print(f"{name} is not installed, so it is skipped; see the extras in pyproject.toml", file=sys.stderr)
    return installed_names


def fit_tree_baseline(name: str, training: DataSubset, seed: int, weights: Array | None = None) -> TreeBaseline:
    """Fit the baseline `name` on `training`, with the library's defaults and optional sample `weights`.

    Categorical columns are passed to LightGBM as codes, and to the random forest one-hot encoded.
    """
    columns, labels = training
    category_maps = {
        column_name: CategoryMap.from_most_frequent(column_name, column)
        for column_name, column in columns.items()
        if isinstance(column, Text)
    }
    numeric_columns = [column_name for column_name in columns if column_name not in category_maps]

    def encode_features(table: Columns) -> Array:
        table = select_columns(table, list(columns))
        blocks = [
            to_float32(np.asarray(table[column_name])).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
            for column_name in numeric_columns
        ]
        for column_name, category_map in category_maps.items():
            codes = category_map.encode_column(table[column_name])
            blocks.append(codes if name == "LightGBM" else codes[:, None] == 1 + np.arange(len(category_map.values)))
        return np.column_stack(blocks).astype(np.float32)

    if name == "LightGBM":
        from lightgbm import LGBMClassifier

        categorical_indices = list(range(len(numeric_columns), len(columns)))
        model = LGBMClassifier(random_state=seed, verbose=-1, n_jobs=1)
        model.fit(encode_features(columns), labels, weights, categorical_feature=categorical_indices)
        node_count = sum(2 * tree["num_leaves"] - 1 for tree in model.booster_.dump_model()["tree_info"])
    else:
        from sklearn.ensemble import RandomForestClassifier

        model = RandomForestClassifier(random_state=seed).fit(encode_features(columns), labels, weights)
        node_count = sum(tree.tree_.node_count for tree in model.estimators_)

    def score_rows(table: Columns) -> Array:
        if name == "LightGBM":
            return np.asarray(model.predict(encode_features(table), raw_score=True))
        return np.asarray(model.predict_proba(encode_features(table))[:, 1])

    def compute_logits(table: Columns) -> Logits:
        return probabilities_to_logits(model.predict_proba(encode_features(table)))

    return TreeBaseline(score_rows, compute_logits, int(node_count))
