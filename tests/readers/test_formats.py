"""Readers for each flow tool's output format. All values are synthetic."""

import gzip
import json
import os
import struct
import sys
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from packet_helpers import build_pcapng

import nkd
from nkd import InputError
from nkd._utils.pcap_file import Frame, write_pcap
from nkd.data.generated_capture import generate_capture
from nkd.readers import ReadOptions, read_files, stream_batches


def format_json_lines(*records):
    return "\n".join(map(json.dumps, records))


def get_skipped_counts(path):
    return dict(read_files([path], ReadOptions()).skipped_counts)


def read_streaming(path, numeric_columns, categorical_columns=()):
    batches = [
        parsed.columns
        for parsed in stream_batches(path, ReadOptions(numeric_columns, categorical_columns))
        if parsed.batch.line_numbers
    ]
    columns = {
        name: [None if value != value else value for batch in batches for value in batch[name].tolist()]
        for name in numeric_columns
    }
    return columns | {
        name: [batch[name].values[code] for batch in batches for code in batch[name].codes]
        for name in categorical_columns
    }


def test_suricata_reads_flow_events_and_counts_others(write_file, chunk_mode):
    common = {"flow_id": 1, "src_ip": "192.0.2.1"}
    path = write_file(
        format_json_lines(
            common | {"event_type": "alert", "alert": {"severity": 2}, "flow": {"bytes_toserver": 1}},
            common | {"event_type": "flow", "flow": {"bytes_toserver": 60}},
            {"event_type": "stats", "stats": {"uptime": 8}},
            common | {"event_type": "flow", "flow": {"bytes_toserver": 99}, "tcp": {"tcp_flags": "02", "syn": True}},
        )
    )
    expected = {"flow.bytes_toserver": [60, 99], "tcp.tcp_flags": ["-", "02"], "tcp.syn": ["-", "T"]}
    assert nkd.read(path).drop(columns=["flow_id", "src_ip", "event_type"]).to_dict("list") == expected
    assert read_streaming(path, ["flow.bytes_toserver"], ["tcp.tcp_flags", "tcp.syn"]) == expected
    assert get_skipped_counts(path) == {"Suricata events that are not flows": 2}


CONN = {"ts": 1.5, "id.orig_h": "192.0.2.1", "proto": "udp", "conn_state": "S0", "orig_pkts": 1}
DNS = {"ts": 1.5, "id.orig_h": "192.0.2.1", "proto": "udp", "query": "example.org"}


def make_event(event_type, **fields):
    return {"timestamp": "2031-03-04T00:00:00+0000", "event_type": event_type, event_type: fields}


@pytest.mark.parametrize("first_type", ["alert", "engine", "stats", "dns"])
def test_suricata_is_detected_from_any_first_event(write_file, first_type):
    path = write_file(format_json_lines(make_event(first_type, id=1), make_event("flow", age=3), make_event("dns")))
    assert nkd.read(path)["flow.age"].tolist() == read_streaming(path, ["flow.age"])["flow.age"] == [3]


def test_event_type_of_another_tool_is_an_ordinary_column(write_file):
    path = write_file(format_json_lines({"event_type": "traffic", "src_ip": "192.0.2.1", "bytes": 60}))
    assert nkd.read(path)["bytes"].tolist() == [60]


def test_log_that_starts_within_a_record_is_json(write_file):
    path = write_file(format_json_lines(*(make_event("flow", age=age) for age in (1, 2)))[9:])
    assert read_streaming(path, ["flow.age"]) == {"flow.age": [2]}
    with pytest.raises(InputError, match="line 1: not a complete JSON object"):
        nkd.read(path)


@pytest.mark.parametrize(
    "prefix",
    [
        "Mar  4 00:00:33 gate suricata[411]: ",
        "2031-03-04T00:00:33.123456+01:00 gate suricata[411]: @cee: ",
        "<174>1 2031-03-04T00:00:33Z gate suricata 411 - - ",
        "Tue Mar  4 00:00:33 2031 local5.info suricata[411]: ",
    ],
)
def test_suricata_is_read_behind_syslog_prefix(write_file, chunk_mode, prefix):
    events = [json.dumps(make_event("flow", age=age)) for age in (1, 2)]
    messages = ["engine started", events[0], "{not JSON", json.dumps(make_event("dns")), events[1]]
    path = write_file("".join(f"{prefix}{message}\n" for message in messages))
    assert nkd.read(path)["flow.age"].tolist() == read_streaming(path, ["flow.age"])["flow.age"] == [1, 2]
    assert sorted(get_skipped_counts(path).values()) == [1, 2]
    with pytest.raises(InputError, match="line 2: not a complete JSON object"):
        nkd.read(write_file(f"{prefix}{events[0]}\n{prefix}{events[1][:-3]}\n"))


