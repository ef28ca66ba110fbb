import json
import pickle
import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import getitem

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import create_model, student_cases, table_to_records

import nkd
from nkd import InputError
from nkd.model import load_model, save_model
from nkd.nn import parameter_count
from nkd.report.description import format_model_info


@pytest.fixture
def saved_model(tmp_path, detector, traffic):
    detector.save(tmp_path / "model.npz")
    return tmp_path / "model.npz", detector.student_, traffic[0][:50]


def write_modified_copy(path, metadata=(), **arrays):
    with np.load(path) as archive:
        content = dict(archive)
    text = json.dumps(json.loads(content["meta"].tobytes()) | dict(metadata))
    np.savez(path.with_name("changed.npz"), **content | {"meta": np.frombuffer(text.encode(), np.uint8)} | arrays)
    return path.with_name("changed.npz")


@settings(max_examples=15)
@given(student_cases())
def test_save_and_load_round_trip_preserves_student_and_profile(tmp_path, case):
    student, table = case
    model = create_model(student, table)
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    np.testing.assert_array_equal(loaded.compute_logits(table), student.compute_logits(table))
    np.testing.assert_array_equal(
        np.vstack(loaded.student.activation_statistics), np.vstack(student.activation_statistics)
    )
    assert loaded.student.classes == student.classes
    assert loaded.profile.compute_drift(student.encoder, table) == model.profile.compute_drift(student.encoder, table)


def test_save_and_load_round_trip_preserves_metadata_and_prototypes(saved_model, detector):
    model, loaded = detector.model_, load_model(saved_model[0])
    for name in ("columns", "labels", "settings", "recipe", "threshold", "rows", "held_out", "date"):
        assert getattr(loaded, name) == getattr(model, name) is not None
    assert table_to_records(loaded.prototypes.columns) == table_to_records(model.prototypes.columns)
    assert loaded.prototypes.estimate_recall(loaded.student, "neptune") == model.prototypes.estimate_recall(
        model.student, "neptune"
    )


def test_version_1_file_gives_recorded_scores(root):
    student = load_model(root / "tests/model/version-1.npz").student
    table = {"size": [0, 250, 900, None], "proto": ["tcp", "udp", "new", "tcp"]}
    expected = json.loads((root / "tests/model/version-1.json").read_text())
    np.testing.assert_allclose(student.score_rows(table), expected, atol=1e-4)


def test_version_1_file_keeps_labels_and_settings_when_saved_as_version_2(root, tmp_path):
    expected = json.loads((root / "tests/model/version-1-custom.json").read_text())
    nkd.load(root / "tests/model/version-1-custom.npz").save(tmp_path / "again.npz")
    detector = nkd.load(tmp_path / "again.npz")
    np.testing.assert_allclose(detector.score_rows(expected["table"]), expected["scores"], atol=1e-4)
    assert detector.predict(expected["table"]).tolist() == expected["verdicts"]
    expected_settings = {"multiclass": True, "normal": "ok", "false_alarm_rate": 0.05, "hidden": (6,), "epochs": 4}
    assert (expected_settings | {"drop": ("duration",)}).items() <= detector.get_params().items()
    assert (detector.model_.labels.column, detector.left_out_) == ("truth", {"duration": "as asked"})
    assert "gamma=1.0, class_weights=balanced" in repr(detector.model_.recipe.loss)
    assert detector.held_out_ is detector.model_.date is None
    assert detector.model_.prototypes.is_synthetic


