import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from conftest import run, write_study

from lesion_audit.base.cache import file_digest


class Fussy(SimpleHTTPRequestHandler):
    """Refuses all but our own user agent. For each file it is first busy, then cuts off."""

    def do_GET(self):
        self.server.asked.append(self.path)
        if not self.headers["User-Agent"].startswith("lesion-audit/"):
            self.send_error(403)
        elif self.server.asked.count(self.path) == 1:
            self.send_error(503)
        elif self.server.asked.count(self.path) == 2:
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(b"half")
        else:
            super().do_GET()


@pytest.fixture
def served(tmp_path, small_data, monkeypatch):
    """A study whose files come from a server on this machine."""
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    remote = tmp_path / "remote"
    remote.mkdir()
    (remote / "cohort.csv").write_bytes((small_data / "cohort.csv").read_bytes())
    with zipfile.ZipFile(remote / "part_1.zip", "w") as archive:
        for photo in (small_data / "photos").iterdir():
            archive.write(photo, f"part_1/{photo.name}")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Fussy, directory=remote))
    server.asked = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    files = {
        f.name: {"url": f"{address}/{f.name}", "sha256": file_digest(f), "size": f.stat().st_size}
        for f in remote.iterdir()
    }
    content = {
        "external": None,
        "source": {"page": address, "files": files},
        "cohort": {"folder": "set", "photos": "."},
    }
    yield write_study(tmp_path / "s.yaml", extends="demo", synthetic=False, **content), remote
    server.shutdown()


def test_fetched_data_are_ready_to_use_and_not_fetched_twice(tmp_path, served):
    study, remote = served
    assert run(tmp_path, "fetch", study) == 0
    assert run(tmp_path, "check", study) == 0
    for file in remote.iterdir():
        file.unlink()
    assert run(tmp_path, "fetch", study) == 0


@pytest.mark.parametrize(
    ("damage", "cause"), [(lambda f: f.write_text("x"), "checksum"), (lambda f: f.unlink(), "404")]
)
def test_a_failure_says_how_to_download_by_hand(tmp_path, served, capsys, damage, cause):
    study, remote = served
    damage(remote / "part_1.zip")
    assert run(tmp_path, "fetch", study) == 1
    message = capsys.readouterr().err
    assert cause in message and "by hand" in message and str(tmp_path / "data/set") in message
    assert not list((tmp_path / "data/set").iterdir())


@pytest.mark.parametrize("name", ["cohort.csv", "part_1.zip", "part_1"])
def test_a_file_of_the_users_is_not_replaced(tmp_path, served, capsys, name):
    (tmp_path / "data/set").mkdir(parents=True)
    (tmp_path / "data/set" / name).write_text("my edits")
    assert run(tmp_path, "fetch", served[0]) == 1
    assert "fetch again" in capsys.readouterr().err
    assert (tmp_path / "data/set" / name).read_text() == "my edits"


def test_an_empty_folder_does_not_pass_for_the_unpacked_photos(tmp_path, served, small_data):
    (tmp_path / "data/set/part_1").mkdir(parents=True)
    assert run(tmp_path, "fetch", served[0]) == 0
    fetched = {path.name for path in (tmp_path / "data/set").rglob("*.jpg")}
    assert fetched == {path.name for path in (small_data / "photos").iterdir()}
