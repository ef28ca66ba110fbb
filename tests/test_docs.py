"""The manual's examples run, its links resolve, and its tables are the committed results."""

import re
import runpy
import shlex
import subprocess
from importlib import import_module

import pytest
from host_logs import generate_log
from manual import PAGES, ROOT, find_code_blocks, write_example_files
from strategies import STRICT_FLAGS, require_tools, run_subprocess

import nkd
from nkd.data import generate
from nkd.export import export
from reproduce.pages import refresh_page

# The README's examples are the journeys, which have tests of their own.
WITH_EXAMPLES = [
    page for page, text in PAGES.items() if page != "README.md" and find_code_blocks(text, "(?:sh|python)")
]


@require_tools("bash", "cc")
@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_page_examples_run(page, tmp_path, cli, quick_updates):
    """nkd runs in this process, with the quick recipe."""
    write_example_files(tmp_path)
    for line in "".join(find_code_blocks(PAGES[page], "sh")).splitlines():
        if line.startswith("nkd "):
            status, _, err = cli(*shlex.split(line, comments=True)[1:])
            assert status == 0, err
        else:
            subprocess.run(["bash", "-ec", line], check=True)
    (tmp_path / "example.py").write_text("\n".join(find_code_blocks(PAGES[page], "python")), encoding="utf-8")
    runpy.run_path("example.py", run_name="__main__")


def test_dask_example_reads_missing_values(tmp_path, python):
    table = generate(500).astype({"src_bytes": object, "service": object})
    table.loc[[3, 499], ["src_bytes", "service"]] = None
    table.to_csv(tmp_path / "flows.csv", index=False)
    (example,) = (block for block in find_code_blocks(PAGES["docs/python.md"], "python") if "dask" in block)
    (tmp_path / "example.py").write_text(f"import nkd\ndetector = nkd.load()\n{example}", encoding="utf-8")
    assert python("example.py") == f"{(nkd.load().score_rows(table) > 0).sum()} alarms\n"


def test_dask_example_gives_host_features_of_whole_log(host_detector, tmp_path, python):
    log = generate_log(seed=1)
    log.to_csv(tmp_path / "flows.csv", index=False)
    host_detector.save(tmp_path / "model.npz")
    (example,) = (block for block in find_code_blocks(PAGES["docs/python.md"], "python") if "dask" in block)
    example = example.replace("dtype=str", "blocksize=20_000, dtype=str").replace("(scores > 0)", "scores")
    (tmp_path / "example.py").write_text(f"import nkd\ndetector = nkd.load('model.npz')\n{example}", encoding="utf-8")
    assert float(python("example.py").split()[0]) == pytest.approx(host_detector.score_rows(log).sum(), abs=0.01)


@require_tools("gcc")
@pytest.mark.parametrize("format", ["c", "c-int8"])
def test_c_example_predicts_normal(tmp_path, format):
    export(nkd.load(), format, tmp_path / "model.h")
    (tmp_path / "main.c").write_text(find_code_blocks(PAGES["docs/embedding.md"], "c")[0])
    run_subprocess("gcc", *STRICT_FLAGS, "main.c", "-o", "main", cwd=tmp_path)
    assert run_subprocess(tmp_path / "main") == "normal\n"


@pytest.mark.parametrize("page", PAGES)
def test_tables_match_recorded_results(page):
    assert refresh_page(PAGES[page]) == PAGES[page], "run python -m reproduce.pages"


def find_anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists()
        assert not anchor or anchor in find_anchors(target.read_text(encoding="utf-8")), target


@pytest.mark.parametrize(
    "package", ["nkd", "nkd.nn", "nkd.losses", "nkd.data", "nkd.export", "nkd.training", "reproduce"]
)
def test_api_page_lists_every_public_name(package):
    section = PAGES["docs/reference/api.md"].split(f"\n## {package}\n")[1].split("\n## ")[0]
    first_cells = "".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(import_module(package).__all__)


def test_ci_runs_readme_test_command():
    (command,) = re.findall(r"^\$ (.*pytest)$", PAGES["README.md"], re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text()