def test_load_rejects_foreign_newer_oversized_and_truncated_files(saved_model, tmp_path):
    path = saved_model[0]
    (tmp_path / "truncated").write_bytes(path.read_bytes()[:-40])
    (tmp_path / "pickle").write_bytes(pickle.dumps({}))
    np.savez(tmp_path / "other.npz", x=np.ones(2))
    with zipfile.ZipFile(tmp_path / "large", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("meta.npy", bytes(65 * 2**20))
    for name, message in {
        "truncated": "is truncated or damaged",
        "pickle": "not an nkd model",
        "other.npz": "not an nkd model",
        "large": "too large",
    }.items():
        with pytest.raises(InputError, match=message):
            load_model(tmp_path / name)
    with pytest.raises(InputError, match="upgrade nkd"):
        load_model(write_modified_copy(path, {"version": 4}))


def test_load_rejects_pickled_array(saved_model):
    with pytest.raises(InputError, match="damaged"):
        load_model(write_modified_copy(saved_model[0], parameters=np.array([{}], object)))


def test_load_rejects_weights_that_overflow_across_layers(saved_model):
    path, student, _ = saved_model
    sizes = [student.encoder.input_count, *[2] * 12, 2]
    activity = np.ones((25, sum(sizes[:-1])), np.float32)

    def write_with_weights(weight):
        parameters = np.full(parameter_count(sizes), weight, np.float32)
        return write_modified_copy(path, {"sizes": sizes}, parameters=parameters, activity=activity)

    assert load_model(write_with_weights(1)).student.network.sizes == tuple(sizes)
    with pytest.raises(InputError, match="invalid parameters"):
        load_model(write_with_weights(9e5))


@pytest.mark.parametrize(("limit", "key"), [("MAX_PROTOTYPES", "typical"), ("MAX_INPUTS", "sizes")])
def test_load_enforces_prototype_and_input_limits(saved_model, monkeypatch, limit, key):
    monkeypatch.setattr(f"nkd.model.file.{limit}", 5)
    with pytest.raises(InputError, match=f"invalid {key}"):
        load_model(saved_model[0])


def test_load_rejects_cluster_sizes_whose_sum_overflows(saved_model, detector):
    prototypes = detector.model_.prototypes
    cluster_sizes = np.full_like(prototypes.cluster_sizes, 2**62, np.int64)
    with pytest.raises(InputError, match="invalid typical_groups"):
        load_model(write_modified_copy(saved_model[0], typical_groups=np.array([prototypes.classes, cluster_sizes])))


def test_update_rejects_out_of_range_detector_declared_only_in_metadata(saved_model, detector, traffic, quick_updates):
    mislabelled_model = replace(detector.model_, recipe=detector.model_.recipe._replace(guarded=True))
    save_model(mislabelled_model, saved_model[0])
    with pytest.raises(InputError, match="its weights have none"):
        nkd.load(saved_model[0]).update(traffic[0][:20], traffic[1][:20])


@settings(max_examples=150)
@given(st.data())
def test_corrupted_byte_is_rejected_or_leaves_logits_unchanged(saved_model, data):
    path, student, table = saved_model
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.with_name("changed").write_bytes(content)
    with suppress(InputError):
        np.testing.assert_array_equal(
            load_model(path.with_name("changed")).compute_logits(table), student.compute_logits(table)
        )


def iterate_json_paths(value, path=()):
    """Yield the path of every value in the JSON `value`, but of only the first two items of a list."""
    yield path
    items = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    for key, item in items:
        yield from iterate_json_paths(item, (*path, key))


@settings(max_examples=300)
@given(
    st.data(), st.sampled_from([None, -1, 0, 2.5, True, "", "x", [], [1], ["x"], {}, {"kind": "Recipe", "fields": {}}])
)
def test_mutated_metadata_is_rejected_or_usable(saved_model, data, value):
    path, _, table = saved_model
    with np.load(path) as archive:
        metadata = json.loads(archive["meta"].tobytes())
    *parents, key = data.draw(st.sampled_from(list(iterate_json_paths(metadata))[1:]))
    reduce(getitem, parents, metadata)[key] = value
    with suppress(InputError):
        detector = nkd.load(write_modified_copy(path, metadata))
        assert np.isfinite(detector.score_rows(table)).all()
        assert "parameters" in format_model_info(detector.model_)
