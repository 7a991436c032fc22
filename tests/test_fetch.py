import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import run, write_study

from lesion_audit.base.cache import file_digest


@pytest.fixture
def served(tmp_path, small_data):
    """A study whose files come from a server on this machine."""
    remote = tmp_path / "remote"
    remote.mkdir()
    (remote / "cohort.csv").write_bytes((small_data / "cohort.csv").read_bytes())
    with zipfile.ZipFile(remote / "part_1.zip", "w") as archive:
        for photo in (small_data / "photos").iterdir():
            archive.write(photo, f"part_1/{photo.name}")
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=remote)
    )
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


def test_an_edited_table_is_not_overwritten(tmp_path, served):
    (tmp_path / "data/set").mkdir(parents=True)
    (tmp_path / "data/set" / "cohort.csv").write_text("my edits")
    assert run(tmp_path, "fetch", served[0]) == 1
    assert (tmp_path / "data/set" / "cohort.csv").read_text() == "my edits"
