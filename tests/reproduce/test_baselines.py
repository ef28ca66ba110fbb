import numpy as np
import pytest

import nkd
from nkd import InputError
from nkd.data import generate
from nkd.model import logits_to_scores
from nkd.training import Settings, prepare_dataset
from reproduce.harness.baselines import find_installed, fit_tree_baseline
from reproduce.speed.flow_files import FORMATS
from reproduce.speed.scoring_baselines import build_onnx_scorers, build_sklearn_scorers
from reproduce.speed.timing import check_agreement, time_interleaved


@pytest.mark.parametrize(
    ("module", "build_scorers"), [("sklearn", build_sklearn_scorers), ("onnxruntime", build_onnx_scorers)]
)
def test_scoring_baseline_matches_nkd(module, build_scorers):
    pytest.importorskip(module)
    detector, table = nkd.load(), generate(500)
    baseline, scores = build_scorers(detector.model_, table), detector.score_rows(table)
    assert (baseline.verdicts(table) == (scores > 0)).all()
    row = np.abs(scores).argmin()
    assert baseline.record(table.iloc[row].to_dict()) == pytest.approx(scores[row], abs=1e-2)


def test_timing_interleaves_implementations():
    calls = []
    time_interleaved({name: lambda name=name: calls.append(name) for name in "ab"}, 2)
    assert calls == ["a", "b", "a", "b"]


def test_timing_rejects_baseline_with_different_output():
    with pytest.raises(InputError, match="differs from nkd"):
        check_agreement("baseline", [1.0, 2.0], [1.0, 2.1], 1e-3)


def test_find_installed_reports_and_skips_missing_module(capsys):
    assert find_installed({"NumPy": "numpy", "Absent": "no_such_module"}) == ["NumPy"]
    assert "Absent is not installed" in capsys.readouterr().err


def test_tree_baseline_teacher_fits_training_rows(traffic):
    dataset = prepare_dataset(*traffic, Settings())
    forest = fit_tree_baseline("random forest", dataset.training, 0)
    assert ((logits_to_scores(forest.teacher(dataset.columns)) > 0) == dataset.labels).mean() > 0.95


@pytest.mark.parametrize("format_name", [name for name in FORMATS if name != "pcap"])
def test_benchmark_file_is_read_completely(format_name, tmp_path):
    FORMATS[format_name].write(tmp_path / "flows", 30, 0)
    assert len(nkd.read(tmp_path / "flows")) == 30
