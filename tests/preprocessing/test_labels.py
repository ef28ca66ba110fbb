import re

import numpy as np
import pandas as pd
import pytest

from nkd import Detector, InputError
from nkd.model import LabelNames
from nkd.preprocessing import encode_labels, extract_labels, find_label_column, refine_attack_types
from nkd.preprocessing.label_column import EMPTY_LABEL_NAMES
from nkd.preprocessing.update_labels import validate_update_labels
from nkd.table import to_columns


def encode_roles(labels, **options):
    """Return one character per label: "n" for normal, "a" for attack and "-" for unlabelled."""
    return "".join("n" if code == 0 else "a" if code > 0 else "-" for code in encode_labels(labels, **options).codes)


@pytest.mark.parametrize(
    "labels",
    [["normal.", "Normal ", "smurf."], ["BENIGN", "normal", "x"], [0, 0, 1], [0.0, 0.0, 1.0], [False, False, True]],
)
def test_encode_labels_detects_normal_value(labels):
    assert encode_roles(labels) == "nna"


@pytest.mark.parametrize(
    "label",
    [
        "BenignTraffic",
        "benigntraffic",
        "flow=From-Normal-V42",
        "Ｂｅｎｉｇｎ",
        "-   Benign   -",
        "non-attack",
        "LEGITIMATE",
    ],
)
def test_explicit_normal_label_is_normal(label):
    assert encode_roles([label, "dos"]) == "na"


@pytest.mark.parametrize(
    "label",
    [
        "abnormal",
        "AbNormal",
        "non-benign",
        "Not Normal",
        "Unknown attack",
        "Unknown-DDoS",
        "normalise",
    ],
)
def test_label_resembling_normal_is_attack(label):
    assert encode_roles(["normal", label]) == "na"


@pytest.mark.parametrize(
    "label", ["Background", "flow=To-Background-CVUT", "Unknown", "", None, np.nan, "-", "No Label", "not-yet-labelled"]
)
def test_unknown_or_blank_label_is_excluded(label):
    assert encode_roles(["normal", "dos", label]) == "na-"
    assert encode_roles(np.array([0, 1, label], object)) == "na-"


FREE_TEXT_LABELS = {
    "n": """not an attack|Not-Malicious|NotAttack|nonmalicious|no attack|this isn't an attack|it’s not a real threat
        |not a DDoS attack|not a scan|no sign of malware|nothing suspicious|not an attack, backup|false positive - dns
        |False alarm (backup)|false_positives|FP|dns (fp)|true negative|whitelisted|allow-listed|harmless|legit|clean
        |known good|benign scan|false positive port scan|normal, not a scan|normal (known issue)|Benign background""",
    "a": """not a false positive|not an FP|not whitelisted|not safe|true positive|TP|false negative|suspicious|DDoS
        |attack, not blocked|scan, not blocked|attack, not a scan|non-DDoS attack|Web Attack ? XSS|False Data Injection
        |man in the middle|flow=From-Botnet-V42-TCP-Not-Encrypted-SMTP|unauthorized|DoS Hulk - Attempted|C&C|mirai""",
    "-": """not sure yet|unsure|maybe|maybe an attack|probably normal|attack?|normal ?|possible scan|don't know|TBD
        |can't tell|no idea|needs review|attack not confirmed|likely FP|not really sure""",
}
AMBIGUOUS_LABELS = """ok|fine|yes|no|wrong|nromal|Bening traffic|flase positive|benign_malware|attack: no|scan - no
    |malicious=false|not blocked attack|not a scan, mirai|not malware, a scan|authorised scan|not mirai|+"""


def split_labels(text):
    return [label.strip() for label in text.split("|")]


@pytest.mark.parametrize("expected", FREE_TEXT_LABELS)
def test_free_text_labels_get_expected_role(expected):
    labels = split_labels(FREE_TEXT_LABELS[expected])
    assert dict(zip(labels, encode_roles([*labels, "normal"]), strict=False)) == dict.fromkeys(labels, expected)


@pytest.mark.parametrize("label", split_labels(AMBIGUOUS_LABELS))
def test_ambiguous_label_is_quoted_in_error(label):
    with pytest.raises(InputError, match=re.escape(f'the label "{label}"')):
        encode_labels(["normal", "attack", label])
    assert encode_roles(["normal", "attack", label], normal=label) == "nan"
    assert encode_roles(["normal", "attack", label], ignore=label) == "na-"