def test_suricata_netflow_events_are_read_only_if_requested_or_alone(write_file, chunk_mode):
    netflow_events = [make_event("netflow", pkts=count) for count in (1, 2)]
    alone_path = write_file(format_json_lines(*netflow_events), "alone.json")
    mixed_path = write_file(format_json_lines(*netflow_events, make_event("flow", age=3)), "mixed.json")
    assert nkd.read(alone_path)["netflow.pkts"].tolist() == [1, 2]
    assert nkd.read(mixed_path)["flow.age"].tolist() == [3]
    assert read_streaming(mixed_path, ["netflow.pkts"]) == {"netflow.pkts": [1, 2]}
    with pytest.raises(InputError, match="has Suricata's netflow events"):
        read_streaming(alone_path, ["flow.age"])
    with pytest.raises(InputError, match="has Suricata's netflow events"):
        nkd.read(alone_path, mixed_path)


def test_zeek_json_fields_are_optional_and_case_insensitive(write_file, chunk_mode):
    path = write_file(format_json_lines(CONN, {name.upper(): value for name, value in CONN.items()} | {"VLAN": 7}))
    assert read_streaming(path, ["orig_pkts", "vlan", "custom"], ["service"]) == {
        "orig_pkts": [1, 1],
        "vlan": [None, 7],
        "custom": [None, None],
        "service": ["-", "-"],
    }


def test_json_without_requested_columns_raises(write_file):
    with pytest.raises(InputError, match='no column "sbytes", "sttl", "dload"'):
        read_streaming(write_file(format_json_lines(CONN)), ["sbytes", "sttl", "dload"], ["proto"])
    with pytest.raises(InputError, match='no column "c"'):
        read_streaming(write_file(format_json_lines({"a": 1, "b": 2})), ["a", "b", "c"])


def format_zeek_log(path, record):
    fields, values = "\t".join(record), "\t".join(map(str, record.values()))
    return f"#separator \\x09\n#path\t{path}\n#fields\t{fields}\n{values}\n"


@pytest.mark.parametrize(
    "content",
    [
        format_json_lines(DNS, CONN, DNS),
        format_json_lines(DNS | {"_path": "dns"}, CONN | {"_path": "conn"}, {"_path": "weird", "ts": 2}),
        format_zeek_log("dns", DNS) + format_zeek_log("conn", CONN) + format_zeek_log("dns", DNS),
    ],
    ids=["json", "json with paths", "tabs"],
)
def test_zeek_skips_records_of_other_logs(write_file, chunk_mode, content):
    path = write_file(content)
    assert read_streaming(path, [], ["proto"]) == {"proto": ["udp"]}
    assert nkd.read(path)["conn_state"].tolist() == ["S0"]
    assert sum(get_skipped_counts(path).values()) == 2


@pytest.mark.parametrize("log_name", ["open_conn", "conn_long"])
def test_zeek_open_connections_are_read_only_without_conn_log(write_file, chunk_mode, log_name):
    open_log = format_zeek_log(log_name, CONN | {"orig_pkts": 7})
    assert nkd.read(write_file(open_log))["orig_pkts"].tolist() == [7]
    assert read_streaming(write_file(format_zeek_log("dns", DNS) + open_log), ["orig_pkts"]) == {"orig_pkts": [7]}
    assert nkd.read(write_file(open_log + format_zeek_log("conn", CONN)))["orig_pkts"].tolist() == [1]


@pytest.mark.parametrize("format_log", [format_zeek_log, lambda path, record: format_json_lines(record)])
def test_zeek_file_of_another_log_is_skipped_beside_conn_log(write_file, cli, format_log):
    dns_path = write_file(format_log("dns", DNS), "dns.log")
    conn_path = write_file("\n".join(format_log("conn", CONN | {"orig_pkts": size}) for size in range(200)), "conn.log")
    assert nkd.read(dns_path, conn_path).equals(nkd.read(conn_path))
    assert cli("train", dns_path, conn_path, "--unlabelled", "-o", "model.npz")[0] == 0
    status, output, errors = cli("predict", conn_path, dns_path, "-m", "model.npz")
    assert (status, output.count("\n"), "excluded 1 records of" in errors) == (0, 201, True)
    assert cli("pick", conn_path, "-m", "model.npz", "-o", "labels.csv")[0] == 0
    status, _, errors = cli("predict", dns_path, "-m", "model.npz", "-o", "verdicts.csv")
    assert (status, "no flows, only 1 records of" in errors, Path("verdicts.csv").exists()) == (1, True, False)


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\nNo matching flows\n",
        "ts,te,td,sa,da,sp,dp,pr,bytes\nNo matching flows\nSummary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n"
        "0,0,0,0,0,0\n",
        "No matching flows\n",
    ],
    ids=["from 1.7.5", "before 1.7.5", "no header"],
)
def test_nfdump_without_matching_flows_has_no_rows(write_file, chunk_mode, monkeypatch, content, is_stream):
    monkeypatch.setattr("nkd.readers.source.is_stream_path", lambda path: is_stream)
    batches = [parsed.batch for parsed in stream_batches(write_file(content), ReadOptions(["bytes"]))]
    assert batches
    assert not any(batch.line_numbers or batch.parse_errors for batch in batches)


