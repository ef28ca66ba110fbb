"""Train on each network without labels, and count the episodes and the false incidents of each detector."""

import argparse
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import nkd
from nkd._utils.errors import InputError
from nkd.data.generated_capture import SCANNER, generate_capture
from nkd.model import Model, Settings
from nkd.training import prepare_dataset, train_model
from nkd.training.incident_evidence import MIN_ALARMS_FLOOR
from reproduce.harness.recipes import get_robust_recipe
from reproduce.harness.runner import Runner
from reproduce.harness.scratch import create_temporary_directory
from reproduce.harness.study import Results
from reproduce.hosts.benchmark import Scenario, read_benchmark, split_network
from reproduce.hosts.constants import GRID, Constants, replay_grid
from reproduce.hosts.detectors import find_forest_alarms, find_zeek_alarms, group_alarms, list_spans, run_predict
from reproduce.hosts.generated import generate_attacks, generate_office
from reproduce.packets.captures import write_capture

NKD, PER_FLOW = "nkd", "nkd without host features, every alarm"
TEMPLATE_NETWORK = "ctu_011"  # gives the generated attacks; if absent, the first network does
SAMPLE_FLOW_COUNT, SAMPLE_CONNECTION_COUNT = 2000, 600


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    """Return the results on the benchmark, on generated attacks and on the captures."""
    if len(runner.paths) > 1 or bool(args.captures) != bool(args.attacker):
        raise InputError("pass one directory, and either both or neither of --captures and --attacker")
    recipe = get_robust_recipe(args.sample)
    if args.sample:
        rng = np.random.default_rng(0)
        networks = {f"office {number}": generate_office(number * SAMPLE_FLOW_COUNT, rng) for number in (1, 2)}
        episodes = generate_attacks(networks["office 1"], rng)
    else:
        networks, episodes = read_benchmark(runner.paths[0])
    template_name = TEMPLATE_NETWORK if TEMPLATE_NETWORK in networks else next(iter(networks))
    cases = {
        name: partial(_measure_network, network, episodes, name == template_name, recipe)
        for name, network in networks.items()
    }
    results: Results = {"episodes": list(episodes), "template": template_name, "capture": None}
    results["networks"] = runner.run_cases("networks", cases, use_cache=False)
    with create_temporary_directory() as directory:
        if args.captures or args.sample:
            paths = args.captures or 2 * [
                write_capture(generate_capture(SAMPLE_CONNECTION_COUNT), directory / "a.pcap")
            ]
            normal, scanned = map(nkd.read, paths)
            case = partial(_measure_capture, normal, scanned, args.attacker or SCANNER, recipe)
            results["capture"] = runner.run_seeds("captures", case, use_cache=False)
    return results


def _measure_network(
    network: pd.DataFrame, episodes: dict[str, pd.DataFrame], is_template: bool, recipe: Any, seed: int
) -> Results:
    scenario, settings = Scenario.from_network(network, episodes), Settings(recipe, seed)
    dataset = prepare_dataset(scenario.training, None, settings)
    per_flow_detector = nkd.Detector(recipe, seed, host_features=False).fit(scenario.training)
    models = train_model(dataset, settings), per_flow_detector.model_
    replays = replay_grid(scenario, dataset, models[0])
    evidence = models[0].evidence
    assert evidence is not None
    results = _compare_detectors(scenario, *models, seed) | {
        "delays": scenario.measure_delays(replays[GRID.index(Constants())]),
        "grid": [[len(score["found"]), score["false_host_hours"]] for score in map(scenario.score_incidents, replays)],
        "is_calibrated": evidence.is_calibrated,
        "min_alarms": evidence.min_alarms,
    }
    if is_template:
        later = split_network(network)[1]
        is_quiet = np.all([model.student.score_rows(later) <= 0 for model in models], axis=0)
        attacks = generate_attacks(later[is_quiet], np.random.default_rng(seed))
        scenario = Scenario.from_network(network, attacks)
        delays = scenario.measure_delays(replay_grid(scenario, dataset, models[0])[GRID.index(Constants())])
        results["generated"] = _compare_detectors(scenario, *models, seed) | {
            "attacks": list(attacks),
            "delays": delays,
        }
    return results


def _compare_detectors(scenario: Scenario, model: Model, per_flow_model: Model, seed: int) -> Results:
    """Return each detector's score, and for each episode the kind and the number of nkd's incidents."""
    test = scenario.test
    lines = run_predict(model, test)
    forest_alarms = find_forest_alarms(scenario, seed)
    incidents = {
        NKD: list_spans(lines),
        PER_FLOW: group_alarms(test, per_flow_model.student.score_rows(test) > 0),
        "Zeek's scan thresholds": group_alarms(test, find_zeek_alarms(test)),
        "isolation forest, every alarm": group_alarms(test, forest_alarms),
        f"isolation forest, {MIN_ALARMS_FLOOR} alarms in an hour": group_alarms(test, forest_alarms, MIN_ALARMS_FLOOR),
    }
    episode_lines = {
        name: sorted((line for line in lines if line["src_ip"] == source), key=lambda line: -line["count"])
        for name, source in scenario.episode_sources.items()
    }
    return {
        "detectors": {name: scenario.score_incidents(spans) for name, spans in incidents.items()},
        "kinds": {name: found[0]["kind"] for name, found in episode_lines.items() if found},
        "incident_counts": {name: len(found) for name, found in episode_lines.items() if found},
    }


def _measure_capture(normal: pd.DataFrame, scanned: pd.DataFrame, attacker: str, recipe: Any, seed: int) -> Results:
    """Return the percentage of alarms among the flows of `attacker`, and among the later half of the normal flows."""
    normal = normal[normal["src_ip"] != attacker].sort_values("bidirectional_first_seen_ms", kind="stable")
    training, later = normal[: len(normal) // 2], normal[len(normal) // 2 :]
    is_attack = np.asarray(scanned["src_ip"] == attacker)
    results: Results = {"attack_count": int(is_attack.sum()), "normal_count": len(later)}
    for name, has_host_features in (("with", True), ("without", False)):
        detector = nkd.Detector(recipe, seed, host_features=has_host_features).fit(training)
        results[name] = {
            "recall": 100 * float(np.mean(detector.score_rows(scanned)[is_attack] > 0)),
            "false_alarm_rate": 100 * float(np.mean(detector.score_rows(later) > 0)),
        }
    return results
