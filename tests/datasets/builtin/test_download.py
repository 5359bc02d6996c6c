import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from vislab.datasets.builtin import download
from vislab.datasets.builtin.download import Remote

CONTENT = np.random.default_rng(0).bytes(2**21)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """Serves CONTENT at any path, and hangs up after `server.limit` bytes."""

    def do_GET(self):
        wanted = self.server.ranges and self.headers["Range"]
        start = int(wanted.removeprefix("bytes=").rstrip("-")) if wanted else 0
        self.server.asked.append((self.path, start))
        if start >= len(CONTENT):
            return self.send_error(416)
        if self.server.encoded:
            self.send_response(200)
            self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Length", len(self.server.encoded))
            self.end_headers()
            return self.wfile.write(self.server.encoded)
        self.send_response(206 if wanted else 200)
        if wanted:
            self.send_header("Content-Range", f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}")
        self.send_header("Content-Length", len(CONTENT) - start)
        self.end_headers()
        self.wfile.write(CONTENT[start:][: self.server.limit])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.asked, server.limit, server.ranges, server.encoded = [], None, True, None
    server.handle_error = lambda *_: None  # a client that hangs up
    server.url = f"http://127.0.0.1:{server.server_port}"
    table = {
        "one": [Remote("a.bin", f"{server.url}/a.bin", SHA256)],
        "two": [
            Remote("a.bin", f"{server.url}/a.bin", SHA256),
            Remote("b.bin", f"{server.url}/b.bin", f"md5:{hashlib.md5(CONTENT).hexdigest()}"),
        ],
        "other": [Remote("a.bin", f"{server.url}/a.bin", f"md5:{hashlib.md5(b'').hexdigest()}")],
    }
    monkeypatch.setattr(download, "downloads", lambda: table)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def interrupted(tmp_path, server, refused):
    """The command, which has fetched half of its file, and the file that holds that half."""
    command = ("data", "download", "one", "--out", tmp_path)
    server.limit = 2**20
    assert "Repeat the command to resume" in refused(*command)
    server.limit = None
    (part,) = set(tmp_path.iterdir()) - {tmp_path / ".lock"}
    assert part.name.startswith(".") and part.read_bytes() == CONTENT[: 2**20]
    return command, part


def test_an_interrupted_download_asks_only_for_the_rest(tmp_path, server, interrupted, vislab):
    command, part = interrupted
    tmp_path.chmod(0o755)
    vislab(*command)
    assert server.asked[-1] == ("/a.bin", 2**20) and not part.exists()
    assert (tmp_path / "a.bin").read_bytes() == CONTENT
    assert (tmp_path / "a.bin").stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize("trouble", ["damaged part", "complete part", "no ranges"])
def test_repeating_the_command_ends_the_download(tmp_path, server, interrupted, vislab, trouble):
    command, part = interrupted
    server.ranges = trouble != "no ranges"
    part.write_bytes({"damaged part": bytes(2**20), "complete part": CONTENT}.get(trouble, CONTENT[: 2**20]))
    vislab(*command)
    assert [path.read_bytes() for path in tmp_path.glob("*bin*")] == [CONTENT]


@pytest.mark.parametrize("is_archive", [True, False])
def test_a_mirror_may_gzip_a_file_or_declare_an_archive_so(tmp_path, server, is_archive):
    server.encoded = gzip.compress(CONTENT)
    wanted = server.encoded if is_archive else CONTENT
    download.download(f"{server.url}/a", hashlib.sha256(wanted).hexdigest(), tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == wanted


def test_several_files_come_from_a_mirrors_folder_and_only_once(tmp_path, server, vislab, refused):
    for _ in range(2):
        vislab("data", "download", "two", "--out", tmp_path, "--url", f"{server.url}/mirror/")
    assert server.asked == [("/mirror/a.bin", 0), ("/mirror/b.bin", 0)]
    assert (tmp_path / "b.bin").read_bytes() == CONTENT
    assert "fails its checksum" in refused("data", "download", "other", "--out", tmp_path / "other")
    assert "Choose from: one, two" in refused("data", "download", "mpi3d", "--out", tmp_path)


def test_a_mirror_may_be_a_file(tmp_path):
    (tmp_path / "copy").write_bytes(CONTENT)
    download.download((tmp_path / "copy").as_uri(), SHA256, tmp_path / "data" / "a.bin")
    assert (tmp_path / "data" / "a.bin").read_bytes() == CONTENT
