"""Render the HTML elements of the report. Every argument that can hold user data is escaped here."""

import base64
from collections.abc import Sequence
from html import escape
from typing import Any

from nkd.report.plots import render_png
from nkd.report.text import Table

MAX_RANKED_COLUMNS = 12
IMAGE_DPI = 150


def render_section(title: str, *children: str) -> str:
    """Return a section with the heading `title`. `children` are HTML."""
    return f"<section><h2>{escape(title)}</h2>{''.join(children)}</section>\n"


def render_grid(sections: Sequence[str]) -> str:
    """Return `sections`, which are HTML, in a responsive grid."""
    return f'<div class="grid">{"".join(sections)}</div>'


def render_paragraph(text: str, attributes: str = "") -> str:
    """Return `text` as a paragraph. `attributes` is inserted into the tag unescaped."""
    return f"<p{attributes}>{escape(text)}</p>"


def render_image(figure: Any, alt_text: str) -> str:
    """Return `figure` as an inline PNG image. `alt_text` is not escaped."""
    data = base64.b64encode(render_png(figure, IMAGE_DPI)).decode()
    return f'<img alt="{alt_text}" src="data:image/png;base64,{data}">'


def render_ranking(values: dict[str, float], heading: str, full_scale: float | None = None) -> str:
    """Return a bar table of the largest `values`. A full bar represents `full_scale`, by default the maximum."""
    largest = sorted(values.items(), key=lambda item: -item[1])[:MAX_RANKED_COLUMNS]
    scale = full_scale or largest[0][1]
    bar_fractions = [value / scale if value > 0 else 0 for _, value in largest]
    return render_table(Table(["column", heading], [[name, f"{value:.2f}"] for name, value in largest]), bar_fractions)


def render_table(table: Table, bar_fractions: Sequence[float] = ()) -> str:
    """Return `table` as HTML. `bar_fractions`, from 0 to 1, add a bar to each row."""
    headings, *rows = table.to_strings()
    lines = ["".join(f"<th>{escape(value)}</th>" for value in headings)]
    if bar_fractions:
        lines[0] += "<th></th>"
    for index, row in enumerate(rows):
        bar = (
            f'<td class="bar"><div style="width:{100 * bar_fractions[index]:.1f}%"></div></td>' if bar_fractions else ""
        )
        lines.append("".join(f"<td>{escape(value)}</td>" for value in row) + bar)
    return "<table>" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"
