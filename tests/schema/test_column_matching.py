import json

import pytest

import nkd
from nkd.readers import ReadOptions, read_files
from nkd.schema import find_column_indices, normalise_name
from nkd.schema.cic_aliases import CANONICAL_NAMES


@pytest.mark.parametrize("name", ["id_resp_p", "ID-RESP-P", " id resp p", "id__resp_p", "id/resp:p", "idRespP"])
def test_names_match_with_any_separators(name):
    assert find_column_indices(["id.resp_h", name], ["id.resp_p"]) == [1]


def test_exact_name_has_priority_and_two_inexact_matches_are_error():
    assert find_column_indices(["tcp.flags", "tcp_flags", "Size"], ["tcp_flags", "size"]) == [1, 2]
    with pytest.raises(nkd.InputError, match="no unique column"):
        find_column_indices(["tcp.flags", "tcp_flags"], ["tcp-flags"])


@pytest.mark.parametrize(("name", "expected"), [("tcp.size", 1), ("tcp_size", 2)])
def test_json_reader_prefers_exact_name(tmp_path, name, expected):
    (tmp_path / "flows.json").write_text(json.dumps({"tcp": {"size": 1}, "tcp_size": 2}))
    assert read_files([tmp_path / "flows.json"], ReadOptions([name])).columns[name].tolist() == [expected]


def test_cicflowmeter_aliases_normalise_without_collisions():
    assert (
        normalise_name("TotLen Fwd Pkts")
        == normalise_name(" Total Length of Fwd Packets")
        != normalise_name("TotLen Bwd Pkts")
    )
    assert (
        normalise_name("Init Bwd Win Byts")
        == normalise_name("Bwd Init Win Bytes")
        == normalise_name("Init_Win_bytes_backward")
    )
    assert not CANONICAL_NAMES.keys() & CANONICAL_NAMES.values()
