import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nkd
from nkd import InputError
from nkd.data import generate
from nkd.data.schema import FEATURES
from nkd.readers import ReadOptions, stream_batches

CLEAN_CSV = "rate,port,proto,label\n0.25,80,tcp,normal\n1.5,443,udp,attack\n2,53,None,normal\n"
EXPECTED_TABLE = {
    "rate": [0.25, 1.5, 2],
    "port": [80, 443, 53],
    "proto": ["tcp", "udp", "None"],
    "label": ["normal", "attack", "normal"],
}
HEADER, *LINES = CLEAN_CSV.splitlines()
ZEEK_HEADER = (
    "#separator \\x09\n#unset_field\t-\n#fields\trate\tport\tproto\tlabel\n#types\tdouble\tport\tenum\tstring\n"
)
ARFF_HEADER = "% note\n@RELATION r\n@attribute 'rate' real\n@attribute port NUMERIC\n"
ARFF_HEADER += '@attribute "proto" {tcp, udp}\n@attribute label string\n@data\n'


def compress_zip(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("flows.csv", data)
    return buffer.getvalue()


EQUIVALENT_FILES = {
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "windows": CLEAN_CSV.replace("\n", "\r\n"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "no final newline": CLEAN_CSV.strip(),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN_CSV.splitlines()),
    "title": "Flows, exported today\n\n" + CLEAN_CSV,
    "padded title": "Flows,,,\n,,,\n" + CLEAN_CSV,
    "excel's hint": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "comments": "# made by hand\n#" + CLEAN_CSV + "# the end\n",
    "markdown fence": f"```csv\n{CLEAN_CSV}```\n",
    "empty rows": CLEAN_CSV.replace("\n", "\n\n,,,\n  \n"),
    "trailing separator on data": "\n".join([HEADER, *(line + "," for line in LINES)]),
    "trailing separator everywhere": CLEAN_CSV.replace("\n", ",\n"),
    "repeated header": "\n".join([HEADER, LINES[0], "\ufeff" + HEADER, *LINES[1:]]),
    "repeated header, reordered": "\n".join([HEADER, *LINES[:2], "Port,Rate,Proto,Label", "53,2,None,normal"]),
    "units": CLEAN_CSV.replace("label\n", "label\n(1/s),-,,\n"),
    "hexadecimal": CLEAN_CSV.replace("443", "0x01bb"),
    "zeek": ZEEK_HEADER + "\n".join(LINES).replace(",", "\t") + "\n#close\tnow\n",
    "zeek with trailing spaces": (ZEEK_HEADER + "\n".join(LINES).replace(",", "\t")).replace("\n", "  \n"),
    "zeek rotated": "".join(ZEEK_HEADER + line.replace(",", "\t") + "\n#close\tnow\n" for line in LINES),
    "iot-23": (ZEEK_HEADER + "\n".join(LINES).replace(",", "\t"))
    .replace("\tlabel", "   label")
    .replace("\tnormal", "   normal")
    .replace("\tattack", "   attack"),
    "json": "\n".join(
        json.dumps(dict(zip(EXPECTED_TABLE, row, strict=True))) for row in zip(*EXPECTED_TABLE.values(), strict=True)
    ),
    "arff": ARFF_HEADER + "\n".join(LINES).replace("udp", "'udp'") + " % why\n% done",
    "arff with spaces and weights": ARFF_HEADER + "\n".join(LINES).replace(",", " ").replace("attack", "attack {2}"),
    "padded xz streams": lzma.compress(CLEAN_CSV[:40].encode()) + bytes(4) + lzma.compress(CLEAN_CSV[40:].encode()),
    "two bzip2 streams": bz2.compress(CLEAN_CSV[:40].encode()) + bz2.compress(CLEAN_CSV[40:].encode()),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "bzip2": bz2.compress(CLEAN_CSV.encode()),
    "xz": lzma.compress(CLEAN_CSV.encode()),
    "zip": compress_zip(CLEAN_CSV),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_file_variants_give_same_table(write_file, chunk_mode, variant):
    path = write_file(EQUIVALENT_FILES[variant])
    assert nkd.read(path).to_dict("list") == EXPECTED_TABLE
    batches = list(stream_batches(path, ReadOptions(["port", "RATE"], ["proto"])))
    assert np.concatenate([parsed.columns.get("RATE", []) for parsed in batches]).tolist() == EXPECTED_TABLE["rate"]
    assert not any(parsed.batch.parse_errors for parsed in batches)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN_CSV + "3,22\n", "flows.csv line 5: 2 fields where 4 were expected"),
        (CLEAN_CSV + "3,22,tcp,normal,extra\n", "line 5: 5 fields"),
        (CLEAN_CSV.replace("443", "12x"), 'flows.csv line 3: port is "12x", not a number'),
        ("Title\n\n" + CLEAN_CSV.replace("443", "1_0"), 'line 5: port is "1_0"'),
        (CLEAN_CSV.replace("udp", '"udp'), "line 3: a quote is never closed"),
        ('a,b\n"1,234",1\n"2,345",2\n', "decimal mark or a thousands separator.*`decimal`"),
        ("a,b\n17%,1\n18%,2\n19%,3\n", 'line 2: a is "17%"'),
        ("\n".join(LINES * 2), "no header"),
        (CLEAN_CSV + "Total,576,,\n", "line 5: a row of totals"),
        ("", "is empty"),
        (HEADER, "has no flows"),
        (CLEAN_CSV.encode("utf-16"), "`encoding` to utf-16"),
        (gzip.compress(CLEAN_CSV.encode())[:-12], "truncated"),
        (bz2.compress(CLEAN_CSV.encode()) + b"BZh9 is damaged", "corrupt"),
        (lzma.compress(CLEAN_CSV.encode())[:-9], "truncated"),
        ("a;b\n0.5;29.46\n0.25;82.005.000\n1;2.5\n", 'line 3: b is "82.005.000"'),
        ('[{"a": 1}]', "JSON array"),
        ('{"a": 1}\n{"a": 2', "line 2: not a complete JSON object"),
        (ARFF_HEADER + "{0 1}", "sparse ARFF"),
    ],
)
def test_invalid_file_error_names_cause(write_file, chunk_mode, content, message):
    with pytest.raises(InputError, match=message):
        nkd.read(write_file(content))


