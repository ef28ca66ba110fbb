"""A directory stands for its flow files, in time order. All values are synthetic."""

import gc
import gzip
import json
import os
from pathlib import Path

import pytest
from packet_helpers import START, write_capture
from strategies import require_tools

import nkd
from nkd import InputError
from nkd._utils.pcap_file import Frame
from nkd.data.generated_capture import generate_capture
from nkd.readers import ReadOptions, read_files, stream_batches

HOUR = 3600
CONN_SUMMARY = ">== Total ===\n   - Connections 3.0\n  Ports | Sources |\n  53 100.0% | 192.0.2.1#1 100.0% |\n"


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        data = content.encode() if isinstance(content, str) else content
        (directory / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


def make_conn_records(hour, count=3):
    common = {"id.orig_h": "192.0.2.1", "id.resp_p": 53, "conn_state": "SF", "orig_pkts": hour}
    return [{"ts": START + HOUR * hour + index} | common | {"orig_bytes": index} for index in range(count)]


def format_zeek_tsv(log_name, records):
    rows = "".join("\t".join(map(str, record.values())) + "\n" for record in records)
    return "#separator \\x09\n" + f"#path\t{log_name}\n" + "\t".join(["#fields", *records[0]]) + f"\n{rows}"


def format_json(log_name, records):
    return "".join(json.dumps(record) + "\n" for record in records)


def format_csv(hour, count=3, time_format=lambda hour, index: START + HOUR * hour + index):
    rows = "".join(f"{time_format(hour, index)},192.0.2.1,{hour},{index}\n" for index in range(count))
    return f"timestamp,src_ip,packets,bytes\n{rows}"


def get_file_order(directory, name, **arguments):
    return nkd.read(directory, **arguments)[name].tolist()[::3]


@pytest.mark.parametrize("format_log", [format_zeek_tsv, format_json])
def test_zeek_archive_gives_each_conn_log_once_in_time_order(logs, tmp_path, format_log):
    dns_log = format_log("dns", [{"ts": START, "id.orig_h": "192.0.2.1", "id.resp_p": 53, "query": "example.org"}])
    long_connection = make_conn_records(2)
    long_connection[0]["ts"] = START
    write_files(tmp_path, {"spool/conn.log": format_log("conn", make_conn_records(4)), "spool/.status": "RUNNING"})
    write_files(
        logs,
        {
            "2030-03-17/conn.22:00:00-23:00:00.log.gz": format_log("conn", make_conn_records(1)),
            "2030-03-17/conn.00:00:00-00:00:09.log.gz": format_log("conn", long_connection),
            "2030-03-17/dns.22:00:00-23:00:00.log.gz": dns_log,
            "2030-03-17/conn-summary.22:00:00-23:00:00.log.gz": CONN_SUMMARY,
            "2030-03-18/conn.log": format_log("conn", make_conn_records(3)),
            "2030-03-18/conn.log.gz": format_log("conn", make_conn_records(3)),
            "2030-03-18/open_conn.log": format_log("open_conn", make_conn_records(3)),
            "2030-03-18/dns.00:00:00-01:00:00.log.gz": dns_log,
            "2030-03-18/stderr.log": "",
            ".trash/conn.log": format_log("conn", make_conn_records(9)),
        },
    )
    for name, target in {
        "current": "../spool",
        "0-latest": "2030-03-18",
        "loop": ".",
        "up": "..",
        "old": "gone",
    }.items():
        (logs / name).symlink_to(target)
    os.mkfifo(logs / "pipe")
    table = read_files([logs], ReadOptions())
    assert table.columns["orig_pkts"].tolist()[::3] == [1, 2, 3, 4]
    assert table.skipped_counts == {
        f"files of other Zeek logs in {logs}": 3,
        f"file with no flows in {logs}": 1,
        f'other files in {logs}: "conn.log.gz", "conn-summary.22:00:00-23:00:00.log.gz"': 2,
    }


def test_suricata_directory_gives_rotated_logs_oldest_first(logs):
    def format_events(hour, event_type="flow"):
        start = f"2030-03-17T{hour:02}:00:00.000000+0000"
        event = {"timestamp": start, "event_type": event_type, event_type: {"start": start, "pkts_toserver": hour}}
        return format_json("", [{"timestamp": start, "event_type": "stats", "stats": {}}] * 200 + [event] * 3)

    write_files(
        logs,
        {
            "eve.json": format_events(3),
            "eve.json.1": format_events(2),
            "eve.json.2.gz": format_events(1),
            "eve.json.3.gz": format_events(0, "alert"),
            "netflow.json": format_events(0, "netflow"),
            "fast.log": "03/17/2030-00:00:33.776000  [**] [1:1:1] A rule [**] {TCP} 192.0.2.1:9 -> 192.0.2.2:80\n",
            "stats.log": "-----\nCounter | TM Name | Value\n-----\ncapture.kernel_packets | Total | 7\n",
            "suricata.log": "[411 - Suricata-Main] 2030-03-17 00:00:00 Notice: threads: started, all is well\n",
        },
    )
    write_capture(generate_capture(5), logs / "log.pcap.1900000000")
    assert get_file_order(logs, "flow.pkts_toserver") == [1, 2, 3]


def test_files_without_dates_are_in_natural_name_order(logs):
    write_files(logs, {f"day{day}.csv": "a,b\n" + f"{day},1\n" * 3 for day in (10, 2, 1)} | {"README": "a, b\nc, d\n"})
    assert get_file_order(logs, "a") == [1, 2, 10]
    clock_times = {day: format_csv(day, time_format=lambda hour, index: f"{20 - hour}:00:00") for day in (1, 2, 10)}
    write_files(logs, {f"day{day}.csv": content for day, content in clock_times.items()})
    assert get_file_order(logs, "packets") == [1, 2, 10]


def test_ambiguous_dates_need_time_format_only_if_order_depends_on_it(logs):
    def write_dates(dates):
        for number, date in enumerate(dates, 1):
            write_files(logs, {f"{number}.csv": format_csv(number, time_format=lambda *_, date=date: f"{date} 10:00")})

    write_dates(["03/05/2031", "03/04/2031"])
    assert get_file_order(logs, "packets") == [2, 1]
    write_dates(["03/04/2031", "04/03/2031"])
    with pytest.raises(InputError, match=r"cannot order the files by time: .* set `time_format`"):
        nkd.read(logs)
    assert get_file_order(logs, "packets", time_format="day-first") == [2, 1]


def test_field_override_selects_time_that_orders_files(logs, cli):
    for name, written, started in (("a.csv", 1, 2), ("b.csv", 2, 1)):
        rows = "".join(f"{START + HOUR * written},{START + HOUR * started},{started},{size}\n" for size in range(100))
        write_files(logs, {name: f"timestamp,moment,packets,bytes\n{rows}"})
    assert cli("train", logs, "--unlabelled", "-o", "model.npz")[0] == 0
    for flags, expected in (((), "2"), (("--field", "timestamp=moment"), "1")):
        output = cli("predict", logs, "-m", "model.npz", "--keep", "packets", *flags)[1]
        assert output.splitlines()[1].split(",")[-1] == expected


def test_several_kinds_of_flow_file_raise_unless_model_selects_one(logs):
    write_files(logs, {"a.csv": format_csv(1), "conn.log": format_zeek_tsv("conn", make_conn_records(2))})
    with pytest.raises(InputError, match=r'2 kinds of flow file, such as "a\.csv", "conn\.log"'):
        nkd.read(logs)
    first_batch = next(parsed for parsed in stream_batches(logs, ReadOptions(["orig_pkts"])) if parsed.columns)
    assert first_batch.columns["orig_pkts"].tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({}, "has no flow files; give a directory"),
        ({"a.csv": "", "b.csv": "packets,bytes\n"}, "only 2 files with no flows"),
        ({"nfcapd.203003170000": b"\x0c\xa5\x02\x00" + bytes(40)}, "nfdump -o csv"),
        ({"a.csv": format_csv(1), "b.csv.z": gzip.compress(format_csv(2).encode())[:-9]}, "b.csv.z is truncated"),
        ({"a.csv": format_csv(1), "b.csv": format_csv(2, 0) + "1,2,3\n"}, "b.csv line 2: 3 fields"),
        ({"a.csv": format_csv(1), "b.csv": format_csv(2).replace("bytes", "size")}, 'b.csv has no column "bytes"'),
    ],
)
def test_unusable_directory_error_names_cause(logs, contents, message):
    write_files(logs, contents)
    with pytest.raises(InputError, match=message):
        nkd.read(logs)


