import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import nkd
from nkd._utils.errors import InputError
from nkd.data import generate
from nkd.losses import AdaptiveLoss, HintLoss, LossResult, cross_entropy
from nkd.nn import SGD, Tanh
from nkd.training import Balanced
from reproduce import compare
from reproduce.gradients import STUDY
from reproduce.gradients.plane import GRID, GRID_SIZE, compute_gradient_plane, compute_log_odds
from reproduce.harness.custom_loss import load_loss


@pytest.fixture(scope="module")
def compare_options(tmp_path_factory):
    directory = tmp_path_factory.mktemp("compare")
    generate(500, 1).to_csv(directory / "flows.csv", index=False)
    return {"data": directory / "flows.csv", "teacher": (8,), "epochs": 1, "seeds": 2, "out": directory}


class StepLimitedLoss:
    """Cross-entropy whose gradient becomes zero after about one student's steps, unless the loss is copied."""

    call_count = 0

    def __call__(self, student, teacher, labels):
        self.call_count += 1
        result = cross_entropy(student, labels).mean()
        result.grad *= self.call_count < 60
        return result


def test_compare_pairs_custom_losses_and_reuses_teachers(compare_options):
    comparison = compare(
        {"step-limited": StepLimitedLoss(), "again": Balanced(AdaptiveLoss())}, students=2, **compare_options
    )
    auc_by_method = {method: rows.set_index("seed").auc for method, rows in comparison.table.groupby("method")}
    assert list(auc_by_method["again"].index) == [0, 1000, 1, 1001]
    assert auc_by_method["again"].equals(auc_by_method["proposed"])
    assert list(auc_by_method["step-limited"]) == pytest.approx(list(auc_by_method["student"]), abs=0.05)
    assert "step-limited" in comparison.text()

    teacher_mtimes = {path: path.stat().st_mtime_ns for path in compare_options["out"].glob("cache/teacher-*")}
    longer_comparison = compare({}, **compare_options | {"epochs": 2})
    assert len(teacher_mtimes) == 2
    assert teacher_mtimes == {path: path.stat().st_mtime_ns for path in compare_options["out"].glob("cache/teacher-*")}
    assert longer_comparison.table.auc[0] != auc_by_method["student"][0]


def test_compare_applies_temperature_to_every_method_and_shows_class_weights(compare_options):
    def plain_distillation(student, teacher, labels, temperature=4.0):
        return AdaptiveLoss(temperature, gamma=0, weight=0.5)(student, teacher, labels)

    losses = {
        "again": Balanced(),
        "unweighted": AdaptiveLoss(),
        "function": plain_distillation,
        "no hint": HintLoss(weight=0),
        "hint": HintLoss(),
    }
    comparison = compare(losses, temperature=2, **compare_options | {"seeds": 1})
    assert {row[0]: tuple(row[-2:]) for row in comparison.summary.rows} == {
        **dict.fromkeys(["student", "kd", "kd+dw", "unweighted", "no hint", "hint"], ("2", "none")),
        **dict.fromkeys(["kd+focal", "proposed", "again"], ("2", "balanced")),
        "function": ("2", "unknown"),
    }
    auc = comparison.table.set_index("method").auc
    assert auc["again"] == auc["proposed"]
    assert auc["function"] == auc["no hint"] == auc["kd"] != auc["hint"]


@pytest.mark.parametrize(
    "option", [{"hidden": [4]}, {"learning_rate": 0.01}, {"optimizer": SGD}, {"activation": Tanh()}], ids=str
)
def test_compare_applies_student_option_to_every_method(compare_options, option):
    options = compare_options | {"seeds": 1}
    default_auc = compare({}, **options).table.set_index("method").auc
    auc = compare({"again": Balanced()}, **options, **option).table.set_index("method").auc
    assert auc["again"] == auc["proposed"]
    assert (auc[default_auc.index] != default_auc).all()


