"""Format the summary of label-free training: the out-of-range detector's coverage, and the clusters of outliers."""

from nkd._utils.arrays import Array
from nkd._utils.errors import format_list
from nkd.model import Model, Student
from nkd.monitoring.outlier_summary import summarise_outlier_clusters
from nkd.report.text import MAX_LISTED_COLUMNS, Table
from nkd.table import Columns
from nkd.training.out_of_range_units import read_range_detector

HEADING = """Clusters of outliers in the training rows. Inspect them; if any are attacks, remove them and train again.
If a large cluster raises alarms and is harmless, nkd pick and nkd update will suppress its alarms."""


def format_out_of_range_coverage(model: Model) -> str:
    """Return a line on the values that always raise an alarm, and the columns for which that does not hold."""
    range_detector = read_range_detector(model.student)
    uncovered_names = [
        name
        for name in model.columns.included
        if name not in range_detector.allowed_numbers and name not in range_detector.allowed_categories
    ]
    text = "an out-of-range number, a new missing value or an unseen category always raises an alarm"
    return f"{text}, except in {format_list(uncovered_names, MAX_LISTED_COLUMNS)}" if uncovered_names else text


def format_outlier_clusters(student: Student, columns: Columns, row_numbers: Array) -> str:
    """Return a table of the outlier clusters in `columns`. `row_numbers` identify the rows to the user."""
    table_rows = [
        [row_count, alarm_count, f"{top_score:.1f}", str(row_numbers[top_index]), "; ".join(reasons)]
        for row_count, alarm_count, top_index, top_score, reasons in summarise_outlier_clusters(student, columns)
    ]
    return f"{HEADING}\n{Table(['rows', 'alarms', 'top score', 'at row', 'reasons'], table_rows).to_text()}"
