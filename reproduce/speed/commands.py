"""Benchmark CLI commands in subprocesses, on files of several sizes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nkd.data import generate
from reproduce.harness.data import KddSource
from reproduce.harness.scratch import create_temporary_directory
from reproduce.speed.timing import ComparisonRow, ResourceUsage, build_comparison_rows, check_agreement, run_python

PREDICT_ROWS = 2_000_000
SAMPLE_PREDICT_ROWS = 20_000
LARGE_FILE_MULTIPLIER = 5  # shows that the memory use of predict is independent of the file size
STARTUPS_PER_REPEAT = 5  # start-up time is short and has high variance

NSL_KDD_ROWS = 126_000
SAMPLE_BASE_ROWS = 2000  # replaces NSL_KDD_ROWS with --sample
LABEL_COUNT = 50  # labelled rows per update
NOISE_LEVELS = 1000  # noisy value = original * NOISE_LEVELS + a random integer in [0, NOISE_LEVELS)


class FileSize(NamedTuple):
    rows: int
    is_wide: bool = False  # adds a noisy copy of each numeric column


def _write_repeated_csv(table: Any, path: Path, count: int) -> None:
    """Write a CSV file of `count` rows to `path` by repeating `table`."""
    header, *lines = table.to_csv(index=False, lineterminator="\n").encode().splitlines(keepends=True)
    with path.open("wb") as stream:
        stream.write(header)
        for start in range(0, count, len(lines)):
            stream.writelines(lines[: count - start])


def benchmark_commands(source: KddSource, repeats: int) -> dict[str, Any]:
    """Time `nkd predict` against only reading its file, and starting nkd against only importing NumPy."""
    training = source.load_split("train")
    table = training.features.assign(label=training.labels)
    record = training.features.head(1).to_dict("records")[0]
    count = SAMPLE_PREDICT_ROWS if source.is_generated else PREDICT_ROWS
    predict_rows, memory_usage = _time_predict(table, count, repeats)
    return {"rows": predict_rows + _time_startup(record, repeats), "facts": memory_usage}


def _time_predict(table: Any, count: int, repeats: int) -> tuple[list[ComparisonRow], dict[str, str]]:
    """Return the timing rows and the formatted peak memory usage for a file of `count` rows."""
    nkd_values, baseline_values = [], []
    longer_count = LARGE_FILE_MULTIPLIER * count
    with create_temporary_directory() as directory:
        flows, verdicts = directory / "flows.csv", directory / "verdicts.csv"
        predict = ("-m", "nkd", "predict", flows, "-o", verdicts)
        _write_repeated_csv(table, flows, count)
        for _ in range(repeats):
            nkd_values.append(run_python(*predict))
            baseline_values.append(run_python("-c", f"import pandas; pandas.read_csv({str(flows)!r})"))
        lines_with_header = verdicts.read_bytes().count(b"\n")
        check_agreement("the number of verdicts", count + 1, lines_with_header, tolerance=0)
        _write_repeated_csv(table, flows, longer_count)
        on_longer_file = run_python(*predict)
    seconds = {"nkd": [run.seconds for run in nkd_values], "read_csv": [run.seconds for run in baseline_values]}
    memory_usage = {
        f"peak memory of read_csv, {count:,} rows": _format_peak_memory(baseline_values),
        f"peak memory of nkd predict, {count:,} rows": _format_peak_memory(nkd_values),
        f"peak memory of nkd predict, {longer_count:,} rows": _format_peak_memory([on_longer_file]),
    }
    return build_comparison_rows(f"nkd predict, file to file, {count:,} rows", seconds), memory_usage


def _format_peak_memory(runs: Sequence[ResourceUsage]) -> str:
    return f"{max(run.peak_megabytes for run in runs):,.0f} MB"


def _time_startup(record: dict[str, Any], repeats: int) -> list[ComparisonRow]:
    programs = {"nkd": f"import nkd; nkd.load().score_record({record!r})", "import numpy": "import numpy"}
    seconds: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(STARTUPS_PER_REPEAT * repeats):
        for name, program in programs.items():
            seconds[name].append(run_python("-c", program).seconds)
    return build_comparison_rows("import, load, one score", seconds)


def benchmark_scaling(source: KddSource) -> dict[str, Any]:
    """Time the commands on generated traffic, so that large files do not consist of duplicate rows."""
    base_rows = SAMPLE_BASE_ROWS if source.is_generated else NSL_KDD_ROWS
    sizes = (
        FileSize(base_rows // 10),
        FileSize(base_rows),
        FileSize(10 * base_rows),
        FileSize(20 * base_rows, is_wide=True),  # the size of CIC-IDS2017
    )
    measurements = []
    with create_temporary_directory() as directory:
        flows = directory / "flows.csv"
        for size in sizes:
            columns = write_traffic(flows, size, chunk_rows=base_rows)
            for name, arguments in _build_command_arguments(flows, directory).items():
                runs = [run_python("-m", "nkd", *arguments)]
                measurements.append({"command": name, "rows": size.rows, "columns": columns, "runs": runs})
    return {"rows": [], "scale": measurements}


def _build_command_arguments(flows: Path, directory: Path) -> dict[str, tuple[object, ...]]:
    """Return the arguments of each command. The first command trains the model that the others load."""
    labels, updated, output_path = directory / "labels.csv", directory / "updated.npz", directory / "asked.csv"
    pd.read_csv(flows, nrows=LABEL_COUNT).to_csv(labels, index=False)
    model, report, header = directory / "model.npz", directory / "report.html", directory / "model.h"
    return {
        "train": ("train", flows, "-o", model),
        "train --unlabelled": ("train", flows, "--unlabelled", "-o", directory / "unlabelled.npz"),
        "evaluate --report": ("evaluate", flows, "-m", model, "--report", report),
        "export, compared on the file": ("export", flows, "-m", model, "--format", "c-int8", "-o", header),
        "pick": ("pick", flows, "-m", model, "-o", output_path),
        "update --traffic": ("update", labels, "--traffic", flows, "-m", model, "-o", updated),
        "predict --reasons, about half of them alarms": ("predict", flows, "-m", model, "--reasons", "-o", output_path),
    }


def write_traffic(path: Path, size: FileSize, chunk_rows: int) -> int:
    """Write a CSV file of generated traffic to `path` and return its column count."""
    with path.open("w") as stream:
        for start in range(0, size.rows, chunk_rows):
            table = generate(min(chunk_rows, size.rows - start), seed=start)
            if size.is_wide:
                table = _add_noisy_columns(table, np.random.default_rng(start))
            table.to_csv(stream, index=False, header=start == 0, lineterminator="\n")
    return len(table.columns)


def _add_noisy_columns(table: Any, rng: np.random.Generator) -> Any:
    numeric = table.select_dtypes("number")
    noise = rng.integers(0, NOISE_LEVELS, numeric.shape)
    noisy = (NOISE_LEVELS * numeric + noise).astype(int)
    return table.drop(columns="origin").join(noisy.add_prefix("noisy_"))
