import numpy as np
import pytest
from flow_tables import generate_table, generate_values
from hypothesis import given
from hypothesis import strategies as st

from nkd import InputError
from nkd.schema import FIELDS, FlowSchema, infer_schema
from nkd.schema.flow_schema import validate_overrides
from nkd.schema.flows import may_describe_flow
from nkd.schema.tools import TOOLS
from nkd.table import to_columns

# The columns of FIELDS in order, with `-` for none; then the tool, the duration's unit, and whether it is one-way.
LAYOUTS = [
    ("ts,-,duration,uid,id.orig_h,id.orig_p,id.resp_h,id.resp_p,proto,orig_pkts,resp_pkts,orig_ip_bytes,"
     "resp_ip_bytes", "Zeek", "s", False),
    ("flow.start,flow.end,-,flow_id,src_ip,src_port,dest_ip,dest_port,proto,flow.pkts_toserver,flow.pkts_toclient,"
     "flow.bytes_toserver,flow.bytes_toclient", "Suricata", "s", False),
    ("netflow.start,netflow.end,-,flow_id,src_ip,src_port,dest_ip,dest_port,proto,netflow.pkts,-,netflow.bytes,-",
     "Suricata netflow", "s", True),
    ("ts,te,td,-,sa,sp,da,dp,pr,ipkt,opkt,ibyt,obyt", "nfdump", "s", True),
    ("firstSeen,-,duration,-,srcAddr,srcPort,dstAddr,dstPort,proto,packets,-,bytes,-", "nfdump", "s", True),
    ("first,last,-,-,src4_addr,src_port,dst4_addr,dst_port,proto,in_packets,-,in_bytes,-", "nfdump", "s", True),
    ("StartTime,LastTime,Dur,-,SrcAddr,Sport,DstAddr,Dport,Proto,SrcPkts,DstPkts,SrcBytes,DstBytes",
     "Argus", "s", False),
    ("start,end,-,-,srcaddr,srcport,dstaddr,dstport,protocol,packets,-,bytes,-", "AWS VPC", "s", True),
    ("Timestamp,-,Flow Duration,Flow ID,Source IP,Source Port,Destination IP,Destination Port,Protocol,"
     "Tot Fwd Pkts,Tot Bwd Pkts,TotLen Fwd Pkts,TotLen Bwd Pkts", "CICFlowMeter", "us", False),
    ("bidirectional_first_seen_ms,bidirectional_last_seen_ms,bidirectional_duration_ms,id,src_ip,src_port,dst_ip,"
     "dst_port,protocol,src2dst_packets,dst2src_packets,src2dst_bytes,dst2src_bytes", "nfstream", "ms", False),
    (",".join(FIELDS), None, "s", False),
    ("time_flow_start_ns,time_flow_end_ns,-,-,src_addr,src_port,dst_addr,dst_port,proto,packets,-,bytes,-",
     None, "s", True),
    ("timestamp_start,timestamp_end,-,-,ip_src,port_src,ip_dst,port_dst,ip_proto,packets,-,bytes,-", None, "s", True),
    ("TimeReceived,-,-,-,SrcAddr,SrcPort,DstAddr,DstPort,Proto,Packets,-,Bytes,-", None, "s", True),
    ("a.start_time,a.end_time,-,-,a.b.src_ip,a.b.src_port,a.b.dest_ip,a.b.dest_port,a.b.protocol,a.packets_sent,-,"
     "a.bytes_sent,-", None, "s", True),
    ("@timestamp,event.end,event.duration,-,source.ip,source.port,destination.ip,destination.port,"
     "network.transport,source.packets,destination.packets,source.bytes,destination.bytes", None, "ns", False),
    ("Stime,Ltime,dur,-,srcip,sport,dstip,dsport,proto,Spkts,Dpkts,sbytes,dbytes", None, "s", False),
    ("FLOW_START_MILLISECONDS,-,FLOW_DURATION_MILLISECONDS,-,IPV4_SRC_ADDR,L4_SRC_PORT,IPV4_DST_ADDR,L4_DST_PORT,"
     "PROTOCOL,IN_PKTS,OUT_PKTS,IN_BYTES,OUT_BYTES", None, "ms", False),
    ("flowStartSeconds,-,-,-,sourceIPv4Address,sourceTransportPort,destinationIPv4Address,destinationTransportPort,"
     "protocolIdentifier,packetDeltaCount,-,octetDeltaCount,-", None, "s", True),
    ("time,-,-,-,src_endpoint.ip,src_endpoint.port,DestIP_s,DestPort_d,L4Protocol_s,-,-,Bytes Sent,Bytes Received",
     None, "s", False),
]  # fmt: skip
DISTRACTORS = to_columns(
    generate_table(
        """peer_ip_src=src_ip, ExporterAddress=src_ip, NAT Source Port=src_port, ct_dst_sport_ltm=code, vlan_id=code,
        dst_host_count=code, missed_bytes=code, response_time=fraction, network.protocol=word, source=word,
        flows_per_src_port=code, TnBPSrcIP=code"""
    )
)


