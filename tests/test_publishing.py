"""Nothing of the user's is lost. A stand-in for the kernel keeps these tests quick."""

import shutil
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from conftest import CHECKOUT, run, write_study

from lesion_audit.run import runner
from lesion_audit.run.ledger import Ledger

NOTEBOOK = '# %% tags=["parameters"]\nstudy = "demo"\nname = "a"\n'
AUDIT = ["--label", "dx", "--malignant", "mel", "--score", "risk"]


def execute(source, cohort, supports, step, earlier):
    """Writes a table, predictions and a gallery, each named by the notebook's parameter."""
    nbformat.write(nbformat.v4.new_notebook(), step.executed)
    if source.stem != "summary":
        name = cohort.study.spec.notebooks[source.stem].get("name", "a")
        for folder in ("shared/tables", "private/predictions", "private/galleries"):
            put(step.folder / folder / f"{name}.csv", f"{len(cohort)} rows")
        step.note("findings", {"text": "Found.", "lead": True})
    return {"hardware": [], "imported": []}


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def table(path, rows=60):
    risk = np.linspace(0, 1, rows)
    frame = pd.DataFrame({"dx": np.where(risk > 0.5, "mel", "nevus"), "risk": risk})
    return put(path, frame.to_csv(index=False))


def study(root, file="s.yaml", table="s.csv", name="a", **more):
    cohort = {"table": table, "label": "dx", "malignant": ["mel"]}
    content = {"title": "S", "cohort": cohort, "notebooks": {"first": {"name": name}}} | more
    return write_study(root / file, **content).relative_to(root)


def contents(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "execute", execute)
    monkeypatch.setattr(runner, "package_digest", lambda *_, **__: "")
    root = tmp_path / "project"
    for name in ("first", "summary"):
        put(root / f"notebooks/{name}.py", NOTEBOOK)
    table(root / "s.csv")
    return root


@pytest.mark.parametrize("forgotten", [None, "build/s/published", "build/s/steps"])
def test_the_users_files_stay_and_our_stale_ones_go(root, forgotten):
    folders = ["reports/s", "reports/s/tables", "reports/s/figures", "build/s"]
    folders += ["build/s/predictions", "build/s/galleries", "build/s/tables"]
    theirs = [put(root / folder / "notes.csv", "mine") for folder in folders]
    assert run(root, "reports", study(root)) == 0
    copy = shutil.copy(root / "reports/s/first.html", root / "reports/s/sent.html")
    if forgotten:
        (root / forgotten).rename(root / "gone")
    assert run(root, "reports", study(root, name="b")) == 0
    assert {file.read_text() for file in theirs} == {"mine"} and copy.exists()
    for folder in ("reports/s/tables", "build/s/predictions", "build/s/galleries"):
        assert set(contents(root / folder)) == {"notes.csv", "b.csv"}


def test_each_edit_to_a_file_of_ours_is_kept(root):
    edited = ["reports/s/index.html", "reports/s/tables/a.csv", "build/s/predictions/a.csv"]
    edited += ["build/s/steps/first/executed.ipynb", "build/s/steps/summary/notes.txt"]
    assert run(root, "reports", study(root)) == 0
    assert run(root, "reports", study(root), "--force") == 0
    assert not list(root.glob("build/s/replaced*"))
    for name in "ab":
        for file in edited:
            put(root / file, f"{file} before {name}")
        assert run(root, "reports", study(root, name=name), "--force") == 0
    kept = set(contents(root / "build/s").values())
    assert {f"{file} before {name}".encode() for file in edited for name in "ab"} <= kept
    assert set(contents(root / "reports/s")) == {"index.html", "first.html", "tables/b.csv"}


@pytest.mark.parametrize(
    "file", ["build/s/predictions/a.csv", "reports/s/tables/a.csv", "build/s/steps/first/a.csv"]
)
def test_an_input_with_the_name_of_an_output_is_refused(root, capsys, file):
    assert run(root, "reports", study(root)) == 0
    before = table(root / file).read_text()
    assert run(root, "reports", study(root, table=file), "--force") == 1
    assert file in capsys.readouterr().err and (root / file).read_text() == before


@pytest.mark.parametrize("file", ["reports/s/index.html", "build/s/predictions/a.csv"])
def test_a_file_that_we_never_wrote_is_not_replaced(root, capsys, file):
    put(root / file, "mine")
    assert run(root, "reports", study(root)) == 1
    assert file in capsys.readouterr().err and (root / file).read_text() == "mine"
    (root / file).rename(root / "moved")
    assert run(root, "reports", study(root)) == 0


def test_an_audit_spares_its_input_and_a_study_file_of_the_users(root, capsys):
    file = table(root / "build/net/predictions/net.csv")
    own = put(root / "build/net/net.yaml", "title: mine")
    before = contents(root / "build/net")
    assert run(root, "audit", file, *AUDIT) == 1
    assert "--name" in capsys.readouterr().err and contents(root / "build/net") == before
    own.unlink()
    assert run(root, "audit", file, *AUDIT) == 0
    assert "60 rows" in capsys.readouterr().out.partition("running")[0]
    assert file.read_bytes() == before["predictions/net.csv"]


