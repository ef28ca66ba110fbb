"""Learn the limit of each host feature: the highest value that raises no alarm."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.features import HOST_FEATURES
from nkd.model import Student
from nkd.model.incident_evidence import HOURS_PER_DAY, SECONDS_PER_HOUR
from nkd.preprocessing import Dataset
from nkd.schema.flows import Flows
from nkd.table import Columns, take_rows
from nkd.training.host_units import HostLimits, attach_host_limits

LIMIT_MARGIN = 2.0  # a limit is this multiple of the highest normal value
PERIOD_COUNT = 20  # a value that some source reaches in half of this many periods is routine, however high it is
EXCLUDED_HOURS = 2  # before and after a blatant value, its source's rows do not count as normal
MIN_LABELLED_ATTACKS = 5  # above a lower limit than the floor, for that limit to apply
MIN_LABELLED_FLOOR_SCALE = 0.1
MICROSECONDS_PER_HOUR = SECONDS_PER_HOUR * 10**6
SAMPLE_SIZE = 20_000  # rows that give the range of the per-flow scores
MAX_LIMIT = 2**32  # no host feature exceeds it


class LimitBounds(NamedTuple):
    """The constants of one feature."""

    floor: float  # the lowest limit without labels
    blatant: float = np.inf  # a higher value is taken for an attack in the training log, unless it is routine


# In descending order of priority: an alarm's main reason is the first feature that exceeds its limit.
LIMIT_BOUNDS = {
    "host_new_ports_1m": LimitBounds(10, 100),
    "host_new_ports_1h": LimitBounds(15, 500),
    "host_new_hosts_1m": LimitBounds(30, 500),
    "host_new_hosts_1h": LimitBounds(100, 5000),
    "host_unanswered_targets_1h": LimitBounds(15, 500),
    "host_target_bytes_1h": LimitBounds(50e6),
    "host_flows_1m": LimitBounds(600, 3000),
    "host_target_flows_1m": LimitBounds(40, 3000),
    "host_target_unanswered_1h": LimitBounds(60),
    "host_target_flows_1h": LimitBounds(150),
    "host_regular_intervals_1h": LimitBounds(20),
    "host_long_intervals_1h": LimitBounds(20),
    "host_jittered_intervals": LimitBounds(24),
}


def add_host_features(
    dataset: Dataset, student: Student, incidents_per_day: float, has_range_detector: bool
) -> Student:
    """Return the per-flow `student` with a limit for each of `dataset.host_features`, if there are any.

    With labels the test split is left out, as the held-out results then include the alarms of host features.
    """
    if not dataset.host_features:
        return student
    split = dataset.split
    row_indices = np.concatenate([split.fit, split.validation] if dataset.has_attacks else split)
    limits = fit_host_limits(dataset, row_indices, incidents_per_day)
    sample = take_rows(dataset.columns, slice(None, None, 1 + len(dataset.labels) // SAMPLE_SIZE))
    return attach_host_limits(student, limits, has_range_detector, sample)


def fit_host_limits(
    dataset: Dataset,
    row_indices: Array,
    incidents_per_day: float,
    margin: float = LIMIT_MARGIN,
    floor_scale: float = 1.0,
) -> dict[str, float]:
    """Return a limit for each of `dataset.host_features`, from the rows at `row_indices`.

    A limit is `margin` times the highest value of the normal rows, and at least `floor_scale` times the feature's
    floor, unless that would miss labelled attacks. Each feature ignores as many of its highest (source, clock hour)
    pairs as its equal part of `incidents_per_day` allows.
    """
    if dataset.flows is None or not dataset.host_features:
        return {}
    is_attack = dataset.labels[row_indices] > 0
    normal_indices = row_indices[~is_attack & dataset.flows.is_valid[row_indices]]
    flows = dataset.flows.take_rows(normal_indices)
    allowed_count = incidents_per_day * measure_hours(flows) / HOURS_PER_DAY
    ignored_count = int(min(allowed_count / len(LIMIT_BOUNDS), len(normal_indices)))
    maxima = _compute_normal_maxima(flows, {name: dataset.host_features[name][normal_indices] for name in LIMIT_BOUNDS})
    limits = {}
    for name, bounds in LIMIT_BOUNDS.items():
        highest = find_highest(maxima[name], ignored_count)
        limits[name] = max(_add_margin(name, highest, margin), floor_scale * bounds.floor)
        labelled_limit = max(_add_margin(name, highest, margin), MIN_LABELLED_FLOOR_SCALE * bounds.floor)
        attack_values = dataset.host_features[name][row_indices[is_attack]]
        if np.count_nonzero((attack_values > labelled_limit) & (attack_values <= limits[name])) >= MIN_LABELLED_ATTACKS:
            limits[name] = labelled_limit
    return limits


def raise_host_limits(limits: HostLimits, normal: Columns, allows_blatant: bool) -> dict[str, float]:
    """Return `limits`, with a margin above the values of each of the `normal` rows that exceeds one of them.

    Unless `allows_blatant`, a blatant value in any row leaves all limits as they are, as the rows then hold an attack.
    """
    blatant = {name: max(LIMIT_BOUNDS[name].blatant, limit) for name, limit in limits.items()}
    if not limits or (not allows_blatant and find_host_alarms(blatant, normal).any()):
        return dict(limits)
    is_allowed = find_host_alarms(limits, normal)
    return {
        name: max(limit, _add_margin(name, np.nan_to_num(normal[name][is_allowed]).max(initial=0)))
        for name, limit in limits.items()
    }


def find_host_alarms(limits: HostLimits, columns: Columns) -> Array:
    """Return a boolean mask of the rows of `columns` that exceed any of `limits`, of which there must be one."""
    return np.asarray(np.any([columns[name] > limit for name, limit in limits.items()], axis=0))


def find_highest(values: Array, ignored_count: int = 0) -> float:
    """Return the maximum of `values` without the `ignored_count` highest, or 0 if none remain."""
    return float(np.sort(values)[::-1][ignored_count:].max(initial=0))


def measure_hours(flows: Flows) -> float:
    """Return the length of a log in hours. A gap counts as at most an hour, so an outlying time has little effect."""
    gaps = np.diff(np.sort(flows.time_us[flows.is_valid]))
    return float(np.minimum(gaps, MICROSECONDS_PER_HOUR).sum() / MICROSECONDS_PER_HOUR)


def _add_margin(name: str, value: float, margin: float = LIMIT_MARGIN) -> float:
    """Return the limit for a highest normal `value`. A CUSUM above its floor keeps growing, so it gets no limit."""
    (feature,) = (feature for feature in HOST_FEATURES if feature.name == name)
    if feature.window_seconds is None and value > LIMIT_BOUNDS[name].floor:
        return float(MAX_LIMIT)
    return float(min(margin * value, MAX_LIMIT))


def _compute_normal_maxima(flows: Flows, features: Mapping[str, Array]) -> dict[str, Array]:
    """Return each feature's maximum in each (source, clock hour) that is not near a blatant value of that source."""
    if not flows.source.size:
        return dict(features)
    keys = flows.source + (flows.time_us // MICROSECONDS_PER_HOUR).astype(np.uint64)  # sources are 64-bit hashes
    distinct_keys, groups = np.unique(keys, return_inverse=True)
    maxima, is_blatant = {}, np.zeros(len(distinct_keys), bool)
    for name, values in features.items():
        maxima[name] = np.zeros(len(distinct_keys))
        np.maximum.at(maxima[name], groups, values)
        if maxima[name].max() > LIMIT_BOUNDS[name].blatant:
            routine_limit = LIMIT_MARGIN * _compute_routine_value(flows.time_us, values)
            is_blatant |= maxima[name] > max(LIMIT_BOUNDS[name].blatant, routine_limit)
    offsets = np.arange(-EXCLUDED_HOURS, EXCLUDED_HOURS + 1).astype(np.uint64)
    is_normal = ~np.isin(distinct_keys, distinct_keys[is_blatant, None] + offsets)
    return {name: values[is_normal] for name, values in maxima.items()}


def _compute_routine_value(time_us: Array, values: Array) -> float:
    """Return the median, over PERIOD_COUNT equal periods of the log, of the maximum of `values`."""
    start, end = time_us.min(), time_us.max()
    periods = ((time_us - start) // ((end - start) // PERIOD_COUNT + 1)).astype(np.intp)
    maxima = np.zeros(PERIOD_COUNT)
    np.maximum.at(maxima, periods, values)
    return float(np.quantile(maxima[np.bincount(periods, minlength=PERIOD_COUNT) > 0], 0.5, method="lower"))
