"""Run each update scenario for each seed."""

import argparse
from functools import partial

from nkd._utils.errors import InputError
from reproduce.harness.baselines import find_installed
from reproduce.harness.files import get_display_name
from reproduce.harness.runner import Case, Runner
from reproduce.harness.study import Results
from reproduce.updating.learners import BASELINE_MODULES
from reproduce.updating.scenarios import run_cross_capture, run_dataset_shift, run_sequential_updates


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    if len(runner.paths) == 1:
        raise InputError("cross-capture evaluation needs at least 2 captures, got 1; pass more or none")
    baselines = find_installed(BASELINE_MODULES)
    names = {path: get_display_name(path) for path in runner.paths}
    others = {path: [other for other in runner.paths if other != path] for path in runner.paths}
    cases: dict[str, Case] = {
        "in a row": partial(run_sequential_updates, runner.source, baselines),
        "shifted": partial(run_dataset_shift, runner.source, baselines),
    }
    cases |= {names[path]: partial(run_cross_capture, path, others[path], baselines) for path in runner.paths}
    runs = runner.run_cases("updating", cases)
    return {
        "checksums": runner.checksums,
        "shifted": runs["shifted"],
        "in a row": runs["in a row"],
        "captures": [
            {"model of": names[path], "on": names[other], "seeds": [run[index] for run in runs[names[path]]]}
            for path in runner.paths
            for index, other in enumerate(others[path])
        ],
    }
