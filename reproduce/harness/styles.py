"""The colour, dash pattern and marker of each method, shared by all plots."""

from typing import Any

from nkd.report.plots import COLOURS

BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY_BLUE, GREY = COLOURS
BLACK = "#000000"  # for the values published in the paper
MAX_TICK_LABEL_LENGTH = 14  # characters
_METHOD_STYLES = {
    "teacher": (GREY, (0, (1, 1)), "P"),
    "student": (ORANGE, "-", "s"),
    "kd": (GREEN, (0, (5, 2)), "^"),
    "kd+dw": (SKY_BLUE, (0, (3, 1, 1, 1)), "v"),
    "kd+focal": (PURPLE, (0, (2, 1)), "X"),
    "proposed": (BLUE, "-", "o"),
}
# For series that are not Table 1 methods: layers, variants, settings and other libraries.
_EXTRA_COLOURS = (VERMILION, "#7b3294", "#8c6d31", "#1b5e20", "#999999")


def get_method_colour(method: str) -> str:
    return _METHOD_STYLES[method][0]


def get_extra_colour(index: int) -> str:
    return _EXTRA_COLOURS[index % len(_EXTRA_COLOURS)]


def get_line_style(method: str) -> dict[str, Any]:
    """Return the matplotlib keyword arguments for the line of `method`."""
    colour, dashes, _ = _METHOD_STYLES[method]
    return {"color": colour, "linestyle": dashes, "label": method}


def get_method_marker(method: str) -> str:
    return _METHOD_STYLES[method][2]


def escape_mathtext(text: str) -> str:
    """Escape the dollar signs in `text`, so that matplotlib does not parse it as mathtext."""
    return text.replace("$", r"\$")


def format_tick_label(name: str) -> str:
    """Truncate and escape the user-supplied `name` for use as a tick label."""
    return escape_mathtext(name[:MAX_TICK_LABEL_LENGTH])
