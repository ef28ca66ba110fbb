"""Compare the student with its teacher at true false-alarm rates, on a random split of a large data set."""

from pathlib import Path
from typing import Any

import numpy as np

from nkd.preprocessing import drop_unlabelled_rows
from nkd.table import take_rows, to_columns
from nkd.teachers import Scorer
from nkd.training import Settings, distil, prepare_dataset, resolve_recipe, train_teacher
from nkd.training.held_out import create_teacher_scorer
from nkd.training.metrics import compute_metrics
from nkd.training.threshold import find_threshold
from reproduce.harness.data import KddSource
from reproduce.harness.files import read_labelled_file
from reproduce.harness.recipes import get_robust_recipe
from reproduce.unlabelled.splits import CONTAMINATION_FRACTIONS, split_shuffled

TRUE_RATES = (0.01, 0.001)
MIN_FILE_ROWS = 80_000  # a smaller file has too few test rows for the lower rate
KDD_TRAINING_FRACTION, FILE_TRAINING_ROWS = 100_000 / 125_973, 60_000


def measure_ranking(source: KddSource, path: Path | None, seed: int) -> dict[str, Any] | None:
    """Return the results by contamination fraction and model, or None if the file at `path` is too small.

    With no `path`, the data set is the training file of `source`.
    """
    if path:
        columns, encoded_labels = drop_unlabelled_rows(*read_labelled_file(path))
        is_attack, training_count = encoded_labels.is_attack, FILE_TRAINING_ROWS
        if len(is_attack) < MIN_FILE_ROWS:
            return None
    else:
        training = source.load_split("train")
        columns, is_attack = to_columns(training.features), training.is_attack
        training_count = round(KDD_TRAINING_FRACTION * len(is_attack))
    traffic = split_shuffled(columns, is_attack, training_count, np.random.default_rng(seed))
    settings = Settings(get_robust_recipe(source.is_generated), seed)
    recipe = resolve_recipe(settings, has_attacks=False)

    results: dict[str, Any] = {}
    for fraction in (0, *CONTAMINATION_FRACTIONS):
        rows = traffic.add_contamination(traffic.normal, fraction)
        dataset = prepare_dataset(take_rows(columns, rows), None, settings)
        teacher = train_teacher(dataset, recipe, seed)
        student = distil(dataset, teacher, recipe, seed)
        scorers: dict[str, Scorer] = {"student": student.score_rows, "its teacher": create_teacher_scorer(teacher)}
        by_model = results.setdefault(f"{fraction:.1%}", {})
        for name, scorer in scorers.items():
            scores, is_test_attack = scorer(traffic.test_columns), traffic.is_test_attack
            by_model[name] = {
                f"{rate:.1%}": compute_metrics(is_test_attack, scores - find_threshold(scores[~is_test_attack], rate))
                for rate in TRUE_RATES
            }
    return results
