from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nkd import InputError
from nkd.monitoring import alarm_batch, incident_tracker, incidents
from nkd.monitoring.incidents import IncidentGrouper
from nkd.monitoring.scored_batch import ScoredBatch
from nkd.schema import infer_schema
from nkd.table import take_rows, to_columns


@pytest.fixture
def group_rows(detector, traffic):
    """Return a function that groups rows of (time, source, port, score) in batches.

    It returns pairs of the last row number read, or None at the end of the input, and a report.
    """
    columns = detector.student_.encoder.read_columns(traffic[0])

    def run(rows, batch_size=1000, is_stream=False, time_format=None, min_alarms=None):
        grouper, results = IncidentGrouper(detector.model_, 10, is_stream, time_format, 0, min_alarms), []
        for start in range(0, len(rows), batch_size):
            times, sources, ports, scores = zip(*rows[start : start + batch_size], strict=True)
            raw_columns = to_columns({"ts": times, "src_ip": sources, "dst_port": ports})
            logits, row_numbers = np.column_stack([np.zeros(len(scores)), scores]), start + 1 + np.arange(len(scores))
            results += [
                (row_numbers[-1], report)
                for report in grouper.add_batch(
                    ScoredBatch(
                        take_rows(columns, row_numbers), raw_columns, infer_schema(raw_columns), logits, "", row_numbers
                    )
                )
            ]
            for hypothesis in grouper._hypotheses.values():
                tracker = hypothesis.tracker
                assert len(tracker._by_source) <= tracker.open_count <= incident_tracker.MAX_OPEN_INCIDENTS
        return results + [(None, report) for report in grouper.end_all_incidents()]

    return run


@given(
    st.lists(
        st.tuples(st.integers(0, 90), st.sampled_from("ab"), st.integers(1, 4), st.integers(-2, 9)),
        min_size=1,
        max_size=30,
    ),
    st.integers(1, 30),
)
def test_file_incidents_are_independent_of_row_order(group_rows, rows, batch_size):
    runs = []
    for row in sorted((row for row in rows if row[3] > 0), key=lambda row: (row[1], row[0])):
        if not runs or runs[-1][-1][1] != row[1] or row[0] - runs[-1][-1][0] > 10:
            runs.append([])
        runs[-1].append(row)
    expected = [
        (run[0][1], run[0][0], run[-1][0], len(run), len({row[2] for row in run}), max(row[3] for row in run))
        for run in runs
    ]
    actual = [
        (
            report.source,
            int(report.first),
            int(report.last),
            report.alarm_count,
            report.port_count,
            report.top_alarm.score,
        )
        for _, report in group_rows(rows, batch_size)
    ]
    assert sorted(actual) == expected
    assert [summary[1] for summary in actual] == sorted(summary[1] for summary in actual)


@given(
    st.lists(st.tuples(st.integers(0, 200), st.sampled_from("ab"), st.integers(1, 4), st.integers(-2, 9)), max_size=80),
    st.integers(1, 80),
    st.integers(1, 4),
)
def test_summarised_runs_equal_alarms_added_one_by_one(group_rows, monkeypatch, rows, batch_size, min_alarms):
    results = []
    for min_run_length in (1, 3, 100):
        monkeypatch.setattr(alarm_batch, "MIN_RUN_LENGTH", min_run_length)
        reports = [report for _, report in group_rows(rows, batch_size, min_alarms=min_alarms)]
        assert all(report.alarm_count >= min_alarms for report in reports)
        results.append([replace(report, top_alarm=report.top_alarm.score) for report in reports])
    assert results[0] == results[1] == results[2]


def test_stream_reports_incident_on_opening_and_on_timeout(group_rows):
    rows = [(100, "a", 1, 2), (105, "a", 2, 5), (112, "b", 1, -1), (116, "b", 1, -1), (117, "a", 1, 1)]
    actual = [
        (row, report.number, report.status, report.alarm_count, report.top_alarm.row)
        for row, report in group_rows(rows, 1, is_stream=True)
    ]
    assert actual == [
        (1, 1, "open", 1, 1),
        (2, 1, "open", 2, 2),
        (4, 1, "ended", 2, 2),
        (5, 2, "open", 1, 5),
        (None, 2, "ended", 1, 5),
    ]


