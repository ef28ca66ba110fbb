"""Generate a Python module for CPython and MicroPython, which imports only `math` and `struct`."""

import struct
from collections.abc import Iterable, Sequence

import numpy as np

from nkd.export.templating import render_template
from nkd.model import Student
from nkd.nn import Dense
from nkd.schema.column_matching import NAME_SEPARATORS
from nkd.table.values import MISSING_MARKERS, SCALE_SUFFIXES, WHITESPACE

RAMP_FORMAT = "<Hfff"
CHUNK_BYTES = 1024  # MicroPython has an overhead per literal, and copies each literal while parsing it


def generate_python_module(student: Student, name: str, origin: str) -> bytes:
    """Return the source of a module with `score(record)` and `classify(record)`. `name` does not affect it."""
    encoder = student.encoder
    categories = []
    for category_map, input_slice in zip(encoder.category_maps, encoder.category_slices, strict=True):
        index_by_key = {key: input_slice.start + code - 1 for key, code in category_map.codes_by_key.items()}
        index_by_number = {
            number: input_slice.start + code - 1 for number, code in category_map.codes_by_number.items()
        }
        categories.append((category_map.name, category_map.match_case, index_by_key, index_by_number))
    ramps = encoder.ramps
    ramp_rows = zip(ramps.column.tolist(), ramps.low.tolist(), ramps.scale.tolist(), ramps.fill.tolist(), strict=True)
    return render_template(
        "module.py.in",
        name,
        origin=origin,
        classes=_format_literals(student.classes),
        numbers=_format_literals(encoder.numeric_columns),
        host_features=ascii(encoder.host_columns),
        categories=_format_literals(categories),
        ramp_count=len(ramps.column),
        ramps=_format_table(RAMP_FORMAT, list(ramp_rows), indent=0),
        layers="\n".join(f"    {_format_layer(layer)}," for layer in student.layers),
        missing=ascii(MISSING_MARKERS),
        scales=ascii(SCALE_SUFFIXES),
        name_separators=ascii(NAME_SEPARATORS),
        space=ascii(tuple(WHITESPACE)),
    ).encode()


def _format_layer(layer: Dense) -> str:
    return _format_table(f"<{len(layer.bias)}f", np.vstack([layer.bias, layer.weights]).tolist(), indent=4)


def _format_table(row_format: str, rows: Sequence[Sequence[float]], indent: int) -> str:
    """Return the literal of a table that the module's `_unpack_row` reads."""
    row_bytes = struct.calcsize(row_format)
    rows_per_chunk = max(CHUNK_BYTES // row_bytes, 1)
    packed = [struct.pack(row_format, *row) for row in rows]
    chunks = (b"".join(packed[start : start + rows_per_chunk]) for start in range(0, len(packed), rows_per_chunk))
    return (
        f"({row_format!a}, {row_bytes}, {rows_per_chunk}, (\n{_format_literals(chunks, indent + 4)}\n{' ' * indent}))"
    )


def _format_literals(values: Iterable[object], indent: int = 4) -> str:
    return "\n".join(f"{' ' * indent}{value!a}," for value in values)
