"""Generate the C export, as a single header or a header and source pair. `c` and `c-int8` share one interface."""

import re
import zlib
from collections.abc import Iterable

from nkd._utils.errors import InputError, sanitise_text
from nkd.export.c_network import CArithmetic, build_float_arithmetic, build_int8_arithmetic, generate_network_code
from nkd.export.c_record import CategoricalField, RecordLayout
from nkd.export.c_tracker import generate_tracker_code
from nkd.export.templating import describe_origin, render_template, to_c_string
from nkd.model import Model, Student

ARITHMETIC_BUILDERS = {"c": build_float_arithmetic, "c-int8": build_int8_arithmetic}
EXAMPLE_VALUE = 181  # an arbitrary value for the usage example in the header's comment


def generate_c_header(model: Model, format: str, name: str, packets: bool) -> bytes:
    """Return a header-only export of `model`, with static functions whose names have the prefix `name`."""
    header, _ = _generate_header_and_definitions(model, format, name, packets, is_pair=False)
    return header.encode()


def generate_c_pair(model: Model, format: str, name: str, packets: bool, header_name: str) -> tuple[bytes, bytes]:
    """Return a header of declarations, and a source file that includes it as `header_name`."""
    if not header_name.isprintable() or re.search(r"""["'\\]|\?\?""", header_name):
        raise InputError(
            f'C cannot include a file named "{sanitise_text(header_name)}"; use no quotes or special characters'
        )
    header, definitions = _generate_header_and_definitions(model, format, name, packets, is_pair=True)
    source = render_template(
        "source.c",
        name,
        origin=describe_origin(model),
        header=header_name,
        export_id=_compute_export_id(model, definitions, is_pair=True),
        definitions=definitions.rstrip(),
    )
    return header.encode(), source.encode()


def _compute_export_id(model: Model, definitions: str, is_pair: bool) -> str:
    """Return a CRC-32 of the export as a C literal, with which the preprocessor detects mismatched files."""
    return f"{zlib.crc32(f'{model.fingerprint} {is_pair} {definitions}'.encode()):#010x}"


def _generate_header_and_definitions(
    model: Model, format: str, name: str, packets: bool, is_pair: bool
) -> tuple[str, str]:
    """Return the header and the definitions. Unless `is_pair`, the header also contains the definitions."""
    student = model.student
    layout = RecordLayout.from_encoder(student.encoder, name)
    tracker_declarations, tracker_definitions = generate_tracker_code(model, layout, name) if packets else ("", "")
    arithmetic = ARITHMETIC_BUILDERS[format](student, name)
    definitions = "\n" + _generate_scoring_code(student, name, layout, arithmetic) + tracker_definitions
    each_number: dict[bool, list[str]] = {False: [], True: []}  # by whether the field is a host feature
    for number in layout.numeric_fields:
        each_number[number.is_host_feature].append(f"X({number.identifier}, {to_c_string(number.column)})")
    each_category = [
        f"X({field.identifier}, {to_c_string(field.categories.name)}, {field.code_function})"
        for field in layout.categorical_fields
    ]
    header = render_template(
        "interface.h",
        name,
        origin=describe_origin(model),
        export_id=_compute_export_id(model, definitions, is_pair),
        fingerprint=model.fingerprint,
        score_note=arithmetic.score_note,
        usage=_format_comment_lines(_generate_usage_example(layout)),
        field_descriptions=_format_comment_lines(_describe_fields(layout)),
        linkage="extern" if is_pair else f"{name.upper()}_FUNCTION",
        fields=_generate_field_declarations(layout),
        each_number=_format_macro_lines(each_number[False]),
        each_host_feature=_format_macro_lines(each_number[True]),
        each_category=_format_macro_lines(each_category),
        class_count=len(student.classes),
        score_type=arithmetic.score_type,
        scale=arithmetic.score_scale,
        categories="".join(_generate_category_declarations(field, name) for field in layout.categorical_fields),
        tracker=tracker_declarations,
        definitions="" if is_pair else definitions,
    )
    return header, definitions


def _generate_scoring_code(student: Student, name: str, layout: RecordLayout, arithmetic: CArithmetic) -> str:
    """Return the definitions of the weights, the category lookups and the scoring functions."""
    missing_assignments = [
        f"    {name}_copy_word(&record.{field.identifier}, &zero_bits);"
        for field in layout.numeric_fields
        if field.is_host_feature
    ]
    missing_assignments += [
        f"    record.{field.identifier} = {field.categories.encode_value('')};" for field in layout.categorical_fields
    ]
    return render_template(
        "scoring.c",
        name,
        other_fields="\n".join(missing_assignments),
        ramp_count=len(student.encoder.ramps.column),
        class_names=_format_string_literals(student.classes),
        code_functions="\n".join(_generate_code_function(field, name) for field in layout.categorical_fields),
        network=generate_network_code(student, name, layout, arithmetic),
    )


def _generate_category_declarations(field: CategoricalField, name: str) -> str:
    """Return the prototype of the code function of `field`, and a macro for each category's code."""
    constant_values = zip(field.constants, field.categories.values, strict=True)
    lines = [
        f"#define {constant} {code} /* {to_c_string(value)} */"
        for code, (constant, value) in enumerate(constant_values, 1)
    ]
    return render_template("code.h", name, function=field.code_function, constants="\n".join(lines))


def _generate_usage_example(layout: RecordLayout) -> list[str]:
    """Return C statements that set the first numeric field and the first categorical field of `layout`."""
    lines = []
    if layout.numeric_fields:
        lines.append(f"record.{layout.numeric_fields[0].identifier} = {EXAMPLE_VALUE};")
    if layout.categorical_fields:
        field = layout.categorical_fields[0]
        lines.append(f"record.{field.identifier} = {field.constants[0]};")
    return lines


def _describe_fields(layout: RecordLayout) -> list[str]:
    numeric_lines = [
        f"float    {field.identifier:32} "
        + ("optional: a host feature, 0 for no history" if field.is_host_feature else to_c_string(field.column))
        for field in layout.numeric_fields
    ]
    categorical_lines = [
        f"category {field.identifier:32} {to_c_string(field.categories.name)}" for field in layout.categorical_fields
    ]
    return numeric_lines + categorical_lines


def _generate_field_declarations(layout: RecordLayout) -> str:
    numeric_lines = [f"    float {field.identifier};" for field in layout.numeric_fields]
    categorical_lines = [f"    uint8_t {field.identifier};" for field in layout.categorical_fields]
    return "\n".join(numeric_lines + categorical_lines)


def _generate_code_function(field: CategoricalField, name: str) -> str:
    return render_template(
        "code.c",
        name,
        function=field.code_function,
        names=_format_string_literals(field.categories.values),
        count=len(field.categories.values),
        match_case=int(field.categories.match_case),
    )


def _format_string_literals(strings: Iterable[str]) -> str:
    return "\n".join(f"        {to_c_string(text)}," for text in strings)


def _format_comment_lines(lines: Iterable[str]) -> str:
    return "\n".join(f" *     {line}" for line in lines)


def _format_macro_lines(lines: Iterable[str]) -> str:
    return "".join(f" \\\n    {line}" for line in lines)
