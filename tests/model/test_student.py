import numpy as np
from hypothesis import given
from strategies import assert_close, create_random_case, student_cases, table_to_records

from nkd.model import logits_to_classes, logits_to_scores
from nkd.table import take_rows


@given(student_cases())
def test_student_matches_network_scores_for_tables_and_records(case):
    student, table = case
    expected = student.network.logits(student.encoder.encode(table))
    scores = student.score_rows(table)
    assert_close(scores, logits_to_scores(expected))
    assert_close(np.array([student.score_record(record) for record in table_to_records(table)[:25]]), scores[:25])
    logits = student.compute_logits(table)
    assert (logits_to_classes(logits) == logits.argmax(axis=1)).all()
    assert ((logits_to_classes(logits) > 0) == (scores > 0)).all()


def test_score_rows_handles_multi_block_and_empty_tables():
    student, table = create_random_case(0, 3, 2, [4], 2)
    indices = np.arange(5000) % 200
    assert_close(student.score_rows(take_rows(table, indices)), student.score_rows(table)[indices])
    assert student.score_rows(take_rows(table, indices[:0])).shape == (0,)


def test_shift_threshold_subtracts_constant_from_scores():
    student, table = create_random_case(1, 3, 1, [4], 4)
    assert_close(student.shift_threshold(1.5).score_rows(table), student.score_rows(table) - 1.5)
