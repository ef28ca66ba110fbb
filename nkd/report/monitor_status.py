"""Format the periodic status of `nkd monitor`."""

from nkd._utils.errors import pluralise
from nkd.monitoring.stream_scorer import StreamScorer
from nkd.report.incident_text import format_seconds
from nkd.report.notices import format_skipped_records


def format_status(
    scorer: StreamScorer, incident_count: int, elapsed_seconds: float, lag_seconds: float | None, unread_bytes: int
) -> list[str]:
    """Return a line of counts for the last `elapsed_seconds`, and a line for each problem.

    `lag_seconds` is the age of the latest flow, or None if there has been none.
    """
    counts = [pluralise(scorer.row_count, "flow"), pluralise(scorer.alarm_count, "alarm")]
    if scorer.allowlist:
        counts.append(f"{scorer.suppressed_count:,} suppressed")
    counts.append(pluralise(incident_count, "new incident"))
    if scorer.malformed_count:
        counts.append(pluralise(scorer.malformed_count, "malformed line"))
    counts.append(f"drift {scorer.drift_monitor.estimate_ood_fraction():.1%}")
    lag = "unknown" if lag_seconds is None else format_seconds(round(lag_seconds))
    counts.append(f"lag {lag} ({unread_bytes:,} bytes unread)")
    lines = [f"in {format_seconds(round(elapsed_seconds))}: {', '.join(counts)}"]
    if not scorer.row_count:
        lines += format_skipped_records(scorer.skipped_counts)
    return [*lines, *filter(None, [scorer.drift_monitor.get_warning()])]
