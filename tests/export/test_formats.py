"""Every export format against the model that it was exported from."""

import ast
import json
import os

import numpy as np
import pytest
from hypothesis import given, settings
from strategies import (
    SANITISED_COMPILER,
    STRICT_FLAGS,
    assert_close,
    create_model,
    create_random_case,
    require_tools,
    run_subprocess,
    student_cases,
    table_to_records,
)

import nkd
from nkd import InputError
from nkd.data import generate
from nkd.export import FORMATS, export, quantise, run_export
from nkd.export.templating import to_c_identifiers, to_c_string
from nkd.model import logits_to_classes, logits_to_scores
from nkd.table import to_columns
from nkd.training.metrics import compute_metrics
from reproduce.embedded.device import TOOLS, run_on_device

EDGE_CASE = create_random_case(3, 15, 5, [6, 5], 4)


def assert_export_matches(student, table, format, compiler=None):
    if format == "onnx":
        pytest.importorskip("onnxruntime")
    scores, classes = run_export(export(create_model(student, to_columns(table)), format), student, table, compiler)
    if format == "c-int8":
        logits = quantise(student).compute_logits(table)
        assert (scores == logits_to_scores(logits)).all()
        assert (classes == logits_to_classes(logits)).all()
    else:
        assert_close(scores, student.score_rows(table))
        assert (classes == logits_to_classes(student.compute_logits(table))).mean() > 0.99


@require_tools("gcc")
@pytest.mark.parametrize("format", ["c", "c-int8"])
@settings(max_examples=10)
@given(student_cases())
def test_c_matches_random_models_under_sanitisers(format, case):
    assert_export_matches(*case, format, SANITISED_COMPILER)


@pytest.mark.parametrize("format", ["python", "onnx"])
@settings(max_examples=20)
@given(student_cases())
def test_python_and_onnx_match_random_models(format, case):
    assert_export_matches(*case, format)


@given(student_cases())
def test_quantised_scores_are_close_to_float_scores(case):
    student, table = case
    quantised, scores = quantise(student), student.score_rows(table)
    errors = logits_to_scores(quantised.compute_logits(table)) / quantised.scale - scores
    assert np.abs(errors).max() < 0.05 * max(1, np.abs(scores).max())
    assert all(np.abs(layer.weights).max() <= 127 for layer in quantised.layers)


@pytest.mark.parametrize("format", ["c", "c-int8"])
@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(line.split(), marks=require_tools(line.split()[0]), id=line)
        for line in ("gcc -std=gnu11 -O3", "clang -std=c99 -O2", "g++ -x c++ -O2", "clang++ -x c++")
    ],
)
def test_edge_case_names_compile_without_warnings(format, compiler):
    assert_export_matches(*EDGE_CASE, format, [*compiler, *STRICT_FLAGS])


@require_tools("gcc")
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("rows", ["generated", "KDDTest+"])
def test_export_matches_bundled_student(request, format, rows):
    table = generate(2000) if rows == "generated" else nkd.read(request.getfixturevalue("real_files")[1])
    table = table[:3000] if format == "python" else table  # it scores one row at a time
    assert_export_matches(nkd.load().student_, table, format, ["gcc", "-O2", *STRICT_FLAGS])


def test_quantise_preserves_bundled_student_verdicts(real_files):
    student, table = nkd.load().student_, nkd.read(real_files[1])
    scores, integer_scores = student.score_rows(table), logits_to_scores(quantise(student).compute_logits(table))
    is_attack = (table["label"] != "normal").to_numpy()
    assert ((scores > 0) == (integer_scores > 0)).mean() >= 0.995
    assert compute_metrics(is_attack, integer_scores)["f1"] == pytest.approx(
        compute_metrics(is_attack, scores)["f1"], abs=0.3
    )


@require_tools("gcc")
def test_two_exports_link_together_and_encode_categories_as_python_does(tmp_path):
    student = EDGE_CASE[0]
    export(create_model(*EDGE_CASE), "c", tmp_path / "one.h", "one")
    export(create_model(*EDGE_CASE), "c-int8", tmp_path / "two.h", "two")
    texts = [
        "",
        "new",
        *(
            variant
            for category_map in student.encoder.category_maps
            for value in category_map.values
            for variant in (value, value.upper(), f" {value}\xa0\r\n", value + "x")
        ),
    ]
    (tmp_path / "other.c").write_text('#include "one.h"\n#include "two.h"\n')
    (tmp_path / "main.c").write_text(f"""
#include <stdio.h>
#include "one.h"
#include "two.h"
int main(void) {{
    const char *texts[] = {{{", ".join(map(to_c_string, texts))}}};
    one_record a = one_empty_record();
    two_record b = two_empty_record();
#define PRINT_CODES(field, name, code) for (int i = 0; i < {len(texts)}; i++) printf("%d ", code(texts[i]));
    ONE_EACH_CATEGORY(PRINT_CODES)
#define SET_UNKNOWN(field, name, code) a.field = b.field = 255;
    ONE_EACH_CATEGORY(SET_UNKNOWN)
    printf("%f %f", (double)one_score(&a), (double)two_score(&b) / TWO_SCORE_SCALE);
    return 0;
}}
""")
    run_subprocess(*SANITISED_COMPILER, "main.c", "other.c", "-o", "both", cwd=tmp_path)
    *codes, float_score, int8_score = map(float, run_subprocess(tmp_path / "both").split())
    assert codes == [
        category_map.encode_value(text) for category_map in student.encoder.category_maps for text in texts
    ]
    expected = student.score_record(dict.fromkeys(student.encoder.columns))
    assert (float_score, int8_score) == (pytest.approx(expected, abs=1e-4), pytest.approx(expected, abs=0.1))


