"""Set how much evidence opens an incident, from the alarms in held-out normal traffic."""

from numbers import Real
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError
from nkd.model import Settings, Student
from nkd.model.incident_evidence import (
    DEFAULT_INCIDENT_TIMEOUT,
    HOURS_PER_DAY,
    IncidentEvidence,
    truncate_source_hashes,
)
from nkd.preprocessing import Dataset
from nkd.schema.fields import SRC_IP, TIMESTAMP
from nkd.schema.flows import FlowConverter, Flows
from nkd.table import Columns, take_rows
from nkd.training.host_limits import (
    MICROSECONDS_PER_HOUR,
    find_highest,
    find_host_alarms,
    fit_host_limits,
    measure_hours,
)
from nkd.training.out_of_range_units import read_range_detector

MIN_ALARMS_FLOOR = 50  # in a clock hour, if the held-out traffic is too short to calibrate
MIN_ALARMS_MARGIN = 2  # in that case `min_alarms` is also at least this multiple of the highest held-out count
RARE_CATEGORY_FRACTION = 0.01  # of the rows
MAX_INSPECTED_ROWS = 1000  # held-out rows that are out of range
MAX_KNOWN_SOURCES = 1024


class _Sessions(NamedTuple):
    """The alarms of each source, split where the gap exceeds the incident timeout. One entry per session."""

    top_scores: Array
    peak_counts: Array  # the maximum number of alarms in a clock hour


def validate_incidents_per_day(incidents_per_day: float) -> None:
    """Raise `InputError` unless `incidents_per_day` is a finite number above 0."""
    if isinstance(incidents_per_day, bool) or not (
        isinstance(incidents_per_day, Real) and 0 < incidents_per_day < np.inf
    ):
        raise InputError(f"`incidents_per_day` must be a finite number above 0, not {incidents_per_day!r}")