@pytest.mark.parametrize(("normal", "attack"), [("no", "yes"), ("yes", "no"), ("VPN", "NonVPN"), ("ok", "not ok")])
def test_answer_is_attack_once_normal_is_named(normal, attack):
    assert encode_roles([normal, attack], normal=normal) == "na"
    assert (
        encode_roles([normal, attack], known_labels=LabelNames(None, (normal, attack), (normal,), (attack,), (), ()))
        == "na"
    )


def test_label_that_older_model_inverted_is_read_correctly():
    known = LabelNames(None, ("normal", "attack"), ("normal",), ("not an attack", "maybe"), (), ())
    assert encode_roles(["not an attack", "maybe", "attack"], known_labels=known) == "n-a"


@pytest.mark.parametrize("label", ["our backup server", "printer", "x", "yes"])
def test_update_rejects_comment_as_attack_name(label):
    with pytest.raises(InputError, match=label):
        validate_update_labels(
            encode_labels(["normal", label], normal="normal"), EMPTY_LABEL_NAMES, is_multiclass=False
        )


def test_find_label_column_ignores_values_without_class_word():
    assert find_label_column(to_columns({"policy": ["whitelisted", "clean"], "kind": ["Benign", "dos"]})) == "kind"


def test_normal_and_ignore_patterns_override_parsed_roles():
    labels = ["Kettle", "Lamp-1", "lamp-2", "normal", "Background", "Flood", "test[1]"]
    assert encode_roles(labels, normal=["kettle", "Lamp*", "Background"], ignore="*[1]") == "nnnnna-"
    assert encode_roles([0, 1], normal=1) == "an"


def test_known_labels_keep_their_roles(quick, traffic):
    labels = np.resize(["Kettle", "Lamp", "Flood", "Drill"], 2000)
    known = Detector(quick, normal=["Kettle", "Lamp"], ignore="Drill", epochs=1).fit(traffic[0], labels).model_.labels
    assert encode_roles(["Lamp", "Drill", "Scan"], known_labels=known) == "n-a"
    assert encode_roles(["Flood"], known_labels=known) == "a"
    with pytest.raises(InputError, match="unclear"):
        encode_labels(["Fridge"], known_labels=known)


@pytest.mark.parametrize(
    ("labels", "normal", "message"),
    [
        (["ok", "bad"], None, '"ok", "bad"'),
        ([0, 1, 2], None, "`normal`"),
        (["0", "normal", "dos"], None, "both 0 and a word"),
        (pd.Series([0, 1], name="is_benign"), None, "1 may mean normal"),
        (["normal", "bad"], ["normal", "Lmap"], '`normal` "Lmap" matches no row'),
        (np.zeros((2, 2)), None, "1d array"),
    ],
)
def test_encode_labels_rejects_unidentifiable_normal_label(labels, normal, message):
    with pytest.raises(InputError, match=message):
        encode_labels(labels, normal)


@pytest.mark.parametrize(("name", "attack"), [("is_attack", 1), ("label", 1), ("is_benign", 0), ("IsNormal", 0)])
@pytest.mark.parametrize(
    "known",
    [None, LabelNames("label", (0, 1), (0,), (1,), (), ()), LabelNames("is_benign", (1, 0), (1,), (0,), (), ())],
)
def test_column_name_determines_role_of_1(name, attack, known):
    _, encoded_labels = extract_labels(to_columns({"size": [5, 6], name: [0, 1]}), known_labels=known)
    assert np.flatnonzero(encoded_labels.is_attack).tolist() == [attack]


def test_find_label_column_matches_name_or_value_or_lists_candidates():
    assert find_label_column(to_columns({"kind": ["normal", "dos"], "CLASS": [0, 1]})) == "CLASS"
    assert find_label_column(to_columns({"flag": [0, 1], "kind": ["Benign", "dos"]})) == "kind"
    assert find_label_column(to_columns({"flow_label": [0, 1], "is_attack": [0, 1]})) == "is_attack"
    assert find_label_column(to_columns({"a": ["x", "y"], "b": ["Lamp", "y"]}), normal="Lamp") == "b"
    with pytest.raises(InputError, match='"label", "target"'):
        find_label_column(to_columns({"label": [0, 1], "target": [0, 1]}))
    with pytest.raises(InputError, match='candidates are "bad", "hit"; '):
        find_label_column(to_columns({name: [0, 1] for name in ("hit", "conn_state", "id.orig_p", "bad")}))


def test_refine_attack_types_reads_second_label_column():
    detail = np.resize(["-", "DDoS", "-", "C&C"], 600)
    refined = refine_attack_types(to_columns({"detail": detail}), encode_labels(detail != "-"))
    assert np.array(refined.names)[refined.codes].tolist() == np.where(detail != "-", detail, "normal").tolist()
