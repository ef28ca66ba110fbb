import os
import re
import subprocess

import pytest
from strategies import require_tools

from nkd.data import generate

MARKUP = "<script>document.title='ran'</script> $x^$"


@pytest.fixture
def page(cli, tmp_path):
    table = generate(600).rename(columns={"src_bytes": MARKUP})
    table["label"] = table["label"].cat.rename_categories({"neptune": f"<b>{MARKUP}"})
    table.to_csv("flows.csv", index=False)
    assert cli("train", "flows.csv", "-o", "model.npz", "--only", f"{MARKUP},flag,count")[0] == 0
    assert cli("evaluate", "flows.csv", "-m", "model.npz", "--report", "page.html")[0] == 0
    return tmp_path / "page.html"


def test_page_is_self_contained_and_escapes_user_text(page):
    html = page.read_text(encoding="utf-8")
    assert html.count("&lt;script&gt;") >= 2
    assert "<script" not in html
    assert [source[:14] for source in re.findall(r'(?:src|href)="([^"]*)', html)] == ["data:image/png"] * 3
    assert "generated traffic" in html
    assert "This is the training file" in html


@require_tools("chromium")
def test_browser_renders_every_section(page, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    root_flags = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), *root_flags, f"--user-data-dir={tmp_path / 'browser'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>nkd: flows.csv</title>" in dom
    assert dom.count("<h2>") == 9


def test_single_class_page_explains_missing_curves(cli, tmp_path):
    generate(200).query("label == 'normal'").to_csv("flows.csv", index=False)
    assert cli("evaluate", "flows.csv", "--report", "page.html")[0] == 0
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("needs both normal and attack") == 2


def test_unlabelled_page_lists_incidents_with_reasons(cli, tmp_path):
    table = generate(1000).query("label == 'neptune'").drop(columns="label")
    times = [0, *range(1_700_000_001, 1_700_000_000 + len(table))]
    table.assign(ts=times, src_ip=MARKUP, dst_port=80).to_csv("flows.csv", index=False)
    assert cli("evaluate", "flows.csv", "--report", "page.html")[0] == 0
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert ("<script" in html, html.count("<li><b>&lt;script&gt;"), "ROC" in html) == (False, 2, False)
    assert "From 2023-11-14 22:13:21 UTC to" in html
    assert re.search(r"alarms, 0 hosts, 1 port<.*\(usually .*% of the rows are unlike", html, re.DOTALL)
