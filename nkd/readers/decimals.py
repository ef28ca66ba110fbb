"""Parse locale-formatted numbers, which have a decimal comma or thousands separators.

Most values determine their decimal mark. `1.580` and `1,580` do not, so theirs is inferred from the file's first lines.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any

from nkd._utils.errors import InputError, sanitise_text
from nkd.readers.batch import AmbiguousNumberError
from nkd.table.type_inference import MAX_NUMERIC_CATEGORIES
from nkd.table.values import MISSING_MARKERS, parse_number

_NUMBER_PATTERNS = {  # by decimal mark; a number may use one thousands separator throughout
    mark: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}([{other_mark} '\xa0\u202f])\d{{3}}(\2\d{{3}})*)([{mark}]\d+)?([eE][+-]?\d+)?"
    )
    for mark, other_mark in (".,", ",.")
}
# Values that are no proof of a decimal mark, as `53,80` may be a list of ports and `1.1` a version.
_INTEGER_PAIR = re.compile(r"[1-9]\d*,[1-9]\d*")
_VERSION = re.compile(r"[1-9]\.\d")
_DECIMAL_HINT = "set `decimal` to the file's decimal mark"


def parse_with_each_mark(field: str) -> dict[str, float]:
    """Return the value of `field` under each decimal mark with which it is valid."""
    text = field.strip().replace("\u2212", "-")
    return {
        mark: float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", "."))
        for mark, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(text)
    }


def detect_decimal_mark(field: str) -> str | None:
    """Return the decimal mark that `field` implies. `82.005.000` implies none: it may be an address or corrupt."""
    candidates = parse_with_each_mark(field) if "." in field or "," in field else {}
    return next(iter(candidates)) if len(candidates) == 1 and ("," in field or "." in candidates) else None


class DecimalMarkResolver:
    """Resolves each column's decimal mark: `explicit_mark`, or else the first mark that one of its values implies.

    If a column's values are ambiguous, other columns can confirm the default mark for the file's `separator`, or
    prove a decimal point. Values such as `53,80` imply a decimal comma only if the rest of the file agrees.
    `iter_head_rows` must give the same rows for a file and a pipe, whichever columns are read.
    """

    def __init__(
        self, explicit_mark: str | None, separator: str, iter_head_rows: Callable[[], Iterator[dict[str, str]]]
    ) -> None:
        if explicit_mark not in (None, ".", ","):
            raise InputError(f'`decimal` is "." or ",", not "{sanitise_text(explicit_mark)}"')
        self.explicit_mark = explicit_mark
        self.default_mark = explicit_mark or ("," if separator == ";" else ".")
        self.iter_head_rows = iter_head_rows
        self._marks: dict[str, str | None] = {}

    def get_mark(self, name: str) -> str | None:
        """Return the decimal mark of the column `name`, or None if it cannot be inferred."""
        if self.explicit_mark is None and name not in self._marks:
            self._marks[name] = self._infer_mark(name)
        return self.explicit_mark or self._marks[name]

    def find_list_columns(self) -> set[str]:
        """Return the columns that have a few distinct integers and lists of them, such as `53` and `53,80`."""
        names = set()
        for name, fields in self._head_columns.items():
            present_fields = {field.strip() for field in fields if field.strip().lower() not in MISSING_MARKERS}
            has_few_values = len(present_fields) <= MAX_NUMERIC_CATEGORIES
            has_only_integers = all(field.replace(",", "").isdigit() for field in present_fields)
            has_pair = has_few_values and has_only_integers and any(map(_is_integer_pair, present_fields))
            if has_pair and self.get_mark(name) == "." and name not in self._column_marks:
                names.add(name)
        return names

    def _infer_mark(self, name: str) -> str | None:
        is_ambiguous = has_pair = False
        seen_fields: set[str] = set()  # of every column
        for row in self.iter_head_rows():
            field = row.get(name, "")
            seen_fields.update(row.values())
            if _is_integer_pair(field):
                if not has_pair and self._is_comma_confirmed(seen_fields):
                    return ","
                has_pair = True
            elif mark := detect_decimal_mark(field):
                return mark
            is_ambiguous = is_ambiguous or "." in field or "," in field
        if has_pair:
            return self._resolve_integer_pairs(self._head_columns[name])
        is_confirmed = self._file_mark == self.default_mark or (self._file_mark == "." and self._is_point_proven)
        return self._file_mark if is_confirmed or not is_ambiguous else None

    def _is_comma_confirmed(self, fields: Iterable[str]) -> bool:
        """Return whether `fields` support a decimal comma, so that a stream need not wait for more rows."""
        marks = {detect_decimal_mark(field) for field in fields if not _is_integer_pair(field)}
        return "." not in marks and "," in (self.default_mark, *marks)

    def _resolve_integer_pairs(self, fields: Sequence[str]) -> str | None:
        """Return the mark of a column whose `fields` imply none, except for values such as `53,80`."""
        pair_count = sum(map(_is_integer_pair, fields))
        other_marks = set(self._column_marks.values())
        if "," in other_marks or 2 * pair_count > len(fields):
            return ","
        if "." in other_marks:
            return "."
        return "," if pair_count > 1 or self.default_mark == "," else None

    def make_parser(self, name: str, is_dot_ambiguous: bool) -> Callable[[Any], float]:
        """Return a parser for the column `name`. If `is_dot_ambiguous`, a dot may be a thousands separator."""
        return partial(self._parse_value, name, is_dot_ambiguous)

    def _parse_value(self, name: str, is_dot_ambiguous: bool, value: Any) -> float:
        if not is_dot_ambiguous:
            try:
                return parse_number(value)
            except ValueError:
                pass
        candidates = parse_with_each_mark(value) if isinstance(value, str) else {}
        if not candidates:
            return parse_number(value)
        if "." not in value and "," not in value:
            return candidates["."]
        is_unproven = self.default_mark == "." and _is_integer_pair(value)
        mark = self.get_mark(name) or (None if is_unproven else detect_decimal_mark(value))
        if mark is None and is_unproven:
            raise AmbiguousNumberError(f"which may have a decimal comma or be a list; {_DECIMAL_HINT}")
        if len(candidates) == 2 and "." in value and self.default_mark == ".":
            # A stream cannot wait for evidence, so 1.580 is either 1.58 or an error, and never 1580.
            mark = None if (mark or self._file_mark) == "," else "."
        if mark is None:
            raise AmbiguousNumberError(f"which may have a decimal mark or a thousands separator; {_DECIMAL_HINT}")
        if mark not in candidates:
            raise AmbiguousNumberError(f'not a number with the decimal mark "{mark}"; correct it, or {_DECIMAL_HINT}')
        return candidates[mark]

    @cached_property
    def _head_columns(self) -> dict[str, list[str]]:
        rows = list(self.iter_head_rows())
        return {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}

    @cached_property
    def _column_marks(self) -> dict[str, str]:
        """The mark of each purely numeric column that implies one by a value other than an integer pair."""
        marks = {
            name: _detect_column_mark(fields, filterfalse(_is_integer_pair, set(fields)))
            for name, fields in self._head_columns.items()
        }
        return {name: mark for name, mark in marks.items() if mark}

    @cached_property
    def _file_mark(self) -> str | None:
        """The decimal mark that the purely numeric columns imply, or None if they imply none or disagree."""
        marks: set[str | None] = set(self._column_marks.values())
        marks |= {
            self._resolve_integer_pairs(fields)
            for name, fields in self._head_columns.items()
            if name not in self._column_marks and _detect_column_mark(fields, set(fields))
        }
        marks.discard(None)
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _is_point_proven(self) -> bool:
        """Whether a purely numeric column implies a decimal point by a value that cannot be a version."""
        return any(
            detect_decimal_mark(field) == "." and not _VERSION.fullmatch(field.strip())
            for name in self._column_marks
            for field in self._head_columns[name]
        )


def _is_integer_pair(field: str) -> bool:
    """Return whether `field` is two integers and a comma, and is not valid with a thousands separator."""
    return "," in field and bool(_INTEGER_PAIR.fullmatch(field.strip())) and detect_decimal_mark(field) == ","


def _detect_column_mark(fields: Sequence[str], evidence: Iterable[str]) -> str | None:
    """Return the decimal mark that a value in `evidence` implies, if all non-missing `fields` are valid with it."""
    present_fields = {field for field in fields if field.strip().lower() not in MISSING_MARKERS}
    mark = next(filter(None, map(detect_decimal_mark, evidence)), None)
    return mark if mark and all(mark in parse_with_each_mark(field) for field in present_fields) else None
