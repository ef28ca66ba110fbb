"""Parse a column of timestamps. All values of a column are read in one date order and one unit."""

import re
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, format_list, quote_value
from nkd.schema.tools import detect_tool
from nkd.table.columns import Text, parse_distinct_values
from nkd.table.values import format_category, parse_number

DATE_ORDERS = {"day-first": True, "month-first": False}  # values of `time_format`, and their `day_first`
NUMBER_UNITS = {"seconds": False, "days": True}  # values of `time_format`, and their `in_days`
SECONDS_PER_DAY = 86_400
MAX_EPOCH_SECONDS = 1e11  # a larger number is in milliseconds, microseconds or nanoseconds
EPOCH_1995, EPOCH_2040 = 8e8, 2.2e9  # in seconds; a number outside this range is unlikely to be a Unix time
SERIAL_DAY_RANGE = (30_000, 60_000)  # a spreadsheet's serial day numbers from 1982 to 2064
SERIAL_DAY_OF_EPOCH = 25_569  # 1970-01-01
_YEAR_LAST_DATE = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)(?![\d.])[T_,:-]?\s*(.*)", re.DOTALL)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TWELVE_HOUR_TIME = re.compile(r"(\d\d?)(:[\d:.]+)\s*([AP])M", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?(\s*[AP]M)?", re.IGNORECASE)
_ARBITRARY_DATE = "2000-01-01"  # of a log that has times of day only
# Times of day are in no order if at least this count and this fraction of the rows go back by a quarter of a day.
MIN_UNORDERED_STEPS, MIN_UNORDERED_FRACTION = 5, 0.1


class TimestampInterpretation(NamedTuple):
    """One way to read ambiguous timestamps."""

    day_first: bool = True  # 03/04/2031 is 3 April
    in_days: bool = False  # 45355.98 is a spreadsheet's serial day number


