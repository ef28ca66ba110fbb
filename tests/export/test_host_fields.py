"""Every export takes host features as optional fields."""

import io
import subprocess

import numpy as np
import pandas as pd
import pytest
from host_logs import generate_log
from strategies import SANITISED_COMPILER, assert_close, require_tools, run_subprocess

from nkd.export import FORMATS, export, quantise, run_export
from nkd.features import compute_host_features
from nkd.model import logits_to_scores

PLAIN = generate_log(200, seed=1)
CARRYING = PLAIN.assign(**compute_host_features(PLAIN))


@require_tools("gcc")
@pytest.mark.parametrize("format", FORMATS)
def test_export_uses_given_host_features(host_detector, format):
    if format == "onnx":
        pytest.importorskip("onnxruntime")
    student = host_detector.student_
    scores, _ = run_export(export(host_detector, format), student, CARRYING, SANITISED_COMPILER)
    logits = (quantise(student) if format == "c-int8" else student).compute_logits(CARRYING)
    assert_close(scores, logits_to_scores(logits))


def test_python_export_needs_no_host_features(host_detector):
    module = {}
    exec(export(host_detector, "python").content, module)
    assert_close(
        np.array(list(map(module["score"], PLAIN.to_dict("records")))), host_detector.student_.score_rows(PLAIN)
    )


def test_onnx_export_needs_no_host_features(host_detector):
    session = pytest.importorskip("onnxruntime").InferenceSession(export(host_detector, "onnx").content)
    inputs = {"orig_ip_bytes": PLAIN["orig_ip_bytes"].to_numpy(np.float32), "proto": PLAIN["proto"].to_numpy(object)}
    assert_close(session.run(["score"], inputs)[0], host_detector.student_.score_rows(PLAIN))


@require_tools("gcc")
def test_filter_reads_host_features_only_if_present(host_detector, root, tmp_path):
    export(host_detector, "c", tmp_path / "model.h")
    run_subprocess(*SANITISED_COMPILER, "-I.", root / "docs/examples/filter.c", "-o", "filter", cwd=tmp_path)
    for table in (PLAIN, CARRYING, CARRYING.drop(columns="host_flows_1m").assign(host_target_bytes_1h=np.nan)):
        out = subprocess.check_output([tmp_path / "filter"], input=table.to_csv(index=False), text=True)
        assert_close(pd.read_csv(io.StringIO(out))["score"].to_numpy(), host_detector.student_.score_rows(table))
