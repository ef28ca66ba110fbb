import numpy as np
import pytest
from flow_tables import ROW_COUNT, START, generate_table, generate_values

from nkd.data.schema import FEATURES
from nkd.schema import ColumnRole, classify_columns, infer_schema, is_known_measurement
from nkd.table import to_columns

SURICATA, VPC, NFDUMP = "flow.pkts_toserver=count", "log-status=word", "ipkt=count"
COLUMNS_BY_ROLE = {
    ColumnRole.SOURCE_PORT: """NAT Source Port=code, a.connection.src_port=code, postNAPTSourceTransportPort=code,
        SrcPortNAT=code, source.nat.port=code, transport=src_port""",
    ColumnRole.TIMESTAMP: "time_start=code, event.ingested=iso, time_received_ns=nanoseconds, Flow IAT Max=nanoseconds",
    ColumnRole.SEQUENCE_NUMBER: "sequence_num=code, tcp.seq=count, stcpb=count, fragment_id=count, event.sequence=code",
    ColumnRole.ID: "insertId=word, writer_id=code, process.pid=code, policyid=code, Unnamed: 0=code",
    ColumnRole.LOCATION: """ecs-task-id=word, ecs-task-arn=word, a.src_instance.zone=word, src_gke_details.pod.x=word,
        in_if=code, InIfName=word, ingressInterface=code, resource.labels.location=word, devid=word""",
    ColumnRole.ADDRESS: "peer_ip_src=src_ip, next_hop=src_ip, src_mac=code",
    ColumnRole.ADDRESS_ATTRIBUTE: "SrcAS=code, as_dst=code, source.geo.location.lat=fraction, DstCountry=word",
    ColumnRole.BOOKKEEPING: "sampling_rate=code, ExporterName=word, flowEndReason=code, event.dataset=word",
    ColumnRole.DETECTOR_OUTPUT: "alert_count=code, NSGRule_s=word, suricata=code, severity_id=code",
    None: """application_id=code, hop_count=code, node_load=fraction, response_time=fraction, flows_per_src_port=code,
        is_sip=code, ports=code, TnBPSrcIP=count, container_count=code, valid=code, tcp_out_of_sequence=code,
        version=code, cause=word""",
}


def classify_table(table):
    columns = to_columns(table)
    return classify_columns(columns, infer_schema(columns))


@pytest.mark.parametrize(("role", "description"), COLUMNS_BY_ROLE.items())
def test_classify_columns_gives_role(role, description):
    table = generate_table(description)
    roles = classify_table(table.assign(timestamp=generate_values("iso"), src_port=1, src_ip="192.0.2.1"))
    assert {name: roles[name] for name in table} == dict.fromkeys(table, role)


@pytest.mark.parametrize(
    ("signature", "name", "role"),
    [
        (SURICATA, "flow.reason", ColumnRole.BOOKKEEPING),
        (SURICATA, "flow.action", ColumnRole.DETECTOR_OUTPUT),
        (VPC, "version", ColumnRole.BOOKKEEPING),
        (NFDUMP, "out", ColumnRole.LOCATION),
    ],
)
def test_tool_specific_role_applies_only_to_that_tool(signature, name, role):
    assert classify_table(generate_table(f"{signature}, {name}=code"))[name] is role
    assert classify_table(generate_table(f"{name}=code"))[name] is None


def test_cicflowmeter_idle_columns_with_some_epoch_times_are_timestamps():
    idle = np.where(np.arange(ROW_COUNT) % 9, 6e6, START * 0.5e6)
    roles = classify_table(
        {"Idle Mean": idle, "Idle Min": np.full(ROW_COUNT, 6e6), "bytes": START + np.arange(ROW_COUNT)}
    )
    assert list(roles.values()) == [ColumnRole.TIMESTAMP, ColumnRole.MEASUREMENT, ColumnRole.MEASUREMENT]


def test_kdd_features_are_known_measurements():
    assert [name for name in (*FEATURES, "difficulty") if not is_known_measurement(name)] == ["difficulty"]
