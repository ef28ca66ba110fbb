import numpy as np
import pytest

from nkd.schema import infer_schema
from nkd.schema.flows import FlowConverter
from nkd.schema.replies import find_replies, get_oriented_values
from nkd.table import to_columns

ZEEK = {"ts": 1.7e9, "id.orig_h": "192.0.2.1", "id.orig_p": 50_000, "id.resp_h": "2001:db8::2", "id.resp_p": 443}
ZEEK |= {"proto": "tcp", "duration": 1.5, "orig_ip_bytes": 900, "resp_pkts": 5, "history": "^dA"}
NFDUMP = {"ts": "2023-11-14 22:13:20", "td": 1.5, "sa": " 192.0.2.1", "da": "2001:db8::2", "sp": 50_000, "dp": 443}
NFDUMP |= {"pr": "TCP", "flg": "...AP.SF", "ipkt": 6, "ibyt": 900}
SURICATA = {"flow.start": "2023-11-14T23:13:20.000000+0100", "flow.end": "2023-11-14T23:13:21.500000+0100"}
SURICATA |= {"src_ip": "192.0.2.1", "src_port": 50_000, "dest_ip": "2001:db8::2", "dest_port": 443, "proto": "TCP"}
SURICATA |= {"flow.bytes_toserver": 900, "flow.pkts_toclient": 5}
NFSTREAM = {"bidirectional_first_seen_ms": 1.7e12, "bidirectional_duration_ms": 1500, "protocol": 6}
NFSTREAM |= {"src_ip": "192.0.2.1", "src_port": 50_000, "dst_ip": "2001:db8::2", "dst_port": 443}
NFSTREAM |= {"src2dst_bytes": 900, "dst2src_packets": 5}


def to_table(*records):
    table = to_columns(list(records))
    return table, infer_schema(table)


@pytest.mark.parametrize("record", [NFDUMP, SURICATA, NFSTREAM])
def test_tools_give_the_same_flow(record):
    expected = FlowConverter().convert_table(*to_table(ZEEK))
    assert (expected.time_us, expected.duration_ms, expected.service) == (1.7e15, 1500, 6 << 16 | 443)
    np.testing.assert_equal(FlowConverter().convert_table(*to_table(record)), expected)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (ZEEK, False),
        (ZEEK | {"id.orig_p": 443, "id.resp_p": 50_000}, True),
        (ZEEK | {"id.orig_p": 8080, "id.resp_p": 2000}, True),
        (ZEEK | {"id.orig_p": 53, "id.resp_p": 50_000, "history": "Sr"}, False),  # a scan from a service's port
        (ZEEK | {"id.orig_p": 700, "id.resp_p": 2049}, False),
        (ZEEK | {"id.orig_p": 40_000, "id.resp_p": 50_000}, False),
        (ZEEK | {"id.orig_p": 3, "id.resp_p": 3, "proto": "icmp"}, True),
        (ZEEK | {"id.orig_p": 8, "id.resp_p": 0, "proto": "icmp"}, False),
        (NFDUMP, False),
        (NFDUMP | {"sp": 7777, "dp": 50_000}, True),
        (NFDUMP | {"sp": 40_000, "dp": 50_000, "flg": "......S."}, False),
        (NFDUMP | {"sp": 50_000, "dp": 40_000, "flg": "...A.R.."}, True),
        (NFDUMP | {"sp": 0, "dp": 3.1, "pr": "ICMP"}, True),
        (NFDUMP | {"sp": 0, "dp": 2048, "pr": "ICMP"}, False),
        (NFDUMP | {"sp": 0, "dp": 0, "pr": "ICMP"}, True),
    ],
)
def test_reply_is_found_and_oriented(record, expected):
    table, schema = to_table(record)
    assert (
        find_replies(table, schema).tolist()
        == FlowConverter().convert_table(table, schema).is_reply.tolist()
        == [expected]
    )
    assert get_oriented_values(table, schema, "src_ip").get_value(0) == ("2001:db8::2" if expected else "192.0.2.1")


@pytest.mark.parametrize("change", [{"ts": None}, {"ts": np.inf}, {"ts": -5}, {"id.orig_h": "-"}, {"id.orig_h": None}])
def test_flow_without_time_or_source_is_invalid(change):
    assert FlowConverter().convert_table(*to_table(ZEEK, ZEEK | change)).is_valid.tolist() == [True, False]


@pytest.mark.parametrize(
    "times",
    [
        ("03/04/2031 23:59:30", "04/04/2031 00:00:30"),
        ("04/03/2031 23:59:30", "04/04/2031 00:00:30"),
        ("23:59:30", "00:00:30"),
        (45355.5, 45355.5 + 1 / 1440),
    ],
)
def test_ambiguous_times_a_minute_apart_are_read_so(times):
    flows = FlowConverter().convert_table(*to_table(*(ZEEK | {"ts": time} for time in times)))
    assert np.diff(flows.time_us) == pytest.approx(60e6, abs=2)