def test_column_and_line_limits_raise(write_file):
    with pytest.raises(InputError, match="10,000 columns; nkd reads at most 2,000"):
        nkd.read(write_file(",".join(f"c{i}" for i in range(10_000)) + "\n" + "1," * 9999 + "1"))
    with pytest.raises(InputError, match="line 5: the line is over"):
        nkd.read(write_file(CLEAN_CSV + "x" * 5_000_000))


def test_missing_markers_are_nan_only_in_numeric_columns(write_file, chunk_mode):
    table = nkd.read(write_file("a,b,c\n1,-,1\n-,NA,1\nInfinity,null,1\nNaN,http,1\n,,1\n1e39,-,1\n"))
    np.testing.assert_array_equal(table["a"], [1, np.nan, np.inf, np.nan, np.nan, 1e39])
    assert table["b"].astype(object).fillna("missing").tolist() == ["-", "NA", "null", "http", "missing", "-"]


def test_numeric_codes_mixed_with_words_are_categorical(write_file, chunk_mode):
    values = ["6"] * 12 + ["icmp", "17", "gre", "icmp"]
    assert nkd.read(write_file("proto,n\n" + "".join(f"{value},1\n" for value in values)))["proto"].tolist() == values


def test_requested_categorical_column_keeps_raw_strings(write_file):
    *_, parsed = stream_batches(write_file("code,n\n007,1\n1e5,2\n"), ReadOptions(["n"], ["code"]))
    assert parsed.columns["code"].values == ["007", "1e5"]


def test_thousands_separators_are_parsed_when_decimal_mark_is_known(write_file):
    assert nkd.read(write_file('a,b\n"1,234",0.5\n"12,345,678",1\n'))["a"].tolist() == [1234, 12345678]
    assert nkd.read(write_file("a;b\n136 754,625;0,5\n2.877.057.463;1\n"))["a"].tolist() == [136754.625, 2877057463]
    assert nkd.read(write_file("a;b\n1.234;0,5\n1,234;1\n"))["a"].tolist() == [1234, 1.234]


def test_declared_categorical_column_may_be_mostly_numeric(write_file):
    assert nkd.read(write_file(ZEEK_HEADER + "1\t2\t6\tx\n" * 5 + "1\t2\ticmp\tx\n"))["proto"].tolist() == ["6"] * 5 + [
        "icmp"
    ]


def test_names_differing_only_in_case_are_not_swapped(write_file):
    first = write_file("rate,Rate\n1,2\n")
    assert nkd.read(first, write_file("Rate,rate\n2,1\n", "b")).to_dict("list") == {"rate": [1, 1], "Rate": [2, 2]}
    with pytest.raises(InputError, match="differ only in case"):
        nkd.read(first, write_file("RATE,other\n2,1\n", "c"))


def test_zeek_values_keep_quotes_and_hashes(write_file):
    table = nkd.read(write_file(ZEEK_HEADER + '1\t2\t"a\tx\n3\t4\tb#c"\ty\n'))
    assert table["proto"].tolist() == ['"a', 'b#c"']


def test_zeek_json_values_match_tab_separated_log(write_file, chunk_mode):
    base = {"id.orig_h": "10.0.0.1", "conn_state": "S0", "local_orig": True}
    table = nkd.read(
        write_file("\n".join(map(json.dumps, [base, base | {"service": "dns", "duration": 2, "tags": ["a", "b"]}])))
    )
    assert table[["service", "local_orig", "tags"]].to_dict("list") == {
        "service": ["-", "dns"],
        "local_orig": ["T", "T"],
        "tags": ["-", "a,b"],
    }
    np.testing.assert_array_equal(table["duration"], [np.nan, 2])


