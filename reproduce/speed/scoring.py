"""Benchmark scoring in Python and in C, with each library's default thread count."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import nkd
from nkd.export import export
from nkd.export.run import pack_records
from nkd.model import Model, Student
from nkd.preprocessing import find_label_column
from nkd.table import to_columns
from reproduce.harness.baselines import find_installed
from reproduce.harness.data import KddSource
from reproduce.harness.scratch import create_temporary_directory
from reproduce.speed.scoring_baselines import Scorers, build_onnx_scorers, build_sklearn_scorers, to_sklearn_network
from reproduce.speed.timing import (
    LOADS,
    ComparisonRow,
    apply_cpu_load,
    build_comparison_rows,
    check_agreement,
    time_interleaved,
)

SKLEARN, ONNX = "scikit-learn", "ONNX Runtime"
ONNX_SINGLE_THREAD, NKD_SINGLE_THREAD = "ONNX Runtime on one thread", "nkd on one thread"

LARGE_TABLE_ROWS = 1_000_000
SAMPLE_LARGE_TABLE_ROWS = 20_000
SMALL_TABLE_ROWS = 1000
SINGLE_RECORDS = 100
C_RECORDS = 8192
MIN_SECONDS = 0.1  # a fast call is repeated for at least this duration
PAUSE_SECONDS = 0.15  # lets the previous implementation's threads stop busy-waiting

VERDICT_TOLERANCE = 1e-3  # fraction of verdicts that rounding may change
SCORE_TOLERANCE = 1e-2
MAX_COMPARED_SCORE = 8  # large scores lose precision in scikit-learn's float32 probabilities


def benchmark_scoring(source: KddSource, other: Path | None, repeats: int) -> dict[str, Any]:
    """Time the bundled student on the test file, or a student of `other` on that file."""
    if other:
        frame = nkd.read(other)
        labels = frame.pop(find_label_column(to_columns(frame)))
        detector = nkd.Detector().fit(frame, labels)
        prefix = f"{_get_short_name(other)}: "
    else:
        frame = source.load_split("test").features
        detector = nkd.load()
        prefix = ""
    encoder = detector.student_.encoder
    count = SAMPLE_LARGE_TABLE_ROWS if source.is_generated else LARGE_TABLE_ROWS
    complete = frame[list(encoder.columns)].replace([np.inf, -np.inf], np.nan).dropna()
    categorical = complete.sample(count, replace=True, random_state=0, ignore_index=True)
    implementations = _build_implementations(detector, categorical.head(SMALL_TABLE_ROWS))
    tables_by_dtype = {"categoricals": categorical}
    for dtype_name, storage in (
        ("Python strings", "python"),
        ("Arrow strings", "pyarrow"),
    ):  # without pyarrow, and with it
        if storage == "python" or find_spec(storage):
            tables_by_dtype[dtype_name] = categorical.astype(
                dict.fromkeys(encoder.categorical_columns, f"string[{storage}]")
            )

    tables = []
    for (dtype_name, large), size in product(tables_by_dtype.items(), (SMALL_TABLE_ROWS, count)):
        table = large.head(size).copy()
        calls = _build_verified_calls(detector, implementations, table)
        for load in LOADS:
            with apply_cpu_load(load):
                seconds = time_interleaved(calls, repeats, MIN_SECONDS, PAUSE_SECONDS)
            tables.append({"table": f"{prefix}{dtype_name}", "rows": size, "load": load, "seconds": seconds})

    records = categorical.head(SINGLE_RECORDS).to_dict("records")
    results = build_comparison_rows(
        f"{prefix}one record", _time_records(implementations, records, repeats), divisor=len(records)
    )
    results += _benchmark_c(detector.model_, categorical.head(C_RECORDS), repeats, prefix)
    return {"rows": results, "tables": tables}


def _get_short_name(path: Path) -> str:
    """Return UNSW for UNSW_NB15_testing-set.csv.gz."""
    return path.name.split(".")[0].split("_")[0]


def _build_implementations(detector: nkd.Detector, examples: Any) -> dict[str, Scorers]:
    """Return the scorers of nkd and of the installed baselines."""
    implementations = {"nkd": Scorers(detector.predict, detector.score_record)}
    baselines = find_installed({SKLEARN: "sklearn", ONNX: "onnxruntime"})
    if ONNX in baselines:
        implementations[ONNX] = build_onnx_scorers(detector.model_, examples)
        implementations[ONNX_SINGLE_THREAD] = build_onnx_scorers(detector.model_, examples, threads=1)
    if SKLEARN in baselines:
        implementations[SKLEARN] = build_sklearn_scorers(detector.model_, examples)
    return implementations


def _build_verified_calls(
    detector: nkd.Detector, implementations: dict[str, Scorers], table: Any
) -> dict[str, Callable[[], Any]]:
    """Return each implementation's prediction call for `table`, after checking that its verdicts match nkd's."""
    for name, implementation in implementations.items():
        if name != "nkd":
            equal = implementation.verdicts(table) == (detector.score_rows(table) > 0)
            check_agreement(f"{name}'s fraction of equal verdicts", 1, np.mean(equal), VERDICT_TOLERANCE)
    calls: dict[str, Callable[[], Any]] = {
        name: partial(implementation.verdicts, table) for name, implementation in implementations.items()
    }
    if find_spec("threadpoolctl"):
        from threadpoolctl import ThreadpoolController

        calls[NKD_SINGLE_THREAD] = ThreadpoolController().select(user_api="blas").wrap(limits=1)(calls["nkd"])
    return calls


def _time_records(
    implementations: dict[str, Scorers], records: list[dict[str, Any]], repeats: int
) -> dict[str, list[float]]:
    calls = {
        name: partial(_score_records, implementation.record, records)
        for name, implementation in implementations.items()
        if name != ONNX_SINGLE_THREAD
    }
    scores = {name: np.clip(call(), -MAX_COMPARED_SCORE, MAX_COMPARED_SCORE) for name, call in calls.items()}
    for name in calls:
        check_agreement(f"{name}'s score", scores["nkd"], scores[name], SCORE_TOLERANCE)
    return time_interleaved(calls, repeats, MIN_SECONDS)


def _score_records(score: Callable[[dict[str, Any]], float], records: list[dict[str, Any]]) -> list[float]:
    return [score(record) for record in records]


def _benchmark_c(model: Model, frame: Any, repeats: int, prefix: str) -> list[ComparisonRow]:
    """Time the generated C. nkd's time includes encoding the raw record; emlearn receives encoded inputs."""
    if not shutil.which("cc"):
        print("cc is not installed, so generated C is skipped", file=sys.stderr)
        return []
    if not find_installed({"emlearn": "emlearn"}):
        return []
    student = model.student
    with create_temporary_directory() as directory:
        export(model, "c", directory / "model.h")
        _write_emlearn_header(student, directory)
        pack_records(student, frame).tofile(directory / "records")
        student.encoder.encode(frame).tofile(directory / "inputs")
        lines = _run_c_benchmark(directory, len(frame), student.encoder.input_count, repeats)
    nkd_values, baseline_values, agreement_fraction = np.loadtxt(lines, ndmin=2).T
    check_agreement("emlearn's fraction of equal verdicts", 1, agreement_fraction, VERDICT_TOLERANCE)
    return build_comparison_rows(
        f"{prefix}generated C, a record", {"nkd": nkd_values.tolist(), "emlearn": baseline_values.tolist()}
    )


@np.errstate(all="warn")  # restores NumPy's error state, which importing emlearn sets to "raise"
def _write_emlearn_header(student: Student, directory: Path) -> None:
    import emlearn

    original_directory = Path.cwd()
    os.chdir(directory)  # emlearn compiles in the working directory
    try:
        emlearn.convert(to_sklearn_network(student), method="loadable").save(file="peer.h", name="peer")
    finally:
        os.chdir(original_directory)


def _run_c_benchmark(directory: Path, records: int, inputs: int, repeats: int) -> list[str]:
    """Compile race.c with the two headers in `directory`, run it and return its output lines."""
    import emlearn

    includes = ["-I.", f"-I{emlearn.includedir}"]
    sizes = [f"-DROWS={records}", f"-DINPUTS={inputs}", f"-DREPEATS={repeats}"]
    program = str(Path(__file__).with_name("race.c"))
    subprocess.run(["cc", "-O2", "-w", *includes, *sizes, program, "-o", "race", "-lm"], cwd=directory, check=True)
    process = subprocess.run([directory / "race"], cwd=directory, check=True, capture_output=True, text=True)
    return process.stdout.splitlines()
