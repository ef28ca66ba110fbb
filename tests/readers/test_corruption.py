"""Reading a corrupt file gives the unmodified rows or a one-line error."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nkd
from nkd import InputError
from reproduce.speed.flow_files import FORMATS

FLOW_COUNT = 12
INVALID_FRAGMENTS = st.sampled_from(
    [b"", b'"', b",", b" ", b"\t", b"\0", b"\xff", b"{", b"[" * 2000, b"1e999", b"9" * 5000, b"\\ud800", b" M", b"#"]
)
REPLACEMENT_BYTES = st.sampled_from([b"\0\0\0\0", b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff"]) | st.binary(
    min_size=1, max_size=1
)
JSON_VALUES = st.sampled_from([None, [], {}, [{}], True, "", 1e308, 10**400, {"a": {"b": [1]}}, "\ud800"])


@pytest.fixture(scope="module")
def get_sample_file(tmp_path_factory):
    """Return a function that maps a format name to a valid file's bytes and its table."""
    cache = {}

    def get_file(name):
        if name not in cache:
            pytest.importorskip(FORMATS[name].required_module)
            path = tmp_path_factory.mktemp("valid") / "flows"
            FORMATS[name].write(path, FLOW_COUNT, 0)
            cache[name] = path.read_bytes(), nkd.read(path)
        return cache[name]

    return get_file


def try_read(path):
    """Return the table at `path`, or None if reading raises a one-line `InputError`."""
    try:
        return nkd.read(path)
    except InputError as error:
        assert "\n" not in str(error)
        return None


@pytest.mark.parametrize("name", ["Suricata", "Zeek JSON", "nfdump", "Argus", "VPC"])
@given(st.data())
def test_corrupt_last_line_leaves_other_rows_unchanged(get_sample_file, write_file, name, data):
    content, expected = get_sample_file(name)
    *lines, last_line = content.splitlines()
    if last_line.startswith(b"{") and data.draw(st.booleans()):
        record = json.loads(last_line)
        last_line = json.dumps(record | {data.draw(st.sampled_from(list(record))): data.draw(JSON_VALUES)}).encode()
    else:
        offset = data.draw(st.integers(0, len(last_line)))
        last_line = last_line[:offset] + data.draw(INVALID_FRAGMENTS) + last_line[offset + 1 :]
    table = try_read(write_file(b"\n".join([*lines, last_line, b""])))
    if table is not None:
        expected_numbers = expected.select_dtypes("number")
        assert len(table) in (FLOW_COUNT - 1, FLOW_COUNT)
        assert (table[expected_numbers.columns][: FLOW_COUNT - 1].astype(float) == expected_numbers[:-1]).all(axis=None)


def overwrite_random_bytes(content, data):
    offset, replacement = data.draw(st.integers(0, len(content) - 1)), data.draw(REPLACEMENT_BYTES)
    return content[:offset] + replacement + content[offset + len(replacement) :]


@pytest.fixture(scope="module", params=["none", "snappy"])
def checksummed_parquet(request, get_sample_file):
    """Return a Parquet file with page checksums as its pages and its footer, and the table in it."""
    _, expected = get_sample_file("Parquet")
    content = expected.to_parquet(compression=request.param, write_page_checksum=True, write_statistics=False)
    footer_offset = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    return content[:footer_offset], content[footer_offset:], expected


@settings(max_examples=100)
@given(st.data())
def test_corrupt_parquet_page_gives_original_values_or_error(checksummed_parquet, write_file, data):
    pages, footer, expected = checksummed_parquet
    table = try_read(write_file(overwrite_random_bytes(pages, data)[: len(pages)] + footer))
    assert table is None or table.equals(expected)


@given(st.data())
def test_corrupt_parquet_footer_gives_all_rows_or_error(checksummed_parquet, write_file, data):
    """The footer has no checksum, so a changed column name or type cannot be detected."""
    pages, footer, _ = checksummed_parquet
    table = try_read(write_file(pages + overwrite_random_bytes(footer, data)))
    assert table is None or len(table) == FLOW_COUNT


def test_parquet_row_group_with_wrong_row_count_raises(checksummed_parquet, write_file):
    pages, footer, _ = checksummed_parquet
    # In Thrift's compact protocol, 0x16 starts an int64 field, whose value is doubled. The row group's count is last.
    before, _, after = footer.rpartition(bytes([0x16, 2 * FLOW_COUNT]))
    with pytest.raises(InputError, match=f"read 8 rows, expected {FLOW_COUNT}"):
        nkd.read(write_file(pages + before + bytes([0x16, 2 * 8]) + after))


@settings(max_examples=8)
@given(st.data())
def test_corrupt_capture_loses_at_most_one_packet(get_sample_file, write_file, data):
    content, expected = get_sample_file("pcap")
    table = try_read(write_file(overwrite_random_bytes(content, data)))
    assert table is None or 0 <= expected["bidirectional_packets"].sum() - table["bidirectional_packets"].sum() <= 1
