import json
from dataclasses import replace

import numpy as np
import pytest

from nkd.model import logits_to_scores
from nkd.nn import Network
from nkd.training import NetworkTeacher, Schedule
from reproduce.gap import STUDY, protocols, teachers
from reproduce.gap.gains import compute_gain
from reproduce.gap.protocols import PUBLISHED_F1, ReportingProtocol, find_pareto_front, simulate_protocol
from reproduce.harness.evaluation import INVALID_PREFIX
from reproduce.harness.paired import PairedExperiment
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.task import Task

SETTINGS = PaperSettings(schedule=Schedule(1), teacher=NetworkTeacher((8,), Schedule(3, learning_rate=0.02)))


def make_results(f1_by_seed):
    """Return results for one teacher variant. The best epoch adds 1 to F1, and the AUC is the seed's index."""

    def make_runs(f1, seed):
        rates = {"f1": f1, "false_alarm_rate": 3, "auc": seed}
        return {"final": rates, "best_epoch": rates | {"f1": f1 + 1}}

    return {
        "seeds": [
            {teachers.NETWORK: {method: make_runs(f1, seed) for method, f1 in zip(protocols.METHODS, row, strict=True)}}
            for seed, row in enumerate(f1_by_seed)
        ]
    }


def simulate_runs(f1_by_seed, **options):
    protocol = ReportingProtocol(teachers.NETWORK, **options)
    return simulate_protocol(make_results(f1_by_seed), protocol, np.random.default_rng(0))


def test_simulate_protocol_selects_by_teacher_or_by_row():
    f1_by_seed = [[85, 70, 71, 72, 73, 74], [80, 75, 70, 76, 70, 77]]
    assert simulate_runs(f1_by_seed).rates[..., 0].tolist() == f1_by_seed
    assert simulate_runs(f1_by_seed, run_count=2).rates[..., 0].tolist() == f1_by_seed[:1]
    (table,) = simulate_runs(f1_by_seed, run_count=2, selects_each_row=True, selects_student_epoch=True).rates
    assert table[:, 0].tolist() == [85, 76, 72, 77, 74, 78]
    assert table[:, 2].tolist() == [0, 1, 0, 1, 0, 1]  # the other metrics come from the selected run


@pytest.mark.parametrize("seed_count", [10, 40])  # subsets are enumerated, then sampled
def test_simulate_protocol_matches_expected_maximum(seed_count):
    tables = simulate_runs([[rank] * 6 for rank in range(1, seed_count + 1)], run_count=4)
    assert tables.rates[:, 0, 0].mean() == pytest.approx(4 * (seed_count + 1) / 5, rel=0.01)


def test_simulated_tables_measure_distance_and_order():
    tables = simulate_runs([PUBLISHED_F1, PUBLISHED_F1 - 2, PUBLISHED_F1 + np.array([0, 6, 0, 0, 0, 0])])
    assert tables.distances == pytest.approx([0, 2, 6**0.5])
    assert tables.median_distance == pytest.approx(2)
    assert tables.has_published_order.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("protocol", "network_count", "is_valid", "choices"),
    [
        (ReportingProtocol(teachers.REGULARISED), 6, True, "weight decay"),
        (ReportingProtocol(teachers.BEST_EPOCH), 6, False, "teacher's best epoch"),
        (ReportingProtocol(teachers.NETWORK, True), 6, False, "students' best epoch"),
        (ReportingProtocol(teachers.NETWORK, False, 4), 9, False, "best of 4 teachers"),
        (ReportingProtocol(teachers.NETWORK, False, 4, True), 24, False, "each row's best of 4 runs"),
        (
            ReportingProtocol(teachers.BEST_CANDIDATE, False, 2),
            13,
            False,
            "weight decay, teacher's best epoch, best of 8 teachers",
        ),
    ],
)
def test_reporting_protocol_describes_cost_and_validity(protocol, network_count, is_valid, choices):
    assert (protocol.network_count, protocol.is_valid, ", ".join(protocol.choices)) == (
        network_count,
        is_valid,
        choices,
    )


def test_find_pareto_front_keeps_only_improvements():
    front = find_pareto_front([simulate_runs([PUBLISHED_F1 - distance]) for distance in (3, 4, 2, 2, 2.5, 1)])
    assert [tables.median_distance for tables in front] == pytest.approx([3, 2, 1])


def test_compute_gain_counts_each_seed_once():
    results = make_results([[0, 1, gain + 1, 0, 0, 0] for gain in (2, 3, 4)])
    for variants in ([teachers.NETWORK], [teachers.NETWORK] * 5):
        assert compute_gain(results, variants, ("kd", "student")) == pytest.approx((3, 0.516, 5.484), abs=1e-3)


def test_best_epoch_tracker_keeps_copy_of_best_network(tmp_path):
    experiment = PairedExperiment(Task(), SETTINGS, 0, tmp_path)
    trained = experiment.teacher.network
    network, tracker = Network(trained.sizes, np.zeros_like(trained.parameters)), teachers.BestEpochTracker(experiment)
    for scale in (0, 1, 0):
        network.parameters[:] = scale * trained.parameters
        tracker(network)
    assert np.array_equal(tracker.best_network.parameters, trained.parameters)


def test_only_invalid_teachers_depend_on_test_labels(tmp_path, monkeypatch):
    def compute_scores():
        experiment = PairedExperiment(Task(), SETTINGS, 0, tmp_path)
        columns = experiment.dataset.training.columns
        return {name: logits_to_scores(teacher(columns)) for name, teacher in teachers.train_teachers(experiment)}

    expected = compute_scores()
    source = Task().source
    train, test = source.load_split("train"), source.load_split("test")
    splits = {"train": train, "test": test._replace(labels=np.where(test.is_attack, "normal", "neptune"))}
    monkeypatch.setattr(type(source), "load_split", lambda self, name: splits[name])
    changed_names = {name for name, scores in compute_scores().items() if not np.array_equal(scores, expected[name])}
    assert all(name.startswith(INVALID_PREFIX) for name in changed_names)
    assert sum("test rows" in name for name in changed_names) == len(teachers.LEAKED_FRACTIONS)


def test_sample_study_distils_each_teacher_and_omits_published_rates(tmp_path, capsys):
    flags = ["--sample", "--seeds", "1", "--teacher-hidden", "16", "--teacher-epochs", "2", "--epochs", "2"]
    assert replace(STUDY, draw_plots=lambda results: {}).main([*flags, "--out", str(tmp_path)]) == 0
    assert "as printed" not in capsys.readouterr().out
    (seed,) = json.loads((tmp_path / "gap.json").read_text())["seeds"]
    network, robust = seed[teachers.NETWORK], seed["robust"]
    assert network["student"] == robust["student"]
    assert network["proposed"] != robust["proposed"]
    assert network["proposed"]["thresholded"]["false_alarm_rate"] < 2
    low, high = (seed[f"robust, threshold for {rate}%"]["teacher"]["final"] for rate in ("0.3", "1"))
    assert low["false_alarm_rate"] < high["false_alarm_rate"] < 2
    alarm_count, row_count = np.add(high["udp_private"], high["other"])
    assert 100 * alarm_count / row_count == pytest.approx(high["false_alarm_rate"])
