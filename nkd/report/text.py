"""Format tables as aligned text and as Markdown."""

from collections.abc import Sequence
from typing import NamedTuple

from nkd._utils.errors import sanitise_text

MAX_VALUE_LENGTH = 200  # characters
MAX_LISTED_COLUMNS = 20  # column names in one message


def format_percent(value: float | None, digits: int = 2) -> str:
    """Return a percentage as a string, without a percent sign.

    Parameters
    ----------
    value : float or None
        A rate in percent. None, for an undefined rate, gives "n/a".
    digits : int
        The number of decimal places.

    Examples
    --------
    >>> format_percent(12.5), format_percent(None)
    ('12.50', 'n/a')
    """
    return "n/a" if value is None else f"{value:.{digits}f}"


class Table(NamedTuple):
    """A table to print.

    Attributes
    ----------
    headings : sequence of str, of length column_count
    rows : sequence of sequences, of shape (row_count, column_count)
        An `int` gets thousands separators. Any other value is converted to a string, escaped and truncated.

    Examples
    --------
    >>> print(Table(["label", "rows"], [["normal", 1200]]).to_text())
    label   rows
    normal  1,200
    """

    headings: Sequence[str]
    rows: Sequence[Sequence[object]]

    def to_strings(self) -> list[list[str]]:
        """Return the headings and then each row, as lists of printable strings."""
        return [
            [f"{value:,}" if type(value) is int else sanitise_text(value, MAX_VALUE_LENGTH) for value in row]
            for row in (self.headings, *self.rows)
        ]

    def to_text(self) -> str:
        """Return the table as plain text with left-aligned columns."""
        rows = self.to_strings()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def to_markdown(self) -> str:
        """Return a Markdown table."""
        headings, *rows = self.to_strings()
        return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