def test_linked_folders_stay_linked(root, tmp_path):
    links = ["reports/s", "reports/s/tables", "build/s/predictions", "build/s/steps/first"]
    for number, link in enumerate(links):
        (target := tmp_path / f"disk{number}").mkdir()
        (root / link).parent.mkdir(parents=True, exist_ok=True)
        (root / link).symlink_to(target)
    put(tmp_path / "disk1/notes.txt", "mine")
    for name in "abc":
        assert run(root, "reports", study(root, name=name)) == 0
    assert all((root / link).is_symlink() for link in links)
    assert set(contents(tmp_path / "disk1")) == {"notes.txt", "c.csv"}


@pytest.mark.parametrize("second", ["audit", "reports"])
@pytest.mark.parametrize("first", ["audit", "reports"])
def test_another_cohort_of_the_same_name_is_refused(root, capsys, first, second):
    def command(kind, folder, rows):
        file = table(root / folder / "s.csv", rows)
        return [kind, file, *AUDIT] if kind == "audit" else [kind, study(root, f"{folder}/s.yaml")]

    assert run(root, *command(first, "north", 60)) == 0
    before = contents(root / "reports"), contents(root / "build/s/steps")
    assert run(root, *command(second, "south", 70)) == 1
    assert ("--name" in capsys.readouterr().err) == (second == "audit")
    assert (contents(root / "reports"), contents(root / "build/s/steps")) == before
    assert run(root, *command(first, "north", 80)) == 0  # an edit to its own table
    (root / "reports/s").rename(root / "reports/north")
    assert run(root, *command(second, "south", 70)) == 0
    assert (root / "reports/s/tables/a.csv").read_text() == "70 rows"


@pytest.mark.parametrize("command", [["reports", "s.yaml"], ["audit", "s.csv", *AUDIT]])
def test_a_moved_project_or_a_deleted_build_simply_reruns(root, tmp_path, command):
    study(root)
    assert run(root, *command) == 0
    shutil.rmtree(root / "build")
    assert run(root, *command) == 0
    moved = root.rename(tmp_path / "moved")
    table(moved / "s.csv", 70)
    assert run(moved, *command) == 0
    assert (moved / "reports/s/tables/a.csv").read_text() == "70 rows"
    assert not any(str(tmp_path).encode() in text for text in contents(moved / "reports").values())


def test_a_refused_audit_leaves_nothing_behind(root):
    put(root / "bad/s.csv", "dx,risk\nmel,0.9\nnevus,high\n")
    assert run(root, "audit", "bad/s.csv", *AUDIT) == 1
    assert not (root / "build/s").exists()
    assert run(root, "audit", "s.csv", *AUDIT) == 0
    before = (root / "build/s/s.yaml").read_text()
    assert run(root, "audit", "bad/s.csv", *AUDIT) == 1
    assert (root / "build/s/s.yaml").read_text() == before
    assert run(root, "audit", "s.csv", *AUDIT, "--threshold", 0.3) == 0
    assert not list(root.glob("build/s/replaced*"))


@pytest.mark.parametrize("error", [PermissionError, KeyboardInterrupt])
def test_a_failure_at_any_rename_leaves_the_last_report(root, monkeypatch, error):
    assert run(root, "reports", study(root)) == 0
    before, replace = contents(root / "reports"), Path.replace

    def failing(path, target):
        if "reports" in path.relative_to(root).parts and next(countdown, 1) == 0:
            raise error
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", failing)
    for renames in range(6):  # three files out, and three in
        countdown = iter(range(renames, -1, -1))
        assert run(root, "reports", study(root, name="b")) != 0
        assert contents(root / "reports") == before
    assert run(root, "reports", study(root, name="b")) == 0
    assert set(contents(root / "reports/s/tables")) == {"b.csv"}


@pytest.mark.parametrize("garbage", [b"", b'{"stamp": "a', b"\xff\xfe\x00\xd8", b"[]", b'{"a": 1}'])
def test_a_damaged_record_is_rebuilt(root, garbage):
    assert run(root, "reports", study(root)) == 0
    before = contents(root / "reports")
    files = [f"steps/first/{name}" for name in ("record.json", "notes.json", "executed.ipynb")]
    for file in [*files, "published"]:
        (root / "build/s" / file).write_bytes(garbage)
        assert run(root, "reports", "s.yaml", "--only", "summary") == 0
        assert run(root, "reports", "s.yaml") == 0
        assert contents(root / "reports") == before
        assert (root / "build/s" / file).read_bytes() != garbage


def all_known_as_ours(root, name):
    files = set(filter(Path.is_file, (root / "reports" / name).rglob("*")))
    return files and set(Ledger(root, name).recognised()) == files


@pytest.mark.parametrize("variant", ["", "-finetune"])
@pytest.mark.parametrize("name", ["pad-ufes-20", "fitzpatrick17k"])
def test_every_file_of_a_committed_report_is_known_as_ours(name, variant):
    assert all_known_as_ours(CHECKOUT, name + variant)


def test_every_file_of_a_new_report_is_known_by_its_pages_alone(built):
    assert all_known_as_ours(built, "demo")
