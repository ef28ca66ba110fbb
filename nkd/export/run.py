"""Run an export on a table, to compare its predictions with those of the model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import make_missing_package_error
from nkd.export.compiled import compile_export
from nkd.export.formats import Export
from nkd.export.onnx_graph import build_input_names
from nkd.export.quantise import quantise
from nkd.model import Student, logits_to_classes, logits_to_scores
from nkd.table import to_categorical, to_float32, to_numeric
from nkd.table.values import format_category


class ExportPredictions(NamedTuple):
    """An export's score and class index for each row."""

    scores: Array
    classes: Array


def run_export(
    exported: Export, student: Student, table: Any, compiler: Sequence[str] | None = None
) -> ExportPredictions:
    """Score a table with the exported code.

    Parameters
    ----------
    exported : Export
        The result of `export`.
    student : Student
        The student that was exported, which defines the columns.
    table : DataFrame or mapping of columns
        Raw rows. A host feature that they do not carry is 0.
    compiler : sequence of str, optional
        A C compiler command. By default `c` uses the first compiler found, and `c-int8` runs its bit-exact NumPy
        reference instead.

    Returns
    -------
    ExportPredictions
        `scores` and `classes`, each of shape (row_count,). Scores of `c-int8` are multiplied by its score scale.

    Raises
    ------
    InputError
        If the compiler or onnxruntime is missing, or the C program fails.

    Examples
    --------
    >>> import nkd
    >>> detector, table = nkd.load(), nkd.data.generate(5)
    >>> predictions = run_export(nkd.export.export(detector, "python"), detector.student_, table)
    >>> np.allclose(predictions.scores, detector.score_rows(table), atol=1e-3)
    True
    """
    if exported.format == "c-int8" and not compiler:
        logits = quantise(student).compute_logits(table)
        return ExportPredictions(logits_to_scores(logits), logits_to_classes(logits))
    if exported.format in ("c", "c-int8"):
        return _run_c(exported, student, table, compiler)
    columns = extract_raw_columns(student, table)
    if exported.format == "onnx":
        return _run_onnx(exported, student, columns)
    return _run_python(exported, student, columns)


def extract_raw_columns(student: Student, table: Any) -> list[Array]:
    """Return the student's columns of `table`: the numeric ones as float32, then the categorical ones as strings."""
    columns = student.encoder.select_columns(table)
    result = [to_float32(to_numeric(columns[name], name)) for name in student.encoder.numeric_columns]
    for category_map in student.encoder.category_maps:
        categorical = to_categorical(columns[category_map.name])
        category_by_code = ["", *category_map.values]
        strings = [
            format_category(value) if isinstance(value, str) else category_by_code[category_map.encode_value(value)]
            for value in categorical.values
        ]
        result.append(categorical.map_values(strings, "", object))
    return result


@np.errstate(over="ignore")
def pack_records(student: Student, table: Any) -> Array:
    """Return a uint8 array with one packed C record per row of `table`: its floats, then its category codes.

    The host features are the last of the floats.
    """
    encoder, blocks = student.encoder, []
    order = np.argsort([name in encoder.host_columns for name in encoder.numeric_columns], kind="stable")
    for numeric_values, codes in encoder.iterate_blocks(table):
        float_bytes = numeric_values[order].T.copy().view(np.uint8)
        code_bytes = [code.astype(np.uint8) for code in codes]
        blocks.append(np.column_stack([float_bytes, *code_bytes]))
    return np.concatenate(blocks)


def _run_c(exported: Export, student: Student, table: Any, compiler: Sequence[str] | None) -> ExportPredictions:
    with compile_export(exported, "score_records.c", compiler) as program:
        pack_records(student, table).tofile(program.directory / "in")
        scores, classes = np.fromfile(program.run(program.directory / "in")).reshape(-1, 2).T
    return ExportPredictions(scores, classes)


def _run_onnx(exported: Export, student: Student, columns: Sequence[Array]) -> ExportPredictions:
    try:
        from onnxruntime import InferenceSession, SessionOptions
    except ImportError:
        raise make_missing_package_error("comparing an onnx export on data", "onnxruntime") from None
    options = SessionOptions()
    options.log_severity_level = 3  # errors only, as each optional input gives a warning
    session = InferenceSession(exported.content, options, providers=["CPUExecutionProvider"])
    inputs = dict(zip(build_input_names(student), columns, strict=True))
    scores, classes = session.run(None, inputs)
    return ExportPredictions(scores, classes)


def _run_python(exported: Export, student: Student, columns: Sequence[Array]) -> ExportPredictions:
    module: dict[str, Any] = {}
    exec(exported.content, module)  # generated from the template; user text occurs only in literals
    values = [column.tolist() for column in columns]
    scores, classes = [], []
    for row in zip(*values, strict=True):
        record = dict(zip(student.encoder.columns, row, strict=True))
        scores.append(module["score"](record))
        classes.append(student.classes.index(module["classify"](record)))
    return ExportPredictions(np.array(scores, float), np.array(classes, float))
