import json
import math
from functools import reduce
from operator import getitem

import pytest

from nkd.model import load_model
from nkd.model.metadata_json import metadata_from_json, metadata_to_json


@pytest.fixture
def metadata(root):
    model = load_model(root / "tests/model/version-2.npz")
    return json.loads(json.dumps(metadata_to_json(model))) | {"timeouts": {"idle": 15, "active": 60}}


def find_parent(metadata, path):
    """Return the JSON object that holds the dotted `path`, and the last key."""
    *parents, key = path.split(".")
    return reduce(getitem, parents, metadata), key


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("rows", True),
        ("rows", 1.0),
        ("date", {}),
        ("updates", None),
        ("columns.given", "abc"),
        ("columns.left_out", {"size": 1}),
        ("labels.verdicts", ["normal", "normal"]),
        ("labels.verdicts", ["normal", 1]),
        ("labels.normal", [None]),
        ("recipe.teacher", None),
        ("recipe.loss", {"kind": 1, "fields": None}),
        ("recipe.guarded", 1),
        ("threshold.false_alarm_rate", 0.0),
        ("threshold.false_alarm_rate", 1.0),
        ("threshold.rows", 0),
        ("threshold.unchecked_rise", math.inf),
        ("threshold.probability_offset", math.nan),
        ("threshold.total_increase", -math.inf),
        ("timeouts.idle", 0),
        ("timeouts.active", -1),
        ("held_out.student.intervals", {"recall": [1.0]}),
        ("held_out.student.intervals", {"recall": [1.0, "2"]}),
    ],
)
def test_invalid_value_is_rejected_with_its_path(metadata, path, value):
    parent, key = find_parent(metadata, path)
    parent[key] = value
    with pytest.raises(ValueError, match=f"^invalid {path}$"):
        metadata_from_json(metadata)


@pytest.mark.parametrize("path", ["updates", "threshold", "threshold.method", "recipe.transfer"])
def test_absent_required_key_is_rejected(metadata, path):
    parent, key = find_parent(metadata, path)
    del parent[key]
    with pytest.raises((KeyError, ValueError), match=path):
        metadata_from_json(metadata)


def test_absent_optional_keys_get_defaults(metadata):
    del metadata["timeouts"]
    metadata["threshold"] = {"false_alarm_rate": 0.01, "rows": 500, "method": "held out"}
    metadata["settings"] = {"seed": 3}
    fields = metadata_from_json(metadata)
    assert fields["timeouts"] is None
    assert fields["threshold"] == (0.01, 500, "held out", 0.0, None, 0.0, None)
    assert (fields["settings"].seed, fields["settings"].recipe) == (3, "robust")
