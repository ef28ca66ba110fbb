"""Plot each claimed gain against the teacher's F1."""

from itertools import cycle
from typing import Any

import numpy as np

from nkd.report.plots import create_figure
from reproduce.gap.gains import compute_gain, compute_teacher_f1, get_runs
from reproduce.harness.evaluation import INVALID_PREFIX
from reproduce.harness.stats import ConfidenceInterval
from reproduce.harness.study import Results
from reproduce.harness.styles import BLACK, BLUE, VERMILION
from reproduce.table1.claims import F1_CLAIMS, compute_published_gain
from reproduce.table1.paper import PUBLISHED_RATES

_MARKERS = "os^vPX<>ph"  # one per teacher variant


def draw_plots(results: Results) -> dict[str, Any]:
    """Return the figure with one panel per F1 claim, keyed by name. Both axes have 95% intervals over the seeds."""
    figure, (*panels, legend_panel) = create_figure(2, 4, (3.6, 3.5), sharex=True, sharey=True)
    for panel, methods in zip(panels, F1_CLAIMS.values(), strict=True):
        for teacher, marker in zip(compute_teacher_f1(results), cycle(_MARKERS)):
            teacher_f1 = np.array([run["f1"] for run in get_runs(results, teacher, "teacher")])
            x, y = ConfidenceInterval.from_differences(teacher_f1), compute_gain(results, [teacher], methods)
            errors = {"xerr": x.high - x.mean, "yerr": y.high - y.mean} if len(teacher_f1) > 1 else {}
            is_invalid = teacher.startswith(INVALID_PREFIX)
            style = {"color": VERMILION, "markerfacecolor": "white"} if is_invalid else {"color": BLUE}
            panel.errorbar(x.mean, y.mean, fmt=marker, elinewidth=0.8, label=teacher, **errors, **style)
        if not results["generated"]:
            published = PUBLISHED_RATES["teacher"]["f1"], compute_published_gain(*methods)
            panel.plot(*published, "D", color=BLACK, label="the paper")
        panel.axhline(0, color=BLACK, linewidth=0.8)
        panel.set(title=" − ".join(methods), xlabel="teacher's F1, %")
        panel.tick_params(labelbottom=True)
    for panel in panels[::4]:
        panel.set(ylabel="gain in F1, points [95%]")
    legend_panel.set_axis_off()
    legend = legend_panel.legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False, fontsize=8)
    legend.set_in_layout(False)
    return {"gains": figure}
