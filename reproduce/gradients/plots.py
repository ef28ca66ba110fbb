"""Plot the results of the gradient study."""

from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.report.plots import create_figure
from reproduce.gradients.measure import (
    ALPHA_RULES,
    CORRECTED,
    CUSTOM_LOSS,
    FIXED_ALPHA,
    FIXED_BETA,
    GAMMAS,
    STEP_ALPHA,
    TEMPERATURES,
)
from reproduce.gradients.plane import draw_gradient_planes, plot_loss_planes
from reproduce.gradients.recorder import EASY_PROBABILITY
from reproduce.gradients.tables import (
    GROUPINGS,
    get_alpha_percentile,
    get_contribution_runs,
    get_contributions,
    get_hard_percents,
    get_layer_series,
    get_series,
)
from reproduce.harness.stats import HEADLINE_METRICS, get_headline_headings
from reproduce.harness.study import Results
from reproduce.harness.styles import BLACK, GREY, format_tick_label, get_extra_colour, get_method_colour

PROPOSED_COLOUR, VARIANT_COLOUR = get_method_colour("proposed"), get_extra_colour(0)
BAR_WIDTH = 0.4  # relative to a distance of 1 between pairs of bars


def draw_plots(results: Results) -> dict[str, Any]:
    """Return the figures for `results`, by name."""
    figures = {
        "plane": plot_loss_planes(results),
        "training": _plot_training(results),
        "rows": _plot_contributions(results),
        "through-weight": _plot_through_weight(results),
        "balance": _plot_term_balance(results),
    }
    if "own_plane" in results:
        figures["own"] = _plot_custom_loss(results)
    return figures


def _draw_band(panel: Any, values: Array, x: Any = None, **style: Any) -> None:
    """Draw the mean over seeds of `values`, shape (seed_count, len(x)), and shade the range. `x` defaults to epochs."""
    if x is None:
        x = 1 + np.arange(values.shape[1])
        panel.set_xlabel("epoch")
        panel.xaxis.get_major_locator().set_params(integer=True)
    (line,) = panel.plot(x, values.mean(axis=0), **style)
    panel.fill_between(x, values.min(axis=0), values.max(axis=0), color=line.get_color(), alpha=0.15, linewidth=0)


def _plot_training(results: Results) -> Any:
    """Plot α, the hard term's fraction, and each layer's soft and hard gradient norms and cosine, by epoch."""
    figure, axes = create_figure(3, 2, (5.2, 3.1))
    dynamic_beta_panel, fixed_beta_panel, mean_alpha_panel, hard_panel, norm_panel, cosine_panel = axes
    _draw_weight_rules(mean_alpha_panel, hard_panel, results)
    _draw_alpha_bands(dynamic_beta_panel, results, "proposed", PROPOSED_COLOUR, title="proposed: β = 1 / median(D)")
    _draw_alpha_bands(fixed_beta_panel, results, FIXED_BETA, VARIANT_COLOUR, title=FIXED_BETA)
    fixed_beta_panel.legend(loc="upper right", fontsize=9, ncols=2)
    _draw_layer_norms(
        norm_panel, {"soft": get_layer_series(results, "soft"), "hard": get_layer_series(results, "hard")}
    )
    _draw_layer_cosines(cosine_panel, get_layer_series(results, "cosine"), title="cosine between soft and hard")
    return figure


def _draw_weight_rules(mean_alpha_panel: Any, hard_panel: Any, results: Results) -> None:
    """Draw the mean α and the hard term's percentage of the gradient by epoch, for each rule that sets α."""
    for run, colour, dashes in (
        ("proposed", PROPOSED_COLOUR, "-"),
        (STEP_ALPHA, get_method_colour("student"), "--"),
        (CORRECTED, get_method_colour("kd"), "-."),
        (FIXED_ALPHA, GREY, ":"),
    ):
        for panel, key in ((mean_alpha_panel, "mean_alpha"), (hard_panel, "hard_share")):
            _draw_band(panel, get_series(results, key, run), color=colour, linestyle=dashes, label=run)
    mean_alpha_panel.set(title="mean α under each rule", ylabel="α", ylim=(0, 1.02))
    mean_alpha_panel.legend(loc="upper right", fontsize=9, ncols=2)
    hard_panel.set(title="hard term under each rule", ylabel="% of the gradient")