def test_nfdump_skips_every_summary(write_file, chunk_mode):
    rows = "ts,td,sa,da,pr,ibyt\n2031-05-06 08:00:00,    0.250,192.0.2.1,192.0.2.2,TCP,   1.1 M\n"
    summary = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n1,2,3,4,5,6\n"
    path = write_file(2 * (rows + summary))
    assert nkd.read(path)[["td", "ibyt"]].to_dict("list") == {"td": [0.25] * 2, "ibyt": [1_100_000] * 2}


def test_argus_skips_management_records_and_resolves_ports(write_file, chunk_mode, monkeypatch):
    def get_service_port(name):
        if name != "https":
            raise OSError(name)
        return 443

    monkeypatch.setattr("socket.getservbyname", get_service_port)  # the services database may be absent
    lines = ["StartTime,Flgs,Proto,SrcAddr,Dport,TotPkts", "16:47:28.49,          ,man,0,0,0"]
    lines += [f"11:40:27.14, e        ,tcp,192.0.2.1,{port},3" for port in ("https", "8080", "0x0087", "stp", "snap")]
    path = write_file("\n".join(lines))
    assert nkd.read(path)["Dport"].tolist() == read_streaming(path, ["Dport"])["Dport"] == [443, 8080, 135, 66, 170]
    assert get_skipped_counts(path) == {"Argus management records": 1}
    with pytest.raises(InputError, match=r'Dport is "gopher".*run ra with -n'):
        nkd.read(write_file("\n".join(lines).replace("https", "gopher")))


@pytest.mark.parametrize("has_header", [True, False])
def test_vpc_header_is_optional(write_file, chunk_mode, has_header):
    names = "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action"
    path = write_file(
        (f"{names} log-status\n" if has_header else "")
        + "2 000000000000 eni-0a - - - - - - - 1935820800 1935820830 - NODATA\n"
        + "2 000000000000 eni-0a 192.0.2.1 192.0.2.2 5 443 6 29 20619 1935820800 1935820830 ACCEPT OK\n"
    )
    assert read_streaming(path, ["dstport", "bytes"], ["action"]) == {
        "dstport": [443],
        "bytes": [20619],
        "action": ["ACCEPT"],
    }
    assert get_skipped_counts(path) == {"VPC records of no traffic": 1}


def test_vpc_unknown_account_is_missing(write_file, chunk_mode):
    record = "2 {} eni-0a 192.0.2.1 192.0.2.2 5 443 6 29 20619 1935820800 1935820830 ACCEPT OK\n"
    path = write_file("".join(map(record.format, [111122223333, "unknown", 111122223333])))
    assert nkd.read(path)["account-id"].isna().tolist() == [False, True, False]


def test_cicflowmeter_aliases_match_across_files(write_file):
    long_names_path, short_names_path = (
        write_file(" Destination Port, Total Fwd Packets\n80,1\n"),
        write_file("Tot Fwd Pkts,Dst Port\n2,22\n", "b"),
    )
    assert nkd.read(long_names_path, short_names_path).to_dict("list") == {
        "Destination Port": [80, 22],
        "Total Fwd Packets": [1, 2],
    }


def test_parquet_keeps_types_nested_fields_and_missing_values(write_file, tmp_path):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame(
        {
            "size": pd.array([2**40, None, 3], "Int64"),
            "rate": [0.1, np.inf, 0],
            "code": pd.Categorical(["06", "17", "06"]),
            "wait": pd.to_timedelta([1.5, 0, 0], unit="s"),
            "flow": [{"age": 4, "state": "new"}, {"age": 5, "state": None}, {"age": 6, "state": "new"}],
            "log_status": ["OK", "OK", "NODATA"],
        }
    )
    frame.to_parquet(tmp_path / "flows.parquet")
    for path in (tmp_path / "flows.parquet", write_file(gzip.compress((tmp_path / "flows.parquet").read_bytes()))):
        table = nkd.read(path).drop(columns="log_status")
        assert table.astype(object).where(table.notna(), None).to_dict("list") == {
            "size": [2**40, None],
            "rate": [0.1, np.inf],
            "code": ["06", "17"],
            "wait": [1.5, 0],
            "flow.age": [4, 5],
            "flow.state": ["new", None],
        }
        assert read_streaming(path, ["FLOW.AGE"], ["code"]) == {"FLOW.AGE": [4, 5], "code": ["06", "17"]}
    with pytest.raises(InputError, match="truncated or corrupt"):
        nkd.read(write_file((tmp_path / "flows.parquet").read_bytes()[:-20]))


