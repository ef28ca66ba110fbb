import os
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from host_logs import create_host_detector

import nkd
from nkd.cli import main
from nkd.data import generate, nslkdd
from reproduce.harness.recipes import QUICK_FINE_TUNE_CONFIG, QUICK_ROBUST
from reproduce.hosts.generated import generate_attacks, generate_office

if find_spec("hypothesis"):  # without it, the test_*_properties.py files skip, which .ci/run treats as a failure
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=40,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")

# The tests run in a process for each core. Each inherits this, so their threads do not compete.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of processes would compile nkd again


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Run in parallel if xdist is installed and -n is not given. In addopts, these options would require xdist."""
    is_worker = hasattr(config, "workerinput")
    if config.pluginmanager.hasplugin("xdist") and not is_worker and config.option.numprocesses is None:
        config.option.numprocesses, config.option.maxprocesses = "auto", config.option.maxprocesses or 8
    if getattr(config.option, "numprocesses", None) and config.option.dist == "no":
        config.option.dist = "worksteal"
    return (yield)


@pytest.fixture(scope="session")
def quick():
    """The robust recipe, reduced to train in a fraction of a second."""
    return QUICK_ROBUST


@pytest.fixture(scope="session")
def traffic():
    """Generated features and labels."""
    table = generate(2000, seed=1).drop(columns="origin")
    return table.drop(columns="label"), table["label"].astype(str)


@pytest.fixture(scope="session")
def detector(quick, traffic):
    return nkd.Detector(quick).fit(*traffic)


@pytest.fixture(scope="session")
def office():
    """A generated day of flows in the canonical fields, and the five attacks that are made of its TLS flows."""
    flows = generate_office(2000, np.random.default_rng(0))
    attacks = generate_attacks(flows, np.random.default_rng(0))
    kinds = ("beacon", "repeated attempts", "flood", "host scan", "upload")
    return flows, {
        kind: attack.assign(src_ip="192.0.2.66", timestamp=attack["timestamp"] + flows["timestamp"][1000])
        for kind, attack in zip(kinds, attacks.values(), strict=True)
    }


@pytest.fixture(scope="session")
def office_model(quick, office):
    return nkd.Detector(quick).fit(office[0]).model_


@pytest.fixture(scope="session")
def real_files():
    if not os.environ.get("NKD_DATA"):
        pytest.skip("NKD_DATA does not name a directory with NSL-KDD")
    return nslkdd.locate_files([nslkdd.TRAIN, nslkdd.TEST])


@pytest.fixture
def quick_updates(monkeypatch):
    monkeypatch.setattr(import_module("nkd.updating.update"), "FineTuneConfig", lambda: QUICK_FINE_TUNE_CONFIG)


@pytest.fixture
def cli(capfd, monkeypatch, quick, tmp_path):
    """Run nkd in this process and a temporary directory, with the quick recipe. Returns (status, stdout, stderr)."""
    monkeypatch.setitem(nkd.training.RECIPES, "robust", quick)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as error:
            status = error.code
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def python(tmp_path):
    """Run Python in a process of its own, in a temporary directory, and return its output."""

    def run(*arguments):
        process = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def host_detector(quick):
    return create_host_detector(quick)