def test_read_handles_duplicate_names_invalid_bytes_and_utf16(write_file):
    table = nkd.read(write_file(b" n, n,Label\n1,2,Web \x96 XSS\n"))
    assert list(nkd.read(write_file('{"a\\ud800": 1}'))) == ["a\\ud800"]
    assert table.to_dict("list") == {"n": [1], "n.1": [2], "Label": ["Web \\x96 XSS"]}
    assert nkd.read(write_file(CLEAN_CSV.encode("utf-16")), encoding="utf-16").to_dict("list") == EXPECTED_TABLE


@pytest.mark.parametrize("column_count", [41, 42, 43])
def test_headerless_kdd_files_are_recognised(write_file, column_count):
    table = generate(20).drop(columns="origin").assign(difficulty=21).iloc[:, :column_count]
    actual = nkd.read(write_file("KDD sample\n" + table.to_csv(index=False, header=False)))
    assert list(actual) == [*FEATURES, "label", "difficulty"][:column_count]
    assert actual["src_bytes"].tolist() == table["src_bytes"].tolist()


def test_multiple_files_are_matched_by_column_name(write_file):
    first = write_file(CLEAN_CSV)
    assert nkd.read([first, write_file("LABEL,proto,port,rate,more\nattack,tcp,22,9,x\n", "b")])["port"].tolist() == [
        80,
        443,
        53,
        22,
    ]
    with pytest.raises(InputError, match='has no column "rate"'):
        nkd.read(first, write_file("label,proto,port\nattack,tcp,22\n", "c"))


@given(
    st.lists(
        st.tuples(st.floats(-1e9, 1e9), st.text(st.sampled_from("xyé ,;\"'#\\"), max_size=6).map("w{}w".format)),
        min_size=2,
        max_size=8,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_csv_writer_output_round_trips(write_file, rows, separator, line_ending, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_ending, quoting=quoting).writerows(
        [("number", "text"), *rows]
    )
    table = nkd.read(write_file(text.getvalue()))
    np.testing.assert_allclose(table["number"], [number for number, _ in rows], rtol=1e-9, atol=1e-15)
    assert table["text"].tolist() == [word for _, word in rows]


def test_quoted_field_may_span_lines(write_file, chunk_mode):
    table = nkd.read(write_file('n,note,label\n1,x,a\n2,"one\ntwo, three, four\nend",b\n3,y,c\n'))
    assert table["note"].tolist() == ["x", "one\ntwo, three, four\nend", "y"]


@pytest.mark.parametrize(
    "values", [["1.0", "1.1", "none yet"], ["06", "17", "icmp"], ["true", "false", "x"], ["0x0002", "SYN"]]
)
def test_second_pass_restores_raw_strings_of_numeric_categories(write_file, chunk_mode, values):
    column = values[:-1] * 30 + values[-1:] * 20
    assert nkd.read(write_file("code,n\n" + "".join(f"{value},1\n" for value in column)))["code"].tolist() == column


def test_arff_types_escapes_and_weights_follow_weka(write_file):
    table = nkd.read(write_file("@relation r\n@attribute p {6,17}\n@attribute s string\n@data\n6,'a\\tb'\n17,?,{3}\n"))
    assert table.astype(object).fillna("missing").to_dict("list") == {"p": ["6", "17"], "s": ["a\tb", "missing"]}


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(EQUIVALENT_FILES)),
    st.lists(
        st.tuples(st.integers(0, 400), st.binary(max_size=2) | st.sampled_from([b'"', b",", b"\n", b"#", b"\t"])),
        max_size=4,
    ),
)
def test_corrupt_file_gives_table_or_input_error(write_file, variant, edits):
    content = bytearray(
        EQUIVALENT_FILES[variant].encode() if isinstance(EQUIVALENT_FILES[variant], str) else EQUIVALENT_FILES[variant]
    )
    for offset, replacement in edits:
        content[offset % len(content) : offset % len(content) + 1] = replacement
    with suppress(InputError):
        table = nkd.read(write_file(bytes(content)))
        assert 0 < len(table) < 9


def test_later_file_may_omit_duplicate_column(tmp_path):
    first, later = tmp_path / "first.csv", tmp_path / "later.csv"
    later.write_text("Fwd Header Len,size\n40,3\n")
    first.write_text("Fwd Header Length,size,Fwd Header Length\n20,1,20\n")
    assert nkd.read(first, later).to_dict("list") == {"Fwd Header Length": [20, 40], "size": [1, 3]}
    first.write_text("Fwd Header Length,size,Fwd Header Length\n20,1,99\n")
    with pytest.raises(InputError, match="has no column"):
        nkd.read(first, later)