@pytest.mark.parametrize("batch_size", [7, 10_000])
def test_stream_reports_incident_each_time_its_count_doubles(group_rows, batch_size):
    actual = [
        report for _, report in group_rows([(index, "a", 1, 1) for index in range(1000)], batch_size, is_stream=True)
    ]
    assert [report.alarm_count for report in actual] == [*(2**power for power in range(10)), 1000]
    assert [report.status for report in actual] == ["open"] * 10 + ["ended"]


@pytest.mark.parametrize(("port", "score"), [(2, 1), (1, 10)])
def test_stream_reports_new_port_or_higher_score_in_large_incident(group_rows, port, score):
    rows = [(0, "a", 1, 5)] + [(1, "a", 1, 0.5)] * 299 + [(2, "a", port, score)]
    *_, (_, update), (_, ended) = group_rows(rows, is_stream=True)
    assert (update.status, update.alarm_count, update.top_alarm.row, update.top_alarm.score) == (
        "open",
        301,
        301,
        score,
    )
    assert ended.top_alarm.score == max(score, 5)


ROWS_ACROSS_MIDNIGHT = [("03/04/2031 23:59:58", "a", 1, 1), ("03/05/2031 00:00:01", "a", 1, 1)]


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize(("later_date", "expected_counts"), [("03/13/2031", [2]), ("13/03/2031", [1, 1])])
def test_later_normal_row_resolves_date_order(group_rows, batch_size, later_date, expected_counts):
    rows = ROWS_ACROSS_MIDNIGHT + [("03/05/2031 00:00:02", "b", 1, -1)] * 20 + [(f"{later_date} 10:00:00", "b", 1, -1)]
    assert [report.alarm_count for _, report in group_rows(rows, batch_size)] == expected_counts


@pytest.mark.parametrize("is_stream", [False, True])
def test_ambiguous_date_order_is_error_only_if_incidents_differ(group_rows, is_stream):
    with pytest.raises(InputError, match=r"03/04/2031 23:59:58.*`time_format`"):
        group_rows(ROWS_ACROSS_MIDNIGHT, is_stream=is_stream)
    assert group_rows(ROWS_ACROSS_MIDNIGHT, is_stream=is_stream, time_format="month-first")[-1][1].alarm_count == 2
    at_noon = [("03/04/2031 12:00:00", "a", 1, 1), ("03/05/2031 12:00:00", "a", 1, 1)]
    assert [
        report.alarm_count for _, report in group_rows(at_noon, is_stream=is_stream) if report.status == "ended"
    ] == [1, 1]


def test_outlying_timestamp_does_not_freeze_stream_clock(group_rows, monkeypatch):
    monkeypatch.setattr(incidents, "CLOCK_WINDOW", 2)
    rows = [
        (9e9, "a", 1, -1),
        (100, "a", 1, -1),
        (101, "a", 1, 3),
        (None, "a", 1, 3),
        (120, "a", 1, -1),
        (121, "a", 1, -1),
    ]
    assert [(row, report.alarm_count) for row, report in group_rows(rows, 1, is_stream=True)] == [
        (3, 1),
        (4, 2),
        (5, 2),
    ]


@pytest.mark.parametrize("is_stream", [False, True])
def test_tracker_evicts_least_recently_updated_incident_without_losing_alarms(group_rows, monkeypatch, is_stream):
    monkeypatch.setattr(incident_tracker, "MAX_OPEN_INCIDENTS", 5)
    rows = [(0, source, 1, 1) for number in range(100) for source in ("busy", f"host {number}")]
    ended = {
        report.source: report.alarm_count for _, report in group_rows(rows, 7, is_stream) if report.status == "ended"
    }
    assert (ended["busy"], len(ended), sum(ended.values())) == (100, 101, 200)
