import re

import numpy as np
import pytest

import nkd
from nkd.data import generate
from nkd.monitoring.drift import CusumDriftMonitor, DriftMonitor
from nkd.table import take_rows


def rescale_columns(table):
    return table.assign(src_bytes=table["src_bytes"] * 1e9 + 1e9, dst_bytes=table["dst_bytes"] * 1e9 + 1e9, count=1e7)


@pytest.fixture(scope="module")
def unseen_rows():
    return generate(30_000, seed=5).drop(columns="label")


def test_unfamiliar_marks_few_test_rows_and_most_rescaled_rows(detector, unseen_rows, tmp_path):
    detector.save(tmp_path / "model.npz")
    loaded = nkd.load(tmp_path / "model.npz")
    assert 0.005 < loaded.unfamiliar(unseen_rows).mean() < 0.03
    assert loaded.unfamiliar(rescale_columns(unseen_rows[:500])).mean() > 0.9
    assert loaded.unfamiliar(unseen_rows[:0]).shape == (0,)


@pytest.mark.parametrize("command", ["predict", "evaluate", "calibrate --false-alarm-rate 0.9 -o new.npz"])
def test_commands_warn_only_about_drifted_traffic(cli, detector, unseen_rows, command):
    detector.save("model.npz")
    unseen_rows[:300].to_csv("original.csv", index=False)
    rescale_columns(unseen_rows[:300]).assign(label="normal").to_csv("drifted.csv", index=False)
    original_output, drifted_output = (
        "".join(cli(*command.split(), name, "-m", "model.npz")[1:]) for name in ("original.csv", "drifted.csv")
    )
    assert "nfamiliar" not in original_output
    column_names = re.search(r"Unfamiliar traffic: (9\d|100)% .* moved most: (.*?)\. .*nkd pick", drifted_output)[2]
    assert set(column_names.split(", ")) == {"src_bytes", "dst_bytes", "count"}


@pytest.mark.parametrize(("batch_size", "ood_fraction"), [(7, 1.0), (30_000, 1.0), (500, 0.3)])
def test_cusum_monitor_warns_soon_after_change_point_and_backs_off(detector, unseen_rows, batch_size, ood_fraction):
    is_rescaled = (np.arange(len(unseen_rows)) >= 8000) & (
        np.random.default_rng(0).random(len(unseen_rows)) < ood_fraction
    )
    table = unseen_rows.mask(np.broadcast_to(is_rescaled[:, None], unseen_rows.shape), rescale_columns(unseen_rows))
    columns, warnings = detector.student_.encoder.read_columns(table), []
    monitor = CusumDriftMonitor(detector.model_, warnings.append)
    for start in range(0, len(unseen_rows), batch_size):
        monitor.add_rows(take_rows(columns, slice(start, start + batch_size)))
    assert len(warnings) == 2
    last_row = int(re.search(r"to ([\d,]+)", warnings[0])[1].replace(",", ""))
    assert 100 < is_rescaled[:last_row].sum() < 1000
    assert monitor.estimate_ood_fraction() == pytest.approx(is_rescaled.mean(), abs=0.05)


def test_drift_monitor_ignores_too_few_ood_rows(detector, unseen_rows):
    assert DriftMonitor.from_table(detector.model_, rescale_columns(unseen_rows[:5])).get_warning() is None


def test_update_brings_labelled_traffic_in_distribution(quick, quick_updates, traffic, unseen_rows):
    detector, drifted = nkd.Detector(quick).fit(*traffic), rescale_columns(unseen_rows[:600])
    indices = detector.pick(drifted, 50)
    assert detector.update(drifted.iloc[indices], ["normal"] * 50).unfamiliar(drifted).mean() < 0.1


def test_version_1_model_marks_out_of_range_number_and_unseen_category(root):
    table = {"size": [250, 1e9, 250], "proto": ["tcp", "tcp", "new"]}
    assert nkd.load(root / "tests/model/version-1.npz").unfamiliar(table).tolist() == [False, True, True]