def test_parquet_reads_uuids_and_rejects_out_of_range_timestamps(tmp_path):
    pa, parquet = pytest.importorskip("pyarrow", "18"), pytest.importorskip("pyarrow.parquet")
    path, uid = tmp_path / "flows.parquet", UUID(int=7)
    parquet.write_table(pa.table({"uid": pa.array([uid.bytes, None], pa.uuid())}), path)
    assert nkd.read(path)["uid"].dropna().tolist() == [str(uid)]
    parquet.write_table(pa.table({"times": pa.array([[2**62]], pa.list_(pa.timestamp("ms")))}), path)
    with pytest.raises(InputError, match="corrupt"):
        nkd.read(path)


def make_udp_packet(port, payload_size):
    udp = struct.pack(">HHHH", 5000, port, 8 + payload_size, 0) + bytes(payload_size)
    ip = struct.pack(">BBHHHBBH", 0x45, 0, 20 + len(udp), 0, 0, 64, 17, 0) + bytes([192, 0, 2, 1, 192, 0, 2, 2])
    return bytes(12) + b"\x08\x00" + ip + udp


PACKETS = [
    make_udp_packet(53, 10),
    bytes(12) + b"\x08\x06" + bytes(46),
    make_udp_packet(53, 30),
    make_udp_packet(123, 48),
]


def make_pcap(byte_order):
    records = (
        struct.pack(f"{byte_order}IIII", 1_900_000_000 + index, 0, len(packet), len(packet)) + packet
        for index, packet in enumerate(PACKETS)
    )
    return struct.pack(f"{byte_order}IHHIIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1) + b"".join(records)


def make_pcapng():
    frames = (Frame((1_900_000_000 + index) * 10**6, packet, len(packet)) for index, packet in enumerate(PACKETS))
    return build_pcapng([(1, 65535)], ((0, frame) for frame in frames))


@pytest.mark.parametrize(
    "content", [make_pcap("<"), gzip.compress(make_pcap(">")), make_pcapng()], ids=["pcap", "gzip", "pcapng"]
)
def test_capture_gives_flows_and_counts_excluded_packets(write_file, content):
    pytest.importorskip("nfstream")
    cpu_affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    table = read_files([write_file(content)], ReadOptions())
    flows = zip(*(table.columns[name] for name in ("dst_port", "src2dst_packets", "src2dst_bytes")), strict=True)
    assert sorted(flows) == [(53, 2, 96), (123, 1, 76)]
    assert list(table.skipped_counts.values()) == [1]
    assert cpu_affinity is None or os.sched_getaffinity(0) == cpu_affinity


def test_header_only_capture_keeps_ipv6_packets(tmp_path):
    pytest.importorskip("nfstream")
    frames = generate_capture(100)
    with (tmp_path / "headers.pcap").open("wb") as file:
        write_pcap(frames, file)
    flows = nkd.read(tmp_path / "headers.pcap")
    assert set(flows["ip_version"]) == {4, 6}
    assert flows["bidirectional_bytes"].sum() == sum(frame.length - 14 for frame in frames)


def test_capture_copy_exceeding_free_space_raises(write_file, monkeypatch):
    pytest.importorskip("nfstream")
    monkeypatch.setattr("shutil.disk_usage", lambda directory: SimpleNamespace(free=10**6))
    with pytest.raises(InputError, match=r"a copy of 7 MB; free some space"):
        nkd.read(write_file(make_pcap("<") + struct.pack("<IIII", 1_900_000_009, 0, 0, 2**31) * 100))


def test_truncated_capture_raises(write_file):
    pytest.importorskip("nfstream")
    with pytest.raises(InputError, match=r"truncated or corrupt \(it ends within packet 4\)"):
        nkd.read(write_file(make_pcap("<")[:-5]))


@pytest.mark.parametrize(("content", "package"), [(b"PAR1" + bytes(20), "pyarrow"), (make_pcap("<"), "nfstream")])
def test_missing_package_error_gives_install_command(write_file, monkeypatch, content, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=f"pip install {package}"):
        nkd.read(write_file(content))
