"""Reader for AWS VPC flow logs."""

import math
from collections.abc import Callable
from typing import Any

from nkd.readers.delimited import DelimitedReader

DEFAULT_FIELDS = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action log-status"
).split()
NO_FLOW_STATUSES = ("NODATA", "SKIPDATA")  # the log-status of an interval in which nothing was recorded
NO_FLOW_RECORDS = "VPC records of no traffic"
UNKNOWN_MARKER = "unknown"  # the account-id of an interface that an AWS service created


def accept_unknown_marker(parse: Callable[[Any], float]) -> Callable[[Any], float]:
    """Return the number parser `parse`, extended to read UNKNOWN_MARKER as a missing value."""
    return lambda value: math.nan if str(value).strip() == UNKNOWN_MARKER else parse(value)


class VpcReader(DelimitedReader):
    """Reads S3 files, which have a header, and headerless CloudWatch lines in the default format only."""

    non_flow_markers = tuple(status.lower() for status in NO_FLOW_STATUSES)

    def parse_line(self, line: str) -> list[str] | None:
        if any(status in line for status in NO_FLOW_STATUSES):
            self.batch.skipped_counts[NO_FLOW_RECORDS] += 1
            return None
        return super().parse_line(line.strip(" "))

    def get_number_parser(self, name: str) -> Callable[[Any], float]:
        return accept_unknown_marker(super().get_number_parser(name))
