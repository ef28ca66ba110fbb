import json

import pytest

from nkd.monitoring.incident import OPEN, Alarm, Incident, Timestamp
from nkd.monitoring.main_reason import MainReason
from nkd.report.ecs import format_ecs_line


def format_event(model, source, host, port, seconds=1_900_000_000.5):
    time = Timestamp(seconds, "")
    alarm = Alarm(
        8.5, "attack", "", 1, source, host, port, MainReason("host_new_ports_1m", 1, 11, 10), True, True, time
    )
    incident = Incident(source, time, time, alarm, seconds, identifier="0123")
    incident.add_alarm(alarm, 300)
    line = format_ecs_line(incident.make_report(OPEN, alarm), model)
    assert line.isascii()
    assert line.index("\n") == len(line) - 1
    return json.loads(line)


def test_fields_are_nested_and_typed(office_model):
    event = format_event(office_model, "192.0.2.66", "2001:db8::1", "0")
    assert event["@timestamp"] == event["event"]["start"] == "2030-03-17T17:46:40.500000Z"
    assert event["message"] == "port scan from 192.0.2.66: 11 new ports on this host in a minute (limit 10)"
    assert (event["event"]["id"], event["event"]["kind"], event["event"]["risk_score"]) == ("0123", "alert", 8.5)
    assert event["source"] == {"address": "192.0.2.66", "ip": "192.0.2.66"}
    assert event["destination"] == {"address": "2001:db8::1", "ip": "2001:db8::1", "port": 0}


@pytest.mark.parametrize("source", ['prïnter"\n\ud800', "fe80::1%eth0"])
def test_invalid_values_stay_out_of_typed_fields(office_model, source):
    event = format_event(office_model, source, None, "http", seconds=1e30)
    assert event["source"] == {"address": source}
    assert not {"destination", "related"} & event.keys()
    assert event["@timestamp"].startswith("3111-")
