from dataclasses import replace

import numpy as np
import pytest

import nkd
from nkd import InputError
from nkd.losses import AdaptiveLoss, RowLoss, cross_entropy
from nkd.model import Threshold, logits_to_classes
from nkd.table import take_rows
from nkd.training import (
    PAPER,
    ROBUST,
    Balanced,
    LearntInputs,
    NetworkTeacher,
    Schedule,
    Settings,
    Transfer,
    build_model,
    build_transfer_set,
    distil,
    prepare_dataset,
    train_model,
    train_teacher,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def dataset_and_teacher(quick, traffic):
    dataset = prepare_dataset(*traffic, Settings(quick))
    return dataset, train_teacher(dataset, quick)


def test_separate_stages_reproduce_detector_weights(quick, dataset_and_teacher, detector):
    dataset, teacher = dataset_and_teacher
    model = build_model(dataset, teacher, distil(dataset, teacher, quick), Settings(quick))
    np.testing.assert_array_equal(model.student.network.parameters, detector.student_.network.parameters)


def test_labels_of_test_split_do_not_affect_weights(quick, dataset_and_teacher, detector):
    dataset, _ = dataset_and_teacher
    codes = dataset.encoded_labels.codes.copy()
    codes[dataset.split.test] = codes[dataset.split.test] == 0
    flipped = train_model(
        replace(dataset, encoded_labels=dataset.encoded_labels._replace(codes=codes)), Settings(quick)
    )
    np.testing.assert_array_equal(flipped.student.network.parameters, detector.student_.network.parameters)


def test_distil_warm_start_does_not_modify_start_student(quick, dataset_and_teacher, detector):
    start = detector.student_
    before = start.network.parameters.copy()
    student = distil(*dataset_and_teacher, quick.changed(schedule=Schedule(1, learning_rate=1e-6)), seed=7, start=start)
    assert student.encoder is start.encoder
    assert 0 < np.abs(student.network.parameters - before).max() < 1e-3
    np.testing.assert_array_equal(start.network.parameters, before)


def test_existing_student_can_teach_on_unlabelled_table(quick, traffic, detector):
    dataset = prepare_dataset(traffic[0], None, Settings(quick))
    student = distil(dataset, detector.student_.compute_logits, quick, start=detector.student_)
    assert ((student.score_rows(traffic[0]) > 0) == (detector.score_rows(traffic[0]) > 0)).mean() > 0.97
    with pytest.raises(InputError, match="no row is labelled as an attack"):
        train_teacher(dataset, quick)


def test_learnt_inputs_isolate_port_that_teacher_scores_high(rng):
    ports = np.where(rng.random(3000) < 0.3, rng.choice([79, 80, 81], 3000), rng.integers(65536, size=3000))
    dataset = prepare_dataset(
        {"port": ports, "noise": rng.random(3000), "proto": rng.choice(["a", "b"], 3000)}, None, Settings()
    )
    encoder = LearntInputs()(dataset, lambda rows: np.outer(rows["port"] == 80, [0, 5.0]), rng)
    inputs = encoder.encode({"port": [22, 79, 80, 81, 9000]})
    weights = np.linalg.lstsq(np.column_stack([inputs, np.ones(5)]), [0, 0, 1, 0, 0], rcond=None)[0]
    assert encoder.columns == ("port",)
    np.testing.assert_allclose(inputs @ weights[:-1] + weights[-1], [0, 0, 1, 0, 0], atol=1e-5)


def test_required_columns_get_inputs_beyond_budget(quick, rng):
    columns = {f"c{index}": rng.random(700) for index in range(130)}
    detector = nkd.Detector(quick, only=list(columns), false_alarm_rate=0.1).fit(columns, columns["c0"] > 0.5)
    assert detector.student_.encoder.columns == tuple(columns)


def compute_difference_logits(rows):
    return np.outer(2.0 * rows["a"] - rows["b"], [0, 1])


def test_transfer_appends_swap_noise_rows_to_real_rows(rng):
    columns, labels = {"a": np.arange(100), "b": np.arange(100)}, np.arange(100) % 2
    rows, _, real_labels = Transfer(swapped=2, least_rows=0)(columns, labels, compute_difference_logits, rng)
    assert (real_labels.tolist(), len(rows["a"])) == (labels.tolist(), 300)
    assert (rows["a"] == rows["b"])[:100].all()
    assert 0.1 < (rows["a"] != rows["b"])[100:].mean() < 0.7


def test_transfer_repeats_rows_near_threshold(rng):
    columns, labels = {"a": np.arange(200), "b": np.arange(200)}, np.arange(200) // 101  # the threshold is at 99
    transfer = Transfer(swapped=2, most_swapped=0.1, least_rows=0, boundary_repeats=1)
    rows, logits, real_labels = transfer(columns, labels, compute_difference_logits, rng)
    is_near = np.abs(rows["a"] - 99) <= 4
    assert rows["a"][:200].tolist() == list(range(200))
    assert is_near[200:400].mean() > 0.9
    assert 0.4 < is_near[400:].mean() < 0.6  # half of the augmented rows start from a repeated row
    np.testing.assert_array_equal(real_labels, labels[rows["a"][:400]])
    np.testing.assert_array_equal(logits, compute_difference_logits(rows))


def test_augmented_rows_get_teacher_predicted_class(dataset_and_teacher, rng):
    dataset, teacher = dataset_and_teacher
    real_count = len(dataset.split.fit)
    transfer_set = build_transfer_set(dataset, teacher, dataset.min_max_encoder, Transfer(swapped=1, least_rows=0), rng)
    assert transfer_set.labels[:real_count].tolist() == dataset.training.labels.tolist()
    assert (
        transfer_set.labels[real_count:].tolist()
        == logits_to_classes(transfer_set.teacher_logits[real_count:]).tolist()
    )


def test_documented_custom_loss_trains_detector(quick, traffic):
    def compute_logit_matching_loss(student, teacher, labels):
        difference, hard = student - teacher, cross_entropy(student, labels)
        return RowLoss(value=hard.value + 0.05 * (difference**2).sum(axis=1), grad=hard.grad + 0.1 * difference).mean()

    assert nkd.Detector(quick, loss=compute_logit_matching_loss).fit(*traffic).held_out_["student"]["auc"] > 95


@pytest.mark.parametrize(("recipe", "is_balanced_by_default"), [("robust", False), ("paper", True)])
def test_loss_gets_class_weights_only_if_balanced(quick, traffic, recipe, is_balanced_by_default):
    def fit_model(loss):
        base_recipe = quick if recipe == "robust" else PAPER.changed(teacher=NetworkTeacher((8,)).with_max_epochs(2))
        return nkd.Detector(base_recipe, loss=loss, epochs=1, multiclass=True).fit(*traffic).model_

    unweighted, wrapped, balanced = (
        fit_model(AdaptiveLoss()),
        fit_model(lambda *batch: AdaptiveLoss()(*batch)),
        fit_model(Balanced()),
    )
    np.testing.assert_array_equal(unweighted.student.network.parameters, wrapped.student.network.parameters)
    assert unweighted.recipe.loss.fields["class_weights"] is None
    assert len(set(balanced.recipe.loss.fields["class_weights"])) > 5
    assert fit_model(None).recipe.loss == (balanced if is_balanced_by_default else unweighted).recipe.loss


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"loss": AdaptiveLoss}, r"as AdaptiveLoss\(\)"), ({"loss": cross_entropy}, "two sets of logits")],
)
def test_invalid_loss_is_rejected_before_training(quick, traffic, arguments, message):
    with pytest.raises(InputError, match=message):
        nkd.Detector(quick, **arguments).fit(*traffic)


