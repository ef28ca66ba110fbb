"""Build the tables of the gradient study."""

from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.report import Table
from reproduce.gradients.measure import (
    ALPHA_RULES,
    CORRECTED,
    CUSTOM_LOSS,
    FIXED_ALPHA,
    FIXED_BETA,
    GAMMAS,
    SMALL_TEACHER,
    STEP_ALPHA,
    TEMPERATURES,
)
from reproduce.gradients.recorder import PERCENTILES
from reproduce.harness.evaluation import MAX_REPORTED_GROUPS
from reproduce.harness.stats import compute_paired_difference, format_mean_std, format_metrics, get_headline_headings
from reproduce.harness.study import Results

GROUPINGS = ("group", "difficulty", "teacher")


class GroupContributions(NamedTuple):
    """Each group's percentage of the rows and of the gradient, with shape (seed_count, group_count)."""

    groups: list[str]
    row_percent: Array
    gradient_percent: Array


def get_series(results: Results, key: str, run: str = "proposed") -> Array:
    """Return the statistic `key` of `run`, with shape (seed_count, epoch_count, ...)."""
    return np.array([seed["runs"][run][key] for seed in results["seeds"]])


def get_layer_series(results: Results, key: str, run: str = "proposed") -> Array:
    """Return the per-layer statistic `key` of `run`, with shape (layer_count, seed_count, epoch_count)."""
    return np.moveaxis(get_series(results, key, run), -1, 0)


def get_alpha_percentile(results: Results, percentile: int, run: str = "proposed") -> Array:
    """Return a `percentile`, one of `PERCENTILES`, of α within a batch, with shape (seed_count, epoch_count)."""
    return get_series(results, "alpha", run)[..., PERCENTILES.index(percentile)]


def get_contributions(results: Results, grouping: str, run: str = "proposed") -> GroupContributions:
    """Return the last epoch's contributions of the largest groups of `grouping`, one of `GROUPINGS`."""
    by_seed = [seed["runs"][run]["supply"][grouping] for seed in results["seeds"]]
    groups = sorted(by_seed[0], key=by_seed[0].get, reverse=True)[:MAX_REPORTED_GROUPS]
    percents = np.array([[seed.get(group, [0, 0]) for group in groups] for seed in by_seed])
    return GroupContributions(groups, row_percent=percents[..., 0], gradient_percent=percents[..., 1])


def get_contribution_runs(results: Results) -> list[str]:
    """Return the names of the runs whose gradient contributions are reported."""
    return ["proposed", CUSTOM_LOSS] if "own_plane" in results else ["proposed"]


def get_hard_percents(results: Results, rule: str, gamma: int) -> Array:
    """Return the hard term's percentage of the gradient after training, with shape (seed_count, temperature_count)."""
    balance = np.array([seed["balance"] for seed in results["seeds"]])
    return balance[..., GAMMAS.index(gamma), ALPHA_RULES.index(rule)]


def build_tables(results: Results) -> dict[str, Table]:
    """Return the tables for `results`, by title."""
    tables = {
        "Where the student is pushed away from the true label": _build_direction_table(results),
        "Through training": _build_training_table(results),
        "The two readings of α, and the corrected loss, in the last epoch": _build_readings_table(results),
        "Which rows supply the gradient in the last epoch": _build_contribution_table(results),
        f"Variants on paired seeds, on {results['tested_on']}": _build_variants_table(results),
        "The hard term's % of the gradient after training": _build_balance_table(results),
    }
    if "own_plane" in results:
        tables["Your loss through training"] = _build_custom_loss_table(results)
    return tables


def _format_first_and_last(label: str, values: Array, digits: int = 2) -> list[str]:
    """Return a table row: `label`, then the mean ± s.d. of `values` in the first and the last epoch."""
    return [label, format_mean_std(values[:, 0], digits), format_mean_std(values[:, -1], digits)]


def _format_layer_rows(label: str, layers: Array) -> list[list[str]]:
    return [_format_first_and_last(f"{label}, layer {layer}", values) for layer, values in enumerate(layers, start=1)]


def _build_direction_table(results: Results) -> Table:
    rows = []
    for run in (*get_contribution_runs(results), FIXED_ALPHA):
        for key, quantity in (("pushed_rows", "rows"), ("pushed_gradient", "the gradient")):
            rows.append(_format_first_and_last(f"{run}: % of {quantity}", get_series(results, key, run), digits=1))
    return Table(["pushed away", "first epoch", "last epoch"], rows)


