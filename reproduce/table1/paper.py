"""The rates published in the paper (Yan, Liu and Zan), in percent."""

# Row counts of KDDTest+.
_NORMAL_ROW_COUNT = 9_711
_ATTACK_ROW_COUNT = 12_833


def _build_rates(accuracy: float, precision: float, recall: float, f1: float) -> dict[str, float]:
    """Return the published rates, and the unpublished false-alarm rate that `precision` and `recall` imply."""
    false_positives_per_true_positive = 100 / precision - 1
    rate = recall * _ATTACK_ROW_COUNT * false_positives_per_true_positive / _NORMAL_ROW_COUNT
    return {"accuracy": accuracy, "precision": precision, "recall": recall, "f1": f1, "false_alarm_rate": rate}


PUBLISHED_RATES = {
    "teacher": {"f1": 86.58},
    "student": _build_rates(accuracy=80.62, precision=94.57, recall=69.98, f1=80.43),
    "kd": _build_rates(accuracy=82.05, precision=94.91, recall=72.35, f1=82.11),
    "kd+dw": _build_rates(accuracy=83.02, precision=96.72, recall=72.63, f1=82.96),
    "kd+focal": _build_rates(accuracy=83.10, precision=96.21, recall=73.20, f1=83.14),
    "proposed": _build_rates(accuracy=83.84, precision=96.85, recall=74.02, f1=83.91),
}
