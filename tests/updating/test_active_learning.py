import numpy as np
import pandas as pd
import pytest

from nkd import InputError
from nkd.table import concatenate_rows, take_rows
from nkd.updating import TrafficReservoir, select_rows_to_label


def test_selection_covers_every_flow_type_and_cluster_sizes_sum_to_row_count(detectors, make_flows):
    features, labels = make_flows(web=9000, dns=3000, scan=300, backup=6)
    model = detectors["two classes"].model_
    traffic = TrafficReservoir(model.student)
    traffic.add_batch(features)
    selected = select_rows_to_label(model, traffic, 20)
    assert len(set(selected.indices)) == 20
    assert set(features["service"][selected.indices]) == {"ssl", "dns", "-", "rsync"}
    assert selected.cluster_sizes.sum() == pytest.approx(len(features), abs=10)
    assert selected.cluster_sizes[labels[selected.indices] == "scan"].sum() == 300


def test_selection_includes_large_cluster_that_equals_prototype(detectors, make_flows):
    detector = detectors["two classes"]
    read_columns = detector.student_.encoder.read_columns
    duplicates = take_rows(read_columns(detector.model_.prototypes.columns), np.zeros(3000, int))
    assert detector.pick(concatenate_rows([duplicates, read_columns(make_flows(backup=5000)[0])]), 10).min() < 3000


def test_selection_skips_duplicate_and_labelled_rows(detectors, make_flows):
    detector, (rows, labels) = detectors["two classes"], make_flows(backup=2, dns=1)
    duplicates = pd.concat([rows] * 10)
    assert sorted(detector.pick(duplicates, 5)) == [0, 1, 2]
    assert detector.update(rows[:2], labels[:2]).pick(duplicates, 5).tolist() == [2]
    assert detector.pick(rows[:2], 5).size == 0


@pytest.mark.parametrize(
    ("row_count", "count", "message"), [(5, 0, "at least 1"), (5, 1001, "at most 1,000"), (0, 5, "no rows")]
)
def test_pick_rejects_invalid_count_and_empty_traffic(detectors, make_flows, row_count, count, message):
    with pytest.raises(InputError, match=message):
        detectors["two classes"].pick(make_flows(dns=5)[0][:row_count], count)