def test_balanced_rejects_non_adaptive_loss():
    with pytest.raises(InputError, match="takes an AdaptiveLoss"):
        Balanced(cross_entropy)


def test_recipe_changed_combines_schedule_and_epochs():
    assert ROBUST.changed(schedule=Schedule(3, 64)).schedule == Schedule(3, 64)
    assert ROBUST.changed(schedule=Schedule(3, 64), epochs=9).schedule == Schedule(9, 64)


def test_held_out_metrics_include_duplicate_rows(quick, traffic):
    """Most attacks here are duplicates of the most frequent normal row, so they are undetectable."""
    features, labels = traffic
    duplicate_index = np.flatnonzero(labels == "normal")[0]
    rows = np.append(np.arange(2000), np.full(6000, duplicate_index))
    labels = np.concatenate([labels, np.resize(["normal", "normal", "hidden"], 6000)])
    detector = nkd.Detector(quick).fit(features.iloc[rows], labels)
    recall = 100 * (detector.score_rows(features.iloc[rows])[labels != "normal"] > 0).mean()
    low, high = detector.held_out_["student"]["intervals"]["recall"]
    assert low < recall < high < 40
    assert detector.held_out_["student_on_new_rows"]["recall"] > 70


def test_held_out_results_explain_unmeasured_metrics(quick, rng):
    is_attack = np.arange(400) < 100
    identical = nkd.Detector(quick).fit({"size": np.where(is_attack, 0, 1 + rng.random(400))}, is_attack).held_out_
    assert identical["not_measured"] == [
        "Detection was not measured on new rows: every held-out attack is a copy of one that trained."
    ]
    recipe_without_test_split = replace(quick, holdout=replace(quick.holdout, test=0))
    untested = (
        nkd.Detector(recipe_without_test_split, false_alarm_rate=0.1)
        .fit({"size": is_attack + rng.random(400)}, is_attack)
        .held_out_
    )
    assert untested["student"]["recall"] is None
    assert "no attack was held out" in untested["not_measured"][0]


def test_few_normal_rows_set_threshold_by_cross_fitting(quick):
    table = nkd.data.generate(12_000, seed=3)
    is_attack = (table.pop("label") != "normal").to_numpy()
    rows = np.append(np.flatnonzero(~is_attack)[:100], np.flatnonzero(is_attack)[:1000])
    model = nkd.Detector(quick).fit(table.iloc[rows], is_attack[rows]).model_
    assert model.threshold._replace(probability_offset=None) == Threshold(0.01, 90, "cross-fitted")
    new_normal_rows = take_rows(nkd.table.to_columns(table), np.flatnonzero(~is_attack)[100:])
    assert (model.student.score_rows(new_normal_rows) > 0).mean() < 0.04


def test_transfer_repeats_rare_attack_type_far_from_threshold(rng):
    columns, labels = {"a": np.arange(200), "b": np.arange(200)}, np.repeat([0, 1, 2], [100, 99, 1])
    *_, real_labels = Transfer(swapped=0, least_rows=0, boundary_repeats=5)(
        columns, labels, compute_difference_logits, rng
    )
    assert 40 < np.count_nonzero(real_labels == 2) < 100  # a third of BALANCED_FRACTION of 1,000 repeats
