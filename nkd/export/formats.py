"""The `export` function, which dispatches to each format's generator, and its result."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from nkd._utils.errors import InputError, format_list, sanitise_text
from nkd._utils.files import PathLike, open_atomically
from nkd._utils.underflow import ignore_underflow
from nkd.export.c import ARITHMETIC_BUILDERS, generate_c_header, generate_c_pair
from nkd.export.footprint import WORD_BYTES, count_weight_bytes, estimate_c_ram_bytes, estimate_python_heap_bytes
from nkd.export.onnx_graph import generate_onnx_graph
from nkd.export.python import generate_python_module
from nkd.export.templating import describe_origin
from nkd.model import Model

_NON_C_GENERATORS = {"python": generate_python_module, "onnx": generate_onnx_graph}
FORMATS = (*ARITHMETIC_BUILDERS, *_NON_C_GENERATORS)
_RAM_ESTIMATORS = dict.fromkeys(ARITHMETIC_BUILDERS, estimate_c_ram_bytes) | {"python": estimate_python_heap_bytes}


class CHeader(NamedTuple):
    """The header of a C source file."""

    name: str  # the file name in the source file's #include
    content: bytes


class Export(NamedTuple):
    """The content of an exported file, and its memory footprint.

    Attributes
    ----------
    format : str
        One of `FORMATS`.
    name : str
        The prefix of the C names.
    content : bytes
        The exported file.
    weight_bytes : int
        The size of the weights, the biases and the table of ramps.
    ram_bytes : int or None
        An upper estimate of the RAM to score one record: the record and stack in C, or MicroPython's heap.
        None for ONNX.
    header : CHeader or None
        The header's file name and content, if `content` is a C source file.
    """

    format: str
    name: str
    content: bytes
    weight_bytes: int
    ram_bytes: int | None
    header: CHeader | None = None

    def write(self, path: PathLike) -> None:
        """Write `content`, and any header in the same directory. Neither is replaced until both are written.

        Parameters
        ----------
        path : str or path
            The destination of `content`.
        """
        files = {path: self.content}
        if self.header:
            files[Path(path).with_name(self.header.name)] = self.header.content
        with ExitStack() as stack:
            for output_path, content in files.items():
                stream = stack.enter_context(open_atomically(output_path))
                stream.write(content)
                stream.flush()


def export(model: Any, format: str, path: PathLike | None = None, name: str = "nkd", packets: bool = False) -> Export:
    """Export a trained model as code that scores raw records without nkd.

    Parameters
    ----------
    model : Detector or Model
        A trained model.
    format : {"c", "c-int8", "python", "onnx"}
        "c-int8" is C with 8-bit weights and integer arithmetic.
    path : str or path, optional
        The file to write. A C format is a single header, unless `path` ends in .c: it is then a source file, and a
        header is written beside it.
    name : str
        The prefix of the C names.
    packets : bool
        Whether to add a flow tracker. It needs a C format, and a model that was trained on a packet capture.

    Returns
    -------
    Export

    Raises
    ------
    InputError
        If `model` is not trained, `format` or `name` is invalid, or `packets` does not support the model.

    Examples
    --------
    >>> import nkd
    >>> exported = export(nkd.load(), "c-int8", name="ids")
    >>> b"ids_score(" in exported.content
    True
    """
    model = getattr(model, "model_", model)
    if not isinstance(model, Model):
        raise InputError("export needs a trained detector; call fit or nkd.load first")
    exported = build_export(path, model, format, name, packets)
    if path is not None:
        exported.write(path)
    return exported


@ignore_underflow
def build_export(path: PathLike | None, model: Model, format: str, name: str = "nkd", packets: bool = False) -> Export:
    """Return the export of `model` without writing it. `path` only selects between a C header and a C pair."""
    if format not in FORMATS:
        raise InputError(f'unknown `format` "{sanitise_text(format)}"; choose from {format_list(FORMATS)}')
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise InputError(
            f'`name` "{sanitise_text(name)}" is not a valid C prefix; use a letter, then letters, digits or _'
        )
    student, header = model.student, None
    if format in _NON_C_GENERATORS:
        if packets:
            raise InputError("`packets` adds a flow tracker in C; set `format` to c or c-int8")
        content = _NON_C_GENERATORS[format](student, name, describe_origin(model))
    elif header_path := get_header_path(path, format):
        declarations, content = generate_c_pair(model, format, name, packets, header_path.name)
        header = CHeader(header_path.name, declarations)
    else:
        content = generate_c_header(model, format, name, packets)
    weight_bytes = count_weight_bytes(student, 1 if format == "c-int8" else WORD_BYTES)
    ram_bytes = None if format == "onnx" else _RAM_ESTIMATORS[format](student)
    return Export(format, name, content, weight_bytes, ram_bytes, header)


def get_header_path(path: PathLike | None, format: str) -> Path | None:
    """Return the path of the header that accompanies `path`, or None if the export is not a C source file."""
    if path is None or format not in ARITHMETIC_BUILDERS or Path(path).suffix != ".c":
        return None
    return Path(path).with_suffix(".h")