class TimestampParser:
    """Narrows down a column's interpretations as its batches arrive, and parses under any of them.

    Parameters
    ----------
    time_format : str or None
        A `strptime` format, or a key of DATE_ORDERS or NUMBER_UNITS. None infers the interpretation from the values.

    Attributes
    ----------
    is_time_of_day : bool
        Whether the column has no dates, as in Argus's default output. Days are then counted from the rows' order.
    """

    def __init__(self, time_format: str | None = None) -> None:
        validate_time_format(time_format)
        self.time_format = time_format
        self.is_time_of_day = False
        self._last_seconds = np.zeros(0)  # of the latest row with a time of day, if any
        self._date_examples: dict[bool, str] = {}  # by `day_first`, a value or tool that requires this order
        self._ambiguous_date: str | None = None
        self._in_days = NUMBER_UNITS.get(time_format or "")
        self._ambiguous_number: str | None = None
        if time_format in DATE_ORDERS:
            self._date_examples[DATE_ORDERS[time_format]] = "`time_format`"

    @property
    def interpretations(self) -> list[TimestampInterpretation]:
        """The interpretations that are consistent with all observed values."""
        orders = list(self._date_examples) or ([True, False] if self._ambiguous_date else [True])
        units = [False, True] if self._in_days is None and self._ambiguous_number else [bool(self._in_days)]
        return [TimestampInterpretation(*choice) for choice in product(orders, units)]

    def observe_timestamps(self, timestamps: Text | Array, column_names: Iterable[str] = ()) -> None:
        """Rule out the interpretations that `timestamps` contradict. `column_names` identify the flow tool."""
        if self._parse_iso_dates(timestamps) is not None:
            return
        values = [format_category(value) for value in timestamps.values] if isinstance(timestamps, Text) else []
        self.is_time_of_day = self.is_time_of_day or any(map(_TIME_OF_DAY.fullmatch, values[:2]))
        if _is_strptime_format(self.time_format):
            return
        for match in filter(None, map(_YEAR_LAST_DATE.match, values)):
            smaller, larger = sorted((int(match[1]), int(match[2])))
            if smaller <= 12 < larger <= 31:
                self._date_examples.setdefault(int(match[1]) == larger, quote_value(match[0]))
            elif smaller < larger <= 12:
                self._ambiguous_date = self._ambiguous_date or match[0]
        is_unresolved = self._ambiguous_date and not self._date_examples
        if is_unresolved and (tool := detect_tool(column_names)) and tool.is_day_first:
            self._date_examples[True] = tool.name
        if len(self._date_examples) > 1:
            raise InputError(
                f"{self._date_examples[True]} has the day first and {self._date_examples[False]} the month first; "
                "write all dates in one order, or correct `time_format`"
            )
        if self._in_days is None:
            self._observe_numbers(timestamps)

    def parse_seconds(self, timestamps: Text | Array, interpretation: TimestampInterpretation) -> Array:
        """Return each row's seconds since 1970, with NaN for a missing or invalid timestamp.

        If `is_time_of_day`, successive calls must give the rows of one log in order.
        """
        if (iso_seconds := self._parse_iso_dates(timestamps)) is not None:
            return iso_seconds
        numbers, is_date = _parse_numbers(timestamps)
        seconds = scale_to_seconds(
            (numbers - SERIAL_DAY_OF_EPOCH) * SECONDS_PER_DAY if interpretation.in_days else numbers
        )
        if not isinstance(timestamps, Text):
            return seconds
        if _is_strptime_format(self.time_format) and not self.is_time_of_day:
            formatted = self._parse_with_format(timestamps, is_date)
            seconds = np.where(np.isnan(formatted), seconds, formatted)
            is_date &= np.isnan(formatted)
        if is_date.any():
            dates = (format_category(timestamps.values[code]) for code in np.flatnonzero(is_date).tolist())
            seconds[is_date] = parse_dates(
                [_move_year_first(date, interpretation.day_first) for date in dates], "mixed"
            )
        seconds = timestamps.map_values(seconds, np.nan, np.float64)
        return self._count_days(seconds) if self.is_time_of_day else seconds

    def parse_column(self, timestamps: Text | Array, column_names: Iterable[str] = ()) -> list[Array]:
        """Observe a whole column, and return its seconds under each remaining interpretation."""
        self.observe_timestamps(timestamps, column_names)
        return [self.parse_seconds(timestamps, interpretation) for interpretation in self.interpretations]

    def make_ambiguity_error(self) -> InputError:
        """Return the error for a result that differs between the remaining interpretations."""
        if self._ambiguous_date and not self._date_examples:
            return InputError(
                f"{quote_value(self._ambiguous_date)} may have the day or the month first, and the result "
                "depends on it; set `time_format` to day-first, month-first or a strptime format"
            )
        return InputError(
            f"the timestamp {quote_value(self._ambiguous_number)} may count seconds or a spreadsheet's days, "
            "and the result depends on it; set `time_format` to seconds or days"
        )

    def _parse_iso_dates(self, timestamps: Text | Array) -> Array | None:
        """Return each row's seconds if every value is an ISO 8601 date, which needs no Python loop; or else None."""
        if not isinstance(timestamps, Text) or _is_strptime_format(self.time_format):
            return None
        if not any(_ISO_DATE.match(str(value)) for value in timestamps.values[:1]):
            return None
        seconds = parse_dates(timestamps.values, "ISO8601")
        return None if np.isnan(seconds).any() else timestamps.map_values(seconds, np.nan, np.float64)

    def _observe_numbers(self, timestamps: Text | Array) -> None:
        numbers, _ = _parse_numbers(timestamps)
        if ((numbers < SERIAL_DAY_RANGE[0]) | (numbers > SERIAL_DAY_RANGE[1])).any():
            self._in_days = False
        elif (codes := np.flatnonzero(~np.isnan(numbers))).size:
            self._ambiguous_number = self._ambiguous_number or format_category(float(numbers[codes[0]]))

    def _count_days(self, seconds: Array) -> Array:
        """Add whole days to times of day, so that each row is within 12 hours of the previous one."""
        is_valid = ~np.isnan(seconds)
        unwrapped = np.unwrap(np.append(self._last_seconds, seconds[is_valid]), period=SECONDS_PER_DAY)
        backward_count = np.count_nonzero(np.diff(unwrapped) < -SECONDS_PER_DAY / 4)
        if backward_count < max(MIN_UNORDERED_STEPS, MIN_UNORDERED_FRACTION * len(unwrapped)):
            seconds[is_valid] = unwrapped[len(self._last_seconds) :]
            self._last_seconds = unwrapped[-1:]
        return seconds

    def _parse_with_format(self, timestamps: Text, is_date: Array) -> Array:
        """Parse each distinct value with `time_format`. A day-and-month date that does not match it is an error."""
        values = [format_category(value) for value in timestamps.values]
        seconds = parse_dates(values, str(self.time_format))
        for code in np.flatnonzero(is_date & np.isnan(seconds)).tolist():
            if _YEAR_LAST_DATE.match(values[code]):
                raise InputError(
                    f"the timestamp {quote_value(values[code])} does not match `time_format` "
                    f"{quote_value(self.time_format)}; give the strptime format of the whole value, "
                    "or day-first or month-first"
                )
        return seconds


