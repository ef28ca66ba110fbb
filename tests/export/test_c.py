"""C exports as firmware uses them: header and source pairs, name collisions, category macros and the filter example."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from strategies import (
    SANITISED_COMPILER,
    STRICT_FLAGS,
    assert_close,
    create_model,
    create_random_case,
    require_tools,
    run_subprocess,
)

import nkd
from nkd.data import generate
from nkd.export import export, run_export
from nkd.export.c_record import RecordLayout
from nkd.model import CategoryMap, Encoder, Ramps
from nkd.table.values import MISSING_MARKERS

pytestmark = require_tools("gcc", "g++")


def get_compiler_errors(directory, source):
    (directory / "clash.c").write_text(source)
    return subprocess.run(["gcc", "-fsyntax-only", "clash.c"], cwd=directory, capture_output=True, text=True).stderr


@pytest.mark.parametrize("format", ["c", "c-int8"])
def test_c_pair_stores_weights_once_and_links_with_c_and_cpp(cli, tmp_path, format):
    status, out, _ = cli("export", "--format", format, "-o", "my model.c")
    assert (status, out.split(":")[0]) == (0, "wrote my model.c and my model.h")
    body = "{ nkd_record r = nkd_empty_record(); r.service = NKD_SERVICE_HTTP; return (double)nkd_score(&r); }"
    (tmp_path / "one.c").write_text(f'#include "my model.h"\ndouble one(void) {body}\n')
    (tmp_path / "main.cpp").write_text(f"""
