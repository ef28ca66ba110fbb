import re

import numpy as np
import pytest

from nkd import InputError
from nkd.data import generate, load_nsl_kdd, nslkdd
from nkd.data.schema import FAMILY_BY_LABEL


@pytest.mark.parametrize("multiclass", [False, True])
def test_load_nsl_kdd_encodes_files_with_training_ranges(monkeypatch, tmp_path, multiclass):
    train, test = generate(300, 1), generate(200, 2, novel=True)
    test["duration"] = np.resize([train["duration"].max() / 2, train["duration"].max() * 2], 200)
    for name, table in ((nslkdd.TRAIN, train), (f"{nslkdd.TEST}.gz", test)):
        table.assign(origin=21).to_csv(tmp_path / name, header=False, index=False)  # in place of `difficulty`
    monkeypatch.setattr(nslkdd, "_has_valid_checksum", lambda name, content: True)
    data = load_nsl_kdd(tmp_path, multiclass=multiclass)
    assert (data.train_inputs.dtype, data.train_inputs.min(), data.train_inputs.max()) == (np.float32, 0, 1)
    np.testing.assert_allclose(data.test_inputs[:2, 0], [0.5, 1], rtol=1e-6)
    expected = [FAMILY_BY_LABEL[label] if multiclass or label == "normal" else "attack" for label in test["label"]]
    assert [data.classes[index] for index in data.test_labels] == expected


def test_load_nsl_kdd_matches_paper(real_files):
    data = load_nsl_kdd()
    assert (data.train_inputs.shape, data.test_inputs.shape) == ((125_973, 121), (22_544, 121))
    assert np.bincount(data.test_labels).tolist() == [9_711, 12_833]


def test_load_nsl_kdd_rejects_two_sources(tmp_path):
    with pytest.raises(InputError, match="pass only one"):
        load_nsl_kdd(tmp_path, sample=True)


def test_distil_script_trains_student_and_writes_plot(python, root, tmp_path):
    script = root / "docs/examples/distil.py"
    assert len(script.read_text(encoding="utf-8").splitlines()) < 80
    output = python(script, "--sample")
    recall, false_alarm_rate = re.search(r"student on generated traffic: recall (.*)%, .* (.*)%", output).groups()
    assert float(recall) > 60
    assert float(false_alarm_rate) < 10
    assert (tmp_path / "distil.png").read_bytes().startswith(b"\x89PNG")
