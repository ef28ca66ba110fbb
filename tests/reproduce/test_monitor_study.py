import json
import sys

import pytest

from reproduce.monitor import STUDY


@pytest.mark.skipif(sys.platform != "linux", reason="the study observes the process through /proc")
def test_sample_run_measures_every_workload(tmp_path, capsys):
    assert STUDY.main(["--sample", "--seeds", "1", "--out", str(tmp_path)]) == 0
    results = json.loads((tmp_path / "monitor.json").read_text())
    (replay,) = results["replays"]
    assert (replay["missing"], replay["unexpected"], replay["monitor"]) == (0, 0, [5, 0])
    assert results["long"][0]["samples"][-1][0] == 4000
    assert "generated" in capsys.readouterr().out
