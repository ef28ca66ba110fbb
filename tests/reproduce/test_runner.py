import os
from functools import partial
from importlib import import_module

import pytest

from reproduce.harness import runner
from reproduce.harness.data import KddSource


@pytest.fixture
def create_runner(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "run_jobs", lambda stage, jobs: [job() for job in jobs])
    return lambda seed_count=2: runner.Runner("table1", KddSource(), [], range(seed_count), tmp_path / "results")


def add_offset(offset, seed):
    return offset + seed


def subtract_offset(offset, seed):
    return seed - offset


def create_token(*arguments):
    """Return a different value on each call, so that equal results show a cache hit."""
    return os.urandom(8).hex()


def test_run_cases_groups_results_by_case_and_seed(create_runner):
    cases = {"a": partial(add_offset, 10), "b": partial(add_offset, 20), "c": partial(subtract_offset, 20)}
    assert create_runner().run_cases("stage", cases) == {"a": [10, 11], "b": [20, 21], "c": [-20, -19]}


def test_run_seeds_reuses_cached_seeds_unless_cache_is_disabled(create_runner):
    (token,) = create_runner(1).run_seeds("stage", create_token)
    first, second = create_runner(2).run_seeds("stage", create_token)
    assert token == first != second
    assert create_runner(1).run_seeds("stage", create_token, use_cache=False) != [token]


def test_cache_key_depends_on_content_of_nested_path(create_runner, tmp_path):
    def run_with_content(content):
        (tmp_path / "flows.csv").write_text(content)
        return create_runner().run_seeds("stage", partial(create_token, {"flows": [tmp_path / "flows.csv"]}))

    assert run_with_content("a") == run_with_content("a") != run_with_content("b")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [("honesty", ["--sample", "flows.csv"], "omit --sample"), ("datasets", [], "no input file")],
)
def test_study_validates_file_arguments(tmp_path, capsys, name, arguments, message):
    assert import_module(f"reproduce.{name}").STUDY.main([*arguments, "--out", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err
