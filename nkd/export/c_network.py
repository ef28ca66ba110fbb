"""Generate the C code of the network's forward pass, in float32 or with 8-bit weights."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.export.c_record import RecordLayout
from nkd.export.quantise import IntegerRamps, quantise
from nkd.export.templating import format_array_items, render_template
from nkd.model import Encoder, Student

MIN_NORMAL_FLOAT = 2**-126  # compilers warn about subnormal constants, so those are written as 0
FLOAT_EXPONENT_BIAS = 127  # IEEE 754 single precision
WEIGHT_OFFSET = 128  # int8.c stores each weight as a uint8_t with this offset
MAX_SKIP_COUNT = 255  # a ramp's skip_count is a uint8_t


class CArithmetic(NamedTuple):
    """The template and the constant data that differ between the formats `c` and `c-int8`."""

    template: str
    score_type: str
    score_scale: int
    score_note: str
    ramp_members: Sequence[Iterable[Any]]  # one column of values per member of struct nkd_ramp, in order
    arrays: list[str]  # C definitions of the weights, biases, shifts and category levels
    layer_arguments: list[str]  # the trailing arguments of each call to nkd_apply_layer


def build_float_arithmetic(student: Student, name: str) -> CArithmetic:
    """Return the float32 constants of `student`, with the prefix `name` on each array."""
    arrays, layer_arguments = [], []
    for index, layer in enumerate(student.layers):
        weights, bias = f"{name}_weights_{index}", f"{name}_bias_{index}"
        arrays.append(_format_array("float", weights, _format_floats(layer.weights)))
        arrays.append(_format_array("float", bias, _format_floats(layer.bias)))
        if index > 0:
            layer_arguments.append(f"{weights}, {bias}")
    ramps = student.encoder.ramps
    return CArithmetic(
        template="float.c",
        score_type="float",
        score_scale=1,
        score_note="The score is a float.",
        ramp_members=[_format_floats(ramps.low), _format_floats(ramps.scale), _format_floats(ramps.fill)],
        arrays=arrays,
        layer_arguments=layer_arguments,
    )


def build_int8_arithmetic(student: Student, name: str) -> CArithmetic:
    """Quantise `student`, and return its integer constants, with the prefix `name` on each array."""
    quantised = quantise(student)
    arrays, layer_arguments = [], []
    for index, layer in enumerate(quantised.layers):
        arrays.append(_format_array("uint8_t", f"{name}_weights_{index}", (layer.weights + WEIGHT_OFFSET).flat))
        arrays.append(_format_array("int32_t", f"{name}_bias_{index}", layer.bias))
        if index < len(quantised.layers) - 1:  # the next layer's call shifts and clamps this layer's sums
            shift = f"{name}_shift_{index}"
            arrays.append(_format_array("uint8_t", shift, layer.shift))
            layer_arguments.append(
                f"{name}_weights_{index + 1}, {name}_bias_{index + 1}, {shift}, {layer.max_activation}"
            )
    ramps = quantised.ramps
    exponent_bias = FLOAT_EXPONENT_BIAS - ramps.exponent.astype(int)
    category_levels = quantised.input_levels[len(ramps.low) :]  # a ramp's level is already in its gain
    arrays.append(_format_array("uint16_t", f"{name}_category_levels", category_levels))
    return CArithmetic(
        template="int8.c",
        score_type="int32_t",
        score_scale=quantised.scale,
        score_note=f"The score is an int32_t: the float model's score times {name.upper()}_SCORE_SCALE.",
        ramp_members=[
            ramps.low,
            ramps.gain,
            ramps.width,
            ramps.fill,
            exponent_bias,
            _count_skippable_ramps(ramps, quantised.encoder),
        ],
        arrays=arrays,
        layer_arguments=layer_arguments,
    )


def _count_skippable_ramps(ramps: IntegerRamps, encoder: Encoder) -> list[int]:
    """Return, for each ramp, the number of consecutive following ramps that are 0 whenever it is 0.

    Those ramps read the same column and have a higher lower bound.
    """
    column = encoder.ramps.column
    # Truncation changes a value by under one step, so a ramp is 0 up to zero_bound and nonzero from nonzero_bound.
    zero_bound = np.ldexp(ramps.low.astype(np.float64), -ramps.exponent)
    nonzero_bound = np.ldexp(ramps.low + 1.0, -ramps.exponent)
    counts = []
    for ramp in range(len(column)):
        following = slice(ramp + 1, ramp + 1 + MAX_SKIP_COUNT)
        is_higher = (column[following] == column[ramp]) & (zero_bound[following] >= nonzero_bound[ramp])
        counts.append(int(np.logical_and.accumulate(is_higher).sum()))
    return counts


def generate_network_code(student: Student, name: str, layout: RecordLayout, arithmetic: CArithmetic) -> str:
    """Return the C definitions of the weights and of the functions that compute a record's margins."""
    widths = [len(layer.bias) for layer in student.layers]
    hidden_widths = widths[:-1]
    hidden_sums = [f"sums_{index}" for index in range(len(hidden_widths))]
    declarations = [f"{sums}[{width}]" for sums, width in zip(hidden_sums, hidden_widths, strict=True)]

    category_calls = [
        f"    {name}_add_category(accumulator, record->{field.identifier}, "
        f"{len(field.categories.values)}, {inputs.start});"
        for field, inputs in zip(layout.categorical_fields, student.encoder.category_slices, strict=True)
    ]
    outputs = [f"{sums}, {width}" for sums, width in zip([*hidden_sums, "margins"], widths, strict=True)]
    layer_calls = [
        f"    {name}_apply_layer({outputs[index]}, {outputs[index + 1]}, {arguments});"
        for index, arguments in enumerate(arithmetic.layer_arguments)
    ]
    return render_template(
        arithmetic.template,
        name,
        ramps=_format_ramp_table(student.encoder, name, layout, arithmetic.ramp_members),
        layers="".join(arithmetic.arrays),
        width=widths[0],
        sums=", ".join(declarations),
        categories="\n".join(category_calls),
        later_layers="\n".join(layer_calls),
    )


def _format_ramp_table(encoder: Encoder, name: str, layout: RecordLayout, members: Sequence[Iterable[Any]]) -> str:
    """Return each ramp's C initialiser: its `members`, and then the byte offset of its field in the record."""
    rows = []
    for column, *values in zip(encoder.ramps.column, *members, strict=True):
        offset = f"offsetof({name}_record, {layout.numeric_fields[column].identifier})"
        rows.append(f"    {_format_initialiser([*values, offset])},")
    if not rows:
        zeros = [0] * (len(members) + 1)
        return f"    {_format_initialiser(zeros)}, /* C has no empty array */"
    return "\n".join(rows)


def _format_array(c_type: str, name: str, values: Iterable[object]) -> str:
    items = list(values) or [0]  # C has no empty array
    return f"static const {c_type} {name}[] = {{\n{format_array_items(items)}\n}};\n"


def _format_initialiser(values: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


def _format_floats(values: Array) -> list[str]:
    """Return `values` as C float literals, with subnormals flushed to 0."""
    flushed = [float(value) if abs(value) >= MIN_NORMAL_FLOAT else 0.0 for value in values.flat]
    return [f"{value:.8e}f" for value in flushed]
