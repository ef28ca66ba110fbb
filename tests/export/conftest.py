import pytest
from packet_helpers import write_capture

import nkd
from nkd.data.generated_capture import generate_capture
from nkd.model.flow_definition import TRACKED_COLUMNS


@pytest.fixture(scope="session")
def sample_capture(tmp_path_factory):
    pytest.importorskip("nfstream")
    frames = generate_capture(600)
    path = write_capture(frames, tmp_path_factory.mktemp("capture") / "sample.pcap")
    return frames, path, nkd.read(path)


@pytest.fixture(scope="session")
def model(quick, sample_capture):
    """Return a label-free model that uses every column in TRACKED_COLUMNS."""
    trained = nkd.Detector(quick, use=["src_port"]).fit(sample_capture[2]).model_
    assert set(trained.student.encoder.columns) == set(TRACKED_COLUMNS)
    return trained
