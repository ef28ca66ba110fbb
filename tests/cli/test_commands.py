"""Each command of `nkd`, run in this process."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from strategies import require_tools

import nkd


@pytest.fixture
def flows(cli):
    assert cli("sample", "-o", "flows.csv", "--rows", 1500)[0] == 0
    return pd.read_csv("flows.csv")


def test_train_reports_excluded_columns_and_metrics(cli, flows):
    flows.assign(id=range(1500), attack_cat=flows["label"], label=(flows["label"] != "normal") * 1).to_csv(
        "custom.csv", index=False
    )
    status, out, _ = cli(
        "train",
        "custom.csv",
        "-o",
        "model.npz",
        "--drop",
        "count,srv_count",
        "--multiclass",
        "--hidden",
        "12",
        "--gamma",
        1,
    )
    assert status == 0
    for expected in (
        "row or flow id",
        "restates the label",
        "as asked",
        "teacher ",
        "student ",
        'always "attack"',
        "generated",
    ):
        assert expected in out
    info = json.loads(cli("info", "-m", "model.npz", "--json")[1])
    assert not {"id", "attack_cat", "label", "count"} & set(info["columns"])
    assert info["layers"][1:] == [12, 10]
    assert "gamma=1.0" in info["settings"]["loss"]
    assert "neptune," in cli("predict", "custom.csv", "-m", "model.npz")[1]
    assert (
        json.loads(cli("evaluate", "custom.csv", "-m", "model.npz", "--json")[1])["by_type"]["neptune"]["named_right"]
        > 50
    )


def test_train_matches_detector_fit(cli, flows):
    flows.assign(kind=flows["label"], label=(flows["label"] != "normal") * 1).to_csv("custom.csv", index=False)
    assert cli("train", "custom.csv", "-o", "model.npz", "--multiclass", "--drop", "count", "--seed", 3)[0] == 0
    table = nkd.read("custom.csv")
    python_detector = nkd.Detector(seed=3, multiclass=True, drop=["count"]).fit(
        table.drop(columns="label"), table["label"]
    )
    cli_detector = nkd.load("model.npz")
    assert len(python_detector.classes_) == 10
    np.testing.assert_array_equal(python_detector.student_.network.parameters, cli_detector.student_.network.parameters)
    for name in ("columns", "labels", "settings", "recipe", "threshold", "held_out"):
        assert getattr(python_detector.model_, name) == getattr(cli_detector.model_, name)
    assert python_detector.score(table, table["label"]) > 0.8


def test_info_json_keeps_keys_of_first_release(cli):
    info = json.loads(cli("info", "--json")[1])
    assert list(info)[:6] == ["parameters", "layers", "classes", "columns", "categories", "settings"]
    assert (info["settings"]["false_alarm_rate"], info["typical_rows"]) == (0.01, 256)


def test_train_and_evaluate_assign_same_label_roles(cli, flows):
    normal = np.resize(["Kettle", "Lamp 1", "Lamp 2", "Background", "Drill"], 1500)
    flows.assign(label=np.where(flows["label"] == "normal", normal, "Flood")).to_csv("custom.csv", index=False)
    flags = ["--normal", "Kettle", "--normal", "lamp*", "--ignore", "Drill"]
    out = cli("train", "custom.csv", "-o", "model.npz", *flags)[1]
    label_roles = dict(re.findall(r"^(\w+(?: \d)?) +\d+ +(normal|attack|excluded)$", out, re.MULTILINE))
    assert label_roles == {"Flood": "attack", "Background": "excluded", "Drill": "excluded"} | dict.fromkeys(
        normal[:3], "normal"
    )
    metrics = json.loads(cli("evaluate", "custom.csv", "-m", "model.npz", "--json")[1])
    assert f"{metrics['normal']} normal, {metrics['attacks']} attacks, {metrics['unlabelled']} excluded" in out


def test_per_file_labels_combine_with_label_column(cli, flows):
    unlabelled = flows.drop(columns="label")
    unlabelled[flows["label"] == "normal"].to_csv("normal.csv", index=False)
    unlabelled[flows["label"] == "neptune"].to_csv("flood.csv", index=False)
    flows.query("label == 'satan'").assign(label=1).to_csv("scans.csv", index=False)
    files = ["scans.csv", "--normal-file", "normal.csv", "--attack-file", "flood.csv"]
    assert cli("train", *files, "-o", "model.npz", "--multiclass")[0] == 0
    assert nkd.load("model.npz").student_.classes == ("normal", "1", "flood")
    metrics = json.loads(cli("evaluate", *files[1:], "-m", "model.npz", "--json")[1])
    assert (metrics["normal"], metrics["attacks"]) == tuple(flows["label"].value_counts()[["normal", "neptune"]])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--normal-file flows.csv --attack-file unlabelled.csv", "as attacks in"),
        ("--attack-file flows.csv --attack-file unlabelled.csv", "as normal in"),
        ("--normal-file unlabelled.csv --attack-file unlabelled.csv", "choose one"),
    ],
)
def test_train_rejects_conflicting_file_labels(cli, flows, flags, message):
    flows.drop(columns="label").to_csv("unlabelled.csv", index=False)
    status, _, err = cli("train", *flags.split(), "-o", "model.npz")
    assert status == 1
    assert message in err


@pytest.mark.parametrize("command", ["info", "info --json", "evaluate flows.csv", "evaluate flows.csv --json"])
def test_output_file_matches_stdout(cli, flows, command):
    printed = cli(*command.split(), "-o", "-")[1]
    assert cli(*command.split(), "-o", "out")[:2] == (0, "")
    assert Path("out").read_text(encoding="utf-8") == printed != ""


def test_invalid_value_in_unused_column_is_ignored(cli, flows):
    flows = flows.assign(a=np.arange(1500), b=np.arange(1500) % 7).astype({"a": object, "b": object})
    flows.loc[9, ["a", "b"]] = "12x"
    flows.to_csv("custom.csv", index=False)
    assert cli("train", "custom.csv", "-o", "model.npz", "--drop", "b")[0] == 0
    for command in (["predict", "--keep", "a,b"], ["evaluate"], ["calibrate", "--false-alarm-rate", 0.1, "-o", "new"]):
        assert cli(*command, "custom.csv", "-m", "model.npz")[0] == 0


def test_train_and_evaluate_report_operating_points(cli, flows):
    for out in (cli("train", "flows.csv", "-o", "model.npz")[1], cli("evaluate", "flows.csv", "-m", "model.npz")[1]):
        rows = re.findall(r"^([\d.]+)%.* ([\d.]+) +[\d.]+$", out, re.MULTILINE)
        assert [rate for rate, _ in rows] == ["0.1", "1", "5"]
        assert float(rows[0][1]) <= float(rows[1][1]) < float(rows[2][1])


def test_calibrate_detects_labels_and_rejects_recall_loss_without_them(cli, flows):
    assert cli("train", "flows.csv", "-o", "model.npz")[0] == 0
    original_bytes = Path("model.npz").read_bytes()
    flows.drop(columns="label").to_csv("unlabelled.csv", index=False)
    status, _, err = cli(
        "calibrate", "unlabelled.csv", "-m", "model.npz", "--false-alarm-rate", 0.01, "-o", "model.npz"
    )
    assert (status, Path("model.npz").read_bytes()) == (1, original_bytes)
    assert "label some of the alarms (nkd pick" in err
    flows.assign(is_attack=(flows.pop("label") != "normal") * 1).to_csv("custom.csv", index=False)
    out = cli("calibrate", "custom.csv", "-m", "model.npz", "--false-alarm-rate", 0.02, "-o", "model.npz")[1]
    assert float(re.search(r"attack prototypes: [\d.]+% before, ([\d.]+)% now", out)[1]) > 70


def test_output_escapes_terminal_control_characters(cli, flows):
    escape = "\x1b[2J\x9b\u202e"
    flows["label"] = flows["label"].replace("neptune", f"{escape}flood")
    flows.assign(note=f"a{escape}").rename(columns={"count": f"count{escape}"}).to_csv("custom.csv", index=False)
    runs = [cli("train", "custom.csv", "-o", "model.npz", "--multiclass"), cli("info", "-m", "model.npz")]
    for command in (["predict", "--keep", "note"], ["evaluate"], ["calibrate", "--false-alarm-rate", 0.5, "-o", "new"]):
        runs.append(cli(*command, "custom.csv", "-m", "model.npz"))
    for status, out, err in runs:
        assert status == 0
        assert (out + err).replace("\n", "").isprintable()
    assert "\\x1b[2J" in runs[2][1]


def test_paper_recipe_takes_sizes_from_flags(cli, flows):
    flags = [
        "--recipe",
        "paper",
        "--teacher-hidden",
        "16",
        "--teacher-epochs",
        3,
        "--epochs",
        2,
        "--only",
        "flag,count",
    ]
    assert cli("train", "flows.csv", "-o", "model.npz", *flags)[0] == 0
    assert nkd.load("model.npz").student_.encoder.columns == ("count", "flag")


def test_predict_matches_detector_and_counts_unusual_values(cli, flows):
    flows.loc[0, "service"], flows.loc[1, "duration"], flows.loc[2, "origin"] = "new", np.nan, "=cmd()"
    flows.to_csv("unusual.csv", index=False)
    status, _, err = cli("predict", "unusual.csv", "-o", "out.csv", "--keep", "origin", "--keep", "src_bytes")
    out = pd.read_csv("out.csv")
    assert (status, list(out)) == (0, ["verdict", "score", "origin", "src_bytes"])
    np.testing.assert_allclose(out["score"], nkd.load().score_rows(flows), atol=1e-4)
    assert (out["verdict"] == nkd.load().predict(flows)).all()
    assert (out["origin"][2], out["src_bytes"].tolist()) == ("'=cmd()", flows["src_bytes"].tolist())
    assert "unseen category: 1 value (service 1)" in err
    assert "missing: 1 value (duration 1)" in err


def test_evaluate_has_table_1_keys_and_reports_undefined_metrics_as_missing(cli, flows):
    metrics = json.loads(cli("evaluate", "flows.csv", "--json")[1])
    assert list(metrics)[:9] == "method seed parameters accuracy precision recall f1 false_alarm_rate auc".split()
    assert json.loads(cli("evaluate", "flows.csv", "--json", "--int8")[1])["auc"] == pytest.approx(
        metrics["auc"], abs=0.2
    )
    flows.query("label != 'normal'").to_csv("attacks.csv", index=False)
    assert json.loads(cli("evaluate", "attacks.csv", "--json")[1])["false_alarm_rate"] is None
    assert "n/a" in cli("evaluate", "attacks.csv")[1]


def test_model_stores_label_column_and_normal_label(cli, flows):
    flows.assign(truth=np.where(flows.pop("label") == "normal", "ok", "bad")).drop(columns="origin").to_csv(
        "custom.csv", index=False
    )
    assert '"ok", "bad"; name it with --normal' in cli("train", "custom.csv", "-o", "model.npz")[2]
    assert cli("train", "custom.csv", "-o", "model.npz", "--label", "truth", "--normal", "ok")[0] == 0
    assert "This is the training file" in cli("evaluate", "custom.csv", "-m", "model.npz")[1]


@pytest.mark.parametrize("labelled", [True, False])
def test_calibrate_uses_only_normal_rows(cli, detector, flows, labelled):
    detector.save("trained.npz")
    normal = flows.query("label == 'normal'")
    (flows if labelled else normal.drop(columns="label")).to_csv("custom.csv", index=False)
    assert cli("calibrate", "custom.csv", "-m", "trained.npz", "--false-alarm-rate", 0.05, "-o", "model.npz")[0] == 0
    assert 0.045 < (nkd.load("model.npz").score_rows(normal) > 0).mean() <= 0.05


@require_tools("cc")
@pytest.mark.parametrize("format", ["c", "c-int8", "onnx"])
def test_export_reports_sizes_and_differing_verdicts(cli, flows, format):
    if format == "onnx":
        pytest.importorskip("onnxruntime")
    status, out, _ = cli("export", "flows.csv", "--format", format, "-o", "model")
    assert status == 0
    assert "bytes of weights" in out
    assert int(out.splitlines()[1].split(" of 1,500 verdicts differ")[0]) < 15


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict absent.csv -o out", "absent.csv: No such file"),
        ("predict bad.csv -o out", 'bad.csv line 1502: duration is "12x", not a number'),
        ("train bad.csv -o out", 'bad.csv line 1502: duration is "12x", not a number'),
        ("predict missing_column.csv -o out", 'missing_column.csv has no column "src_bytes"'),
        ("evaluate missing_column.csv --report out", 'no column "src_bytes"'),
        ("predict flows.csv -m flows.csv -o out", "not an nkd model"),
        ("predict flows.csv -o ./flows.csv", "also an input"),
        ("predict flows.csv -o out --encoding nonsense", "unknown --encoding"),
        ("train flows.csv -o no/out", "directory that exists"),
        ("train flows.csv -o out --temperature 0", "--temperature must be"),
        ("train flows.csv -o out --false-alarm-rate 5", "0.01 is 1%"),
        ("train flows.csv -o out --hidden x", "--hidden"),
        ("train flows.csv -o out --seed -1", "--seed must be"),
        ("train flows.csv -o out --alpha 2", "--alpha must be"),
        ("train flows.csv -o out --teacher-epochs 0", "--teacher-epochs must be"),
        ("train flows.csv -o out --drop flag --use flag", "in --drop and also in --use"),
        ("train -o out", "--normal-file and --attack-file"),
        ("train flows.csv -o out --normal Lamp", '--normal "Lamp" matches no row'),
        ("evaluate flows.csv --normal Lamp", '--normal "Lamp" matches no row'),
        ("calibrate flows.csv -o out --false-alarm-rate 0.1 --normal Lamp", '--normal "Lamp" matches no row'),
        ("train flows.csv missing_column.csv -o out", 'missing_column.csv has no column "src_bytes"'),
        ("calibrate flows.csv -o out --false-alarm-rate 0.0001", "at least 10,000 normal rows"),
        ("sample -o out --rows 0", "--rows must be"),
    ],
)
def test_invalid_input_gives_one_line_error_and_no_output(cli, flows, command, message):
    text = Path("flows.csv").read_text()
    Path("bad.csv").write_text(text + "12x," + text.splitlines()[1].partition(",")[2])
    flows.drop(columns="src_bytes").to_csv("missing_column.csv", index=False)
    status, _, err = cli(*command.split())
    assert status in (1, 2)
    assert message in err
    assert err.count("\n") == 1
    assert sorted(path.name for path in Path().iterdir()) == ["bad.csv", "flows.csv", "missing_column.csv"]
    assert Path("flows.csv").read_text() == text


def test_example_copies_all_files_and_never_overwrites_edits(cli, root, tmp_path):
    assert cli("example", "firmware")[0] == cli("example", "firmware")[0] == 0
    assert (tmp_path / "board.h").read_bytes() == (root / "docs/examples/board.h").read_bytes()
    (tmp_path / "firmware.c").unlink()
    (tmp_path / "microbit.ld").write_text("edited")
    status, _, err = cli("example", "firmware")
    assert (status, "microbit.ld exists" in err) == (1, True)
    assert (tmp_path / "microbit.ld").read_text() == "edited"
    assert not (tmp_path / "firmware.c").exists()
    assert "does not exist" in cli("example", "filter", "absent")[2]
