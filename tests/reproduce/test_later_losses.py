import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nkd.losses import check_loss, cross_entropy, soft_target_loss
from nkd.nn import softmax
from reproduce.conditions.later_losses import DecoupledKD, StandardisedKD


def create_batch(row_count, class_count, scale=3):
    rng = np.random.default_rng(0)
    return *(scale * rng.standard_normal((2, row_count, class_count))), rng.integers(class_count, size=row_count)


@pytest.mark.parametrize("loss", [DecoupledKD(), StandardisedKD()])
@given(classes=st.integers(2, 6), seed=st.integers(0, 100), progress=st.floats(0, 1))
def test_gradient_matches_finite_differences(loss, classes, seed, progress):
    assert check_loss(loss, classes, rows=4, seed=seed, progress=progress)


@pytest.mark.parametrize("loss", [DecoupledKD(), StandardisedKD()])
@pytest.mark.parametrize("scale", [0, 1e4])
def test_gradient_is_finite_for_constant_and_large_logits(loss, scale):
    student, teacher, labels = create_batch(8, 3, scale)
    progress_argument = {"progress": 0.5} if isinstance(loss, DecoupledKD) else {}
    assert np.isfinite(
        loss(student.astype(np.float32), teacher.astype(np.float32), labels, **progress_argument).grad
    ).all()


def test_decoupled_kd_equals_plain_kd_with_coupled_weight():
    student, teacher, labels = create_batch(1, 5)
    coupled = DecoupledKD(others_weight=1 - softmax(teacher, 4)[0, labels[0]])(student, teacher, labels, 0.5)
    hard = cross_entropy(student, labels)
    assert coupled.grad == pytest.approx(hard.grad + soft_target_loss(student, teacher).grad)
    assert DecoupledKD()(student, teacher, labels, progress=0).grad == pytest.approx(hard.grad)


def test_standardised_kd_is_invariant_to_teacher_scale():
    student, teacher, labels = create_batch(8, 4)
    loss = StandardisedKD()
    assert loss(student, 10 * teacher + 3, labels).grad == pytest.approx(loss(student, teacher, labels).grad)


def test_standardised_kd_ignores_teacher_with_two_classes():
    loss = StandardisedKD()
    student, teacher, labels = create_batch(8, 2)
    assert loss(student, teacher, labels).grad == pytest.approx(0.1 * cross_entropy(student, labels).mean().grad)
