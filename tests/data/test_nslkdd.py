import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nkd import InputError
from nkd.data import nslkdd

NAME, CONTENT = nslkdd.TRAIN, b"0,tcp\n1,udp\n"


@pytest.fixture(autouse=True)
def fake_data_set(monkeypatch, tmp_path):
    monkeypatch.setitem(nslkdd.SHA256, NAME, hashlib.sha256(CONTENT).hexdigest())
    monkeypatch.setattr(nslkdd, "SOCKET_TIMEOUT_SECONDS", 0.3)
    monkeypatch.delenv("NKD_DATA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def mirrors():
    """Yield a function from behaviours to loopback mirror URLs, and the list of requested paths."""
    requests, finished = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            behaviour = self.path.split("/")[1]
            if behaviour == "unresponsive":
                finished.wait(5)
                return
            self.send_response(404 if behaviour == "absent" else 200)
            self.end_headers()
            self.wfile.write(CONTENT if behaviour == "good" else CONTENT[:5])

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield (
            lambda *behaviours: [f"http://127.0.0.1:{server.server_port}/{behaviour}/" for behaviour in behaviours],
            requests,
        )
        finished.set()
        server.shutdown()


def test_locate_files_downloads_once_from_first_working_mirror(mirrors):
    make_urls, requests = mirrors
    for _ in range(2):
        (path,) = nslkdd.locate_files([NAME], mirrors=make_urls("absent", "unresponsive", "truncated", "good"))
    assert path.read_bytes() == CONTENT
    assert requests == [
        f"/{behaviour}/KDDTrain%2B.txt" for behaviour in ("absent", "unresponsive", "truncated", "good")
    ]


def test_failed_download_gives_instructions_and_writes_no_file(mirrors, tmp_path):
    with pytest.raises(InputError, match=r"put KDDTrain\+.txt \(plain or .gz\) in .*cache"):
        nslkdd.locate_files([NAME], mirrors=mirrors[0]("absent", "truncated"))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_locate_files_prefers_data_dir_to_environment_and_accepts_crlf(tmp_path, monkeypatch):
    (tmp_path / f"{NAME}.gz").write_bytes(gzip.compress(CONTENT.replace(b"\n", b"\r\n")))
    monkeypatch.setenv("NKD_DATA", str(tmp_path / "elsewhere"))
    assert nslkdd.locate_files([NAME], tmp_path, mirrors=[]) == [tmp_path / f"{NAME}.gz"]
    with pytest.raises(InputError, match=r"is not in .*elsewhere"):
        nslkdd.locate_files([NAME], mirrors=[])


def test_locate_files_rejects_wrong_checksum(tmp_path):
    (tmp_path / NAME).write_bytes(CONTENT * 2)
    with pytest.raises(InputError, match="SHA-256 differs"):
        nslkdd.locate_files([NAME], tmp_path, mirrors=[])
