import pytest

from nkd.report.row_formats import format_csv_field


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("=1+1", "'=1+1"),
        (" @x", "' @x"),
        ("-2+3", "'-2+3"),
        ("a;=b", '"a;\'=b"'),
        ('a,"b', '"a,""b"'),
        ("-2.5", "-2.5"),
        ("-", "-"),
        ("C1", "C1"),
    ],
)
def test_format_csv_field_escapes_formulas(text, expected):
    assert format_csv_field(text) == expected
