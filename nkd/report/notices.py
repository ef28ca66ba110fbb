"""Format the commands' notices about their input: skipped records, unusual values and labels."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from nkd._utils.errors import InputError, pluralise, sanitise_text
from nkd.model.flow_definition import CLOCK_STEPS_KEY
from nkd.preprocessing import EncodedLabels, encode_labels
from nkd.preprocessing.label_column import EMPTY_LABEL_NAMES, find_label_candidates
from nkd.preprocessing.label_roles import LabelRole, format_label
from nkd.report.text import Table
from nkd.table import Columns, count_rows

GENERATED_TRAFFIC_WARNING = "This is generated traffic. Metrics on it do not predict results on real networks."
MAX_NAMED_COLUMNS = 3  # for each type of unusual value
MAX_LISTED_LABELS = 25  # for each label role


def format_skipped_records(skipped_counts: Mapping[str, int]) -> list[str]:
    """Return a line for each type of non-flow record in `skipped_counts`, and one for a capture's clock steps."""
    lines = [
        f"excluded {count:,} {record_type}"
        for record_type, count in skipped_counts.items()
        if count and record_type != CLOCK_STEPS_KEY
    ]
    if step_count := skipped_counts.get(CLOCK_STEPS_KEY):
        lines.append(
            f"saw {pluralise(step_count, 'clock step')} in the capture's timestamps; durations and timeouts exclude "
            "each step, and flows keep the capture's timestamps"
        )
    return lines


def format_unusual_values(counts: Counter[tuple[str, str]]) -> list[str]:
    """Return a line for each type of unusual value, with the columns in which it is most frequent.

    `counts` is the result of `Profile.count_unexpected_values`, keyed by type and column name.
    """
    lines = []
    for value_type in sorted({value_type for value_type, _ in counts}):
        column_counts = [
            (name, count) for (entry_type, name), count in counts.most_common() if entry_type == value_type
        ]
        top_columns = [f"{sanitise_text(name)} {count:,}" for name, count in column_counts[:MAX_NAMED_COLUMNS]]
        if len(column_counts) > MAX_NAMED_COLUMNS:
            top_columns.append("...")
        total = sum(count for _, count in column_counts)
        lines.append(f"{value_type}: {pluralise(total, 'value')} ({', '.join(top_columns)})")
    return lines


def format_label_summary(encoded_labels: EncodedLabels) -> str:
    """Return the row count of each label role, and a table of each label's row count and role."""
    rows: list[list[object]] = []
    totals = {}
    for role in LabelRole:
        labels = [label for label in encoded_labels.label_counts if label.role is role]
        totals[role] = sum(label.row_count for label in labels)
        rows += [
            [format_label(label.value) or "(blank)", label.row_count, role.value]
            for label in labels[:MAX_LISTED_LABELS]
        ]
        if remaining := labels[MAX_LISTED_LABELS:]:
            rows.append([f"({len(remaining):,} more)", sum(label.row_count for label in remaining), role.value])
    summary = (
        f"{sum(totals.values()):,} rows: {totals[LabelRole.NORMAL]:,} normal, {totals[LabelRole.ATTACK]:,} attacks"
    )
    if totals[LabelRole.UNLABELLED]:
        summary += f", {totals[LabelRole.UNLABELLED]:,} excluded"
    heading = f'label in "{sanitise_text(encoded_labels.column)}"' if encoded_labels.column else "label"
    return f"{summary}\n{Table([heading, 'rows', 'treated as'], rows).to_text()}"


def format_unlabelled_summary(columns: Columns) -> str:
    """Return the row count for label-free training, with a warning for each column that labels rows as attacks."""
    text = f"{count_rows(columns):,} rows, taken as mostly normal"
    for name in find_label_candidates(columns):
        with suppress(InputError):  # a column whose labels cannot be interpreted gives no warning
            encoded_labels = encode_labels(columns[name], known_labels=EMPTY_LABEL_NAMES, column=name)
            if attack_count := np.count_nonzero(encoded_labels.is_attack):
                text += (
                    f'\n"{sanitise_text(name)}" calls {attack_count:,} of them attacks; '
                    "to learn from it, omit --unlabelled"
                )
    return text
