"""A number is parsed to the same value by every read function, from a file or a pipe."""

import csv
import io
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nkd
from nkd import InputError
from nkd.readers import ReadOptions, line_reader, read_files, source, stream_batches
from nkd.table import InvalidColumn

NUMBERS = st.sampled_from([0, 7, 240, 1580, 20619, 1234567, 0.5, 0.079, 1.5, 1.58, 2.419, 29.46, 1234.5, None])
WORDS = st.sampled_from(["x", "tcp", "22,80", "1,234", "1.0", "0,5", "10.100.200.250", 'a "b"', "a;b", "-"])
STYLES = {
    "plain": lambda number: f"{number}",
    "three decimals": lambda number: f"{number:.3f}",
    "thousands": lambda number: f"{number:,}",
}


def format_csv(rows, separator, style, decimal):
    def format_number(number):
        text = "" if number is None else STYLES[style](number)
        return text.translate(str.maketrans(".,", ",.")) if decimal == "," else text

    buffer = io.StringIO()
    lines = [[format_number(first), word, format_number(second), "row"] for first, second, word in rows]
    csv.writer(buffer, delimiter=separator, lineterminator="\n").writerows(
        [["first", "words", "second", "end"], *lines]
    )
    return buffer.getvalue()


def read_streaming(path, options):
    values = []
    for parsed in stream_batches(path, options):
        if parsed.batch.parse_errors:
            raise InputError(min(parsed.batch.parse_errors.values()))
        values += list(parsed.columns.get("first", ()))
    return values


def read_from_slow_pipe(path, options):
    """Simulate a pipe that delivers one line for each read."""
    lines = iter(path.read_bytes().splitlines(keepends=True))
    with (
        patch.object(source, "is_stream_path", lambda path: True),
        patch.object(source, "_poll_chunks", lambda chunks, on_poll: lines),
    ):
        return read_streaming(path, options)


def read_for_training(path, options):
    column = read_files([path], options._replace(numeric_columns=())).columns["first"]
    if isinstance(column, InvalidColumn):
        raise InputError(column.error_message)
    return column


def read_with_pandas(path, options):
    with patch.object(source, "SMALL_CHUNK_BYTES", 30), patch.object(line_reader, "MAX_LINES_WITHOUT_PANDAS", 0):
        return read_streaming(path, options)


def read_dataframe(path, options):
    return nkd.read(path, decimal=options.decimal, text=["words", "second"])["first"]


READ_FUNCTIONS = (read_streaming, read_from_slow_pipe, read_with_pandas, read_for_training, read_dataframe)
TABLES = st.lists(st.tuples(NUMBERS, NUMBERS, WORDS), min_size=1, max_size=6).map(lambda rows: [*rows, (7, 7, "x")])


@settings(max_examples=200)
@given(TABLES, st.sampled_from(",;\t|"), st.sampled_from(list(STYLES)), st.sampled_from(".,"))
def test_read_functions_return_true_value_or_request_decimal(write_file, rows, separator, style, decimal):
    path = write_file(format_csv(rows, separator, style, decimal))
    true_values = [np.nan if row[0] is None else row[0] for row in rows]
    results = []
    for read_column in READ_FUNCTIONS:
        np.testing.assert_allclose(
            read_column(path, ReadOptions(["first"], decimal=decimal)), true_values, err_msg=read_column.__name__
        )
        try:
            results.append(read_column(path, ReadOptions(["first"])))
        except InputError as error:
            assert "`decimal`" in str(error), read_column.__name__
    # Unless the separator is a semicolon, a stream cannot infer that 1.580 has a thousands separator.
    expected = results[:1] if decimal == "," and style == "thousands" and separator != ";" else [true_values]
    for result in results:
        np.testing.assert_allclose(result, expected[0])


@pytest.mark.parametrize("read_column", READ_FUNCTIONS)
@pytest.mark.parametrize(
    ("content", "values"),
    [
        ('first,words,second\n1.500,"22,80",1\n2.250,x,1\n', [1.5, 2.25]),
        ("second;first;words\n1;1.580;x\n0,5;2.250;x\n", [1580, 2250]),
        ("first;second;words\n2,419;1;1.0\n0,079;1;1.1\n", [2.419, 0.079]),
        ("first,second,words\n1.1 M,1,x\n0x10,1,x\n", [1_100_000, 16]),
    ],
)
def test_ambiguous_values_are_resolved(write_file, read_column, content, values):
    assert list(read_column(write_file(content), ReadOptions(["first"]))) == values


@pytest.mark.parametrize("read_column", READ_FUNCTIONS)
@pytest.mark.parametrize(
    "content", ["first;second;words\n2.222;1;1.0\n67;1;1.1\n", 'first,second,words\n"2,222",1,"22,80"\n']
)
def test_categorical_column_does_not_determine_decimal_mark(write_file, read_column, content):
    with pytest.raises(InputError, match="`decimal`"):
        read_column(write_file(content), ReadOptions(["first"]))


def test_stream_does_not_block_on_unneeded_lines(write_file):
    def generate_chunks():
        yield b'first,words\n2.419,"22,80"\n0.5,x\n'
        pytest.fail("the reader requested a second chunk")

    with (
        patch.object(source, "is_stream_path", lambda path: True),
        patch.object(source, "_poll_chunks", lambda chunks, on_poll: generate_chunks()),
    ):
        first = next(
            parsed for parsed in stream_batches(write_file(""), ReadOptions(["first"])) if parsed.batch.line_numbers
        )
    assert first.columns["first"].tolist() == [2.419, 0.5]


@pytest.mark.parametrize("read_column", READ_FUNCTIONS)
@pytest.mark.parametrize("other_value", ["0.25", "1935820800.5"])
def test_other_column_proves_decimal_point_beside_semicolons(write_file, read_column, other_value):
    path = write_file(f"first;second;words\n1.580;{other_value};x\n2.250;1;x\n")
    assert list(read_column(path, ReadOptions(["first"]))) == [1.58, 2.25]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("ports", [["53", "80", "443", "80,443"], ["-"] * 4])
def test_integer_list_does_not_make_column_numeric(write_file, chunk_mode, separator, ports):
    ports = [*ports, "53,80"]
    rows = "".join(f'1.580{separator}0.25{separator}"{value}"\n' for value in ports)
    table = nkd.read(write_file(separator.join(["duration", "rate", "ports\n"]) + rows))
    assert table.to_dict("list") == {"duration": [1.58] * 5, "rate": [0.25] * 5, "ports": ports}


def test_integer_list_without_other_decimals_is_text_or_requests_decimal(write_file):
    assert nkd.read(write_file('a,b\n1.580,-\n2.250,-\n3.000,"53,80"\n'))["b"].tolist() == ["-", "-", "53,80"]
    path = write_file('a,b\n1,53\n2,80\n3,"53,80"\n')
    with pytest.raises(InputError, match="decimal comma or be a list; set `decimal`"):
        nkd.read(path)
    assert [nkd.read(path, decimal=mark)["b"].tolist()[-1] for mark in ".,"] == ["53,80", 53.8]
