import numpy as np
import pandas as pd
import pytest

import nkd
from nkd.model import Settings, load_model, save_model
from nkd.training import prepare_dataset
from nkd.training.incident_evidence import MIN_ALARMS_FLOOR, fit_incident_evidence
from nkd.training.simulated_episodes import find_slowest_episodes


class DurationScorer:
    """A stand-in for a student, whose score is a flow's duration."""

    def score_rows(self, columns):
        return columns["duration"]


def fit_evidence(flows, burst_sizes, incidents_per_day):
    """Fit the rule to 40 days in which the held-out rows have one burst of weak alarms for each of `burst_sizes`."""
    flows = flows.assign(timestamp=1.8e9 + 3600 * (np.arange(len(flows)) // 2), src_ip="192.0.2.1")
    flows = flows.loc[flows.index.repeat(10)].reset_index(drop=True)  # 20 flows at the start of each hour
    settings = Settings(incidents_per_day=incidents_per_day, host_features=False)
    dataset = prepare_dataset(flows, None, settings)
    scores = np.full(len(flows), -1.0)
    for index, size in enumerate(burst_sizes):
        scores[dataset.split.validation[20 * index : 20 * index + size]] = 1
    dataset.columns["duration"] = scores
    return fit_incident_evidence(dataset, DurationScorer(), settings, out_of_range_score=None)


@pytest.mark.parametrize(("incidents_per_day", "min_alarms", "count"), [(0.1, 16, 0), (0.3, 8, 2), (1, 1, 5)])
def test_min_alarms_is_conformal_quantile_of_held_out_bursts(office, incidents_per_day, min_alarms, count):
    evidence = fit_evidence(office[0], [15, 9, 7, 2, 1], incidents_per_day)
    assert evidence.held_out_hours == pytest.approx(250, abs=1)
    assert (evidence.is_calibrated, evidence.min_alarms, evidence.held_out_incidents) == (True, min_alarms, count)
    assert evidence.expected_incidents_per_day <= incidents_per_day


def test_short_log_falls_back_on_floor(office):
    evidence = fit_evidence(office[0], [15], 0.05)
    assert (evidence.is_calibrated, evidence.min_alarms) == (False, MIN_ALARMS_FLOOR)


def test_categorical_column_is_open_ended_if_it_has_rare_category(quick, office):
    flows = office[0].assign(state=["SF", "S1"] * 1000)
    evidence = nkd.Detector(quick).fit(flows).model_.evidence
    assert evidence.open_ended_columns == ()
    flows.loc[::200, "state"] = "RSTR"
    evidence = nkd.Detector(quick).fit(flows).model_.evidence
    assert evidence.open_ended_columns == ("state",)


def test_numeric_column_is_open_ended_if_held_out_row_is_out_of_range(quick, office):
    flows = office[0].copy()
    flows.loc[prepare_dataset(flows, None, Settings(quick)).split.test[0], "dst_port"] = 50_000
    assert nkd.Detector(quick).fit(flows).model_.evidence.open_ended_columns == ("dst_port",)


def test_evidence_survives_saving_and_holds_no_address(office_model, tmp_path):
    save_model(office_model, tmp_path / "model.npz")
    assert load_model(tmp_path / "model.npz").evidence == office_model.evidence
    assert len(office_model.evidence.source_hashes) == 5
    assert "192.0.2" not in repr(office_model.evidence)


def test_labelled_attacks_are_extreme_and_contradictory_dates_give_no_evidence(quick, office):
    is_attack = office[0].index % 20 == 0
    flows = office[0].assign(dst_bytes=office[0]["dst_bytes"] + 1e6 * is_attack)
    detector = nkd.Detector(quick).fit(flows, is_attack)
    assert detector.model_.evidence.held_out_hours == pytest.approx(0.4 * 24, abs=0.2)
    assert np.mean(detector.score_rows(flows[is_attack]) > detector.model_.evidence.extreme_score) > 0.9
    dates = [f"{date}/2031 10:{index % 60:02}:00" for index in range(1000) for date in ("13/01", "01/13")]
    assert nkd.Detector(quick).fit(flows.assign(timestamp=dates), is_attack).model_.evidence is None


def test_rows_without_times_give_no_evidence(detector):
    assert detector.model_.evidence is None


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, "1", None])
def test_invalid_incidents_per_day_is_rejected(office, value):
    with pytest.raises(nkd.InputError, match="`incidents_per_day` must be"):
        nkd.Detector(incidents_per_day=value).fit(office[0])


def test_slowest_episodes_follow_limits(quick, office, office_model):
    def find_rates(model):
        dataset = prepare_dataset(office[0], None, Settings(quick))
        episodes = find_slowest_episodes(dataset, model.student, np.random.default_rng(0))
        return {episode.spec.unit: episode.hourly_rate for episode in episodes}

    flows, attacks = office
    rates = find_rates(office_model)
    assert (rates["ports"], rates["answering hosts"], rates["exact intervals"], rates["MB"]) == (30, 120, 30, 60)
    with_beacon = nkd.Detector(quick).fit(pd.concat([flows, attacks["beacon"]]))
    assert find_rates(with_beacon.model_)["exact intervals"] > 60
