"""The memory footprint that `nkd export` reports, checked on MicroPython and an emulated Cortex-M0."""

import json
import subprocess

import pytest
from strategies import create_model, create_random_case, require_tools, table_to_records

import nkd
from nkd.data import generate
from nkd.export import export
from nkd.table import to_columns
from reproduce.embedded import device

MODEL_SHAPES = {"small": (1, 0, [2]), "deep": (5, 2, [20] * 3), "large": (15, 5, [300, 64])}
SCORING_SCRIPT = "import json, sys, model\nfor line in sys.stdin: model.score(json.loads(line))"


def build_case(size):
    if size == "default":
        return nkd.load().student_, to_columns(generate(20))
    numeric_count, categorical_count, hidden = MODEL_SHAPES[size]
    return create_random_case(1, numeric_count, categorical_count, hidden, class_count=3, row_count=20)


@require_tools("micropython")
@pytest.mark.parametrize("size", ["small", "default", "large"])
def test_stated_heap_suffices_and_half_does_not(tmp_path, size):
    student, table = build_case(size)
    heap_bytes = export(create_model(student, table), "python", tmp_path / "model.py").ram_bytes
    lines = "\n".join(json.dumps({name: str(value) for name, value in row.items()}) for row in table_to_records(table))

    def run_in_heap(byte_count):
        command = ["micropython", "-X", f"heapsize={byte_count}", "-c", SCORING_SCRIPT]
        return subprocess.run(command, cwd=tmp_path, input=lines, capture_output=True, text=True)

    assert run_in_heap(heap_bytes).returncode == 0
    assert "MemoryError" in run_in_heap(heap_bytes // 2).stdout


@require_tools(*device.TOOLS)
@pytest.mark.parametrize("format", ["c", "c-int8"])
@pytest.mark.parametrize("size", ["small", "default", "deep"])
def test_stated_c_memory_matches_cortex_m0(monkeypatch, format, size):
    student, table = build_case(size)
    model = create_model(student, table)
    monkeypatch.setattr(device, "export", lambda model, _, path: export(model, format, path))
    measured, stated = device.run_on_device(model, table), export(model, format)
    assert measured["ram"] <= stated.ram_bytes <= measured["ram"] + 160
    max_code_bytes = 3600 if format == "c" else 1300  # the first includes libgcc's floating point
    assert 0 < measured["flash"] - stated.weight_bytes <= max_code_bytes


def test_export_states_heap_for_python_and_no_ram_size_for_onnx(cli):
    heap_bytes = export(nkd.load(), "python").ram_bytes
    assert f"heap of {heap_bytes:,} bytes" in cli("export", "--format", "python", "-o", "model.py")[1]
    pytest.importorskip("onnx")
    assert "depends on the ONNX runtime" in cli("export", "--format", "onnx", "-o", "model.onnx")[1]
