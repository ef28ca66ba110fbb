"""Write generated flows in each supported input format, with a minimal baseline script that reads each."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nkd._utils.pcap_file import write_pcap
from nkd.data.generated_capture import generate_capture
from nkd.readers.meter import NFSTREAM_SETTINGS

START_SECONDS, FLOWS_PER_SECOND = 1_900_000_000, 100
# The generated fields, followed by each tool's names for a prefix of them.
FIELDS = "time source source_port target target_port protocol duration packets bytes back_packets back_bytes state"
ZEEK = "ts id.orig_h id.orig_p id.resp_h id.resp_p proto duration orig_pkts orig_bytes resp_pkts resp_bytes conn_state"
ZEEK_TYPES = "time addr port addr port enum interval count count count count string"
ZEEK_HEADER = "#separator \\x09\n" + f"#path conn\n#fields {ZEEK}\n#types {ZEEK_TYPES}\n".replace(" ", "\t")
ARGUS = "StartTime SrcAddr Sport DstAddr Dport Proto Dur SrcPkts SrcBytes DstPkts DstBytes State"
NFDUMP = "ts sa sp da dp pr td ipkt ibyt opkt obyt flg"
VPC = "start srcaddr srcport dstaddr dstport protocol end packets bytes"
SURICATA = "timestamp src_ip src_port dest_ip dest_port proto"
SURICATA_FLOW = "age pkts_toserver bytes_toserver pkts_toclient bytes_toclient state"


class FlowFormat(NamedTuple):
    """A file format. `write` takes a path, a flow count and a seed; `read_script` is Python that reads `path`."""

    write: Callable[[Path, int, int], None]
    read_script: str
    flows: int  # large enough that start-up time is negligible
    required_module: str = "pandas"


def generate_flows(count: int, seed: int, names: str = FIELDS) -> Any:
    """Return a DataFrame of `count` flows, whose columns have the space-separated `names`."""
    rng = np.random.default_rng(seed)
    service_indices = rng.choice(4, count, p=(0.5, 0.3, 0.15, 0.05))
    packets, reply_packets = 1 + rng.lognormal(np.array([2, 0, 1, 3])[service_indices], 1, (2, count)).astype(int)
    columns = (
        (START_SECONDS + np.arange(count) / FLOWS_PER_SECOND).round(6),
        rng.choice([f"192.0.2.{host}" for host in range(1, 255)], count),
        rng.integers(32768, 61000, count),
        rng.choice([f"198.51.100.{host}" for host in range(1, 255)], count),
        np.array([443, 53, 80, 22])[service_indices],
        np.where(service_indices == 1, "udp", "tcp"),
        (packets * rng.exponential(0.05, count)).round(6),
        packets,
        packets * rng.integers(40, 400, count),
        reply_packets,
        reply_packets * rng.integers(40, 1500, count),
        rng.choice(["SF", "RSTO", "S1"], count, p=(0.9, 0.06, 0.04)),
    )
    return pd.DataFrame(dict(zip(names.split(), columns, strict=False)))


def _write_delimited(
    path: Path, count: int, seed: int, names: str = FIELDS, separator: str = ",", preamble: str = ""
) -> None:
    """Write `count` flows as delimited text. A non-empty `preamble` replaces the header line."""
    text = generate_flows(count, seed, names).to_csv(
        sep=separator, index=False, header=not preamble, lineterminator="\n"
    )
    path.write_text(preamble + text)


def _write_zeek(path: Path, count: int, seed: int) -> None:
    _write_delimited(path, count, seed, separator="\t", preamble=ZEEK_HEADER)


def _write_arff(path: Path, count: int, seed: int) -> None:
    is_number = generate_flows(1, seed).dtypes.map(pd.api.types.is_numeric_dtype)
    attributes = [f"@attribute {name} {'numeric' if number else 'string'}\n" for name, number in is_number.items()]
    _write_delimited(path, count, seed, preamble="".join(["@relation flows\n", *attributes, "@data\n"]))


def _write_parquet(path: Path, count: int, seed: int) -> None:
    generate_flows(count, seed).to_parquet(path)


def _write_zeek_json(path: Path, count: int, seed: int) -> None:
    generate_flows(count, seed, ZEEK).to_json(path, orient="records", lines=True)


def _write_suricata(path: Path, count: int, seed: int) -> None:
    table = generate_flows(count, seed, f"{SURICATA} {SURICATA_FLOW}")
    table["timestamp"] = pd.to_datetime(table["timestamp"], unit="s").dt.strftime("%Y-%m-%dT%H:%M:%S.%f+0000")
    outer, inner = (table[names.split()].to_dict("records") for names in (SURICATA, SURICATA_FLOW))
    events = (event | {"event_type": "flow", "flow": flow} for event, flow in zip(outer, inner, strict=True))
    path.write_text("".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events))


def _write_capture(path: Path, count: int, seed: int) -> None:
    with path.open("wb") as out:
        write_pcap(generate_capture(count, seed), out)


_CSV, _JSON = "import pandas; pandas.read_csv(path{})", "import pandas; pandas.read_json(path, lines=True)"
_NFSTREAM_SCRIPT = f"import nfstream; sum(1 for flow in nfstream.NFStreamer(path, **{NFSTREAM_SETTINGS}))"
FORMATS = {
    "CSV": FlowFormat(_write_delimited, _CSV.format(""), 1_000_000),
    "Zeek": FlowFormat(_write_zeek, _CSV.format(", sep='\\t', comment='#', header=None"), 1_000_000),
    "Argus": FlowFormat(partial(_write_delimited, names=ARGUS), _CSV.format(""), 1_000_000),
    "nfdump": FlowFormat(partial(_write_delimited, names=NFDUMP), _CSV.format(""), 1_000_000),
    "VPC": FlowFormat(partial(_write_delimited, names=VPC, separator=" "), _CSV.format(", sep=' '"), 1_000_000),
    "ARFF": FlowFormat(_write_arff, _CSV.format(", comment='@', header=None"), 1_000_000),
    "Parquet": FlowFormat(_write_parquet, "import pandas; pandas.read_parquet(path)", 1_000_000, "pyarrow"),
    "Zeek JSON": FlowFormat(_write_zeek_json, _JSON, 150_000),
    "Suricata": FlowFormat(_write_suricata, _JSON, 150_000),
    "pcap": FlowFormat(_write_capture, _NFSTREAM_SCRIPT, 30_000, "nfstream"),
}
