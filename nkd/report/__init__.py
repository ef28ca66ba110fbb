"""Format results as text, CSV, JSON lines, plots and HTML. Only the last two import matplotlib."""

from nkd.report.progress import ProgressLine
from nkd.report.rates import RATE_HEADINGS
from nkd.report.text import Table, format_percent

__all__ = ["RATE_HEADINGS", "ProgressLine", "Table", "format_percent"]
