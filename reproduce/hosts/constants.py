"""Vary the constants that were chosen on the benchmark, and choose them again without each network in turn."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from nkd._utils.arrays import Array
from nkd.features import compute_host_features
from nkd.model import Model, logits_to_scores
from nkd.model.incident_evidence import DEFAULT_INCIDENT_TIMEOUT
from nkd.monitoring.alarm_batch import AlarmBatch
from nkd.monitoring.incidents import SLOW_INCIDENT_TIMEOUT
from nkd.monitoring.main_reason import SLOW_FEATURE_NAMES
from nkd.monitoring.reasons import Explainer
from nkd.monitoring.scored_batch import ScoredBatch
from nkd.preprocessing import Dataset
from nkd.schema.fields import SRC_IP
from nkd.table import to_columns
from nkd.training.host_limits import LIMIT_MARGIN, fit_host_limits
from nkd.training.host_units import detach_host_limits
from nkd.training.incident_evidence import MIN_ALARMS_FLOOR, fit_incident_evidence
from reproduce.hosts.benchmark import IncidentSpan, Scenario
from reproduce.hosts.detectors import group_alarms

MAX_FALSE_HOST_HOURS = 1.0  # a day; constants are chosen for the most episodes within it


class Constants(NamedTuple):
    """The defaults are nkd's."""

    limit_margin: float = LIMIT_MARGIN
    floor_scale: float = 1.0  # multiplies the floor of every host feature
    min_alarms_floor: int = MIN_ALARMS_FLOOR


GRID = [Constants(*values) for values in product((1.5, LIMIT_MARGIN, 3), (0.5, 1, 2), (20, MIN_ALARMS_FLOOR, 150))]


def replay_grid(scenario: Scenario, dataset: Dataset, model: Model) -> list[list[IncidentSpan]]:
    """Return the incidents for each entry of GRID, from the per-flow scores of `model`, which trained on `dataset`."""
    student, rate = detach_host_limits(model.student), model.settings.incidents_per_day
    assert model.evidence is not None
    flows, is_flow_alarm, is_extreme = _find_flow_alarms(scenario.test, replace(model, student=student))
    features = compute_host_features(scenario.test)
    no_floor = fit_incident_evidence(dataset, student, model.settings, model.evidence.extreme_score, min_alarms_floor=1)
    assert no_floor is not None
    results = []
    for margin, floor_scale, min_alarms_floor in GRID:
        limits = fit_host_limits(dataset, np.arange(len(dataset.labels)), rate, margin, floor_scale)
        is_above = np.array([features[name] > limit for name, limit in limits.items()])
        is_host_alarm = is_above.any(axis=0)
        is_slow = is_host_alarm & np.isin(list(limits), list(SLOW_FEATURE_NAMES))[is_above.argmax(axis=0)]
        min_alarms = max(no_floor.min_alarms, 1 if no_floor.is_calibrated else min_alarms_floor)
        timeouts = np.where(is_slow, SLOW_INCIDENT_TIMEOUT, DEFAULT_INCIDENT_TIMEOUT)
        is_alarm = is_host_alarm | is_flow_alarm
        results.append(group_alarms(flows, is_alarm, min_alarms, is_host_alarm | is_extreme, timeouts))
    return results


def _find_flow_alarms(flows: pd.DataFrame, model: Model) -> tuple[pd.DataFrame, Array, Array]:
    """Return `flows` with each initiator as the source, and masks of the alarms of `model` and of the extreme ones."""
    columns = to_columns(flows)
    logits = model.student.compute_logits(columns)
    batch = ScoredBatch(columns, columns, model.infer_schema(columns), logits, "", np.arange(len(flows)))
    is_alarm, is_extreme = logits_to_scores(logits) > 0, np.zeros(len(flows), bool)
    alarms = AlarmBatch.from_rows(batch, np.flatnonzero(is_alarm), model, Explainer(model), model.evidence)
    is_extreme[is_alarm] = alarms.is_extreme
    sources = batch.get_oriented_field(SRC_IP)
    return flows.assign(src_ip=sources.map_values(sources.values, None, object)), is_alarm, is_extreme


def choose_without_each_network(found: Array, false_host_hours: Array) -> list[int]:
    """Return, for each network, the index in GRID of the constants that the other networks choose.

    Both arrays have shape (network_count, seed_count, len(GRID)). If no entry is within MAX_FALSE_HOST_HOURS, the
    quietest is chosen.
    """
    choices = []
    for index in range(len(found)):
        found_mean, false_mean = (np.delete(values, index, 0).mean(axis=(0, 1)) for values in (found, false_host_hours))
        choices.append(int(np.lexsort((false_mean, -found_mean * (false_mean <= MAX_FALSE_HOST_HOURS)))[0]))
    return choices
