import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from nkd._utils.errors import InputError
from nkd.data import generate
from nkd.data.schema import FAMILIES
from reproduce.harness.evaluation import Evaluator
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.task import Task
from reproduce.table1 import STUDY

RECIPE = PaperSettings().to_recipe()


def write_flows(path, row_count=600, seed=0, separator=","):
    """Write a labelled CSV file whose columns and labels differ from NSL-KDD's, and return `path`."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(["benign", "scan", "$flood^"], row_count, p=[0.6, 0.2, 0.2])
    packets = rng.normal(10, 1, row_count) + 3 * (labels == "$flood^") - 3 * (labels == "scan")
    table = pd.DataFrame({"packets": packets, "proto": rng.choice(["tcp", "udp"], row_count), "label": labels})
    table.to_csv(path, index=False, sep=separator)
    return path


def test_table1_runs_on_user_files_without_published_rates(tmp_path, capsys):
    data, test = write_flows(tmp_path / "a.csv"), write_flows(tmp_path / "b.csv", seed=1, separator=";")
    flags = f"--data {data} --test {test} --multiclass --teacher-hidden 16 --epochs 10 --seeds 2 --students 2"
    assert STUDY.main([*flags.split(), "--out", str(tmp_path)]) == 0
    stdout = capsys.readouterr().out
    assert "b.csv" in stdout
    assert "macro F1" in stdout
    assert "paper" not in stdout
    table = pd.read_csv(tmp_path / "table1.csv")
    assert list(table) == "method seed parameters accuracy precision recall f1 false_alarm_rate auc".split()
    assert list(table.method.unique()) == "teacher student kd kd+dw kd+focal proposed".split()
    assert list(table.seed[table.method == "kd"]) == [0, 1000, 1, 1001]
    assert table.f1.min() > 60
    assert set(json.loads((tmp_path / "table1.json").read_text())["checksums"]) == {"a.csv", "b.csv"}


def test_prepare_keeps_training_and_test_rows_disjoint(tmp_path):
    dataset, _, evaluator = Task.from_options(data=write_flows(tmp_path / "a.csv")).prepare_data(RECIPE, seed=0)
    training_values, test_values = (
        dataset.take_subset(np.arange(len(dataset.labels))).columns["packets"],
        evaluator.features["packets"],
    )
    assert (len(training_values), len(test_values)) == (480, 120)
    assert not set(training_values) & set(test_values)


def test_prepare_groups_kdd_attacks_by_family(tmp_path):
    generate(3000, 1).to_csv(tmp_path / "kdd.csv", index=False)
    for task in (Task(multiclass=True), Task.from_options(data=tmp_path / "kdd.csv", multiclass=True)):
        assert set(task.prepare_data(RECIPE, seed=0).dataset.classes) == set(FAMILIES)
        assert not task.get_metadata()["is_the_papers"]


def test_subsample_respects_attack_fraction_and_row_limit():
    labels = replace(Task(), attack_fraction=0.01, max_training_rows=2000).prepare_data(RECIPE, seed=0).dataset.labels
    assert (len(labels), labels.sum()) == (2000, 20)


def test_task_repr_depends_on_file_content_not_path(tmp_path):
    first = repr(Task.from_options(data=write_flows(tmp_path / "a.csv")))
    assert first == repr(Task.from_options(data=write_flows(tmp_path / "b.csv")))
    assert first != repr(Task.from_options(data=write_flows(tmp_path / "a.csv", seed=1)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"test": "a.csv"}, "pass `data` too"),
        ({"label": "kind"}, "pass `data` too"),
        ({"data": "a.csv", "sample": True}, "pass only one"),
        ({"data": "a.csv", "test": "a.csv"}, "is a copy"),
        ({"data": "absent.csv"}, "is not a file"),
        ({"data": "a.csv", "lable": "kind"}, "unknown argument"),
    ],
)
def test_from_options_rejects_invalid_arguments(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_flows("a.csv")
    with pytest.raises(InputError, match=message):
        Task.from_options(**arguments)


def test_evaluator_f1_matches_sklearn():
    rng = np.random.default_rng(0)
    classes = ["normal", "scan", "flood"]
    groups = rng.choice([*classes, "never trained on"], 500)
    logits = rng.standard_normal((500, 3)) + 2 * (groups[:, None] == classes)
    predictions, is_attack = np.array(classes)[logits.argmax(axis=1)], groups != "normal"
    evaluator = Evaluator(None, groups, np.zeros(500, bool), groups, classes)
    assert evaluator.compute_rates(logits)["f1"] == pytest.approx(100 * f1_score(groups, predictions, average="macro"))

    weights = np.where(is_attack, 1 / is_attack.sum(), 99 / (~is_attack).sum())
    rare_evaluator = replace(evaluator, attack_fraction=0.01)
    assert rare_evaluator.compute_rates(logits)["f1"] == pytest.approx(
        100 * f1_score(groups, predictions, average="macro", sample_weight=weights)
    )
    assert replace(rare_evaluator, classes=None).compute_rates(logits)["f1"] == pytest.approx(
        100 * f1_score(is_attack, predictions != "normal", sample_weight=weights)
    )