def test_to_c_identifiers_returns_unique_valid_names():
    names = ["Flow Bytes/s", "flow_bytes_s", "int", "id.orig_p", "大小", "9", "uint8_t"]
    assert to_c_identifiers(names, "nkd") == [
        "flow_bytes_s",
        "flow_bytes_s_2",
        "int_",
        "id_orig_p",
        "column",
        "column_9",
        "uint8_t_",
    ]
    with pytest.raises(InputError, match="not a valid C prefix"):
        export(create_model(*EDGE_CASE), "c", name="a-b")


def test_onnx_graph_passes_checker():
    onnx = pytest.importorskip("onnx")
    graph = onnx.load_from_string(export(create_model(*EDGE_CASE), "onnx").content)
    onnx.checker.check_model(graph, full_check=True)
    assert len(graph.graph.input) == len(EDGE_CASE[0].encoder.columns)


def test_python_module_imports_only_math_and_struct_and_parses_values_as_nkd_does():
    student, module = nkd.load().student_, {}
    source = export(nkd.load(), "python").content
    assert [
        ast.unparse(node) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)
    ] == [
        "import math",
        "import struct",
    ]
    exec(source, module)
    record = generate(1).to_dict("records")[0]
    for raw_value in (
        None,
        "-",
        "",
        " 12 ",
        "0x1F",
        "1.1 M",
        "Infinity",
        "1e39",
        10**400,
        True,
        "TRUE",
        np.float32(7.5),
        np.int64(3),
        np.nan,
    ):
        modified_record = {
            name.upper().replace("_", ".-/"[len(name) % 3]): value
            for name, value in (record | {"src_bytes": raw_value, "flag": " sf"}).items()
        }
        assert module["score"](modified_record) == pytest.approx(student.score_record(modified_record), abs=1e-4)
    for score in (module["score"], student.score_record):
        with pytest.raises(ValueError, match="src_bytes"):
            score(record | {"src_bytes": "12x"})
        with pytest.raises(ValueError, match="src_bytes"):
            score({name: value for name, value in record.items() if name != "src_bytes"})


@require_tools("micropython")
@pytest.mark.parametrize("model", ["edge case", "bundled"])
def test_python_module_runs_on_micropython_in_stated_heap(tmp_path, model):
    student, table = EDGE_CASE if model == "edge case" else (nkd.load().student_, to_columns(generate(300)))
    heap_bytes = export(create_model(student, table), "python", tmp_path / "model.py").ram_bytes
    assert heap_bytes <= 84_000
    lines = (
        json.dumps({name: str(value) if isinstance(value, float) else value for name, value in record.items()})
        for record in table_to_records(table)
    )
    code = "import json, sys, model\nfor line in sys.stdin: print(model.score(json.loads(line)))"
    output = run_subprocess(
        "micropython", "-X", f"heapsize={heap_bytes}", "-c", code, cwd=tmp_path, input="\n".join(lines)
    )
    assert_close(np.array(output.split(), float), student.score_rows(table))


@require_tools(*TOOLS)
def test_int8_firmware_fits_cortex_m0_and_is_bit_exact(request):
    table = nkd.read(request.getfixturevalue("real_files")[1]) if os.environ.get("NKD_DATA") else generate(500)
    table = table[:3000].astype({"src_bytes": float})
    table.loc[:3, "src_bytes"] = [np.nan, np.inf, -np.inf, 1e39]
    device = run_on_device(nkd.load().model_, table)
    assert (device["rows"], device["differ"]) == (len(table), 0)
    assert 4466 < device["flash"] <= 8192
    assert device["flash"] < device["flash_with_names"] <= 10240
    assert 1000 < device["instructions"] <= 10_000
    assert 128 < device["stack"] < device["ram"] <= 512


@pytest.mark.parametrize("format", ["python", "onnx", pytest.param("c", marks=require_tools("cc"))])
def test_export_encodes_category_that_was_parsed_as_number(quick, format):
    versions = np.resize(["1.0", "1.1", "06", "true", "other"], 600)
    detector = nkd.Detector(quick, use=["version"]).fit({"version": versions}, np.isin(versions, ["1.0", "06"]))
    expected = detector.score_rows({"version": ["1.0", "1.1", "06"]})
    parsed = {"version": np.array([1.0, 1.1, 6], object)}
    assert_close(detector.score_rows(parsed), expected)
    assert_close(run_export(export(detector, format), detector.student_, parsed).scores, expected)
