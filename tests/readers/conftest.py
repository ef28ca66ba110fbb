import pytest

from nkd.readers import line_reader, source


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="flows.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture(params=["one chunk", "small chunks", "small chunks with pandas"])
def chunk_mode(request, monkeypatch):
    if request.param != "one chunk":
        monkeypatch.setattr(source, "CHUNK_BYTES", 24)
    if request.param.endswith("pandas"):
        monkeypatch.setattr(line_reader, "MAX_LINES_WITHOUT_PANDAS", 0)
