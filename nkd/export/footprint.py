"""Estimate an export's memory footprint. The tests check each estimate on an emulated Cortex-M0 or MicroPython."""

import math

from nkd.model import Encoder, Student

WORD_BYTES = 4  # the size of a float or an int32_t
RAMP_BYTES = 16  # sizeof(struct nkd_ramp)
CALL_FRAME_BYTES = 192  # nkd_score's stack without the layers' sums, with gcc -Os on a Cortex-M0

# The heap of 64-bit MicroPython, from the minimum -X heapsize for models of many shapes.
_TABLE_OVERHEAD = 1.15  # a factor, for the chunks' headers and for fragmentation
_COMPILER_BYTES = 32_000  # while the module is imported
_CODE_BYTES = 20_000  # after the import
_STRING_BYTES = 100  # for each name or category, besides twice its length
_DICTIONARY_BYTES, _DICTIONARY_ENTRY_BYTES = 300, 90
_RECORD_FIELD_BYTES = 400  # for each column of the record that is scored
_UNIT_BYTES = 400  # for each unit of the widest layer


def count_record_bytes(encoder: Encoder) -> int:
    """Return the size of the C record: a float per numeric column and a byte per categorical one, padded to a word."""
    return WORD_BYTES * (len(encoder.numeric_columns) + math.ceil(len(encoder.category_maps) / WORD_BYTES))


def count_weight_bytes(student: Student, bytes_per_weight: int = WORD_BYTES) -> int:
    """Return the size of the weights, the biases and the table of ramps."""
    layer_bytes = sum(layer.weights.size * bytes_per_weight + layer.bias.size * WORD_BYTES for layer in student.layers)
    return layer_bytes + RAMP_BYTES * len(student.encoder.ramps.column)


def estimate_c_ram_bytes(student: Student) -> int:
    """Return an upper estimate of the RAM for one record and the stack that scores it."""
    unit_count = sum(layer.bias.size for layer in student.layers)
    return count_record_bytes(student.encoder) + unit_count * WORD_BYTES + CALL_FRAME_BYTES


def estimate_python_heap_bytes(student: Student) -> int:
    """Return an upper estimate of the MicroPython heap that imports the module's source and scores a record."""
    encoder = student.encoder
    strings = [
        *student.classes,
        *encoder.columns,
        *(key for category_map in encoder.category_maps for key in category_map.codes_by_key),
    ]
    entry_count = sum(
        len(category_map.codes_by_key) + len(category_map.codes_by_number) for category_map in encoder.category_maps
    )
    constant_bytes = (
        _TABLE_OVERHEAD * count_weight_bytes(student)
        + sum(_STRING_BYTES + 2 * len(text.encode(errors="replace")) for text in strings)
        + _DICTIONARY_BYTES * len(encoder.category_maps)
        + _DICTIONARY_ENTRY_BYTES * entry_count
    )
    max_width = max(layer.bias.size for layer in student.layers)
    scoring_bytes = _CODE_BYTES + _RECORD_FIELD_BYTES * len(encoder.columns) + _UNIT_BYTES * max_width
    return 1000 * math.ceil((constant_bytes + max(_COMPILER_BYTES, scoring_bytes)) / 1000)
