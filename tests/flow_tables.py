"""Generated tables with the column names of flow tools and exporters."""

import numpy as np
import pandas as pd

ROW_COUNT = 120
START = 1_767_225_600


def generate_values(kind, row_count=ROW_COUNT, seed=0):
    """Return a column of `kind`: a canonical field, a time format, or a type of value."""
    rng, seconds = np.random.default_rng([seed, *kind.encode()]), START + 30 * np.arange(row_count)
    generators = {
        **dict.fromkeys(["timestamp", "end_time"], lambda: seconds),
        **dict.fromkeys(["src_ip", "dst_ip"], lambda: [f"192.0.2.{n}" for n in rng.integers(1, 9, row_count)]),
        "flow_id": lambda: [f"C{n:x}z" for n in rng.integers(2**40, size=row_count)],
        "src_port": lambda: rng.integers(1024, 2**16, row_count),
        "dst_port": lambda: rng.choice([53, 80, 443], row_count),
        "protocol": lambda: rng.choice(["tcp", "udp"], row_count),
        "iso": lambda: pd.to_datetime(seconds, unit="s").strftime("%Y-%m-%dT%H:%M:%SZ").tolist(),
        "nanoseconds": lambda: seconds * 10**9,
        "word": lambda: rng.choice(["red", "green", "blue"], row_count),
        "application": lambda: rng.choice(["Unknown/DNS", "Unknown/HTTP", "TLS.Google"], row_count),
        "code": lambda: rng.integers(1, 5, row_count),
        "fraction": lambda: rng.random(row_count),
    }
    return generators.get(kind, lambda: rng.integers(1, 2000, row_count))()


def generate_table(description, row_count=ROW_COUNT, seed=0):
    """Return a DataFrame from comma-separated `name=kind`."""
    pairs = (pair.strip().rsplit("=", 1) for pair in description.split(","))
    return pd.DataFrame({name: generate_values(kind, row_count, seed) for name, kind in pairs})
