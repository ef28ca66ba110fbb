import numpy as np
import pytest

from nkd.readers import ReadOptions, stream_batches
from nkd.readers.lazy import LazyColumn


@pytest.mark.parametrize("rows", [np.array([40, 3, 3, -1]), np.zeros(0, int), slice(5, 9), slice(None)])
@pytest.mark.parametrize("quote", ["", '"'])
def test_lazy_column_returns_raw_strings_of_selected_rows(tmp_path, rows, quote):
    def format_id(index):
        return f"{index:07}" + (", é" if quote else "")

    lines = [f"{quote}{format_id(index)}{quote},{index}\n" for index in range(20_000)]
    (tmp_path / "flows.csv").write_text("".join(["id,bytes\n", *lines]), encoding="utf-8")
    *_, last_batch = stream_batches(
        tmp_path / "flows.csv", ReadOptions(numeric_columns=["bytes"], extra_column_filter=lambda name: name == "id")
    )
    assert isinstance(last_batch.batch.columns["id"], LazyColumn)
    selected = last_batch.batch.columns["id"][rows]
    assert [selected.get_value(row_index) for row_index in range(len(selected))] == list(
        map(format_id, last_batch.columns["bytes"][rows].tolist())
    )
