import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nkd
from nkd import InputError
from nkd.model import Settings
from nkd.schema.timestamps import TimestampParser
from nkd.table import to_categorical
from nkd.training import prepare_dataset

FORMATS = [
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%d.%m.%y %H:%M:%S",
    "%m-%d-%Y-%H:%M:%S.%f",
    "%Y/%m/%d %H:%M:%S",
]


def parse_column(values, time_format=None, column_names=()):
    return TimestampParser(time_format).parse_column(to_categorical(values), column_names)


@pytest.mark.parametrize(
    "values",
    [
        ["1700000000.5", "1700086400.5"],
        ["1700000000,5", "1700086400,5"],
        ["1700000000500", "1700086400500"],
        ["2021-06-06T15:57:37.27+0200", "2021-06-07T13:57:37.27Z"],
        ["2011/08/10 09:46:53.04", "2011/08/11 09:46:53.04"],
        ["12/7/2017 8:55", "13/7/2017 8:55"],
        ["7/12/2017 8:55", "7/13/2017 8:55"],
    ],
)
def test_parser_reads_consecutive_days_in_each_format(values):
    ((first, second, _, *invalid),) = parse_column([*values, "0001-01-01", "-", "soon", "inf", "13/13/2017"])
    assert second - first == pytest.approx(86_400)
    assert np.isnan(invalid).all()


@given(st.lists(st.integers(10**9, 2 * 10**9), min_size=1, max_size=5), st.sampled_from(FORMATS))
def test_true_timestamp_is_among_interpretations(seconds, time_format):
    values = pd.to_datetime(seconds, unit="s").strftime(time_format).tolist()
    assert seconds in [candidate.tolist() for candidate in parse_column(values)]
    assert [candidate.tolist() for candidate in parse_column(values, time_format)] == [seconds]


@pytest.mark.parametrize(("other_date", "expected_days"), [("5/7/2017", 1), ("7/13/2017", 31)])
def test_cicflowmeter_is_day_first_unless_value_contradicts(other_date, expected_days):
    ((first, second, _),) = parse_column(["5/7/2017 8:55", "6/7/2017 8:55", other_date], None, [" Tot Fwd Pkts"])
    assert second - first == expected_days * 86_400


@pytest.mark.parametrize(
    ("values", "time_format", "message"),
    [
        (["13/01/2031", "01/14/2031"], None, '"13/01/2031" has the day first and "01/14/2031" the month first'),
        (["13/01/2031"], "month-first", "`time_format` the month first"),
        (["13/01/2031 8:55"], "%m/%d/%Y %H:%M", '"13/01/2031 8:55" does not match'),
        ([], "DD/MM/YYYY", "is invalid"),
        ([], "%d %d", "is invalid"),
    ],
)
def test_contradictory_order_or_format_is_error(values, time_format, message):
    with pytest.raises(InputError, match=message):
        parse_column(values, time_format)


def test_time_split_sorts_dates_chronologically():
    times = pd.date_range("2031-01-30", periods=200, freq="h")
    table = pd.DataFrame(
        {"bytes": np.arange(200) % 7, "ts": [f"{time.month}/{time.day}/{time.year} {time.hour}:00" for time in times]}
    )
    assert prepare_dataset(table[::-1], None, Settings()).time_order.tolist() == list(range(200))[::-1]


def test_time_split_needs_time_format_only_if_row_order_depends_on_it():
    table = pd.DataFrame({"bytes": np.arange(60) % 7, "ts": [f"01/02/2031 10:{minute:02}" for minute in range(60)]})
    assert prepare_dataset(table, None, Settings()).time_order.tolist() == list(range(60))
    table.loc[0, "ts"] = "02/01/2031 10:00"
    with pytest.raises(InputError, match="`time_format`"):
        prepare_dataset(table, None, Settings())
    assert prepare_dataset(table, None, Settings(time_format="month-first")).time_order[-1] == 0
    assert prepare_dataset(table, None, Settings(time_format="day-first")).time_order[0] == 0


@pytest.mark.parametrize("time_format", ["month-first", "%m/%d/%Y %H:%M"])
def test_read_converts_dates_with_time_format(tmp_path, time_format):
    (tmp_path / "flows.csv").write_text("ts,ip,version\n03/04/2031 23:58,10.1.10.5,1.2.10\n,10.1.10.6,1.2.11\n")
    table = nkd.read(tmp_path / "flows.csv", time_format=time_format, text=["version"])
    assert table.iloc[0].tolist() == [pd.Timestamp("2031-03-04 23:58"), "10.1.10.5", "1.2.10"]
    assert pd.isna(table["ts"][1])


@given(st.integers(9 * 10**8, 2 * 10**9), st.integers(0, 9), st.booleans())
def test_epoch_time_in_any_unit_gives_same_seconds(seconds, digit_count, is_text):
    digit_count = digit_count if digit_count > 2 else 0
    column = to_categorical([str(seconds) + "0" * digit_count]) if is_text else np.array([seconds * 10.0**digit_count])
    assert TimestampParser().parse_column(column)[0].tolist() == pytest.approx([seconds], abs=1e-3, rel=0)


@pytest.mark.parametrize("time_format", [None, "%H:%M:%S"])
@pytest.mark.parametrize("step", [1, -1])
def test_times_of_day_continue_past_midnight_in_any_batches(time_format, step):
    expected = np.arange(0, 3 * 86_400, 3000)[::step]
    values = pd.to_datetime(expected + 80_000, unit="s").strftime("%H:%M:%S").tolist()
    parser = TimestampParser(time_format)
    actual = np.concatenate(
        [parser.parse_column(to_categorical(values[i : i + 7]))[0] for i in range(0, len(values), 7)]
    )
    assert (actual - actual.min()).tolist() == expected.tolist()


def test_shuffled_times_of_day_are_one_day():
    expected = np.random.default_rng(0).permutation(np.arange(0, 86_400, 600))
    (actual,) = parse_column(pd.to_datetime(expected, unit="s").strftime("%I:%M:%S %p").tolist())
    assert (actual - actual.min()).tolist() == expected.tolist()


@pytest.mark.parametrize(("name", "scale"), [("Zeit", 1), ("flow.start_ns", 1e9), ("FIRST_SWITCHED", 0)])
def test_time_split_uses_any_time_column(name, scale):
    order = np.random.default_rng(0).permutation(100)
    times = (1.7e9 + 10.0 * order) * scale if scale else 1000.0 * order
    dataset = prepare_dataset({"bytes": np.arange(100) % 7, name: times}, None, Settings())
    assert dataset.time_order.tolist() == np.argsort(order).tolist()


@pytest.mark.parametrize("time_zone", [None, "Asia/Tokyo"])
def test_time_split_reads_datetime_column(time_zone):
    times = pd.date_range("2031-01-30", periods=60, freq="h", tz=time_zone)[::-1]
    dataset = prepare_dataset(pd.DataFrame({"bytes": np.arange(60) % 7, "seen": times}), None, Settings())
    assert (dataset.schema.columns["timestamp"], dataset.time_order.tolist()) == (("seen",), list(range(60))[::-1])
