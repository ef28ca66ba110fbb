"""Replay a real network with kills, and put generated load on `nkd monitor`."""

import argparse
import json
import signal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import nkd
from nkd._utils.errors import InputError
from reproduce.harness.recipes import get_robust_recipe
from reproduce.harness.runner import Runner
from reproduce.harness.scratch import create_temporary_directory
from reproduce.harness.study import Results
from reproduce.hosts.benchmark import read_benchmark, split_network
from reproduce.hosts.generated import generate_attacks, generate_office
from reproduce.monitor.load import generate_block, iter_blocks, measure_catch_up, measure_live, measure_predict_memory
from reproduce.monitor.logs import CONN_HEADER, format_conn_lines
from reproduce.monitor.replay import replay_uninterrupted, replay_with_kills
from reproduce.speed.timing import run_python


class WorkloadSizes(NamedTuple):
    """The size of each measurement."""

    kill_count: int = 20
    block_flows: int = 100_000
    long_blocks: int = 500
    short_blocks: int = 10
    predict_blocks: int = 100
    live_seconds: int = 10
    scan_count: int = 10


SAMPLE_SIZES = WorkloadSizes(1, 2000, 2, 1, 1, 1, 1)


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    """Return each seed's replay and short workloads, and one run of each long workload."""
    if len(runner.paths) > 1:
        raise InputError("pass one directory")
    sizes, recipe = SAMPLE_SIZES if args.sample else WorkloadSizes(), get_robust_recipe(args.sample)
    if args.sample:
        name, network = "office", generate_office(sizes.block_flows, np.random.default_rng(0))
        episodes = generate_attacks(network, np.random.default_rng(0))
    else:
        networks, episodes = read_benchmark(runner.paths[0])
        name, network = max(networks.items(), key=lambda item: np.ptp(item[1]["timestamp"]))
    results: Results = {"network": name, "days": np.ptp(network["timestamp"]) / 86_400, "episode_count": len(episodes)}
    results |= {"kill_count": sizes.kill_count, "replays": [], "short": [], "spoofed": [], "live": []}
    for seed in range(args.seeds):
        rng = np.random.default_rng(seed)
        with create_temporary_directory() as directory:
            model_path = _train_model(split_network(network)[0], nkd.Detector(recipe, seed), directory)
            results["replays"].append(_measure_replay(network, episodes, model_path, sizes.kill_count, rng))
            model_path = _train_model(generate_block(sizes.block_flows, rng), nkd.Detector(recipe, seed), directory)
            for workload in ("short", "spoofed"):
                blocks = iter_blocks(sizes.block_flows, sizes.short_blocks, workload == "spoofed", rng)
                results[workload].append(measure_catch_up(blocks, model_path, directory / workload))
            results["live"].append(
                measure_live(model_path, directory / "live", sizes.live_seconds, sizes.scan_count, rng)
            )
            if seed == args.seeds - 1:
                blocks = iter_blocks(sizes.block_flows, sizes.predict_blocks, False, rng)
                results["predict"] = measure_predict_memory(blocks, model_path, directory)
                blocks = iter_blocks(sizes.block_flows, sizes.long_blocks, False, rng)
                results["long"] = [measure_catch_up(blocks, model_path, directory / "long", 60 * args.long_run_minutes)]
    return results


def _train_model(flows: pd.DataFrame, detector: nkd.Detector, directory: Path) -> Path:
    (directory / "training.log").write_bytes(CONN_HEADER + b"".join(format_conn_lines(flows)))
    detector.fit(nkd.read(directory / "training.log")).save(directory / "model.npz")
    return directory / "model.npz"


def _measure_replay(
    network: pd.DataFrame,
    episodes: dict[str, pd.DataFrame],
    model_path: Path,
    kill_count: int,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Merge `episodes` into `network` at random times, and compare a run with kills, one without, and `predict`."""
    directory, sources = model_path.parent, [f"100.127.0.{index}" for index in range(len(episodes))]
    starts = rng.choice(split_network(network)[1]["timestamp"], len(episodes))
    moved = [
        flows.assign(src_ip=source, timestamp=flows["timestamp"] - flows["timestamp"].min() + start)
        for flows, source, start in zip(episodes.values(), sources, starts, strict=True)
    ]
    lines = format_conn_lines(pd.concat([network, *moved]))
    expected = replay_uninterrupted(lines, model_path, directory / "uninterrupted")
    signals = [signal.SIGTERM if index % 4 == 3 else signal.SIGKILL for index in range(kill_count)]
    actual = replay_with_kills(lines, model_path, directory / "killed", signals, rng)
    predict_path = directory / "predict.jsonl"
    run_python(
        "-m", "nkd", "predict", directory / "uninterrupted/conn.log", "-m", model_path, "--group", "-o", predict_path
    )
    monitor_sources = {event["event"]["id"]: event.get("source", {}).get("ip") for event in map(json.loads, expected)}
    predict_sources = [json.loads(line)["id.orig_h"] for line in predict_path.read_text().splitlines()]
    return {
        "flows": len(lines),
        "incidents": len(monitor_sources),
        "lines": len(expected),
        "missing": len(set(expected) - set(actual)),
        "unexpected": len(set(actual) - set(expected)),
        "repeated": len(actual) - len(set(actual)),
        **{
            command: [len(set(sources).intersection(named)), sum(source not in sources for source in named)]
            for command, named in (("monitor", list(monitor_sources.values())), ("predict", predict_sources))
        },
    }