def scale_to_seconds(numbers: Array) -> Array:
    """Convert Unix times in seconds, milliseconds, microseconds or nanoseconds, each told by its size, to seconds.

    Some exporters omit a fraction's leading zeros, so any power of ten that gives a plausible date is accepted.

    Examples
    --------
    >>> scale_to_seconds(np.array([1.7e9, 1.7e12, 1.7e14, 1.7e18, 3600.0])).tolist()
    [1700000000.0, 1700000000.0, 1700000000.0, 1700000000.0, 3600.0]
    """
    seconds = np.where(np.isfinite(numbers), numbers, np.nan).astype(np.float64, copy=False)
    is_large = np.abs(seconds) > MAX_EPOCH_SECONDS
    large = seconds[is_large]
    plausible = large / 10 ** np.floor(np.log10(np.abs(large) / EPOCH_1995))
    by_unit = large / 1000 ** np.ceil(np.log10(np.abs(large) / MAX_EPOCH_SECONDS) / 3)
    seconds[is_large] = np.where((plausible > 0) & (plausible < EPOCH_2040), plausible, by_unit)
    return seconds


def validate_time_format(time_format: str | None) -> None:
    """Raise `InputError` unless `time_format` is None, a keyword or a valid `strptime` format."""
    if time_format in (None, *DATE_ORDERS, *NUMBER_UNITS):
        return
    try:
        if not _is_strptime_format(time_format):
            raise ValueError("it has no % code")
        parse_dates([""], str(time_format))
    except (ValueError, re.error) as error:
        raise InputError(
            f"`time_format` {quote_value(time_format)} is invalid ({error}); "
            'give a strptime format such as "%m/%d/%Y %H:%M:%S", '
            f"or one of {format_list([*DATE_ORDERS, *NUMBER_UNITS])}"
        ) from None


def convert_dates(column: Array | Text, time_format: str) -> Array | Text:
    """Return a column of dates that `time_format` describes as `datetime64`, and any other column unchanged."""
    if not isinstance(column, Text) or not any(_is_date(value, time_format) for value in column.values[:2]):
        return column
    parser = TimestampParser(time_format)
    seconds, *alternatives = parser.parse_column(column)
    if alternatives:
        raise parser.make_ambiguity_error()
    return np.asarray(np.rint(seconds * 1e6).astype("timedelta64[us]") + np.datetime64(0, "us"))


def parse_dates(dates: Sequence[str], time_format: str) -> Array:
    """Return the seconds since 1970 of each date, or NaN where it does not match. No time zone means UTC."""
    import pandas as pd

    parsed = pd.to_datetime(np.array(dates, object), format=time_format, utc=True, errors="coerce")
    microseconds = parsed.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
    return np.asarray(microseconds / np.timedelta64(1, "s"))


def _is_date(value: str, time_format: str) -> bool:
    if _is_strptime_format(time_format) and not np.isnan(parse_dates([value], time_format)).any():
        return True
    match = _YEAR_LAST_DATE.match(value)
    return match is not None and (len(match[3]) == 4 or ":" in match[4])  # unlike a version such as 1.2.10


def _is_strptime_format(time_format: object) -> bool:
    return isinstance(time_format, str) and "%" in time_format


def _parse_numbers(timestamps: Text | Array) -> tuple[Array, Array]:
    """Return each distinct value, or each row of an array, as a number or NaN, and a mask of those that are text."""
    if not isinstance(timestamps, Text):
        return timestamps, np.zeros(len(timestamps), bool)
    numbers, is_date = parse_distinct_values(
        timestamps, lambda value: parse_number(format_category(value).replace(",", "."))
    )
    numbers[np.isinf(numbers)] = np.nan
    return numbers, is_date


def _move_year_first(date: str, day_first: bool) -> str:
    """Rewrite a day-and-month date in ISO order, since pandas would choose an order for each value separately."""
    match = _YEAR_LAST_DATE.match(date)
    if not match:
        return f"{_ARBITRARY_DATE} {date.replace(',', '.')}" if _TIME_OF_DAY.fullmatch(date) else date
    first, second, year, time = match.groups()
    day, month = (first, second) if day_first else (second, first)
    if not 1 <= int(month) <= 12:
        return ""
    if clock := _TWELVE_HOUR_TIME.fullmatch(time):  # pandas parses a 24-hour time 100 times as fast
        time = f"{int(clock[1]) % 12 + 12 * (clock[3] in 'Pp')}{clock[2]}"
    return f"{year if len(year) == 4 else '20' + year}-{month}-{day} {time}".rstrip()
