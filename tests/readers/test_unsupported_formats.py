"""A file in an unsupported format gives an error that names the format and how to convert it."""

import io
import json
import subprocess
import tarfile

import pytest
from strategies import require_tools

import nkd
from nkd import InputError

SYSLOG = "Mar  4 00:00:33 gate "
AZURE_TUPLES = [f"1930348833,192.0.2.1,198.51.100.1,49521,{port},U,O,A,E,1,872,1,1744" for port in (53, 123)]
AZURE_RECORD = {"properties": {"flows": [{"rule": "Out", "flows": [{"flowTuples": AZURE_TUPLES}]}]}}
KEY_VALUE_LINES = [f'date=2031-03-04 policy="to the net" srcip=192.0.2.1 dst_port={port}\n' for port in (53, 123)]
FILTERLOG = "".join(
    f"{SYSLOG}filterlog[411]: 7,,,1000,em0,match,pass,in,4,0x0,,64,1,0,DF,17,udp,60,192.0.2.1,192.0.2.2,9,{port},48\n"
    for port in (53, 123)
)


def build_tar():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("flows.csv"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("     StartTime    Flgs  Proto       SrcAddr  Sport   Dir\n  1.5  e  udp  0.0.0.0.68 ->\n", "ra with -c"),
        ("Date first seen          Duration Proto      Src IP Addr:Port\n", "nfdump with -o csv"),
        (b"\x83\x10\x00\x20" + bytes(40), "ra -c , -r FILE"),
        (b"\x0c\xa5\x02\x00" + bytes(40), "nfdump -o csv -r FILE"),
        (b"\x28\xb5\x2f\xfd" + bytes(40), "zstd -d FILE"),
        (build_tar(), "a tar archive"),
        (b"\x7fELF" + bytes(40), "unknown binary format"),
        (json.dumps({"bytes": 1}, indent=2), "indented JSON"),
        ('<?xml version="1.0"?>\n<flows/>\n', "XML"),
        (json.dumps({"records": [AZURE_RECORD] * 6000}), "an Azure flow log"),
        (f"{SYSLOG}sshd[7]: Accepted key for a, port 22, ssh2\n" * 3, "is syslog"),
        (f"{SYSLOG}PA-220 1,2031/03/04 00:00:33,TRAFFIC,end,192.0.2.1,60\n" * 3, "is syslog"),
        ("CEF:0|Acme|Wall|1|7|pass|3|src=192.0.2.1 dst=192.0.2.2 dpt=53\n", "key=value"),
        ("03/04/2031-00:00:33.776000  [**] [1:1:1] A rule, or two [**] {TCP} 192.0.2.1:9\n", "fast.log"),
        ("#Fields: date action src-ip\n" + "2031-03-04 DROP 192.0.2.1\n" * 3, "space-separated or free text"),
        ("192.0.2.1,192.0.2.2,tcp\n192.0.2.1,192.0.2.3,udp\n", "has no header"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_error_names_format(write_file, content, message):
    with pytest.raises(InputError, match=message):
        nkd.read(write_file(content))


@require_tools("jq", "awk")
@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"records": [AZURE_RECORD]}),
        json.dumps({"records": [AZURE_RECORD]}, indent=2),
        json.dumps({"flowRecords": {"flows": [{"flowGroups": [{"flowTuples": AZURE_TUPLES}]}]}}),
        "".join(KEY_VALUE_LINES),
        "".join(f"{SYSLOG}kernel: {line}" for line in KEY_VALUE_LINES),
        FILTERLOG,
    ],
    ids=["azure", "indented azure", "azure virtual network", "key=value", "key=value in syslog", "filterlog"],
)
def test_conversion_command_in_error_gives_readable_file(write_file, tmp_path, content):
    with pytest.raises(InputError) as error:
        nkd.read(write_file(content, "FILE"))
    converted = subprocess.check_output(str(error.value).rpartition(" with: ")[2], shell=True, cwd=tmp_path)
    assert nkd.read(write_file(converted))["dst_port"].tolist() == [53, 123]


@pytest.mark.parametrize(
    "content",
    [
        "message,bytes\n" + "a=1 b=2 c=3,60\n" * 3,
        "source=gate format=csv rows=3\nport,bytes\n" + "53,60\n" * 3,
        "These flows come from the gateway\n" * 8 + "port,bytes\n" + "53,60\n" * 3,
        "time,bytes\n" + "Mar  4 00:00:33 UTC,60\n" * 3,
        "src_ip_192.0.2.1,from 192.0.2.1,bytes\n" + "1,0,60\n" * 3,
    ],
)
def test_table_that_resembles_a_log_is_read(write_file, content):
    assert nkd.read(write_file(content))["bytes"].tolist() == [60] * 3
