"""`make pairs` and git's filter, in a repository of their own."""

import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path

import jupytext
import nbformat
import pytest
from conftest import CHECKOUT

pairs = runpy.run_path(str(CHECKOUT / ".ci/pairs.py"))["main"]
SCRIPT, NOTEBOOK = Path("notebooks/a.py"), Path("notebooks/a.ipynb")
TEXT = """\
# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Café

# %% tags=["parameters"]
first = 1

# %%
second = 2

# %%
third = 3
"""


def git(*arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], text=True)


def edit(path, old, new, modified=None):
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    if modified:
        os.utime(path, (modified, modified))


def changed_lines():
    return [line.split("\t") for line in git("diff", "--numstat").splitlines()]


def both_hold(*texts):
    return all(text in path.read_text("utf-8") for path in (SCRIPT, NOTEBOOK) for text in texts)


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    for file in (".ci/pairs.py", "notebooks/jupytext.toml"):
        Path(file).parent.mkdir()
        shutil.copyfile(CHECKOUT / file, file)
    SCRIPT.write_text(TEXT, "utf-8")
    git("init", "--quiet")
    assert pairs("sync") is None
    shutil.rmtree("build")  # as in a fresh clone
    git("add", ".")
    git("commit", "--quiet", "--message", "Start")


@pytest.mark.parametrize("path", [SCRIPT, NOTEBOOK])
@pytest.mark.parametrize("modified", [1e9, 4e9])
def test_a_one_line_edit_to_either_side_is_one_line_in_each_whatever_its_time(path, modified):
    edit(path, "second = 2", "second = 20", modified)
    assert "differs from its .py" in pairs("check")
    assert pairs("sync") is None
    assert both_hold("second = 20") and pairs("check") is None
    assert changed_lines() == [["1", "1", NOTEBOOK.as_posix()], ["1", "1", SCRIPT.as_posix()]]


def test_git_sees_only_the_edit_in_what_jupyterlab_saves():
    pairs("install")
    saved = nbformat.v4.upgrade(nbformat.read(NOTEBOOK, 4))  # gives each cell a random id
    saved.metadata["language_info"] = {"name": "python", "version": "3.99"}
    saved.cells[1].metadata["editable"] = True
    saved.cells[1].outputs = [nbformat.v4.new_output("stream", text="a patient's name")]
    saved.cells[2].source = "second = 20"
    nbformat.write(saved, NOTEBOOK)
    assert "id" in json.loads(NOTEBOOK.read_bytes())["cells"][0]
    assert changed_lines() == [["1", "1", NOTEBOOK.as_posix()]]


def test_a_new_cell_changes_no_other():
    edit(SCRIPT, "# %%\nsecond", "# %%\nnew = 0\n\n# %%\nsecond")
    assert pairs("sync") is None
    assert [removed for _, removed, _ in changed_lines()] == ["0", "0"]


def test_different_edits_to_both_sides_stop_it_until_one_is_deleted():
    edit(SCRIPT, "first = 1", "first = 10")
    edit(NOTEBOOK, "third = 3", "third = 30")
    before = SCRIPT.read_bytes(), NOTEBOOK.read_bytes()
    assert "were both edited" in pairs("sync")
    assert (SCRIPT.read_bytes(), NOTEBOOK.read_bytes()) == before
    SCRIPT.unlink()
    assert pairs("sync") is None
    assert SCRIPT.read_text("utf-8") == TEXT.replace("third = 3", "third = 30")


def test_an_edit_may_follow_a_save_of_both_sides():
    for path in (SCRIPT, NOTEBOOK):
        edit(path, "first = 1", "first = 10")
    edit(SCRIPT, "third = 3", "third = 30")
    assert pairs("sync") is None and both_hold("first = 10", "third = 30")


def test_an_edit_may_be_changed_again_or_undone_before_a_commit():
    for old, new in [("= 2", "= 20"), ("= 20", "= 21"), ("= 21", "= 2")]:
        edit(SCRIPT, old, new)
        assert pairs("sync") is None
        assert jupytext.read(NOTEBOOK).cells[2].source == f"second {new}"


def test_an_edit_that_was_committed_on_one_side_alone_is_kept():
    edit(NOTEBOOK, "second = 2", "second = 20", modified=1e9)
    git("commit", "--quiet", "--all", "--message", "Half")
    assert pairs("sync") is None and both_hold("second = 20")


def test_outputs_fail_the_check_until_they_are_stripped():
    edit(NOTEBOOK, '"execution_count": null', '"execution_count": 1')
    assert "holds outputs" in pairs("check")
    assert pairs("sync") is None and changed_lines() == []


def test_odd_cells_tags_and_pasted_images_survive_edits_to_either_side():
    sources = ["%time x = 1\n\n", "", "\ny = 2  "]
    notebook = nbformat.v4.upgrade(nbformat.read(NOTEBOOK, 4))
    notebook.cells += map(nbformat.v4.new_code_cell, sources)
    notebook.cells[0].attachments = {"a.png": {"image/png": "AAAA"}}
    nbformat.write(notebook, NOTEBOOK)
    assert pairs("sync") is None and pairs("check") is None
    edit(SCRIPT, '"parameters"', '"other"')
    assert pairs("sync") is None and pairs("check") is None
    cells = nbformat.read(NOTEBOOK, 4).cells
    assert [cell.source for cell in cells[4:]] == sources
    assert cells[0].attachments and cells[1].metadata.tags == ["other"]
    edit(SCRIPT, ' tags=["other"]', "")
    assert pairs("sync") is None and pairs("check") is None
