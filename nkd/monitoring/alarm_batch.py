"""The alarms of one batch as columns, from which `Alarm`s are made one by one, or a long run is summarised at once."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.model import Model, logits_to_classes, logits_to_scores
from nkd.model.incident_evidence import IncidentEvidence, truncate_source_hashes
from nkd.monitoring.incident import Alarm, Incident, Timestamp
from nkd.monitoring.incident_tracker import IncidentRule
from nkd.monitoring.main_reason import HOST_FEATURES_BY_NAME, SLOW_FEATURE_NAMES, MainReasons, find_main_reasons
from nkd.monitoring.reasons import Explainer
from nkd.monitoring.scored_batch import ScoredBatch
from nkd.schema import FlowSchema, normalise_name
from nkd.schema.field_numbers import hash_addresses
from nkd.schema.fields import COUNTER_FIELDS, DST_IP, DST_PORT, SRC_IP, TIMESTAMP
from nkd.schema.replies import find_replies
from nkd.table import Text
from nkd.table.values import UNSET_MARKER

MIN_RUN_LENGTH = 32  # alarms; a shorter run is faster to add one by one


class AlarmBatch(NamedTuple):
    """The fields of `Alarm` for the rows of `batch` at `row_indices`. Each array has one entry per alarm."""

    batch: ScoredBatch
    row_indices: Array
    scores: Array
    verdicts: Array
    sources: Array  # str or None, as are `hosts` and `ports`
    source_codes: Array  # equal where the sources are the same entry of their column
    hosts: Array
    ports: Array
    main_reasons: MainReasons
    is_extreme: Array
    is_new_source: Array

    @classmethod
    def from_rows(
        cls, batch: ScoredBatch, indices: Array, model: Model, explainer: Explainer, evidence: IncidentEvidence | None
    ) -> "AlarmBatch":
        """Describe the alarms at `indices`. Without `evidence`, none is extreme and no source is new."""
        logits = batch.logits[indices]
        scores = logits_to_scores(logits)
        sources, hosts, ports = (batch.get_oriented_field(name, indices) for name in (SRC_IP, DST_IP, DST_PORT))
        reasons = find_main_reasons(explainer, batch.columns, indices, evidence.open_ended_columns if evidence else ())
        is_extreme = is_new_source = np.zeros(len(indices), bool)
        if evidence:
            is_extreme = (scores > evidence.extreme_score) & ~reasons.mark_columns(evidence.open_ended_columns)
            if is_extreme.any():
                is_extreme &= _mark_size_reasons(batch.schema, reasons) | ~find_replies(
                    batch.raw_columns, batch.schema, indices
                )
            is_extreme |= reasons.mark_columns(HOST_FEATURES_BY_NAME)
            hashes = hash_addresses({SRC_IP: sources}, FlowSchema(None, {SRC_IP: (SRC_IP,)}), SRC_IP)
            is_new_source = (hashes != 0) & ~np.isin(truncate_source_hashes(hashes), evidence.source_hashes)
        return cls(
            batch,
            indices,
            scores,
            np.array(model.student.classes, object)[logits_to_classes(logits)],
            _to_optional_strings(sources),
            sources.codes,
            _to_optional_strings(hosts),
            _to_optional_strings(ports),
            reasons,
            is_extreme,
            is_new_source,
        )

    def list_alarms(self, indices: Array, seconds: Array) -> list[Alarm]:
        """Return the alarms at `indices`, given the time in `seconds` of every alarm."""
        row_indices = self.row_indices[indices]
        time_texts = _to_optional_strings(self.batch.get_field(TIMESTAMP, row_indices))
        fields: list[Any] = [
            self.scores[indices].tolist(),
            self.verdicts[indices],
            [self.batch.file] * len(indices),
            self.batch.row_numbers[row_indices].tolist(),
            *(column[indices] for column in (self.sources, self.hosts, self.ports)),
            self.main_reasons.list_reasons(indices),
            *(column[indices].tolist() for column in (self.is_extreme, self.is_new_source)),
            map(Timestamp, seconds[indices].tolist(), (text or "" for text in time_texts)),
        ]
        return list(map(Alarm, *fields))

    def summarise_runs(self, seconds: Array, rule: IncidentRule) -> Iterator[tuple[Array, int, Incident]]:
        """Yield the indices, the top alarm's index and the summary of each long run of alarms that join one another."""
        end_seconds = seconds + np.where(
            self.main_reasons.mark_columns(SLOW_FEATURE_NAMES), rule.slow_timeout, rule.timeout
        )
        order = np.lexsort((seconds, self.source_codes))
        for source_indices in _split_long_runs(order, np.diff(self.source_codes[order]) != 0):
            is_gap = seconds[source_indices[1:]] > np.maximum.accumulate(end_seconds[source_indices[:-1]])
            for indices in _split_long_runs(source_indices, is_gap):
                top_index = int(np.sort(indices)[self.scores[np.sort(indices)].argmax()])
                first, last, top = self.list_alarms(np.array([indices[0], indices[-1], top_index]), seconds)
                summary = Incident(
                    top.source,
                    first.timestamp,
                    last.timestamp,
                    top,
                    float(end_seconds[indices].max()),
                    len(indices),
                    _count_members(self.hosts[indices]),
                    _count_members(self.ports[indices]),
                    self.main_reasons.count_reasons(indices),
                    _count_members((seconds[indices] / rule.window_seconds).astype(np.int64)),
                    bool(self.is_extreme[indices].any()),
                )
                yield indices, top_index, summary


def _mark_size_reasons(schema: FlowSchema, reasons: MainReasons) -> Array:
    """Return a mask of the `reasons` that are a count of bytes or packets.

    Only these make a reply extreme: its ports and state are reversed, so they can be out of range in any connection.
    """
    keys = {normalise_name(name) for field in COUNTER_FIELDS for name in schema.columns.get(field, ())}
    return reasons.mark_columns([name for name in reasons.column_names if normalise_name(name) in keys])


def _split_long_runs(indices: Array, is_boundary: Array) -> list[Array]:
    """Return the runs of at least MIN_RUN_LENGTH `indices`. `is_boundary` marks where entries i and i + 1 divide."""
    edges = np.concatenate([[0], 1 + np.flatnonzero(is_boundary), [len(indices)]])
    return [indices[edges[run] : edges[run + 1]] for run in np.flatnonzero(np.diff(edges) >= MIN_RUN_LENGTH)]


def _count_members(members: Array) -> dict[Any, int]:
    return {member: count for member, count in Counter(members.tolist()).items() if member is not None}


def _to_optional_strings(column: Text) -> Array:
    """Return the value of each row of `column` in an object array, with None for a missing value."""
    values = (None if value in ("", UNSET_MARKER) else value for value in column.values)
    return column.map_values(values, None, object)
