"""Render the sections of the HTML report that need no labels: the alarm timeline and the largest incidents."""

from contextlib import suppress
from datetime import datetime, timezone
from html import escape

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import format_list, pluralise, sanitise_text
from nkd.model import Model, logits_to_scores
from nkd.monitoring.incident import IncidentReport
from nkd.monitoring.incidents import IncidentGrouper
from nkd.monitoring.scored_batch import ScoredBatch
from nkd.report.html import render_image, render_paragraph, render_section
from nkd.report.incident_text import format_main_reason
from nkd.report.plots import plot_alarm_histogram
from nkd.schema.fields import SRC_IP, TIMESTAMP
from nkd.schema.timestamps import EPOCH_1995, TimestampParser, scale_to_seconds

MAX_LISTED_INCIDENTS = 6
MAX_LISTED_SOURCES = 10  # of a roll-up
MAX_REASONS_LENGTH = 600  # characters
TIME_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60}  # in seconds; the largest that fits 3 times is used
MAX_TIME_DISTANCE = 100  # in multiples of the range between the 1st and 99th percentiles


def render_alarm_sections(model: Model, batch: ScoredBatch, time_format: str | None) -> list[str]:
    """Return the HTML of the timeline and of the incident list for `batch`."""
    return [
        render_section("Alarms over time", *_render_timeline(batch, time_format)),
        render_section("Top incidents", _render_incident_list(model, batch, time_format)),
    ]


def _render_timeline(batch: ScoredBatch, time_format: str | None) -> list[str]:
    """Return a caption and a histogram of the alarms by time, or by row number if `batch` has no time range."""
    is_alarm = logits_to_scores(batch.logits) > 0
    timestamps = batch.get_field(TIMESTAMP)
    parser = TimestampParser(time_format)
    seconds, *alternatives = parser.parse_column(timestamps, batch.raw_columns)
    if any(np.nanmax(seconds - other) - np.nanmin(seconds - other) > 1 for other in alternatives):
        raise parser.make_ambiguity_error()
    timed_indices = np.flatnonzero(_find_plausible_times(seconds))
    if not timed_indices.size or not np.ptp(seconds[timed_indices]):
        figure = plot_alarm_histogram(batch.row_numbers, is_alarm, "row")
        return [
            render_paragraph("These rows have no timestamps, so they are plotted in file order."),
            render_image(figure, "Alarms by row"),
        ]
    first, last = timed_indices[seconds[timed_indices].argmin()], timed_indices[seconds[timed_indices].argmax()]
    span = seconds[last] - seconds[first]
    unit, unit_seconds = next(
        ((unit, unit_seconds) for unit, unit_seconds in TIME_UNITS.items() if span >= 3 * unit_seconds), ("seconds", 1)
    )
    figure = plot_alarm_histogram(
        (seconds[timed_indices] - seconds[first]) / unit_seconds, is_alarm[timed_indices], f"{unit} since the first row"
    )
    caption = (
        f"From {_format_timestamp(timestamps.get_value(first))} to {_format_timestamp(timestamps.get_value(last))}."
    )
    if len(timed_indices) < len(seconds):
        caption += f" {len(seconds) - len(timed_indices):,} rows have a missing or outlying timestamp."
    return [render_paragraph(caption), render_image(figure, "Alarms over time")]


def _find_plausible_times(seconds: Array) -> Array:
    """Return a mask of the `seconds` that are neither NaN nor outliers, which would compress the rest into one bin."""
    if np.isnan(seconds).all():
        return np.zeros(len(seconds), bool)
    low, high = np.nanquantile(seconds, [0.01, 0.99], method="nearest")
    margin = MAX_TIME_DISTANCE * (high - low) or np.inf
    return np.asarray((low - margin <= seconds) & (seconds <= high + margin))


def _format_timestamp(timestamp: str) -> str:
    """Return an epoch `timestamp` as a UTC date and time, and any other in its original format."""
    with suppress(ValueError, OverflowError, OSError):
        if float(timestamp) > EPOCH_1995:
            (seconds,) = scale_to_seconds(np.array([float(timestamp)]))
            utc_time = datetime.fromtimestamp(seconds, timezone.utc)
            return utc_time.strftime("%Y-%m-%d %H:%M:%S UTC")
    return sanitise_text(timestamp)


def _render_incident_list(model: Model, batch: ScoredBatch, time_format: str | None) -> str:
    if SRC_IP not in batch.schema.columns:
        return render_paragraph("This needs a column of source addresses; name it with --field src_ip=COLUMN.")
    grouper = IncidentGrouper(model, time_format=time_format)
    reports = [*grouper.add_batch(batch), *grouper.end_all_incidents()]
    isolated = f"{pluralise(grouper.isolated_count, 'isolated alarm')} opened no incident."
    if not reports:
        return render_paragraph(isolated if grouper.isolated_count else "No row raised an alarm.")
    largest = sorted(reports, key=lambda report: (-report.alarm_count, -report.top_alarm.score))[:MAX_LISTED_INCIDENTS]
    caption = f"An incident groups one source's alarms that are close in time. The largest of {len(reports):,}:"
    items = "".join(_render_incident(report, model) for report in largest)
    return f"{render_paragraph(caption)}<ol>{items}</ol>{render_paragraph(isolated) if grouper.isolated_count else ''}"


def _render_incident(report: IncidentReport, model: Model) -> str:
    counts = ", ".join(
        map(pluralise, (report.alarm_count, report.host_count, report.port_count), ("alarm", "host", "port"))
    )
    time_range = " to ".join(dict.fromkeys(_format_timestamp(time) for time in (report.first, report.last) if time))
    alarm = report.top_alarm
    details = f"Top score {alarm.score:.1f} ({alarm.verdict}), in row {alarm.row:,}"
    if alarm.reasons:
        details += f": {'; '.join(alarm.reasons)}"
    details = sanitise_text(details, MAX_REASONS_LENGTH)
    summary = format_main_reason(report.main_reason, model)
    if report.top_host or report.top_port:
        target = [report.top_host, report.top_port and f"port {report.top_port}"]
        summary += f". Top destination: {', '.join(filter(None, target))}"
    paragraphs = [time_range, sanitise_text(summary, MAX_REASONS_LENGTH), details]
    source = report.source or "no address"
    if report.sources:
        source = pluralise(len(report.sources), "new source")
        paragraphs.append(f"Sources: {format_list(report.sources, MAX_LISTED_SOURCES)}")
    title = f"<b>{escape(sanitise_text(source))}</b>: {report.main_reason.kind.value}, {counts}"
    return f"<li>{title}{''.join(map(render_paragraph, paragraphs))}</li>\n"
