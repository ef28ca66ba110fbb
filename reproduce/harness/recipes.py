"""Select the full recipes for real data, or reduced ones for a quick run on generated traffic."""

from dataclasses import replace

from nkd.teachers import BoostedTeacher, Boosting, NetworkTeacher, NoveltyTeacher
from nkd.training import PAPER, ROBUST, LearntInputs, Recipe, Schedule, Transfer
from nkd.updating import FineTuneConfig

QUICK_ROBUST = replace(
    ROBUST,
    teacher=BoostedTeacher(Boosting(trees=15, depth=4, learning_rate=0.5), NoveltyTeacher(groups=8)),
    inputs=LearntInputs(rows=24, values=16),
    transfer=Transfer(swapped=1, least_rows=3000),
    schedule=Schedule(epochs=6, batch_size=128, learning_rate=0.01, decay=True),
)
QUICK_PAPER = PAPER.changed(teacher=NetworkTeacher((64, 32)).with_max_epochs(5), epochs=5)
QUICK_FINE_TUNE_CONFIG = FineTuneConfig(
    schedule=replace(FineTuneConfig().schedule, batch_size=128, learning_rate=0.04),
    transfer_row_count=3000,
    anomaly_count=600,
)


def get_robust_recipe(is_generated: bool) -> Recipe:
    return QUICK_ROBUST if is_generated else ROBUST


def get_paper_recipe(is_generated: bool) -> Recipe:
    return QUICK_PAPER if is_generated else PAPER


def get_fine_tune_config(is_generated: bool) -> FineTuneConfig:
    return QUICK_FINE_TUNE_CONFIG if is_generated else FineTuneConfig()
