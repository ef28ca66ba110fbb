import pytest

import nkd
from nkd.monitoring.attributions import explain_table
from nkd.monitoring.reasons import list_reasons


@pytest.mark.parametrize(
    ("changed_values", "expected"),
    [
        ({"proto": "gre"}, "proto gre (usually tcp)"),
        ({"size": None}, "size missing (usually 100)"),
        ({"size": 2.5e9}, "size 2.5e+09 (usually 100)"),
    ],
)
def test_reason_names_column_value_and_baseline_value(quick, changed_values, expected):
    normal_row = {"size": 100.0, "proto": "tcp"}
    detector = nkd.Detector(quick, use=list(normal_row), epochs=1).fit([normal_row] * 400)
    assert list_reasons(explain_table(detector.model_, [normal_row | changed_values, normal_row])) == [(expected,), ()]
