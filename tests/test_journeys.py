"""The README's three journeys, run verbatim outside the checkout. Only Table 1 is reduced in size."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from manual import FACTORY, PAGES, SCANNER, find_code_blocks, write_example_files
from strategies import require_tools

import nkd


def get_section(title):
    return PAGES["README.md"].split(f"\n## {title}\n")[1].split("\n## ")[0]


@pytest.fixture
def shell(tmp_path):
    write_example_files(tmp_path)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(script):
        process = subprocess.run(
            ["bash", "-ec", script], cwd=tmp_path, env=environment, input="", capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout + process.stderr

    return run


@require_tools("bash")
def test_readme_reproduces_paper_and_compares_custom_loss(shell, tmp_path):
    (command,) = find_code_blocks(get_section("Reproduce the paper"), "console")
    small = "--sample --seeds 2 --students 1 --teacher-hidden 16 --epochs 2"
    assert "generated traffic" in shell(f"{command.strip('$ ').strip()} {small}")
    assert len(pd.read_csv(tmp_path / "results/table1.csv")) == 2 * 6
    assert len(list(tmp_path.glob("results/*.png"))) == 6

    (example,) = find_code_blocks(get_section("Compare a loss of your own"), "python")
    (tmp_path / "example.py").write_text(example)
    f1 = re.search(r"^logit matching +([\d.]+) ±", shell("python example.py"), re.MULTILINE)[1]
    assert float(f1) > 80


@require_tools("bash")
def test_readme_update_reduces_false_alarms_on_another_network(shell, tmp_path):
    def count_alarms(output):
        """Return the scanner's alarms in incidents, and all other alarms."""
        incidents = pd.read_csv(tmp_path / "incidents.csv", dtype={"reasons": str})
        assert incidents["reasons"].str.contains("usually").all()
        true_alarms = incidents["count"][incidents["id.orig_h"] == SCANNER].sum()
        return true_alarms, int(re.search(r"rows, ([\d,]+) alarms", output)[1].replace(",", "")) - true_alarms

    home_commands, other_network_commands, update_commands = find_code_blocks(
        get_section("Watch your own network"), "sh"
    )
    output = shell(home_commands)
    assert "Unfamiliar traffic" not in output
    assert 0 < count_alarms(output)[1] < 45
    assert " in 0 incidents" in output

    output = shell(other_network_commands)
    assert "Unfamiliar traffic" in output
    assert count_alarms(output)[1] >= FACTORY["sensor"] + FACTORY["backup"]

    annotations = pd.read_csv(tmp_path / "ask.csv", dtype=str)
    annotations["label"] = (annotations["id.orig_h"] == SCANNER).map({True: "attack", False: "normal"})
    annotations.to_csv(tmp_path / "ask.csv", index=False)
    output = shell(update_commands)
    assert "Unfamiliar traffic" not in output
    true_alarms, false_alarms = count_alarms(output)
    assert true_alarms == FACTORY["scan"]
    assert false_alarms < 45


@require_tools("bash", "cc", "arm-none-eabi-gcc", "qemu-system-arm")
def test_readme_firmware_prints_verdicts(shell, tmp_path):
    pytest.importorskip("nfstream")
    (steps,) = find_code_blocks(get_section("Run it on a microcontroller"), "sh")
    output = shell(f"nkd sample -o capture.pcap --rows 1000\n{steps}")
    verdicts = Counter(re.findall(r"^(normal|attack) -?\d+ ", output, re.MULTILINE))
    host_verdicts = Counter(nkd.load(tmp_path / "model.npz").predict(nkd.read(tmp_path / "capture.pcap")))
    assert verdicts.total() == host_verdicts.total()
    assert verdicts["attack"] == pytest.approx(host_verdicts["attack"], abs=2)