def fit_incident_evidence(
    dataset: Dataset,
    student: Student,
    settings: Settings,
    out_of_range_score: float | None,
    min_alarms_floor: int = MIN_ALARMS_FLOOR,
) -> IncidentEvidence | None:
    """Return the rule that opens about `settings.incidents_per_day` false incidents.

    The result is None if the rows have no times or sources. `student` is the per-flow student with its threshold. If
    it has an out-of-range detector, only out-of-range rows score above `out_of_range_score`.
    """
    incidents_per_day, is_normal = settings.incidents_per_day, dataset.labels == 0
    is_held_out = is_normal.copy()
    is_held_out[dataset.split.fit] = False
    fraction = float(is_held_out.sum() / is_normal.sum())
    # In a random split the held-out rows span the whole log, so the others need not be converted.
    row_indices = np.flatnonzero(is_held_out if dataset.time_order is None else is_normal)
    flows = _convert_rows(dataset, row_indices, settings.time_format)
    if flows is None or not (hours := measure_hours(flows)):
        return None
    is_selected = is_held_out[row_indices] & flows.is_valid
    if not is_selected.any():
        return None

    held_out = take_rows(dataset.student_columns, row_indices[is_selected])
    scores = student.score_rows(held_out).astype(np.float64)
    open_ended_columns: tuple[str, ...] = ()
    if out_of_range_score is not None:
        out_of_range = take_rows(held_out, np.flatnonzero(scores > out_of_range_score)[:MAX_INSPECTED_ROWS])
        open_ended_columns = _find_open_ended_columns(student, dataset.columns, out_of_range)
        if open_ended_columns:
            scores = np.minimum(scores, out_of_range_score)
    # The student's limits cover the held-out rows, so those of the training rows estimate their false alarms.
    if limits := fit_host_limits(dataset, dataset.split.fit, incidents_per_day):
        scores[find_host_alarms(limits, held_out)] = np.inf
    top_scores, peak_counts = _find_sessions(flows.take_rows(is_selected), scores)
    if dataset.time_order is None:  # the held-out rows are a random sample of each hour
        peak_counts = np.ceil(peak_counts / fraction)

    # The conformal quantile: a rule that k held-out sessions pass has k + 1 expected in as much new traffic.
    allowed_count = int(min(incidents_per_day * hours * fraction / HOURS_PER_DAY, len(scores) + 1)) - 1
    extreme_score = out_of_range_score
    if extreme_score is None:
        extreme_score = find_highest(top_scores[np.isfinite(top_scores)], max(allowed_count, 0) // 2)

    is_extreme = top_scores > extreme_score
    counts = peak_counts[~is_extreme]
    if allowed_count >= 0:
        min_alarms = 1 + find_highest(counts, max(allowed_count - int(is_extreme.sum()), 0))
    else:
        min_alarms = max(min_alarms_floor, MIN_ALARMS_MARGIN * find_highest(counts))
    return IncidentEvidence(
        min_alarms=int(min_alarms),
        extreme_score=float(extreme_score),
        open_ended_columns=open_ended_columns,
        is_calibrated=allowed_count >= 0,
        held_out_hours=hours * fraction,
        held_out_incidents=int(is_extreme.sum() + (counts >= min_alarms).sum()),
        source_hashes=_hash_active_sources(flows.source[flows.is_valid]),
    )


def _convert_rows(dataset: Dataset, row_indices: Array, time_format: str | None) -> Flows | None:
    """Return the flows at `row_indices`, with each initiator as the source, or None without times or sources."""
    if dataset.flows:
        flows = dataset.flows.take_rows(row_indices)
    elif {TIMESTAMP, SRC_IP} <= dataset.schema.columns.keys():
        try:
            flows = FlowConverter(time_format).convert_table(take_rows(dataset.table, row_indices), dataset.schema)
        except InputError:  # contradictory dates; labelled training needs no times otherwise
            return None
    else:
        return None
    return flows._replace(source=np.where(flows.is_reply, flows.destination, flows.source))


def _find_open_ended_columns(student: Student, columns: Columns, out_of_range: Columns) -> tuple[str, ...]:
    """Return the checked columns in which normal traffic goes out of range.

    They are the numeric ones that do so in the held-out rows `out_of_range`, and the categorical ones that have a
    rare category in `columns`, which predicts new ones.
    """
    detector = read_range_detector(student)
    names = [
        name
        for name, allowed in detector.allowed_numbers.items()
        if any(allowed.add_value(value, 0) != allowed for value in np.unique(out_of_range[name]).tolist())
    ]
    for name, category_map in detector.allowed_categories.items():
        fractions = np.bincount(category_map.encode_column(columns[name])) / len(columns[name])
        if ((fractions > 0) & (fractions < RARE_CATEGORY_FRACTION)).any():
            names.append(name)
    return tuple(names)


def _find_sessions(flows: Flows, scores: Array) -> _Sessions:
    """Return the sessions of the `flows` whose `scores` are above 0."""
    indices = np.flatnonzero(scores > 0)
    if not indices.size:
        return _Sessions(np.zeros(0), np.zeros(0))
    indices = indices[np.lexsort((flows.time_us[indices], flows.source[indices]))]
    sources, times = flows.source[indices], flows.time_us[indices]
    starts_session = np.append(True, (sources[1:] != sources[:-1]) | (np.diff(times) > 1e6 * DEFAULT_INCIDENT_TIMEOUT))
    hour_starts = np.flatnonzero(starts_session | np.append(True, np.diff(times // MICROSECONDS_PER_HOUR) > 0))
    return _Sessions(
        np.maximum.reduceat(scores[indices], np.flatnonzero(starts_session)),
        np.maximum.reduceat(np.diff(hour_starts, append=len(indices)), np.flatnonzero(starts_session[hour_starts])),
    )


def _hash_active_sources(sources: Array) -> tuple[int, ...]:
    """Return the sorted, truncated hashes of the MAX_KNOWN_SOURCES most frequent of `sources`."""
    distinct, counts = np.unique(sources, return_counts=True)
    most_active = distinct[np.argsort(-counts, kind="stable")[:MAX_KNOWN_SOURCES]]
    return tuple(np.unique(truncate_source_hashes(most_active)).tolist())