def get_first_columns(schema):
    return {field: names[0] for field, names in schema.columns.items()}


def build_layout(names):
    expected = {field: name for field, name in zip(FIELDS, names.split(","), strict=True) if name != "-"}
    return expected, to_columns({name: generate_values(field) for field, name in expected.items()})


@pytest.mark.parametrize(("names", "tool", "duration_unit", "is_one_way"), LAYOUTS)
def test_infer_schema_finds_every_field(names, tool, duration_unit, is_one_way):
    expected, table = build_layout(names)
    schema = infer_schema(DISTRACTORS | table)
    assert get_first_columns(schema) == expected
    assert (schema.tool, schema.duration_unit, schema.is_one_way) == (tool, duration_unit, is_one_way)
    assert all(map(may_describe_flow, expected.values()))


def test_every_tool_has_a_layout():
    assert [tool.name for tool in TOOLS] == [tool for _, tool, _, _ in LAYOUTS if tool]


@given(st.sampled_from(LAYOUTS), st.sampled_from("_-. "), st.sampled_from([str.upper, str.title, str]), st.randoms())
def test_schema_ignores_column_order_case_and_separators(layout, separator, change_case, random):
    def respell_name(name):
        return change_case(name.replace("_", separator)) if "_" in name or layout[1] else name

    expected, table = build_layout(layout[0])
    schema = infer_schema({respell_name(name): table[name] for name in random.sample(list(table), len(table))})
    assert get_first_columns(schema) == {field: respell_name(name) for field, name in expected.items()}


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("source=src_ip, destination=word", {"src_ip": "source"}),
        ("src_ip=code, log.dst_ip=word", {"src_ip": "src_ip"}),  # pseudonyms need the plain name
        ("time=word, dst_port=fraction, bytes=word", {}),
        ("time=fraction, Zeit=iso", {"timestamp": "time"}),
        ("Zeit=iso", {"timestamp": "Zeit"}),
        ("start=code, event.start=iso", {"timestamp": "event.start"}),
        ("Bytes=count, Bytes Sent=count", {"src_bytes": "Bytes Sent"}),
    ],
)
def test_values_confirm_or_reject_names(description, expected):
    assert get_first_columns(infer_schema(to_columns(generate_table(description)))) == expected


def test_get_values_takes_each_row_from_its_ip_version():
    table = to_columns(
        {
            "IPV4_SRC_ADDR": ["192.0.2.1", "0.0.0.0", "0.0.0.0", None],
            "IPV6_SRC_ADDR": ["::", "fe80::1", "::", "fe80::2"],
        }
    )
    values = infer_schema(table).get_values(table, "src_ip")
    assert [values.get_value(index) for index in range(4)] == ["192.0.2.1", "fe80::1", "0.0.0.0", "fe80::2"]


def test_overrides_replace_swap_and_remove_fields():
    table = to_columns(generate_table("src_ip=src_ip, dst_ip=dst_ip, ts=timestamp, took ms=count"))
    schema = infer_schema(table, {"src_ip": "DST-IP", "timestamp": None, "duration": "took ms", "dst_port": "absent"})
    assert (get_first_columns(schema), schema.duration_unit) == ({"duration": "took ms", "src_ip": "dst_ip"}, "ms")


def test_fallback_gives_only_fields_that_are_not_found():
    table = to_columns({"source": ["printer"], "dst_ip": ["192.0.2.1"], "b": ["192.0.2.2"]})
    fallback = FlowSchema(None, {"src_ip": ("source",), "dst_ip": ("b",), "dst_port": ("absent",)})
    assert get_first_columns(infer_schema(table, fallback=fallback)) == {"src_ip": "source", "dst_ip": "dst_ip"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"source": "a"}, 'no field "source"; choose from timestamp'),
        (["src_ip=a"], "must map fields"),
        ({"src_ip": "b"}, 'takes src_ip from "b", and no column has that name'),
        ({"timestamp": "a"}, 'holds "red", not a time'),
        ({"src_bytes": "a"}, 'holds "red", not a number'),
    ],
)
def test_invalid_override_is_error(overrides, message):
    with pytest.raises(InputError, match=message):
        validate_overrides(to_columns({"a": np.array(["red"])}), overrides)
