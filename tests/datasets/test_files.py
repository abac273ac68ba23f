import hashlib
import re
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from sc_umapx.datasets import _files

CONTENT = b"cells" * 100


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.n_requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        pass


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SC_UMAPX_DATA", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server(tmp_path, cache, monkeypatch):
    """A loopback server, and a registry that knows no other."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.body, server.n_requests = 200, CONTENT, 0
        entry = f"sha256:{hashlib.sha256(CONTENT).hexdigest()} http://127.0.0.1:{server.server_port}/a"
        (tmp_path / "registry.txt").write_text(f"study/a.fcs {entry}\nstudy_2/b.fcs {entry}\n")
        monkeypatch.setattr(_files, "REGISTRY", tmp_path / "registry.txt")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_file_is_downloaded_once(server, cache):
    assert _files.fetch("study") == _files.fetch("study") == [cache / "study" / "a.fcs"]
    assert (cache / "study" / "a.fcs").read_bytes() == CONTENT
    assert server.n_requests == 1


def test_a_damaged_file_in_the_cache_is_replaced(server):
    (path,) = _files.fetch("study")
    path.write_bytes(b"damaged")
    assert _files.fetch("study")[0].read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("status", "body"),
    [(404, CONTENT), (200, CONTENT.upper()), (200, CONTENT[:9])],
    ids=["failed", "corrupt", "cut"],
)
def test_a_bad_download_names_the_remedy_and_leaves_no_file(server, cache, status, body):
    server.status, server.body = status, body
    with pytest.raises(
        OSError, match=r"(?s)Could not fetch http://127.*save that file as .*a\.fcs.*SC_UMAPX_DATA"
    ):
        _files.fetch("study")
    assert not list((cache / "study").iterdir())


def test_a_missing_library_names_the_extra(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(ModuleNotFoundError, match=r"sc-umapx\[datasets\]"):
        _files.fetch("study")


def test_every_address_is_pinned_to_a_commit_and_a_hash():
    lines = _files.REGISTRY.read_text().splitlines()
    assert lines
    for line in lines:
        assert re.fullmatch(r"\w+/(\S+) sha256:[0-9a-f]{64} https://\S+/[0-9a-f]{40}/\S+/\1", line)
