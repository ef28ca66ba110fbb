import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module

import pandas as pd
import pytest
from host_logs import generate_log
from strategies import require_tools

import nkd
from nkd.losses import AdaptiveLoss
from nkd.table import to_columns
from nkd.training import NetworkTeacher, Schedule
from reproduce.harness import cache, workers
from reproduce.harness.paired import PairedExperiment
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.task import Task
from reproduce.hosts.constants import GRID, Constants
from reproduce.table1 import STUDY
from reproduce.unlabelled.splits import UnlabelledSplit
from reproduce.unlabelled.updates import can_score
from reproduce.updating.tables import compute_forgetting

SMALL_RUN_FLAGS = ["--sample", "--teacher-hidden", "16", "--teacher-epochs", "2", "--epochs", "2"]
SETTINGS = PaperSettings(schedule=Schedule(1), teacher=NetworkTeacher((8,), Schedule(1, patience=1)))


@pytest.fixture(autouse=True)
def run_jobs_in_process(monkeypatch):
    """Run jobs in a thread, but still pickle them. The end-to-end tests and those of `compare` start real workers."""

    class InProcessPool(ThreadPoolExecutor):
        def __init__(self, worker_count, context, initializer, initargs):
            super().__init__(1)
            monkeypatch.setattr(workers, "_progress_by_job", *initargs)

        def submit(self, *call):
            return super().submit(*pickle.loads(pickle.dumps(call)))

    monkeypatch.setattr(workers, "ProcessPoolExecutor", InProcessPool)


def test_table1_reuses_cache_only_for_equal_settings(tmp_path, capsys):
    def run_table1(*flags):
        study = replace(STUDY, draw_plots=lambda results: {})
        assert study.main([*SMALL_RUN_FLAGS, "--students", "1", "--out", str(tmp_path), *flags]) == 0
        cache_mtimes = {path.name: path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()}
        return pd.read_csv(tmp_path / "table1.csv").set_index(["method", "seed"]), cache_mtimes

    first, cache_mtimes = run_table1("--seeds", "1")
    stdout = capsys.readouterr().out
    assert list(first) == "parameters accuracy precision recall f1 false_alarm_rate auc".split()
    assert [method for method, _ in first.index] == "teacher student kd kd+dw kd+focal proposed".split()
    assert "generated" in stdout
    assert "83.91" not in stdout

    extended, extended_mtimes = run_table1("--seeds", "2")
    assert cache_mtimes.items() < extended_mtimes.items()
    assert extended.loc[first.index].equals(first)
    changed, changed_mtimes = run_table1("--seeds", "1", "--temperature", "1")
    assert [name.split("-")[0] for name, _ in changed_mtimes.items() - extended_mtimes.items()] == ["table1"]
    assert (changed == first).all(axis=1).tolist() == [True, True, False, False, False, False]


def test_students_of_one_seed_share_initial_weights_and_batches(tmp_path):
    def get_first_step_logits(seed, loss):
        steps = []
        PairedExperiment(Task(), SETTINGS, seed, tmp_path).train_student(
            loss, on_step=lambda step: steps.append(step.forward.logits.tolist())
        )
        return steps[0]

    assert (
        get_first_step_logits(0, AdaptiveLoss())
        == get_first_step_logits(0, AdaptiveLoss(weight=0))
        != get_first_step_logits(1, AdaptiveLoss())
    )


def test_sample_run_rejects_figures_directory(tmp_path, capsys):
    assert STUDY.main(["--sample", "--out", str(tmp_path / "figures")]) == 1
    assert "reserved for results on real data" in capsys.readouterr().err


def run_sample_study(name, directory, *flags):
    study = replace(import_module(f"reproduce.{name}").STUDY, draw_plots=lambda results: {})
    assert study.main(["--sample", "--seeds", "1", "--out", str(directory), *flags]) == 0
    results = json.loads((directory / f"{name}.json").read_text())
    assert results["generated"]
    return results


def test_sensitivity_study_varies_temperature(tmp_path):
    (seed,) = run_sample_study("sensitivity", tmp_path, *SMALL_RUN_FLAGS)["seeds"]
    assert seed["temperature 1"] != seed["temperature 8"]


