"""Write flows in the canonical fields as Zeek's conn.log, and rotate a log as logrotate does."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from nkd.schema.field_numbers import TCP, UDP

_COLUMN_TYPES = (
    "ts:time uid:string id.orig_h:addr id.orig_p:port id.resp_h:addr id.resp_p:port proto:enum service:string "
    "duration:interval orig_bytes:count resp_bytes:count conn_state:string local_orig:bool local_resp:bool "
    "missed_bytes:count history:string orig_pkts:count orig_ip_bytes:count resp_pkts:count resp_ip_bytes:count "
    "tunnel_parents:set[string]"
)
_NAMES, _TYPES = zip(*(column.split(":") for column in _COLUMN_TYPES.split()), strict=True)
CONN_HEADER = "\n".join(
    ["#separator \\x09", "#path\tconn", "\t".join(["#fields", *_NAMES]), "\t".join(["#types", *_TYPES]), ""]
).encode()
ROTATION_METHODS = ("rename", "compress", "truncate")


def format_conn_lines(flows: pd.DataFrame) -> list[bytes]:
    """Return the lines of `flows` in the order in which they end, as Zeek writes them. Other fields are constant."""
    flows = flows.iloc[np.argsort((flows["timestamp"] + flows["duration"].fillna(0)).to_numpy(), kind="stable")]
    counts = {
        name: flows[name].fillna(0).astype(np.int64) for name in flows if name.endswith(("port", "bytes", "packets"))
    }
    columns = {
        "ts": flows["timestamp"],
        "uid": [f"C{index:017x}" for index in range(len(flows))],
        "id.orig_h": flows["src_ip"],
        "id.orig_p": counts["src_port"],
        "id.resp_h": flows["dst_ip"],
        "id.resp_p": counts["dst_port"],
        "proto": np.select([flows["protocol"] == TCP, flows["protocol"] == UDP], ["tcp", "udp"], "icmp"),
        "duration": flows["duration"],
        "orig_bytes": counts["src_bytes"],
        "resp_bytes": counts["dst_bytes"],
        "conn_state": np.where(counts["dst_packets"] > 0, "SF", "S0"),
        "orig_pkts": counts["src_packets"],
        "orig_ip_bytes": counts["src_bytes"],
        "resp_pkts": counts["dst_packets"],
        "resp_ip_bytes": counts["dst_bytes"],
    }
    table = pd.DataFrame({name: np.asarray(values) for name, values in columns.items()}).reindex(columns=_NAMES)
    text = table.to_csv(sep="\t", na_rep="-", float_format="%.6f", header=False, index=False, lineterminator="\n")
    return list(text.encode().splitlines(keepends=True))


def append_bytes(path: Path, data: bytes) -> None:
    """Append `data` to the file at `path`."""
    with path.open("ab") as file:
        file.write(data)


def rotate_log(path: Path, method: str) -> None:
    """Move the contents of `path` to `path`.1 or `path`.1.gz by one of ROTATION_METHODS, and renumber earlier files."""
    rotated = {int(other.name.split(".")[2]): other for other in path.parent.glob(f"{path.name}.[0-9]*")}
    for number, other in sorted(rotated.items(), reverse=True):
        other.rename(other.with_name(other.name.replace(f".{number}", f".{number + 1}")))
    target = path.with_name(f"{path.name}.1")
    if method == "truncate":
        shutil.copyfile(path, target)
        path.write_bytes(b"")
        return
    path.rename(target)
    if method == "compress":
        compressed = target.with_name(f"{target.name}.gz")
        compressed.write_bytes(gzip.compress(target.read_bytes(), 1))
        shutil.copystat(target, compressed)
        target.unlink()
