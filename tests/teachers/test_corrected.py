import numpy as np
import pytest

from nkd.model import LabelledSamples, logits_to_scores
from nkd.table import take_rows
from nkd.teachers.corrected import (
    LENGTH_SCALE,
    TARGET_MARGIN,
    CorrectedTeacher,
    GaussianProcessMean,
    ScoreAugmentedScaler,
)


def test_gaussian_process_mean_interpolates_and_decays():
    single_point = GaussianProcessMean.fit(np.zeros((1, 2)), np.array([3.0]), np.zeros(1))
    assert single_point(np.array([[0, 0], [0, LENGTH_SCALE]])) == pytest.approx([3, 3 / np.e])
    rng = np.random.default_rng(0)
    points, values = rng.normal(size=(30, 4)), rng.normal(size=(30, 2))
    np.testing.assert_allclose(GaussianProcessMean.fit(points, values, np.full(30, 1e-9))(points), values, atol=1e-4)


def test_corrected_teacher_fits_labels_and_keeps_prototype_verdicts(detector, traffic):
    student = detector.student_
    rows = take_rows(student.encoder.read_columns(traffic[0]), slice(6))
    flipped_classes = (student.score_rows(rows) <= 0).astype(int)
    prototypes = student.encoder.read_columns(detector.model_.prototypes.columns)
    teacher = CorrectedTeacher(
        ScoreAugmentedScaler(student, rows, prototypes), LabelledSamples(rows, flipped_classes), prototypes
    )
    np.testing.assert_allclose(
        logits_to_scores(teacher(rows)), np.where(flipped_classes, TARGET_MARGIN, -TARGET_MARGIN), atol=0.2
    )
    assert np.mean((logits_to_scores(teacher(prototypes)) > 0) == (student.score_rows(prototypes) > 0)) > 0.97
