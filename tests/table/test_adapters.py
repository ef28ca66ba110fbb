import numpy as np
import pandas as pd
import pytest

import nkd
from nkd import InputError
from nkd.table import InvalidColumn, Text, to_columns


def to_arrow(frame):
    return pytest.importorskip("pyarrow").Table.from_pandas(frame, preserve_index=False)


CONVERTERS = {
    "Arrow table": to_arrow,
    "Arrow batch": lambda frame: to_arrow(frame).to_batches()[0],
    "Arrow columns": lambda frame: dict(zip(frame, to_arrow(frame).columns, strict=True)),
    "Polars": lambda frame: pytest.importorskip("polars").from_arrow(to_arrow(frame)),
    "record array": lambda frame: frame.to_records(index=False),
    "dicts": lambda frame: frame.to_dict("records"),
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
}


@pytest.mark.parametrize("table_type", CONVERTERS)
def test_named_table_matches_by_name_and_keeps_missing_values(detector, traffic, table_type):
    frame = traffic[0][:300].astype({"src_bytes": "float"})
    frame.loc[:20, ["src_bytes", "service"]] = np.nan
    reordered = CONVERTERS[table_type](frame.iloc[:, ::-1])
    np.testing.assert_allclose(detector.score_rows(reordered), detector.score_rows(frame), atol=1e-5)


@pytest.mark.parametrize("table_type", ["Arrow table", "Polars", "dicts"])
def test_table_types_train_equivalent_models(quick, detector, traffic, table_type):
    refitted = nkd.Detector(quick).fit(CONVERTERS[table_type](traffic[0]), traffic[1])
    assert refitted.feature_names_in_.tolist() == list(traffic[0])
    assert refitted.held_out_["student"]["auc"] == pytest.approx(detector.held_out_["student"]["auc"], abs=1)


@pytest.mark.parametrize("names", [[0, 1, 2], [2, 0, 1], [10, 20, 30]])
def test_integer_column_names_match_by_name(quick, names):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(800, 3)) * [1, 10, 100], columns=names)
    detector = nkd.Detector(quick).fit(frame, frame[names[0]] > 0)
    for equivalent_table in (frame.iloc[:, ::-1], frame.to_numpy(), dict(reversed(list(frame.items())))):
        np.testing.assert_array_equal(detector.score_rows(equivalent_table), detector.score_rows(frame))
    with pytest.raises(InputError):
        detector.score_rows(frame.set_axis([7, 8, 9], axis=1))


def test_masked_value_is_missing(detector, traffic):
    frame = traffic[0][:300]
    mask = np.random.default_rng(0).random(frame.shape) < 0.3
    masked = np.ma.array(frame.to_numpy(), mask=mask)
    np.testing.assert_array_equal(detector.score_rows(masked), detector.score_rows(frame.mask(mask)))
    np.testing.assert_array_equal(to_columns(np.ma.array([[1], [2]], mask=[[0], [1]]))["x0"], [1, np.nan])


def test_to_columns_infers_types_of_python_objects():
    columns = to_columns(
        {"numbers": ["1", None, "0x10", 2], "words": ["a", "b", "6", "c"], "bad": ["1", "2", "x", "3"]}
    )
    np.testing.assert_array_equal(columns["numbers"], [1, np.nan, 16, 2])
    assert (type(columns["words"]), type(columns["bad"])) == (Text, InvalidColumn)
    assert columns["bad"].error_message == 'row 2: bad is "x", not a number'


def test_absent_record_key_becomes_unset_marker():
    columns = to_columns([{"size": 1, "service": "dns"}, {"other": 2}])
    assert np.isnan(columns["size"]).tolist() == [False, True]
    assert columns["service"].values[columns["service"].codes[1]] == "-"


def test_to_columns_generates_names_only_for_arrays():
    assert list(to_columns(pd.DataFrame(np.eye(2)))) == ["0", "1"]
    assert list(to_columns(np.eye(2))) == ["x0", "x1"]


def test_lazy_table_raises():
    with pytest.raises(InputError, match="collect"):
        to_columns(pytest.importorskip("polars").LazyFrame({"size": [1]}))