def test_many_files_are_read_without_leaking_descriptors(logs):
    if not Path("/proc/self/fd").exists():
        pytest.skip("there is no /proc")
    write_files(logs, {f"{hour * 7919 % 1009}.csv": format_csv(hour, 300) for hour in range(30)})
    for index in range(30):
        (logs / f"{index}.txt").write_text("a line of free text\n" * 2000)
    gc.collect()
    gc.disable()
    try:
        descriptor_count = len(list(Path("/proc/self/fd").iterdir()))
        assert nkd.read(logs)["packets"].tolist()[::300] == list(range(30))
        assert len(list(Path("/proc/self/fd").iterdir())) == descriptor_count
    finally:
        gc.enable()


def test_every_command_reads_directory_that_holds_its_earlier_outputs(logs, cli, quick_updates):
    write_files(
        logs, {"b.csv": format_csv(1, 200), "a.csv": format_csv(2, 200) + f"{START + 3 * HOUR},192.0.2.9,9,1e9\n"}
    )
    write_files(logs.parent, {"attacks/scan.csv": format_csv(50, 20)})
    model = ("-m", logs / "model.npz")
    assert cli("train", logs / "b.csv", "--unlabelled", "--only", "bytes", "-o", model[1])[0] == 0
    for _ in range(2):
        assert "401 rows" in cli("predict", logs, *model, "-o", logs / "verdicts.csv")[2]
        assert "401 rows" in cli("predict", logs, *model, "--alarms", "-o", logs / "alarms.csv")[2]
        assert "401 rows" in cli("predict", logs, *model, "--group", "-o", logs / "incidents.jsonl")[2]
        assert "401 rows" in cli("pick", logs, *model, "-o", logs / "to_label.csv")[1]
    assert nkd.read(logs / "alarms.csv")[["file", "row"]].to_numpy().tolist()[-1] == [str(logs / "a.csv"), 201]
    assert "401 rows" in cli("train", logs, "--unlabelled", "-o", logs / "second.npz")[1]
    assert "401 rows" in cli("evaluate", logs, *model)[1]
    assert (
        "401 normal rows and 20 attacks"
        in cli("evaluate", "--normal-file", logs, "--attack-file", "attacks", *model)[1]
    )
    assert cli("calibrate", "--normal-file", logs, *model, "--false-alarm-rate", 0.05, "-o", "new.npz")[0] == 0
    assert cli("update", "--attack-file", "attacks", "--traffic", logs, *model, "-o", "updated.npz")[0] == 0

    status, _, errors = cli("predict", logs, *model, "-o", logs / "a.csv")
    assert (status, "is also an input" in errors, len(nkd.read(logs / "a.csv"))) == (1, True, 201)


@require_tools("gcc")
def test_directory_of_captures_is_ordered_by_first_packet(logs, cli):
    pytest.importorskip("nfstream")
    frames = generate_capture(100)
    write_capture(frames, logs / "b.pcap")
    write_capture([frame._replace(microseconds=frame.microseconds + HOUR * 10**6) for frame in frames], logs / "a.pcap")
    assert cli("train", logs / "b.pcap", "--unlabelled", "-o", logs / "model.npz")[0] == 0
    output = cli("export", logs, "-m", logs / "model.npz", "--format", "c", "--packets", "-o", logs / "model.h")[1]
    assert [Path(line.split(",")[0]).name for line in output.splitlines() if ".pcap" in line] == ["b.pcap", "a.pcap"]

    write_capture([Frame(0, bytes(60), 60)], logs / "arp.pcap")
    table = read_files([logs], ReadOptions())
    first_times, later_times = table.columns["bidirectional_first_seen_ms"].reshape(2, -1)
    assert set(later_times - first_times) == {1000 * HOUR}
    assert table.skipped_counts[f"captures with no flows in {logs}"] == 1