def _build_training_table(results: Results) -> Table:
    rows = [
        _format_first_and_last("median distance × 1,000", 1000 * get_series(results, "median")),
        _format_first_and_last("median α", get_alpha_percentile(results, 50), digits=3),
        _format_first_and_last("mean α", get_series(results, "mean_alpha"), digits=3),
        _format_first_and_last(f"median α, {FIXED_BETA}", get_alpha_percentile(results, 50, FIXED_BETA), digits=3),
        _format_first_and_last("hard term, % of the gradient", get_series(results, "hard_share")),
        *(
            _format_first_and_last(f"hard term, %, {run}", get_series(results, "hard_share", run))
            for run in (SMALL_TEACHER, FIXED_ALPHA, FIXED_BETA)
        ),
        *_format_layer_rows("cosine of soft and hard", get_layer_series(results, "cosine")),
        _format_first_and_last("angle to the exact gradient, degrees", get_series(results, "angle")),
        _format_first_and_last("through-α term ÷ the rest", get_series(results, "extra")),
    ]
    return Table(["proposed loss", "first epoch", "last epoch"], rows)


def _build_readings_table(results: Results) -> Table:
    runs = ("proposed", STEP_ALPHA, CORRECTED)
    rows = [
        [label, *(format_mean_std(get_series(results, key, run)[:, -1], digits) for run in runs)]
        for label, key, digits in (
            ("mean α", "mean_alpha", 3),
            ("hard term, % of the gradient", "hard_share", 2),
            ("pushed away, % of rows", "pushed_rows", 1),
            ("pushed away, % of the gradient", "pushed_gradient", 1),
        )
    ]
    cosines = (get_layer_series(results, "cosine", run)[0, :, -1] for run in runs)
    rows.append(["cosine of soft and hard, layer 1", *map(format_mean_std, cosines)])
    easy_percents = ([supply["difficulty"]["easy"][1] for supply in get_series(results, "supply", run)] for run in runs)
    rows.append(["easy rows, % of the gradient", *(format_mean_std(percents, 1) for percents in easy_percents)])
    return Table(["last epoch", "α for each row", "α for each step", CORRECTED], rows)


def _build_custom_loss_table(results: Results) -> Table:
    norms, reference_norms, cosines = (
        get_layer_series(results, key, CUSTOM_LOSS) for key in ("size", "others_size", "likeness")
    )
    rows = [
        *_format_layer_rows("size ÷ proposed's", norms / reference_norms),
        *_format_layer_rows("cosine to proposed's", cosines),
    ]
    if "alpha" in results["seeds"][0]["runs"][CUSTOM_LOSS]:
        rows.append(_format_first_and_last("median α", get_alpha_percentile(results, 50, CUSTOM_LOSS), digits=3))
        rows.append(
            _format_first_and_last("hard term, % of the gradient", get_series(results, "hard_share", CUSTOM_LOSS))
        )
    return Table(["its gradient", "first epoch", "last epoch"], rows)


def _build_contribution_table(results: Results) -> Table:
    rows = []
    for run in get_contribution_runs(results):
        for grouping in GROUPINGS:
            contributions = get_contributions(results, grouping, run)
            for index, group in enumerate(contributions.groups):
                rows.append(
                    [
                        run,
                        group,
                        format_mean_std(contributions.row_percent[:, index]),
                        format_mean_std(contributions.gradient_percent[:, index]),
                    ]
                )
    return Table(["loss", "rows", "% of rows", "% of the gradient"], rows)


def _build_variants_table(results: Results) -> Table:
    seeds = results["seeds"]
    proposed = [seed["runs"]["proposed"] for seed in seeds]
    weights = seeds[0]["class_weights"]
    rows: list[list[Any]] = []
    for name in seeds[0]["runs"]:
        runs = [seed["runs"][name] for seed in seeds]
        label = f"{name} (not {min(weights):.2f} to {max(weights):.2f})" if name == "no class weights" else name
        difference = "" if name == "proposed" else compute_paired_difference(runs, proposed)
        rows.append([label, *format_metrics(runs), difference])
    headings = get_headline_headings(results["multiclass"])
    return Table(["loss", *headings, f"{headings[0]} against proposed [95%]"], rows)


def _build_balance_table(results: Results) -> Table:
    rows = []
    for rule in ALPHA_RULES:
        by_gamma = [get_hard_percents(results, rule, gamma) for gamma in GAMMAS]
        for index, temperature in enumerate(TEMPERATURES):
            values = [format_mean_std(percents[:, index]) for percents in by_gamma]
            rows.append([rule, temperature, *values])
    return Table(["α", "T", *(f"γ = {gamma}" for gamma in GAMMAS)], rows)
