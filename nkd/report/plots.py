"""Create matplotlib figures without a display, and plot an evaluation."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nkd._utils.arrays import Array
from nkd.training.metrics import ConfusionMatrix, RocCurve

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")  # colour-blind safe
MAX_HISTOGRAM_BINS = 60
MAX_LINE_POINTS = 2000  # more than a panel's width in pixels


def create_figure(
    row_count: int = 1, column_count: int = 1, panel_size: tuple[float, float] = (5, 3.6), **options: Any
) -> tuple[Any, Any]:
    """Return a figure and its flat array of axes. `panel_size` is in inches; `options` go to `Figure.subplots`."""
    figure = Figure(figsize=(panel_size[0] * column_count, panel_size[1] * row_count), layout="constrained")
    axes = figure.subplots(row_count, column_count, squeeze=False, **options).ravel()
    for panel in axes:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return figure, axes


def render_png(figure: Any, dpi: int = 100) -> bytes:
    """Return the figure as a PNG file's bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()


def plot_roc_curve(curve: RocCurve, confusion: ConfusionMatrix) -> Any:
    """Plot recall against the false-alarm rate, and mark the operating point that `confusion` gives."""
    figure, (panel,) = create_figure()
    rates = confusion.compute_rates()
    panel.plot(curve.false_alarm_rate, curve.recall)
    panel.plot(rates["false_alarm_rate"], rates["recall"], "o", label="this threshold", clip_on=False)
    panel.set_xscale("symlog", linthresh=0.1, linscale=0.5)
    panel.set_xticks([0, 0.1, 1, 10, 100], ["0", "0.1", "1", "10", "100"])
    panel.set(xlabel="false alarms, % of normal rows", ylabel="recall, %", xlim=(0, 100), ylim=(0, 102))
    panel.legend(loc="lower right")
    return figure


def plot_threshold_trade_off(curve: RocCurve) -> Any:
    """Plot recall, false-alarm rate and precision against the threshold."""
    figure, (panel,) = create_figure()
    indices = np.unique(np.linspace(1, len(curve.thresholds) - 1, MAX_LINE_POINTS).astype(int))
    for name, values in (
        ("recall", curve.recall),
        ("false alarms", curve.false_alarm_rate),
        ("precision", curve.precision),
    ):
        panel.plot(curve.thresholds[indices], values[indices], label=name, drawstyle="steps-post")
    panel.axvline(0, color="black", linewidth=0.8, linestyle="--", label="this threshold")
    panel.set(xlabel="alarm at or above this score", ylabel="%", ylim=(-2, 102))
    panel.legend(loc="best")
    return figure


def plot_alarm_histogram(positions: Array, is_alarm: Array, x_label: str) -> Any:
    """Plot histograms of `positions` (times or row numbers) for the alarms and for all rows, on separate y axes."""
    figure, axes = create_figure(2, 1, (5, 2), sharex=True)
    edges = np.histogram_bin_edges(positions, min(MAX_HISTOGRAM_BINS, len(positions)))
    for panel, name, values, colour in zip(
        axes, ("alarms", "all rows"), (positions[is_alarm], positions), (COLOURS[1], COLOURS[-1]), strict=True
    ):
        panel.hist(values, edges, color=colour)
        panel.set(ylabel=name, ylim=(0, max(1, panel.get_ylim()[1])))
        panel.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes[-1].set(xlabel=x_label)
    return figure
