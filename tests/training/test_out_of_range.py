import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import require_tools

import nkd
from nkd.export import FORMATS, export, quantise, run_export
from nkd.model import ActivationStatistics, Encoder, Student, logits_to_scores
from nkd.nn import Network
from nkd.table import Text, take_rows, to_columns
from nkd.training.out_of_range import MAX_TRAINING_INPUTS, OutOfRangeDetector
from nkd.training.out_of_range_units import (
    OUT_OF_RANGE_SCORE,
    attach_range_detector,
    detach_range_detector,
    read_range_detector,
)

VIOLATIONS = [
    ("size", 1e6),
    ("size", -1e6),
    ("size", np.inf),
    ("size", None),
    ("ttl", 1e5),
    ("errors", 1),
    ("proto", "gre"),
    ("proto", None),
    ("service", "irc"),
    ("local", "F"),
]


@pytest.fixture(scope="module")
def normal():
    rng = np.random.default_rng(0)
    return {
        "size": rng.uniform(100, 1000, 1500),
        "ttl": np.where(rng.random(1500) < 0.2, np.nan, rng.integers(60, 65, 1500)),
        "errors": np.zeros(1500),
        "proto": rng.choice(["tcp", "udp"], 1500),
        "service": rng.choice(np.array(["dns", "http", None]), 1500),
        "local": np.full(1500, "T"),
    }


@pytest.fixture(scope="module")
def unlabelled_detector(quick, normal):
    return nkd.Detector(quick, use=["local"]).fit(normal)


@pytest.fixture(scope="module")
def rows_with_violations(normal):
    """50 normal rows, followed by a copy of them for each of VIOLATIONS."""
    table = {name: column[:50].tolist() * (1 + len(VIOLATIONS)) for name, column in normal.items()}
    for index, (name, value) in enumerate(VIOLATIONS, 1):
        table[name][50 * index : 50 * (index + 1)] = [value] * 50
    return table


@require_tools("gcc")
@pytest.mark.parametrize("format", [None, *FORMATS])
def test_each_violation_raises_alarm_in_student_and_exports(unlabelled_detector, rows_with_violations, format):
    if format == "onnx":
        pytest.importorskip("onnxruntime")
    scores = unlabelled_detector.score_rows(rows_with_violations)
    if format:
        scores = run_export(
            export(unlabelled_detector.model_, format), unlabelled_detector.student_, rows_with_violations, ["gcc"]
        ).scores
    assert (scores[:50] > 0).sum() < 5
    assert (scores[50:] > 0).all()


def test_record_with_allowed_missing_values_scores_as_in_table(unlabelled_detector):
    record = {"size": 500, "ttl": None, "errors": 0, "proto": "tcp", "service": None, "local": "T"}
    assert unlabelled_detector.score_record(record) == pytest.approx(
        unlabelled_detector.score_rows([record])[0], abs=1e-3
    )
    assert unlabelled_detector.score_record(record) == unlabelled_detector.score_record(record | {"service": ""}) < 0


def test_c_export_initialises_category_to_missing_value_code(unlabelled_detector):
    (service,) = (
        category_map
        for category_map in unlabelled_detector.student_.encoder.category_maps
        if category_map.name == "service"
    )
    assert f"record.service = {service.encode_value('')};".encode() in export(unlabelled_detector.model_, "c").content
    assert service.encode_value("") > 0


@given(
    numeric_count=st.integers(0, MAX_TRAINING_INPUTS - 4),
    centre=st.sampled_from([0, -5, 1e-3, 1e9]),
    width=st.sampled_from([0, 1e-6, 1, 1e12]),
    hidden=st.sampled_from([(3,), (29, 15), (4, 4, 4)]),
    seed=st.integers(0, 99),
)
def test_detector_keeps_in_range_scores_and_raises_out_of_range_scores(numeric_count, centre, width, hidden, seed):
    rng = np.random.default_rng(seed)
    values = centre + width * np.vstack(
        [np.zeros(numeric_count), np.ones(numeric_count), rng.random((38, numeric_count))]
    )
    columns = to_columns({f"x{index}": column for index, column in enumerate(values.T)} | {"text": ["a", "b"] * 20})
    encoder = Encoder.min_max(columns)
    network = Network.random((encoder.input_count, *hidden, 2), rng)
    base_student = Student(
        encoder, network, ["normal", "attack"], ActivationStatistics.from_network(network, encoder.encode(columns))
    )
    range_detector = OutOfRangeDetector.from_columns(columns)
    student = attach_range_detector(range_detector, encoder, network, base_student.classes, columns)
    quantised = quantise(student)

    def compute_float_and_int8_scores(table):
        return np.array(
            [student.score_rows(table), logits_to_scores(quantised.compute_logits(table)) / quantised.scale]
        )

    np.testing.assert_allclose(student.score_rows(columns), base_student.score_rows(columns), atol=1e-4)
    assert np.abs(compute_float_and_int8_scores(columns) - base_student.score_rows(columns)).max() < 1
    violations = [{"text": Text(np.zeros(40, int), ["c"])}]
    if numeric_count:
        low, _, _, high = range_detector.allowed_numbers["x0"].intervals[0]
        violations += [{"x0": np.full(40, value)} for value in (low, high, np.nan)]
    if numeric_count > 1:  # one value too high and one too low do not cancel
        violations += [{"x0": np.full(40, np.inf), "x1": np.full(40, -np.inf)}]
    for violation in violations:
        assert compute_float_and_int8_scores(columns | violation).min() > OUT_OF_RANGE_SCORE
    np.testing.assert_array_equal(detach_range_detector(student).network.parameters, network.parameters)
    assert read_range_detector(student).shared_columns == range_detector.shared_columns


def test_detector_skips_column_with_frequent_new_categories_and_allows_training_infinity():
    rng = np.random.default_rng(0)
    names = np.where(rng.random(1000) < 0.05, np.arange(1000).astype(str), "common")
    rates = np.where(rng.random(1000) < 0.05, np.inf, 1.0)
    range_detector = OutOfRangeDetector.from_columns(
        to_columns({"history": np.char.add("h", names), "rate": rates, "proto": ["tcp"] * 1000})
    )
    assert list(range_detector.allowed_categories) == ["proto"]
    finite_interval, infinite_interval = range_detector.allowed_numbers["rate"].intervals
    assert finite_interval.outer_high == 2
    assert infinite_interval.inner_high == np.inf


def test_wide_table_keeps_student_parameter_count(quick):
    table = np.random.default_rng(0).random((400, 140))
    assert nkd.Detector(quick).fit(table).student_.network.parameters.size == 4466


def test_out_of_range_validation_rows_do_not_disable_detection(quick, normal):
    columns = to_columns(normal | {"ts": 1.7e9 + np.arange(1500.0)})
    dataset = nkd.training.prepare_dataset(columns, None, nkd.training.Settings(quick))
    columns["errors"] = np.isin(np.arange(1500), dataset.split.validation[:100]) * 1.0
    detector = nkd.Detector(quick).fit(columns)
    in_range_rows = take_rows(columns, np.flatnonzero(columns["errors"] == 0))
    assert (detector.score_rows(in_range_rows) > 0).mean() < 0.02
    assert detector.score_rows(in_range_rows).max() > -50
    assert (detector.score_rows(in_range_rows | {"errors": in_range_rows["errors"] + 1}) > 0).all()
