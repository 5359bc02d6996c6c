"""A Hugging Face hub on loopback, which serves folders as repositories."""

import hashlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import huggingface_hub
from huggingface_hub import constants


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        repository, _, rest = self.path.removeprefix("/").partition("/resolve/")
        revision, _, name = rest.partition("/")
        commits = self.server.repositories.get(repository, {})
        commit = list(commits)[-1] if commits and revision == "main" else revision
        if commit not in commits or not (commits[commit] / name).is_file():
            missing = (
                "EntryNotFound" if commit in commits else "RevisionNotFound" if commits else "RepoNotFound"
            )
            return self.answer(404, b"", {"X-Error-Code": missing})
        content = (commits[commit] / name).read_bytes()
        return self.answer(
            200, content, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}
        )

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def answer(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def log_message(self, *_):
        pass


class Hub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repositories, self.asked = {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def publish(self, repository, folder, commit="a" * 40):
        self.repositories.setdefault(repository, {})[commit] = folder


@contextmanager
def serving(monkeypatch, cache):
    """Point huggingface_hub at an empty hub, and at this cache."""
    with Hub() as hub:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        assert huggingface_hub.hf_hub_url("a/b", "c").startswith(hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
