"""Train on each capture without labels, export the model with the flow tracker, and run it on the packets."""

import argparse
import math
import subprocess
import sys
import time
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import numpy as np

import nkd
from nkd._utils.arrays import Array
from nkd.data.generated_capture import SCANNER, generate_capture
from nkd.export import export
from nkd.export.c_tracker import DEFAULT_TABLE_SIZE
from nkd.export.tracker_comparison import ADDRESS_BYTES, compare_with_nfstream, compile_tracker, track_capture
from nkd.model import Model
from nkd.model.flow_definition import DEFAULT_TIMEOUTS
from nkd.readers.meter import NFSTREAM_SETTINGS
from nkd.schema.nfstream import TIMEOUT_COLUMNS
from nkd.table import Columns, count_rows, take_rows
from nkd.training.metrics import compute_metrics
from reproduce.embedded.device import find_missing_tools, run_on_packets
from reproduce.harness.recipes import QUICK_ROBUST
from reproduce.harness.runner import Runner
from reproduce.harness.scratch import create_temporary_directory
from reproduce.harness.study import Results
from reproduce.packets.captures import Capture, write_capture
from reproduce.packets.floods import FLOOD_RATES, FLOOD_TARGET, measure_floods

GENERATED_CONNECTION_COUNT = 600
LABEL_COUNT = 10  # labelled attacks from another capture, used for an update
LARGE_TABLE_SIZE = 65_000
MIN_TIMED_PACKETS = 200_000  # shorter captures are repeated to reach this count
# Prints the seconds that nfstream takes for a capture, excluding import time.
_NFSTREAM_SCRIPT = f"""
import sys, time, nfstream
started = time.perf_counter()
timeouts = dict(idle_timeout={DEFAULT_TIMEOUTS.idle}, active_timeout={DEFAULT_TIMEOUTS.active})
for flow in nfstream.NFStreamer(sys.argv[1], **timeouts, **{NFSTREAM_SETTINGS}):
    pass
print(time.perf_counter() - started)
"""


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    """Return the metrics of each capture and of the flood experiment."""
    with create_temporary_directory() as directory:
        if args.sample:
            path = write_capture(generate_capture(GENERATED_CONNECTION_COUNT), directory / "generated.pcap")
            captures = {"generated": Capture.read(path, [SCANNER])}
        else:
            captures = {path.name.split(".")[0]: Capture.read(path, args.attacker) for path in runner.paths}
        results = {name: _measure_capture(name, captures, args, runner, directory) for name in captures}
        first = next(iter(captures.values()))
        # The flood experiment depends only on the timeouts of this model.
        model = nkd.Detector(QUICK_ROBUST).fit(take_rows(first.flows, first.training)).model_
        rates = FLOOD_RATES[:1] if args.sample else FLOOD_RATES
        floods = [measure_floods(model, rates, seed, directory / "flood") for seed in range(args.seeds)]
        return {"captures": results, "floods": floods}


def _measure_capture(
    name: str, captures: dict[str, Capture], args: argparse.Namespace, runner: Runner, directory: Path
) -> Results:
    capture, recipe = captures[name], QUICK_ROBUST if args.sample else "robust"
    other_attacks: dict[str, Columns] = {}
    for other, other_capture in captures.items():
        if other != name and other_capture.is_attack.sum() > LABEL_COUNT:
            other_attacks[other] = take_rows(other_capture.flows, other_capture.is_attack)
    original_path, flooded_path = (
        write_capture(capture.frames, directory / "plain"),
        write_capture(capture.mix_with_flood(), directory / "flooded"),
    )
    without_frames = capture._replace(frames=[])
    case = partial(_run_seed, without_frames, original_path, flooded_path, other_attacks, recipe)
    seeds = runner.run_seeds(name, case, use_cache=False)  # the key would not cover the arrays or the C templates

    model = nkd.Detector(recipe).fit(take_rows(capture.flows, capture.training)).model_
    if missing := find_missing_tools():
        print(f"{', '.join(missing)} not found, so the Cortex-M0 run is skipped", file=sys.stderr)
    return {
        "normal": int(np.count_nonzero(~capture.is_attack[capture.test_indices])),
        "attacks": int(capture.is_attack.sum()),
        "seeds": seeds,
        "device": None if missing else run_on_packets(model, capture.frames).metrics,
        "host": _measure_throughput(model, capture, 1 if args.sample else MIN_TIMED_PACKETS, args.seeds, directory),
    }