#include <cstdio>
#include "my model.h"
extern "C" double one(void);
static double two(void) {body}
int main() {{ std::printf("%f %f %#010x", one() / NKD_SCORE_SCALE, two() / NKD_SCORE_SCALE, NKD_FINGERPRINT); }}
""")
    run_subprocess("gcc", "-std=c99", *STRICT_FLAGS, "-c", "one.c", "my model.c", cwd=tmp_path)
    run_subprocess("g++", *STRICT_FLAGS, "main.cpp", "one.o", "my model.o", "-o", "both", cwd=tmp_path)
    c_score, cpp_score, fingerprint = run_subprocess(tmp_path / "both").split()
    detector = nkd.load()
    expected = detector.score_record(dict.fromkeys(detector.feature_names_in_) | {"service": "http"})
    assert float(c_score) == float(cpp_score) == pytest.approx(expected, abs=1e-4 if format == "c" else 0.5)
    assert fingerprint in cli("info")[1]
    assert (tmp_path / "one.o").stat().st_size < 4466 < (tmp_path / "my model.o").stat().st_size


def test_c_pair_with_edge_case_names_matches_model_scores(tmp_path):
    student, table = create_random_case(3, 15, 5, [6, 5], 4)
    exported = export(create_model(student, table), "c", tmp_path / "main.c")
    assert_close(run_export(exported, student, table, SANITISED_COMPILER).scores, student.score_rows(table))


def test_c_pair_writes_nothing_if_header_path_is_invalid(cli, tmp_path):
    nkd.load().save(tmp_path / "model.h")
    assert "model.h is also an input" in cli("export", "-m", "model.h", "--format", "c", "-o", "model.c")[2]
    (tmp_path / "other.h").mkdir()
    assert "cannot write other.h" in cli("export", "--format", "c", "-o", "other.c")[2]
    assert "no quotes or special characters" in cli("export", "--format", "c", "-o", 'a".c')[2]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.h", "other.h"]


def test_different_exports_with_same_name_fail_to_compile(tmp_path):
    model = nkd.load().model_
    export(model, "c", tmp_path / "first.h")
    export(model, "c", tmp_path / "same.h")
    export(model, "c-int8", tmp_path / "format.h")
    export(model, "c", tmp_path / "case.h", name="NKD")
    export(replace(model, student=model.student.shift_threshold(0.1)), "c", tmp_path / "threshold.h")
    assert not get_compiler_errors(tmp_path, '#include "first.h"\n#include "same.h"\n')
    for other in ("format", "case", "threshold"):
        assert "another --name" in get_compiler_errors(tmp_path, f'#include "first.h"\n#include "{other}.h"\n')

    export(model, "c", tmp_path / "pair.c")
    export(model, "c", tmp_path / "pair.h")
    assert "different exports" in get_compiler_errors(tmp_path, '#include "pair.c"\n')


def test_fingerprint_survives_save_and_depends_on_encoder(tmp_path, detector):
    detector.save(tmp_path / "model.npz")
    model = nkd.load(tmp_path / "model.npz").model_
    assert model.fingerprint == detector.model_.fingerprint
    model.student.encoder.ramps.low[0] += 1
    assert model.fingerprint != detector.model_.fingerprint


def test_category_macro_names_are_independent_of_category_order():
    def get_constants(column, values, match_case=False):
        encoder = Encoder([], Ramps.from_intervals([], []), [CategoryMap(column, values, match_case)])
        return dict(zip(values, RecordLayout.from_encoder(encoder, "nkd").categorical_fields[0].constants, strict=True))

    values = ["ftp-data", "a.b", "a-b", "-", "", "é"]
    suffixes = ["FTP_DATA", "Ax2EB", "Ax2DB", "x2D", "EMPTY", "xE9"]
    assert list(get_constants("service", values).values()) == [f"NKD_SERVICE_{suffix}" for suffix in suffixes]
    assert get_constants("service", values[::-1]) == get_constants("service", values)
    assert list(get_constants("history", ["ShA", "Sha"], True).values()) == ["NKD_HISTORY_ShA", "NKD_HISTORY_Sha"]
    assert get_constants("score", ["scale"]) == {"scale": "NKD_SCORE_SCALE_"}


@pytest.fixture(scope="module", params=["c", "c-int8"])
def c_filter(request, tmp_path_factory, root):
    directory = tmp_path_factory.mktemp("filter")
    export(nkd.load(), request.param, directory / "model.h")
    run_subprocess(*SANITISED_COMPILER, "-I.", root / "docs/examples/filter.c", "-o", "filter", cwd=directory)
    return directory / "filter", 1e-4 if request.param == "c" else 1


def run_filter(program, text):
    result = subprocess.run([program], input=text.encode(), capture_output=True)
    return (
        result.returncode,
        [line.split(",") for line in result.stdout.decode().splitlines()[1:]],
        result.stderr.decode(),
    )


@pytest.mark.parametrize(
    ("preamble", "separator", "line_end"),
    [("\ufeff", ",", "\r"), ("", ",", "\r\n"), ("#path\tconn\n#fields\t", "\t", "\n")],
)
def test_filter_matches_detector_scores(c_filter, preamble, separator, line_end):
    program, tolerance = c_filter
    table = generate(1000).astype({"src_bytes": object, "origin": object})
    edge_case_values = [*MISSING_MARKERS, *map(str.upper, MISSING_MARKERS), "Infinity", "True", "0x1F", " 12 "]
    table.loc[: len(edge_case_values) - 1, "src_bytes"] = edge_case_values
    if separator == ",":
        table.loc[5, "origin"] = 'a "quoted", cell'
    reordered = table[500:].iloc[:, ::-1].rename(columns=lambda name: name.upper().replace("_", ". "[len(name) % 2]))
    chunks = [chunk.to_csv(sep=separator, index=False, lineterminator=line_end) for chunk in (table[:500], reordered)]
    status, lines, errors = run_filter(program, f"{preamble}{chunks[0]}{separator * 3}{line_end}{preamble}{chunks[1]}")
    assert (status, errors) == (0, "")
    np.testing.assert_allclose([float(score) for _, score in lines], nkd.load().score_rows(table), atol=tolerance)
    assert all((verdict == "attack") == (float(score) > 0) for verdict, score in lines)


def test_filter_continues_after_malformed_line_and_exits_with_error(c_filter):
    header, row = generate(1).to_csv(index=False).splitlines()
    malformed_lines = ["x" + row, row + ",1", "1,2", '"' + row, "\0" + row, "9" * 70_000]
    status, lines, errors = run_filter(c_filter[0], "\n".join([header, *malformed_lines, row]))
    assert (status, [line.split(":")[0] for line in errors.splitlines()]) == (1, [f"line {n}" for n in range(2, 8)])
    assert [verdict == "error" for verdict, _ in lines] == [True] * len(malformed_lines) + [False]
    assert run_filter(c_filter[0], "")[0] == run_filter(c_filter[0], "a,b\n1,2\n")[0] == 1


def test_filter_flushes_each_verdict(c_filter):
    with subprocess.Popen([c_filter[0]], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(generate(1).to_csv(index=False, lineterminator="\r").encode())
        assert [process.stdout.readline().count(b",") for _ in range(2)] == [1, 1]
