from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nkd.monitoring import roll_up
from nkd.monitoring.incident import Alarm, Timestamp
from nkd.monitoring.incident_tracker import IncidentRule, IncidentTracker
from nkd.monitoring.main_reason import MainReason

RULE = IncidentRule(timeout=10, slow_timeout=100, min_alarms=3, window_seconds=50)
BYTES_REASON, BEACON_REASON = MainReason("bytes", 1, 2, 1), MainReason("host_regular_intervals_1h", 1, 21, 20)


def create_alarm(seconds, source="a", is_extreme=False, is_new=False, reason=BYTES_REASON, host="h", port="1"):
    return Alarm(1.0, "attack", "", 1, source, host, port, reason, is_extreme, is_new, Timestamp(seconds, str(seconds)))


def track_alarms(alarms, is_stream=False):
    tracker = IncidentTracker(RULE, is_stream)
    reports = [
        report for alarm in alarms for report in tracker.add_alarm(alarm, alarm.timestamp.seconds if is_stream else 0)
    ]
    return [*reports, *tracker.end_all_incidents()], tracker.isolated_count


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize(
    ("times", "counts"),
    [([0, 5], []), ([0, 5, 9], [3]), ([0, 5, 20], []), ([45, 49, 50, 51], []), ([45, 50, 51, 52], [4])],
)
def test_weak_alarms_need_min_alarms_in_one_window(times, counts, is_stream):
    reports, isolated_count = track_alarms(map(create_alarm, times), is_stream)
    assert [report.alarm_count for report in reports if report.status == "ended"] == counts
    assert isolated_count == len(times) - sum(counts)


def test_extreme_alarm_opens_incident_that_includes_earlier_weak_alarm():
    reports, _ = track_alarms([create_alarm(0, "b"), create_alarm(1), create_alarm(5, is_extreme=True)], is_stream=True)
    assert [(report.number, report.status, report.first, report.alarm_count) for report in reports] == [
        (1, "open", "1", 2),
        (1, "ended", "1", 2),
    ]


@pytest.mark.parametrize("is_stream", [False, True])
def test_slow_host_feature_extends_timeout(is_stream):
    alarms = [create_alarm(seconds, is_extreme=True, reason=BEACON_REASON) for seconds in (0, 90, 180, 290)]
    reports, _ = track_alarms(alarms, is_stream)
    assert [report.alarm_count for report in reports if report.status == "ended"] == [3, 1]


def test_report_names_commonest_target_and_prefers_host_feature():
    alarms = [create_alarm(0, host=host, port=port) for host, port in zip("xyy", ["100", "22", "3000"], strict=True)]
    ((report,), _) = track_alarms([*alarms, create_alarm(1, reason=BEACON_REASON, host="z", port="80")])
    assert (report.top_host, report.top_port, report.main_reason.kind.value) == ("y", "22", "beacon")


@given(
    st.lists(st.tuples(st.integers(0, 400), st.sampled_from("ab"), st.booleans(), st.integers(0, 3)), max_size=40),
    st.randoms(use_true_random=False),
)
def test_file_reports_are_independent_of_alarm_order(rows, random):
    def summarise_incidents(rows):
        reports, isolated_count = track_alarms(
            create_alarm(
                seconds,
                source,
                value == 0,
                reason=BEACON_REASON if is_slow and not value else MainReason("bytes", value, value, 0),
                port=str(value),
            )
            for seconds, source, is_slow, value in rows
        )
        assert isolated_count + sum(report.alarm_count for report in reports) == len(rows)
        return [replace(report, top_alarm=None) for report in reports]

    assert summarise_incidents(random.sample(rows, len(rows))) == summarise_incidents(sorted(rows))


def create_noise(count, start=0):
    return [create_alarm(start + index, f"new {index}", is_extreme=True, is_new=True) for index in range(count)]


def test_file_rolls_up_over_twenty_small_incidents_of_new_sources_in_hour():
    others = [create_alarm(5, "known", is_extreme=True), *(create_alarm(6, "large", is_new=True) for _ in range(21))]
    reports, _ = track_alarms([*create_noise(21), *others, *create_noise(20, start=3600)])
    assert [(report.source, report.alarm_count) for report in reports[:3]] == [(None, 21), ("known", 1), ("large", 21)]
    assert set(reports[0].sources) == {f"new {index}" for index in range(21)}
    assert [report.sources for report in reports[3:]] == [()] * 20


def test_stream_reports_first_twenty_and_rolls_up_later_ones():
    growing = [create_alarm(200, "large", is_extreme=True, is_new=True) for _ in range(21)]
    reports, _ = track_alarms([*create_noise(100), *growing, create_alarm(4000, "known", True)], is_stream=True)
    ended = [report for report in reports if report.status == "ended"]
    assert [report.source for report in ended] == [*(f"new {index}" for index in range(20)), "large", None, "known"]
    assert [len(report.sources) for report in reports if report.sources] == [1, 2, 4, 8, 16, 32, 64, 80]
    assert len({report.number for report in reports}) == 23


@pytest.mark.parametrize("is_stream", [False, True])
def test_full_roll_up_loses_no_source(monkeypatch, is_stream):
    monkeypatch.setattr(roll_up, "MAX_LISTED_SOURCES", 30)
    reports, _ = track_alarms(create_noise(100), is_stream)
    sources = [report.sources or [report.source] for report in reports if report.status == "ended"]
    assert (max(map(len, sources)), sum(map(len, sources))) == (30, 100)


def test_full_queue_of_slow_incidents_leaves_capacity_for_others(monkeypatch):
    monkeypatch.setattr("nkd.monitoring.incident_tracker.MAX_OPEN_INCIDENTS", 5)
    beacons = [create_alarm(0, f"beacon {index}", True, reason=BEACON_REASON) for index in range(8)]
    reports, isolated_count = track_alarms([*beacons, *(create_alarm(seconds) for seconds in range(4))])
    assert [report.alarm_count for report in reports if report.source == "a"] == [4]
    assert (len(reports), isolated_count) == (9, 0)


@pytest.mark.parametrize(("start", "reason", "capacity"), [(0, BYTES_REASON, 5), (3590, BEACON_REASON, 1000)])
def test_stream_rolls_up_evicted_and_slow_incidents(monkeypatch, start, reason, capacity):
    monkeypatch.setattr("nkd.monitoring.incident_tracker.MAX_OPEN_INCIDENTS", capacity)
    noise = [create_alarm(start + index / 10, f"new {index}", True, True, reason) for index in range(60)]
    later = [create_alarm(start + 100 + index / 10, "known", True) for index in range(70)]
    reports, _ = track_alarms([*noise, *later], is_stream=True)
    assert [len(report.sources) for report in reports if report.sources and report.status == "ended"] == [40]