def test_compare_rejects_closure_state_in_hidden_gradient(compare_options):
    calls = []

    def hidden_loss(student, teacher, labels, student_hidden):
        calls.append(None)
        return LossResult(0.0, 0 * student, hidden_grads={0: student_hidden[0] / len(calls)})

    with pytest.raises(InputError, match="from one student to the next"):
        compare({"hidden": hidden_loss}, **compare_options)


def test_compare_requires_test_file_for_fitted_teacher(compare_options, tmp_path):
    flows = nkd.read(compare_options["data"])
    column_selector = make_column_transformer(("passthrough", ["src_bytes", "count"]))
    tree = make_pipeline(column_selector, DecisionTreeClassifier(random_state=0)).fit(
        flows.drop(columns="label"), flows.label
    )
    with pytest.raises(InputError, match="may have been trained on"):
        compare({}, **compare_options | {"teacher": tree})
    generate(500, 2).to_csv(tmp_path / "test.csv", index=False)
    options = compare_options | {"test": tmp_path / "test.csv", "seeds": 1, "out": tmp_path}
    network_results, tree_results = (compare({}, **options | {"teacher": teacher}).table for teacher in ((8,), tree))
    assert set(network_results.method[network_results.auc == tree_results.auc]) == {"student"}


def test_compare_rejects_loss_with_closure_state(compare_options):
    calls = []

    def fading_loss(student, teacher, labels):
        calls.append(None)
        return AdaptiveLoss(weight=1 / len(calls))(student, teacher, labels)

    with pytest.raises(InputError, match="from one student to the next"):
        compare({"fading": fading_loss}, **compare_options)


def test_compare_rejects_unreduced_loss_before_training(compare_options, tmp_path):
    with pytest.raises(InputError, match=r"\.mean\(\)"):
        compare(
            {"unreduced": lambda student, teacher, labels: cross_entropy(student, labels)},
            **compare_options | {"out": tmp_path},
        )
    assert not list(tmp_path.iterdir())


def test_gradient_study_records_custom_loss_without_caching(compare_options, tmp_path, capsys):
    def run_custom_loss(expression, study=STUDY):
        (tmp_path / "custom.py").write_text(
            f"from nkd.losses import *\ndef loss(s, t, y, progress):\n return {expression}"
        )
        flags = (
            f"--data {compare_options['data']} --multiclass --teacher-hidden 8 --epochs 1 --seeds 1 --out {tmp_path}"
        )
        assert study.main([*flags.split(), "--loss", f"{tmp_path}/custom.py:loss"]) == 0
        return json.loads((tmp_path / "gradients.json").read_text())["seeds"][0]["runs"]["your loss"]

    assert run_custom_loss("cross_entropy(s, y).mean()")["pushed_rows"] == [0]
    assert "Your loss through training" in capsys.readouterr().out
    assert (tmp_path / "gradients-own.png").exists()
    study_without_plots = replace(STUDY, draw_plots=lambda results: {})
    assert run_custom_loss("AdaptiveLoss(weight=progress)(s, t, y)", study_without_plots)[
        "mean_alpha"
    ] == pytest.approx([0.5], abs=0.05)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("loss", "names no file"),
        ("absent.py:loss", "no file absent.py"),
        ("nkd.losses:absent", 'defines no "absent"'),
        ("nkd.losses:AdaptiveLoss", "is not a loss"),
    ],
)
def test_load_loss_rejects_invalid_name(name, message):
    with pytest.raises(InputError, match=message):
        load_loss(name)


@pytest.mark.parametrize("classes", [2, 5])
def test_gradient_plane_axes_are_log_odds(classes):
    plane = compute_gradient_plane(lambda student, teacher, labels: cross_entropy(student, labels).mean(), classes)
    assert plane.reshape(GRID_SIZE, GRID_SIZE)[:, 0] == pytest.approx(1 / (1 + np.exp(GRID)), abs=1e-12)
    assert compute_log_odds(np.array([[0, 500.0, 0]]), np.array([1])) == pytest.approx([500 - np.log(2)])
