"""Reader for the output of `nfdump -o csv`: CSV that ends with a summary."""

from nkd.readers.delimited import DelimitedReader
from nkd.readers.header import SEPARATORS


class NfdumpReader(DelimitedReader):
    """Skips the summary, which is a `Summary` line, a second header and a line of totals."""

    non_flow_markers = ("summary", "avg_bps", "no matching")
    is_before_totals = False

    def has_only_data_rows(self, text: str) -> bool:
        return not self.is_before_totals and super().has_only_data_rows(text)

    def parse_line(self, line: str) -> list[str] | None:
        is_totals = self.is_before_totals and bool(line.strip())
        if is_totals or "avg_bps" in line:
            self.is_before_totals = not is_totals
            return None
        if line.strip(SEPARATORS + ' "').startswith("Summary"):
            return None
        return super().parse_line(line)
