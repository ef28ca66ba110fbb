"""Put an incident's main reason in words, and describe what opens an incident."""

import math
from collections.abc import Sequence

from nkd.features.declarations import FlowValue
from nkd.model import Model
from nkd.model.incident_evidence import HOURS_PER_DAY, SECONDS_PER_HOUR
from nkd.monitoring.main_reason import HOST_FEATURES_BY_NAME, MainReason
from nkd.report.text import Table
from nkd.schema import fields
from nkd.schema.flows import MILLISECONDS_PER_UNIT
from nkd.training.host_limits import MAX_LIMIT
from nkd.training.host_units import read_host_limits
from nkd.training.incident_evidence import MIN_ALARMS_FLOOR
from nkd.training.simulated_episodes import SlowestEpisode

_BYTE_UNITS = {"GB": 1e9, "MB": 1e6, "kB": 1e3, "bytes": 1.0}
_TIME_UNITS = {"h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3}
_FIELD_WORDINGS = {
    fields.DURATION: "a flow of {}",
    fields.SRC_BYTES: "{} sent in a flow",
    fields.DST_BYTES: "{} received in a flow",
    fields.SRC_PACKETS: "{} sent in a flow",
    fields.DST_PACKETS: "{} received in a flow",
    fields.DST_PORT: "destination port {}",
    fields.PROTOCOL: "protocol {}",
}


def format_main_reason(reason: MainReason, model: Model) -> str:
    """Return `reason` in words, such as `900 MB sent in a flow (usually 4.2 kB)`."""
    if reason.is_host_feature:
        value_text = HOST_FEATURES_BY_NAME[reason.column].format_value(float(reason.value))
        return f"{value_text} (limit {_format_limit(reason.column, float(reason.reference))})"
    schema_columns = model.schema.columns if model.schema else {}
    field = next((field for field in _FIELD_WORDINGS if reason.column in schema_columns.get(field, ())), None)
    value, reference = (_format_field_value(value, field, model) for value in (reason.value, reason.reference))
    text = _FIELD_WORDINGS[field].format(value) if field and value != "missing" else f"{reason.column} {value}"
    return f"{text} (usually {reference})"


def format_host_limits(model: Model) -> str:
    """Return each host feature of `model` with its limit, or "" if it has none."""
    limits = read_host_limits(model.student.encoder)
    return ", ".join(f"{name}={_format_limit(name, limit)}" for name, limit in limits.items())


def list_limit_changes(previous_model: Model, model: Model) -> list[str]:
    """Return a line for each host feature whose limit differs between the two models."""
    previous_limits, limits = (read_host_limits(each.student.encoder) for each in (previous_model, model))
    return [
        f"the limit of {name} rose from {_format_limit(name, previous_limits[name])} to {_format_limit(name, limit)}"
        for name, limit in limits.items()
        if limit != previous_limits[name]
    ]


def format_evidence(model: Model) -> str:
    """Return the rule that opens an incident, and the false incidents to expect."""
    evidence, incidents_per_day = model.evidence, model.settings.incidents_per_day
    if evidence is None:
        return "an incident opens at any alarm"
    causes = "a host feature above its limit, " if model.student.encoder.host_columns else ""
    rule = f"{causes}one extreme flow, or {evidence.min_alarms:,} alarms from a source in an hour"
    held_out_time = format_seconds(SECONDS_PER_HOUR * evidence.held_out_hours)
    measured = f"{evidence.held_out_incidents:,} in {held_out_time} of held-out traffic"
    lines = [f"an incident opens at {rule if evidence.min_alarms > 1 else 'any alarm'}"]
    rate = _format_rounded(evidence.expected_incidents_per_day, 2)
    if evidence.is_calibrated:
        return "\n".join([*lines, f"expected false incidents a day: {rate} ({measured})"])
    return "\n".join([
        *lines,
        f"expected false incidents a day: up to {rate} ({measured})",
        f"the log is too short to set this for {incidents_per_day:g} a day, which takes "
        f"{format_seconds(SECONDS_PER_HOUR * HOURS_PER_DAY / incidents_per_day)} held out, "
        f"so a floor of {MIN_ALARMS_FLOOR} alarms applies",
    ])  # fmt: skip


def format_slowest_episodes(episodes: Sequence[SlowestEpisode]) -> str:
    """Return a table of the slowest simulated episode of each kind that the model finds."""
    rows = []
    for spec, hourly_rate, seconds in episodes:
        rate = hourly_rate or spec.hourly_rates[-1]
        text = f"{rate // 60:,} {spec.unit} a minute" if spec.hours < 1 else f"{rate:,} {spec.unit} an hour"
        rows.append(
            [spec.kind.value, *([f"none, up to {text}", ""] if seconds is None else [text, format_seconds(seconds)])]
        )
    heading = "Generated episodes, made of held-out flows that raise no alarm by themselves:"
    return f"{heading}\n{Table(['kind', 'slowest found', 'found after'], rows).to_text()}"


def _format_limit(name: str, limit: float) -> str:
    if limit >= MAX_LIMIT:
        return "none"
    is_bytes = HOST_FEATURES_BY_NAME[name].value is FlowValue.BYTES
    return _format_scaled(limit, _BYTE_UNITS) if is_bytes else f"{limit:,.0f}"


def _format_field_value(value: float | str, field: str | None, model: Model) -> str:
    if isinstance(value, str):
        return value
    if math.isinf(value):
        return "missing"
    if field == fields.DURATION and model.schema:
        return format_seconds(value * MILLISECONDS_PER_UNIT[model.schema.duration_unit] / 1e3)
    if field in (fields.SRC_BYTES, fields.DST_BYTES):
        return _format_scaled(value, _BYTE_UNITS)
    if field in (fields.SRC_PACKETS, fields.DST_PACKETS):
        return f"{value:,.7g} packet{'' if value == 1 else 's'}"
    return f"{value:.7g}"


def format_seconds(seconds: float) -> str:
    """Return a duration in hours, minutes, seconds or milliseconds, with three significant digits."""
    return _format_scaled(seconds, _TIME_UNITS) if seconds else "0 s"


def _format_scaled(value: float, units: dict[str, float]) -> str:
    """Return `value` in the first of `units` that it reaches, or else in the last."""
    unit = next((unit for unit, size in units.items() if abs(value) >= size), list(units)[-1])
    return f"{_format_rounded(value / units[unit], 3)} {unit}"


def _format_rounded(value: float, digits: int) -> str:
    """Return `value` with `digits` significant digits and thousands separators."""
    return f"{float(f'{value:.{digits}g}'):,.9g}"