def _run_seed(
    capture: Capture, original_path: Path, flooded_path: Path, other_attacks: dict[str, Columns], recipe: Any, seed: int
) -> Results:
    training, test_indices = take_rows(capture.flows, capture.training), capture.test_indices
    detector = nkd.Detector(recipe, seed).fit(training)
    model = detector.model_
    scores = model.student.score_rows(capture.flows)
    all_columns_detector = nkd.Detector(recipe, seed, drop=["expiration_id", "vlan_id"], host_features=False)
    all_columns_detector.fit({name: column for name, column in training.items() if name not in TIMEOUT_COLUMNS})

    def evaluate_scores(flow_scores: Array) -> dict[str, Any]:
        return compute_metrics(capture.is_attack[test_indices], flow_scores[test_indices])

    detection = {
        "all of nfstream's columns": evaluate_scores(all_columns_detector.score_rows(capture.flows)),
        "the tracker's": evaluate_scores(scores),
    }
    later_normal = take_rows(capture.flows, test_indices[~capture.is_attack[test_indices]])
    for other, attacks in other_attacks.items():
        case = f"the tracker's, on the attacks of {other}"
        detection[case] = _evaluate_detector(detector, later_normal, attacks)
        rows = np.random.default_rng(seed).permutation(count_rows(attacks))
        detector.update(take_rows(attacks, rows[:LABEL_COUNT]), ["attack"] * LABEL_COUNT)
        detection[f"{case}, updated with {LABEL_COUNT} of them"] = _evaluate_detector(
            detector, later_normal, take_rows(attacks, rows[LABEL_COUNT:])
        )
        detector.model_ = model

    tables = {}
    exported = export(model, "c-int8", packets=True)
    flood_target = np.void(ip_address(FLOOD_TARGET.address).packed.ljust(ADDRESS_BYTES, b"\0"))
    for size in (LARGE_TABLE_SIZE, DEFAULT_TABLE_SIZE):
        with compile_tracker(exported, size) as program:
            for path, note in ((original_path, ""), (flooded_path, ", in a flood")):
                tracked = track_capture(program, model.student, path)
                comparison = compare_with_nfstream(
                    tracked[tracked["dst_ip"] != flood_target], model.student, capture.flows
                )
                is_changed = (comparison.scores > 0) != (scores > 0)
                percentages = {
                    "same_flows": 100 * comparison.is_identical.mean(),
                    "other_verdicts": 100 * is_changed[test_indices].mean(),
                }
                tables[f"{size:,} flows{note}"] = evaluate_scores(comparison.scores) | percentages
    return {"detection": detection, "tables": tables}


def _evaluate_detector(detector: nkd.Detector, normal: Columns, attacks: Columns) -> dict[str, Any]:
    scores = np.append(detector.score_rows(normal), detector.score_rows(attacks))
    return compute_metrics(np.arange(len(scores)) >= count_rows(normal), scores)


def _measure_throughput(
    model: Model, capture: Capture, min_packet_count: int, repeats: int, directory: Path
) -> Results:
    """Return packets per second for the tracker and nfstream, timed alternately.

    The tracker's time includes process start-up, scoring every flow and writing the output file.
    """
    runs = math.ceil(min_packet_count / len(capture.frames))
    path, packets = write_capture(capture.repeat_frames(runs), directory / "long"), runs * len(capture.frames)
    nkd_values, baseline_values = [], []
    with compile_tracker(export(model, "c-int8", packets=True), LARGE_TABLE_SIZE) as program:
        for _ in range(repeats):
            start_time = time.perf_counter()
            program.run(path)
            nkd_values.append(packets / (time.perf_counter() - start_time))
            seconds = subprocess.run(
                [sys.executable, "-c", _NFSTREAM_SCRIPT, path], capture_output=True, check=True
            ).stdout
            baseline_values.append(packets / float(seconds))
    return {"nkd": nkd_values, "nfstream": baseline_values}
