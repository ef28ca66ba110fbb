"""The manual's pages and their examples, and generated files under the names that the examples use."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from nkd.data import generate

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")))
}

# Each flow type's port, protocol, service, state and median size.
FLOW_TYPES = {
    "web": (443, "tcp", "ssl", "SF", 3000),
    "dns": (53, "udp", "dns", "SF", 80),
    "sensor": (1883, "tcp", "mqtt", "S1", 20),
    "backup": (873, "tcp", "rsync", "SF", 3_000_000),
    "scan": (23, "tcp", "-", "S0", 0),
}
OFFICE = {"web": 1000, "dns": 500}
FACTORY = {"web": 200, "dns": 200, "sensor": 800, "backup": 200, "scan": 100}
SCANNER = "192.0.2.66"


def find_code_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def generate_zeek_log(counts, seed):
    """Return a conn.log with `counts` flows of each type, and no labels."""
    rng = np.random.default_rng(seed)
    flow_types = rng.permutation([flow_type for flow_type, count in counts.items() for _ in range(count)])
    flows = pd.DataFrame(
        [FLOW_TYPES[flow_type] for flow_type in flow_types],
        columns="id.resp_p proto service conn_state orig_bytes".split(),
    )
    flows["orig_bytes"] = (flows["orig_bytes"] * rng.lognormal(0, 0.3, len(flows))).astype(int)
    flows["duration"] = rng.exponential(size=len(flows)).round(6)
    flows["ts"] = 1_900_000_000.5 + np.arange(len(flows))
    flows["id.orig_h"] = np.where(flow_types == "scan", SCANNER, rng.choice(["192.0.2.1", "192.0.2.2"], len(flows)))
    flows["id.resp_h"] = [f"198.51.100.{host}" for host in rng.integers(1, 255, len(flows))]
    return "#separator \\x09\n#fields\t" + flows.to_csv(sep="\t", index=False, lineterminator="\n")


def write_example_files(directory):
    (directory / "conn.log").write_text(generate_zeek_log(OFFICE, seed=0))
    (directory / "other.log").write_text(generate_zeek_log(FACTORY, seed=1))
    generate(1000).to_csv(directory / "flows.csv", index=False)
