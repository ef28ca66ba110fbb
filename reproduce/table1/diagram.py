"""Draw the block diagram of the method."""

from typing import Any, NamedTuple

from matplotlib.patches import FancyBboxPatch

from nkd.report.plots import create_figure
from reproduce.harness.styles import GREY

BOX_WIDTH, BOX_HEIGHT = 2.3, 0.8
TRAINED_COLOUR, FIXED_COLOUR = "#fde9d9", "#e3f0f8"


class _Box(NamedTuple):
    x: float
    y: float
    text: str
    colour: str = FIXED_COLOUR


_ARROWS = {
    "flow": ("teacher", "student"),
    "teacher": ("soft", "weight"),
    "student": ("soft", "weight", "hard"),
    "soft": ("total",),
    "weight": ("total",),
    "hard": ("total",),
}


def draw_method_diagram(teacher_parameter_count: int, student_parameter_count: int) -> Any:
    """Return the diagram as a figure. Boxes have a fixed size, so that arrows start and end exactly on their edges."""
    figure, (panel,) = create_figure(panel_size=(11, 3.4))
    boxes = {
        "flow": _Box(0, 2, "flow record\nmin-max, one-hot"),
        "teacher": _Box(3, 3.2, f"teacher, frozen\n{teacher_parameter_count:,} parameters"),
        "student": _Box(3, 0.8, f"student\n{student_parameter_count:,} parameters", TRAINED_COLOUR),
        "soft": _Box(6.4, 3.2, "soft loss\nT² · KL(Pt ‖ Ps)"),
        "weight": _Box(6.4, 2, "D = ‖Pt − Ps‖\nα = 1 − exp(−D / median D)"),
        "hard": _Box(6.4, 0.8, "hard loss, with the label\n−w · (1 − p)^γ · log p"),
        "total": _Box(9.4, 2, "α · soft + (1 − α) · hard\nupdates the student", TRAINED_COLOUR),
    }
    for box in boxes.values():
        corner = (box.x - BOX_WIDTH / 2, box.y - BOX_HEIGHT / 2)
        box_style = "round,pad=0,rounding_size=0.08"
        panel.add_patch(
            FancyBboxPatch(corner, BOX_WIDTH, BOX_HEIGHT, boxstyle=box_style, facecolor=box.colour, edgecolor=GREY)
        )
        panel.text(box.x, box.y, box.text, ha="center", va="center")
    arrow_style = {"arrowstyle": "-|>", "color": GREY, "shrinkA": 0, "shrinkB": 0}
    for source, targets in _ARROWS.items():
        for target in targets:
            start, end = boxes[source], boxes[target]
            direction = (end.y > start.y) - (end.y < start.y)  # offsets the arrows that share a box
            tail = (start.x + BOX_WIDTH / 2, start.y + direction * BOX_HEIGHT / 4)
            head = (end.x - BOX_WIDTH / 2, end.y - direction * BOX_HEIGHT / 4)
            panel.annotate("", head, tail, arrowprops=arrow_style)
    panel.set(xlim=(-1.25, 10.65), ylim=(0.3, 3.7))
    panel.axis("off")
    return figure