def _plot_custom_loss(results: Results) -> Any:
    """Plot the custom loss's gradient plane, and its layer gradients relative to the proposed loss's."""
    figure, (plane_panel, norm_panel, cosine_panel) = create_figure(1, 3, (4.5, 3.6))
    draw_gradient_planes(figure, [plane_panel], [np.array(results["own_plane"])])
    plane_panel.set(title=f"{CUSTOM_LOSS}, halfway through training")
    norms = {
        CUSTOM_LOSS: get_layer_series(results, "size", CUSTOM_LOSS),
        "proposed": get_layer_series(results, "others_size", CUSTOM_LOSS),
    }
    _draw_layer_norms(norm_panel, norms)
    _draw_layer_cosines(
        cosine_panel, get_layer_series(results, "likeness", CUSTOM_LOSS), title="cosine to the proposed loss's gradient"
    )
    return figure


def _get_layer_colour(layer: int) -> str:
    return get_extra_colour(1 + layer)  # index 0 is the variant's colour


def _draw_layer_norms(panel: Any, norms_by_gradient: dict[str, Array]) -> None:
    """Draw two gradients' norms, each (layer_count, seed_count, epoch_count): colour by layer, dash by gradient."""
    for dashes, (name, layers) in zip(("-", "--"), norms_by_gradient.items(), strict=True):
        for layer, norms in enumerate(layers):
            _draw_band(
                panel, norms, color=_get_layer_colour(layer), linestyle=dashes, label=f"{name}, layer {layer + 1}"
            )
    panel.set(title="size of each layer's gradient", ylabel="norm", yscale="log")
    panel.set_ylim(bottom=panel.get_ylim()[0] / 10)  # leave space for the legend
    panel.legend(loc="lower left", fontsize=8, ncols=2)


def _draw_layer_cosines(panel: Any, layers: Array, title: str) -> None:
    for layer, cosines in enumerate(layers):
        _draw_band(panel, cosines, color=_get_layer_colour(layer), label=f"layer {layer + 1}")
    panel.set(title=title, ylabel="cosine", ylim=(-1, 1))
    panel.legend(loc="lower right", fontsize=9, ncols=3)


def _draw_alpha_bands(panel: Any, results: Results, run: str, colour: str, title: str) -> None:
    """Draw the percentiles of α over the rows in each epoch of `run`."""

    def compute_seed_mean(percentile: int) -> Any:
        return get_alpha_percentile(results, percentile, run).mean(axis=0)

    medians = get_alpha_percentile(results, 50, run)
    epochs = 1 + np.arange(medians.shape[1])
    panel.fill_between(
        epochs, compute_seed_mean(5), compute_seed_mean(95), color=colour, alpha=0.15, label="5% to 95% of rows"
    )
    panel.fill_between(
        epochs, compute_seed_mean(25), compute_seed_mean(75), color=colour, alpha=0.3, label="25% to 75%"
    )
    _draw_band(panel, medians, color=colour, label="median")
    panel.axhline(1 - 1 / np.e, color=BLACK, linestyle=":", label="1 − 1/e")
    panel.set(title=title, ylabel="α", ylim=(0, 1.02))


def _plot_contributions(results: Results) -> Any:
    """Plot each group's percentage of the rows and of the gradient."""
    runs = get_contribution_runs(results)
    widths = [len(get_contributions(results, "group").groups), 2, 2.4]
    size = (1.2 * sum(widths) / len(widths), 3.5)
    figure, axes = create_figure(len(runs), len(GROUPINGS), size, sharey=True, width_ratios=widths)
    titles = ("by kind of traffic", f"easy: student's p > {EASY_PROBABILITY}", "by the teacher's verdict")
    for panels, run, colour in zip(axes.reshape(len(runs), -1), runs, (PROPOSED_COLOUR, VARIANT_COLOUR), strict=False):
        for panel, grouping, title in zip(panels, GROUPINGS, titles, strict=True):
            contributions = get_contributions(results, grouping, run)
            positions = np.arange(len(contributions.groups))
            _draw_percent_bars(
                panel, positions - BAR_WIDTH / 2, contributions.row_percent, color="#bbbbbb", label="rows"
            )
            _draw_percent_bars(
                panel, positions + BAR_WIDTH / 2, contributions.gradient_percent, color=colour, label=f"gradient: {run}"
            )
            names = [format_tick_label(group) for group in contributions.groups]
            panel.set(xticks=positions, xticklabels=names, title=title, ylim=(0, 108))
        panels[0].set(ylabel="% in the last epoch (mean ± s.d.)")
        panels[0].legend()
    return figure


