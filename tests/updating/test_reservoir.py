import numpy as np
import pytest

from nkd.table import take_rows, to_columns
from nkd.updating import TrafficReservoir, reservoir


def test_reservoir_is_independent_of_batching_and_has_bounded_size(detectors, make_flows, monkeypatch):
    monkeypatch.setattr(reservoir, "MAX_ROWS_PER_STRATUM", 40)
    student = detectors["two classes"].student_
    features = make_flows(web=3000, scan=10)[0]
    table = to_columns(features.assign(uid=[f"C{row}" for row in range(len(features))]))
    unbatched, batched = TrafficReservoir(student), TrafficReservoir(student)
    unbatched.add_batch(table)
    for start in range(0, len(features), 70):
        batch = take_rows(table, slice(start, start + 70))
        batched.add_batch(batch, batch)
        assert sum(len(chunk.extra_columns["uid"].values) for chunk in batched._chunks) <= 4 * 40
    sample = batched.get_sample()
    np.testing.assert_array_equal(sample.indices, unbatched.get_sample().indices)
    assert set(range(3000, 3010)) <= set(sample.indices)
    assert sample.weights.sum() == pytest.approx(len(features))
    assert [batched.get_extra_values(index)["uid"] for index in sample.indices] == [
        f"C{index}" for index in sample.indices
    ]
