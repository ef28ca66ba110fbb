"""meter.py IDLE ACTIVE: run nfstream on each capture whose path is a line of standard input, and print JSON Lines.

This is a standalone script that imports nothing from nkd. It loads nfstream while the parent validates the capture.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from itertools import islice
from operator import attrgetter
from typing import Any

NFSTREAM_SETTINGS = {
    "n_meters": 1,  # makes the flow order deterministic
    "accounting_mode": 1,  # a packet's size is that of its IP layer
    "n_dissections": 0,  # headers only
    "statistical_analysis": True,
    "decode_tunnels": False,
}
FLOWS_PER_MESSAGE = 4096


def main(idle_timeout: int, active_timeout: int) -> None:
    """Print the flows of each capture. The timeouts are in seconds."""
    from nfstream import NFStreamer

    for path in map(json.loads, sys.stdin):
        with redirect_stdout(sys.stderr):  # on a single core, nfstream prints a warning and would start no meter
            streamer = NFStreamer(path, idle_timeout=idle_timeout, active_timeout=active_timeout, **NFSTREAM_SETTINGS)
        streamer._n_meters = 1
        print_flows(iter(streamer))


def print_flows(flows: Iterator[Any]) -> None:
    """Print `flows` in batches, and then their total packet count."""
    packet_count = 0
    while flow_batch := list(islice(flows, FLOWS_PER_MESSAGE)):
        names = flow_batch[0].keys()
        print(json.dumps({"names": names, "flows": list(map(attrgetter(*names), flow_batch))}), flush=True)
        packet_count += sum(flow.bidirectional_packets for flow in flow_batch)
    print(json.dumps({"packets": packet_count}), flush=True)


if __name__ == "__main__":
    try:
        main(*map(int, sys.argv[1:]))
    except (ValueError, ImportError) as error:
        print(json.dumps({"error": str(error)}))