def test_gradient_study_records_median_alpha(tmp_path):
    (seed,) = run_sample_study("gradients", tmp_path, *SMALL_RUN_FLAGS)["seeds"]
    assert seed["runs"]["proposed"]["alpha"][-1][2] == pytest.approx(0.632, abs=0.002)
    assert seed["runs"]["step α"]["alpha"][-1][0] == seed["runs"]["step α"]["alpha"][-1][-1]
    assert seed["runs"]["corrected"]["hard_share"] == pytest.approx([50, 50], abs=0.01)


def test_detection_study_varies_threshold_and_ablations(tmp_path):
    results = run_sample_study("detection", tmp_path)
    low, default, high = (results["seeds"][0]["robust"]["test"]["at"][rate] for rate in ("0.001", "0.01", "0.03"))
    assert low["recall"] < default["recall"] < high["recall"]
    assert low["false_alarm_rate"] < default["false_alarm_rate"] < high["false_alarm_rate"] < 6
    first_fold = results["ablation"][0]["folds"][0]
    assert len({tuple(variant.values()) for variant in first_fold.values()}) == len(first_fold)
    assert list(first_fold)[8] == "robust's teacher"


def test_conditions_study_varies_class_and_row_counts(tmp_path):
    conditions = run_sample_study("conditions", tmp_path, *SMALL_RUN_FLAGS)["conditions"]
    seeds = [condition["seeds"][0] for condition in conditions]
    assert [seed["classes"] > 2 for seed in seeds] == [False] * 4 + [True] * 4
    assert [seed["rows"] == 2000 for seed in seeds] == [False, True] * 4
    assert len({runs[0]["auc"] for runs in seeds[4]["runs"].values()}) == len(seeds[4]["runs"]) == 13


def test_families_study_classifies_attacks_with_and_without_class_weights(tmp_path):
    (seed,) = run_sample_study("families", tmp_path)["seeds"]
    assert min(seed["robust"]["normal"], seed["robust"]["DoS"]) > 60
    assert seed["paper"] != seed["paper, no class weights"]
    assert seed["robust"] != seed["robust, no class weights"]


def test_datasets_study_ranks_student_above_single_column(tmp_path):
    (seed,) = run_sample_study("datasets", tmp_path)["files"]["generated"]
    assert seed["student"]["auc"] > seed["best single column"]["auc"] > seed['always "attack"']["auc"]


def test_honesty_study_reports_held_out_and_test_rates(tmp_path):
    (seed,) = run_sample_study("honesty", tmp_path)["files"]["generated"]
    assert len(seed["cuts"]) == 4
    false_alarms = {name: split["fresh"]["false_alarm_rate"] for name, split in seed["cuts"].items()}
    assert false_alarms.pop("few normals") < 5  # this threshold is estimated from only 90 rows
    assert max(false_alarms.values()) < 3
    assert seed["cuts"]["few normals"]["promised"]["normal"] == 10


def test_unlabelled_study_detects_attacks_without_labels(tmp_path):
    results = run_sample_study("unlabelled", tmp_path)
    (seed,), (ranking,) = results["files"]["generated"], results["ranking"]["generated"]
    assert seed["clean"]["student"]["auc"] > 80
    assert len({metrics["auc"] for metrics in seed["fractions"].values()}) == 3
    by_rate = ranking["0.0%"]["student"]
    assert by_rate["0.1%"]["false_alarm_rate"] < by_rate["1.0%"]["false_alarm_rate"] <= 1
    assert seed["hidden"]["IsolationForest"] != seed["clean"]["IsolationForest"]


def test_updating_study_improves_f1_on_new_attacks(tmp_path):
    results = run_sample_study("updating", tmp_path)
    methods = results["shifted"][0]["picked"]["200"]
    assert methods["nkd update"]["new"]["f1"] > methods["frozen"]["new"]["f1"] + 5
    steps = results["in a row"][0]["picked"]
    assert steps["nkd update"][-1]["f1"] > steps["frozen"][-1]["f1"] + 5


def test_forgetting_averages_drop_from_best_recall():
    recalls = [[100], [90, 50], [95, 80, 70], [60, 70, 70, 10]]
    assert compute_forgetting([{"recall by step": step_recalls} for step_recalls in recalls]) == pytest.approx(
        [10, 5 / 2, 50 / 3]
    )


