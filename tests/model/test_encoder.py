import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nkd
from nkd import InputError
from nkd.data.schema import FEATURES
from nkd.model import CategoryMap, Encoder
from nkd.table import to_categorical, to_columns


@pytest.fixture
def encoder():
    return Encoder.min_max(to_columns({"size": [10, 20, 50], "same": [1, 1, 1], "proto": ["tcp", "tcp", "udp"]}))


def test_min_max_encoder_uses_training_range_and_categories(encoder):
    table = {"proto": ["udp", "new", " TCP ", None, "tcp"], "size": [30, 1e39, -np.inf, np.nan, "0x14"]}
    assert encoder.encode(table).tolist() == [[0.5, 0, 1], [1, 0, 0], [0, 1, 0], [0.25, 0, 0], [0.25, 1, 0]]


def test_missing_value_has_distinct_input_if_training_had_missing_values():
    encoder = Encoder.min_max({"x": np.array([0, 4, np.nan, np.inf])})
    assert encoder.encode({"x": [np.nan, -9, 2]}).ravel().tolist() == [-1, 0, 0.5]


def test_min_max_keeps_constant_column_with_missing_values_and_reads_timedelta_as_seconds():
    encoder = Encoder.min_max(to_columns({"x": [1, np.nan], "wait": pd.to_timedelta([0, 4], unit="s")}))
    assert encoder.encode({"x": [1, np.nan], "wait": [1, 2]}).tolist() == [[0, 0.25], [-1, 0.5]]


def test_encode_matches_columns_by_name_and_reports_invalid_ones(encoder):
    assert encoder.encode(pd.DataFrame({"extra": [0], " PROTO": ["udp"], "Size ": [50]})).tolist() == [[1, 0, 1]]
    with pytest.raises(InputError, match='no column "size"'):
        encoder.encode({"proto": ["udp"]})
    with pytest.raises(InputError, match='row 1: size is "12x", not a number'):
        encoder.encode({"proto": ["udp", "udp"], "size": ["1", "12x"]})


@pytest.mark.parametrize(
    ("numeric_dtype", "categorical_dtype"), [("Int64", "string"), ("float32", "category"), (object, object)]
)
def test_encode_is_independent_of_pandas_dtype(encoder, numeric_dtype, categorical_dtype):
    frame = pd.DataFrame({"size": [30, None], "proto": ["udp", None]}).astype(
        {"size": numeric_dtype, "proto": categorical_dtype}
    )
    assert encoder.encode(frame).tolist() == [[0.5, 0, 1], [0.25, 0, 0]]


def test_numeric_category_has_same_code_as_int_float_or_string():
    assert CategoryMap("proto", ["6", "17"]).encode_column(np.array([6, 6.0, "6", " 17", 1], object)).tolist() == [
        1,
        1,
        1,
        2,
        0,
    ]


def test_category_map_is_case_sensitive_for_zeek_history():
    column = to_categorical(["S", "s", "S"])
    assert CategoryMap.from_most_frequent("history", column).values == ("S", "s")
    assert CategoryMap.from_most_frequent("state", column).values == ("S",)


def test_category_map_keeps_most_frequent_categories():
    categories = CategoryMap.from_most_frequent("host", to_categorical([f"h{i}" for i in range(5000)] + ["h4321"]))
    assert (len(categories.values), categories.values[0]) == (100, "h4321")


@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=20), st.lists(st.floats(allow_nan=False), min_size=1))
def test_ramp_is_monotonic_and_within_unit_interval(training_values, test_values):
    encoder = Encoder.min_max({"x": np.array([*training_values, 0, 1])})
    inputs = encoder.encode({"x": np.sort(test_values)}).ravel()
    assert inputs[0] >= 0
    assert inputs[-1] <= 1
    assert (np.diff(inputs) >= 0).all()


def test_nsl_kdd_gives_121_inputs(real_files):
    encoder = Encoder.min_max(to_columns(nkd.read(real_files[0])[list(FEATURES)]))
    assert (len(encoder.numeric_columns), [len(entry.values) for entry in encoder.category_maps]) == (37, [3, 70, 11])


def test_float_categories_are_formatted_as_in_text_files():
    assert CategoryMap.from_most_frequent("version", to_categorical([1.0, 1.0, 1.1])).values == ("1.0", "1.1")
    assert CategoryMap.from_most_frequent("proto", to_categorical([6.0, 6.0, 17.0, np.nan])).values == ("6", "17")
