"""Benchmarks of nkd against baselines in one run, after verifying that their outputs agree."""

import argparse
import compileall
import json
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import nkd
from nkd._utils.errors import InputError
from reproduce.harness.machine import describe_machine
from reproduce.harness.runner import Runner
from reproduce.harness.study import Results, Study
from reproduce.speed.commands import benchmark_commands, benchmark_scaling
from reproduce.speed.formats import benchmark_formats
from reproduce.speed.host_features import benchmark_host_features
from reproduce.speed.methods import benchmark_methods
from reproduce.speed.scoring import benchmark_scoring
from reproduce.speed.tables import build_tables
from reproduce.speed.train_command import benchmark_train_command
from reproduce.speed.training import benchmark_student, benchmark_table1, benchmark_teacher

TRAINING_GROUPS = ("teacher", "student", "table1")
GROUPS = (*TRAINING_GROUPS, "scoring", "other", "commands", "train", "formats", "methods", "scale", "hosts")
MAX_SLOW_REPEATS = 3  # for benchmarks that take minutes


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--other", type=Path, metavar="FILE", help="a second data set for the scoring rows")
    parser.add_argument(
        "--release", type=Path, metavar="DIR", help="a checkout of another release, to time its nkd train"
    )
    parser.add_argument("--only", choices=GROUPS, action="append", help="rerun this group and keep the other results")


def _measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    if args.release and not (args.release / "nkd" / "__main__.py").is_file():
        raise InputError(f"--release {args.release} is not a checkout of nkd; create one with git worktree add")
    compileall.compile_dir(Path(nkd.__file__).parent, quiet=2)  # pip has already byte-compiled the baselines
    source = runner.source
    slow_repeats = min(args.seeds, MAX_SLOW_REPEATS)
    work: dict[str, Callable[[], Any]] = {
        "teacher": partial(benchmark_teacher, source, slow_repeats),
        "student": partial(benchmark_student, source, args.seeds),
        "table1": partial(benchmark_table1, source, args.seeds),
        "scoring": partial(benchmark_scoring, source, None, args.seeds),
        "other": lambda: benchmark_scoring(source, args.other, args.seeds) if args.other else {"rows": []},
        "commands": partial(benchmark_commands, source, slow_repeats),
        "train": partial(benchmark_train_command, source, slow_repeats, args.release),
        "formats": partial(benchmark_formats, source, slow_repeats),
        "methods": partial(benchmark_methods, source, slow_repeats),
        "scale": partial(benchmark_scaling, source),
        "hosts": partial(benchmark_host_features, source, slow_repeats),
    }
    groups = _load_previous_groups(args) if args.only else {}
    for name in args.only or GROUPS:
        if name in TRAINING_GROUPS and not find_spec("threadpoolctl"):
            print(f"the training baselines are not installed, so {name} is skipped; install the speed extra")
        else:
            print(f"timing: {name}", flush=True)
            groups[name] = work[name]()
    return {"groups": {name: groups[name] for name in GROUPS if name in groups}}


def _load_previous_groups(args: argparse.Namespace) -> dict[str, Any]:
    """Return the benchmark groups that a previous run saved in `args.out`."""
    results_path = args.out / "speed.json"
    if not results_path.exists():
        return {}
    previous = json.loads(results_path.read_bytes())
    if previous["generated"] != args.sample or previous["machine"] != describe_machine():
        raise InputError(
            f"{results_path} was recorded with different data or on another machine; omit --only or change --out"
        )
    return dict(previous["groups"])


STUDY = Study("speed", "Speed", _measure_study, build_tables, add_arguments=_add_arguments)