def test_alarms_study_flags_rescaled_traffic_and_beats_random_attributions(tmp_path):
    seeds = run_sample_study("alarms", tmp_path)["files"]["generated"]
    assert [seed["unfamiliar"]["its other half"]["file"] for seed in seeds] == [False] * 4
    assert all(seed["unfamiliar"]["generated, scaled to 0-1"]["file"] for seed in seeds)
    reasons = seeds[0]["reasons"]
    assert reasons["nkd"]["cleared"] > reasons["at random"]["cleared"] + 20


@require_tools("cc")
def test_packets_study_finds_flows_unchanged_by_one_packet_flood(tmp_path):
    pytest.importorskip("nfstream")
    results = run_sample_study("packets", tmp_path)
    (seed,), (floods,) = results["captures"]["generated"]["seeds"], results["floods"]
    unchanged_percent = {table: metrics["same_flows"] for table, metrics in seed["tables"].items()}
    assert unchanged_percent["64 flows, in a flood"] == 100
    assert set(unchanged_percent.values()) == {100}
    assert floods["SYN, sent again after 1 and 3 s"]["20"] < floods["one SYN"]["20"] == 100
    assert seed["detection"]["the tracker's"]["auc"] > 95


def test_hosts_study_finds_attacks_that_only_host_features_reveal(tmp_path):
    pytest.importorskip("nfstream")
    results = run_sample_study("hosts", tmp_path)
    for (run,) in results["networks"].values():
        scores = run["detectors"]
        assert len(scores["nkd"]["found"]) == len(run["delays"]) == 5
        assert scores["nkd"]["false_host_hours"] < scores["nkd without host features, every alarm"]["false_host_hours"]
        assert run["grid"][GRID.index(Constants())] == [5, scores["nkd"]["false_host_hours"]]
        assert scores["Zeek's scan thresholds"]["found"] == []


def test_cache_key_changes_with_any_source_file(tmp_path, monkeypatch, root):
    for directory in ("nkd", "reproduce"):
        shutil.copytree(root / directory, tmp_path / directory)
    monkeypatch.setattr(cache, "ROOT", tmp_path)
    monkeypatch.setattr(cache, "hash_source", cache.hash_source.__wrapped__)
    keys = [cache.get_entry_path(tmp_path, "seed", "table1")]
    for name in (
        "nkd/readers/header.py",
        "nkd/table/values.py",
        "reproduce/harness/data.py",
        "reproduce/table1/measure.py",
    ):
        with (tmp_path / name).open("a") as source:
            source.write("CHANGED = 1\n")
        keys.append(cache.get_entry_path(tmp_path, "seed", "table1"))
    assert len(set(keys)) == len(keys)


def test_study_error_names_flag(tmp_path, capsys):
    assert STUDY.main(["--sample", "--out", str(tmp_path), "--teacher-epochs", "0"]) == 1
    assert "--teacher-epochs must be" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["table1", "gap", "sensitivity", "gradients", "conditions", "detection"])
def test_recorded_results_are_plotted_without_data(tmp_path, capsys, monkeypatch, root, name):
    monkeypatch.setenv("NKD_DATA", str(tmp_path / "absent"))
    assert import_module(f"reproduce.{name}").STUDY.main(["--recorded", "--out", str(tmp_path)]) == 0
    assert "recorded" in capsys.readouterr().out
    assert {path.name for path in tmp_path.glob("*.png")} == {path.name for path in root.glob(f"figures/{name}-*.png")}


@pytest.mark.parametrize("name", ["table1", "gap"])
def test_recorded_csv_matches_committed_file(tmp_path, root, name):
    study = replace(import_module(f"reproduce.{name}").STUDY, draw_plots=lambda results: {})
    assert study.main(["--recorded", "--out", str(tmp_path)]) == 0
    assert (tmp_path / f"{name}.csv").read_text() == (root / f"figures/{name}.csv").read_text()


@pytest.mark.parametrize("flag", [["--seeds", "5"], ["--temperature=4"], ["--multiclass"], ["--data-dir", "."]])
def test_recorded_rejects_measurement_flag(tmp_path, capsys, flag):
    with pytest.raises(SystemExit, match="2"):
        STUDY.main(["--recorded", "--out", str(tmp_path), *flag])
    assert f"would ignore {flag[0]}" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_unlabelled_study_updates_model_with_host_features_on_another_network(quick):
    columns = to_columns(generate_log())
    model = nkd.Detector(quick).fit(columns).model_
    assert model.student.encoder.host_columns
    assert can_score(model, UnlabelledSplit(columns, *[None] * 5))