def _draw_percent_bars(panel: Any, positions: Array, percents: Array, **style: Any) -> None:
    bars = panel.bar(positions, percents.mean(axis=0), BAR_WIDTH, yerr=percents.std(axis=0), **style)
    panel.bar_label(bars, fmt="%.1f", fontsize=8)


def _plot_through_weight(results: Results) -> Any:
    """Compare training with α constant and with the gradient through α. Each has one colour in all panels."""
    figure, (angle_panel, ratio_panel, distance_panel, *rate_panels) = create_figure(2, 3, (3.8, 3.2))
    runs = {
        "proposed": (PROPOSED_COLOUR, "trained with α held"),
        "through_weight": (VARIANT_COLOUR, "trained through α"),
    }
    for run, (colour, label) in runs.items():
        _draw_band(angle_panel, get_series(results, "angle", run), color=colour, label=label)
        _draw_band(ratio_panel, get_series(results, "extra", run), color=colour)
    angle_panel.set(title="angle between the two gradients", ylabel="degrees", ylim=(0, None))
    angle_panel.legend()
    ratio_panel.set(title="through-α term ÷ the rest", ylabel="ratio of norms", ylim=(0, None))
    _draw_shrinking_distance(distance_panel, results)
    for panel, key, heading in zip(
        rate_panels, HEADLINE_METRICS, get_headline_headings(results["multiclass"]), strict=True
    ):
        panel.plot([get_series(results, key, run) for run in runs], color=GREY, linewidth=0.8)
        for index, (run, (colour, _)) in enumerate(runs.items()):
            rates = get_series(results, key, run)
            panel.plot(np.full(len(rates), index), rates, "o", color=colour)
        panel.set(xticks=[0, 1], xticklabels=["α held", "through α"], xlim=(-0.4, 1.4), title=f"{heading}, %, by seed")
    return figure


def _draw_shrinking_distance(panel: Any, results: Results) -> None:
    """Draw the norms of the gradient's two terms as the student's logits approach the teacher's."""
    measurements = np.array([seed["shrink"] for seed in results["seeds"]])
    distances, constant_alpha_norms, through_alpha_norms = np.moveaxis(
        measurements, -1, 0
    )  # each has shape (seed_count, factor_count)
    distance = distances.mean(axis=0)
    _draw_band(panel, constant_alpha_norms, distance, color=PROPOSED_COLOUR, label="soft + hard", marker=".")
    _draw_band(
        panel,
        through_alpha_norms,
        distance,
        color=PROPOSED_COLOUR,
        label="the through-α term",
        marker=".",
        linestyle="--",
    )
    panel.set(title="moving the student to the teacher", xlabel="median distance", ylabel="norm for the logits")
    panel.set(xscale="log", yscale="log")
    panel.invert_xaxis()
    panel.legend()


def _plot_term_balance(results: Results) -> Any:
    """Plot the hard term's percentage of the gradient by temperature, gamma and α rule."""
    figure, axes = create_figure(1, 2, (5, 3.6))
    for panel, rule in zip(axes, ALPHA_RULES, strict=True):
        for index, gamma in enumerate(GAMMAS):
            style = {"color": get_extra_colour(index), "marker": "o", "label": f"γ = {gamma}"}
            _draw_band(panel, get_hard_percents(results, rule, gamma), TEMPERATURES, **style)
        panel.set(xscale="log", xlabel="temperature", ylabel="hard term, % of the gradient", ylim=(0, None))
        panel.set_xticks(TEMPERATURES, TEMPERATURES)
        panel.set_xticks([], minor=True)
        panel.set(title=f"after training with a {rule} α")
    axes[-1].legend()
    return figure
