"""Evaluate and plot a loss over the plane of the teacher's and the student's log-odds for the true label.

The axes are log-odds because, as probabilities, nearly all real rows would lie in one corner.
"""

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, SymLogNorm

from nkd._utils.arrays import Array, Labels, Logits
from nkd.losses import AdaptiveLoss, DistanceWeight, Loss, LossResult, table1_losses
from nkd.losses.arguments import call_loss
from nkd.losses.result import copy_loss
from nkd.report.plots import create_figure
from reproduce.gradients.recorder import take_at_labels
from reproduce.harness.study import Results

GRID_SIZE = 120  # grid points per axis
LINEAR_WIDTH = 4  # the asinh axes are linear within about this distance of 0, and logarithmic beyond
MIN_LOG_ODDS, MAX_LOG_ODDS = -12, 300
TICKS = (-10, 0, 10, 30, 100)
GRID = LINEAR_WIDTH * np.sinh(
    np.linspace(np.arcsinh(MIN_LOG_ODDS / LINEAR_WIDTH), np.arcsinh(MAX_LOG_ODDS / LINEAR_WIDTH), GRID_SIZE)
)
TRUE_LABEL = 1
PLOTTED_PROGRESS = 0.5  # the training progress at which a progress-dependent loss is evaluated
MIN_COLOUR_MAGNITUDE = 1e-4  # the smallest loss or gradient magnitude that the colour scales resolve
LABEL_GRADIENT_CAPTION = "pull towards the true label\n(red: pushed away)"


def compute_log_odds(logits: Logits, labels: Labels) -> Array:
    """Return log(p / (1 - p)) for each row's label, computed from `logits` so that p is never rounded to 1."""
    other_logits = np.where(labels[:, None] == np.arange(logits.shape[1]), -np.inf, logits)
    return np.asarray(take_at_labels(logits, labels) - np.logaddexp.reduce(other_logits, axis=1), np.float64)


def _build_grid_batch(class_count: int) -> tuple[Logits, Logits, Labels]:
    """Return (student logits, teacher logits, labels), with one row per grid point.

    The non-label classes have equal probability, and each row's logits sum to 0.
    """

    def build_logits(log_odds: Array) -> Logits:
        logits = np.zeros((log_odds.size, class_count))
        logits[:, TRUE_LABEL] = log_odds.ravel() + np.log(class_count - 1)
        return np.asarray(logits - logits.mean(axis=1, keepdims=True))

    teacher_log_odds, student_log_odds = np.meshgrid(GRID, GRID)
    return build_logits(student_log_odds), build_logits(teacher_log_odds), np.full(GRID_SIZE**2, TRUE_LABEL)


def compute_label_gradient(result: LossResult) -> Array:
    """Return each row's negative gradient for the true label's logit. A value below 0 lowers that logit."""
    row_count = len(result.grad)  # `result.grad` is the gradient of the mean over rows
    return -result.grad[:, TRUE_LABEL] * row_count


def compute_gradient_plane(loss: Loss, class_count: int) -> Array:
    """Return `compute_label_gradient` of `loss` at each grid point."""
    return compute_label_gradient(
        call_loss(copy_loss(loss), *_build_grid_batch(class_count), progress=PLOTTED_PROGRESS)
    )


def compute_epoch_beta(results: Results, epoch: int) -> float:
    """Return β = 1 / median(D) of the proposed loss in the zero-based `epoch`, with the median averaged over seeds."""
    return 1 / float(np.mean([seed["runs"]["proposed"]["median"][epoch] for seed in results["seeds"]]))


def plot_loss_planes(results: Results) -> Any:
    """Plot the dynamic α in the first and the last epoch, and Table 1's losses and gradients in the last epoch.

    β is taken from training, because the median distance over grid points is not representative. The training rows
    are recorded after the last epoch, so they are drawn only on panels that use that epoch's β.
    """
    settings, seeds = results["settings"], results["seeds"]
    first_beta, last_beta = (compute_epoch_beta(results, epoch) for epoch in (0, -1))
    proposed = AdaptiveLoss(settings["temperature"], settings["gamma"], weight=DistanceWeight(last_beta))
    batch = _build_grid_batch(class_count=len(seeds[0]["class_weights"]))
    planes = {name: loss(*batch) for name, loss in table1_losses(proposed, settings["alpha"]).items()}
    del planes["kd+dw"]  # visually the same as the proposed loss

    figure, axes = create_figure(2, 4, (3.2, 3.1), sharex=True, sharey=True)
    alpha_panels, loss_panels, gradient_panels = axes[:2], axes[2:4], axes[4:]
    alphas = [DistanceWeight(beta)(planes["proposed"].distance) for beta in (first_beta, last_beta)]
    _draw_row(figure, alpha_panels, alphas, "α", cmap="viridis", vmin=0, vmax=1)
    values = [
        (plane.alpha * plane.soft + (1 - plane.alpha) * plane.hard).clip(min=MIN_COLOUR_MAGNITUDE)
        for plane in (planes["kd"], planes["proposed"])
    ]
    _draw_row(figure, loss_panels, values, "loss", cmap="magma", norm=LogNorm(MIN_COLOUR_MAGNITUDE, 100))
    loss_panels[0].set(ylabel="")
    draw_gradient_planes(figure, gradient_panels, [compute_label_gradient(plane) for plane in planes.values()])
    titles = [f"α, first epoch: β = {first_beta:,.1f}", f"α, last epoch: β = {last_beta:,.0f}"]
    titles += ["loss: kd", "loss: proposed, last epoch", "gradient: student", "gradient: kd", "gradient: kd+focal"]
    for panel, title in zip(axes, [*titles, "gradient: proposed, last epoch"], strict=True):
        panel.set_title(title, fontsize=10)
    teacher, student = np.concatenate([seed["log_odds"] for seed in seeds], axis=1).clip(MIN_LOG_ODDS, MAX_LOG_ODDS)
    for panel, colour in ((alpha_panels[-1], "red"), (gradient_panels[-1], "black")):
        panel.plot(teacher, student, ".", color=colour, markersize=1.5, alpha=0.5, label="training rows")
        panel.legend(loc="upper left", fontsize=8, markerscale=4)
    return figure


def draw_gradient_planes(figure: Any, panels: Any, gradients: list[Array]) -> None:
    """Draw each of `gradients` in one of `panels`, with a shared colour bar."""
    _draw_row(
        figure,
        panels,
        gradients,
        LABEL_GRADIENT_CAPTION,
        cmap="RdBu",
        norm=SymLogNorm(MIN_COLOUR_MAGNITUDE, vmin=-4, vmax=4),
    )
    for panel in panels:
        panel.set(xlabel="teacher's log-odds")


def _draw_row(figure: Any, panels: Any, values: list[Array], label: str, **style: Any) -> None:
    """Draw each of `values` as a heatmap in one of `panels`, with a shared colour bar."""
    for panel, plane in zip(panels, values, strict=True):
        panel.grid(False)
        image = panel.pcolormesh(GRID, GRID, plane.reshape(GRID_SIZE, GRID_SIZE), **style)
        for set_scale, axis in ((panel.set_xscale, panel.xaxis), (panel.set_yscale, panel.yaxis)):
            set_scale("asinh", linear_width=LINEAR_WIDTH)
            axis.set_ticks(TICKS, map(str, TICKS))
        panel.minorticks_off()
        panel.set(xlim=(MIN_LOG_ODDS, MAX_LOG_ODDS), ylim=(MIN_LOG_ODDS, MAX_LOG_ODDS))
    figure.colorbar(image, ax=panels, label=label)
    panels[0].set(ylabel="student's log-odds")
