import numpy as np
import pandas as pd

from reproduce.hosts.benchmark import IncidentSpan, Scenario
from reproduce.hosts.constants import choose_without_each_network
from reproduce.hosts.detectors import find_zeek_alarms, group_alarms, list_spans


def test_scenario_readdresses_later_half_and_counts_spanned_hours():
    network = pd.DataFrame({"timestamp": 3600.0 * np.arange(26), "src_ip": "192.0.2.1"})
    scenario = Scenario.from_network(network, {"scan": pd.DataFrame({"timestamp": [5.0, 7.0], "src_ip": "192.0.2.1"})})
    host, attacker = scenario.test["src_ip"][:2]
    assert (len(scenario.training), scenario.test_days) == (13, 0.5)
    assert scenario.test["timestamp"][:3].tolist() == [46_800, 47_400, 47_402]
    assert len({host, attacker, "192.0.2.1"}) == 3
    incidents = [IncidentSpan(host, 3599, 7200), IncidentSpan(host, 7300, 7400), IncidentSpan(attacker, 0, 9e4, 47_402)]
    assert scenario.score_incidents(incidents) == {"found": ["scan"], "false_host_hours": 6, "false_incidents": 4}
    assert scenario.measure_delays(incidents)["scan"] == 2


def test_each_source_of_roll_up_counts_as_incident():
    spans = list_spans([{"src_ip": None, "sources": ["a", "b"], "first": 1, "last": 2}])
    assert [span.source for span in spans] == ["a", "b"]


def test_zeek_rule_counts_distinct_failed_ports_within_interval():
    flows = pd.DataFrame({"timestamp": np.arange(40.0), "src_ip": "a", "dst_ip": "b", "dst_port": np.arange(40) // 2})
    flows = flows.assign(protocol=6, dst_packets=1)
    assert np.flatnonzero(find_zeek_alarms(flows))[0] == 28
    assert not find_zeek_alarms(flows.assign(dst_packets=2)).any()
    assert not find_zeek_alarms(flows.assign(timestamp=20 * flows["timestamp"])).any()


def test_group_alarms_applies_timeout_and_minimum_count():
    flows = pd.DataFrame({"timestamp": [0.0, 10, 20, 300, 700, 710], "src_ip": list("abaaaa")})
    assert group_alarms(flows, np.ones(6, bool), min_alarms=3) == [("a", 0, 300, 300)]


def test_constants_are_chosen_without_their_own_network():
    found = np.array([[[9, 5]], [[9, 5]]])
    false_host_hours = np.array([[[0, 0]], [[3, 0]]])
    assert choose_without_each_network(found, false_host_hours) == [1, 0]
