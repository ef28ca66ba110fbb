"""Format the CSV annotation file of `nkd pick`, and reverse a spreadsheet's changes to it when it is read back."""

from collections.abc import Sequence
from contextlib import suppress

from nkd.model import CategoryMap, Model, logits_to_classes, logits_to_scores
from nkd.report.row_formats import format_csv_header, format_csv_line, unescape_formulas
from nkd.schema import find_missing_columns
from nkd.table import Columns, Text
from nkd.table.names import deduplicate_names
from nkd.table.values import parse_number
from nkd.updating import SelectedRows, TrafficReservoir

ROW_COLUMN, LABEL_COLUMN = "row", "label"
ANNOTATION_COLUMNS = (ROW_COLUMN, LABEL_COLUMN, "verdict", "score", "stands_for")


def format_annotation_file(
    model: Model, selected: SelectedRows, reservoir: TrafficReservoir, column_names: Sequence[str]
) -> str:
    """Return the CSV text for the `selected` rows of `reservoir`: ANNOTATION_COLUMNS, and then `column_names`.

    Duplicate names get a suffix. A model input has priority for a name, then an annotation column, then any other.
    """
    student = model.student
    input_names = list(student.encoder.columns)
    other_names = [name for name in column_names if name not in input_names]
    names = deduplicate_names([*input_names, *ANNOTATION_COLUMNS, *other_names])[len(input_names) :]
    renamed = dict(zip(other_names, names[len(ANNOTATION_COLUMNS) :], strict=True))
    header = [*names[: len(ANNOTATION_COLUMNS)], *(renamed.get(name, name) for name in column_names)]
    lines: list[Sequence[object]] = []

    logits = student.compute_logits(selected.columns)
    for index, verdict, score, cluster_size in zip(
        selected.indices, logits_to_classes(logits), logits_to_scores(logits), selected.cluster_sizes, strict=True
    ):
        values = reservoir.get_extra_values(index)
        annotation_values = [index + 1, "", student.classes[verdict], f"{score:.1f}", cluster_size]
        lines.append([*annotation_values, *(values.get(name) for name in column_names)])
    return format_csv_header(header) + "".join(map(format_csv_line, lines))


def is_annotation_file(columns: Columns) -> bool:
    """Return whether `columns` include the row and label columns that `nkd pick` writes."""
    return not find_missing_columns(list(columns), [ROW_COLUMN, LABEL_COLUMN])


def restore_categories(columns: Columns, model: Model, traffic: TrafficReservoir | None) -> Columns:
    """Return `columns` with each category restored to its spelling in `model` or `traffic`.

    A spreadsheet saves `06` as `6` and `1.0` as `1`, and formula-like values were written with a leading apostrophe.
    """
    traffic_columns = traffic.get_sample().columns if traffic else {}
    restored = dict(columns)
    for category_map in model.profile.seen_categories:
        if traffic_columns:
            category_map = category_map.with_values(traffic_columns[category_map.name].values)
        column = columns[category_map.name]
        restored[category_map.name] = Text(
            column.codes, [_restore_category(value, category_map) for value in column.values]
        )
    return restored


def _restore_category(value: str, category_map: CategoryMap) -> str:
    if category_map.encode_value(value):
        return value
    with suppress(ValueError):
        if code := category_map.codes_by_number.get(parse_number(value.replace(",", "."))):
            return category_map.values[code - 1]
    return unescape_formulas(value)
