import os
import shutil
import signal
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from conftest import CHECKOUT, results, run, spawn
from PIL import Image

from lesion_audit.base import cache
from lesion_audit.base.cache import tree_digest
from lesion_audit.base.hardware import DEVICE_VARIABLE, FP32_VARIABLE
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort
from lesion_audit.run import own_code, runner

NOTEBOOK = """# %% [markdown]
# # {name}

# %% tags=["parameters"]
study = "demo"
size = 1

# %%
from pathlib import Path
print(size)
{code}
"""


def add_notebook(root, name, code=""):
    (root / "notebooks").mkdir(exist_ok=True)
    (root / "notebooks" / f"{name}.py").write_text(NOTEBOOK.format(name=name, code=code))


@pytest.fixture
def toy(tmp_path, small):
    """Two notebooks that take no time, and a summary that takes none either."""
    for name in ("first", "second", "summary"):
        add_notebook(tmp_path, name)
    return lambda photos=None, **sizes: small(
        notebooks={n: {"size": sizes.get(n, 1)} for n in ("first", "second")},
        cohort={"photos": photos},
    )


def ran(capsys):
    lines = capsys.readouterr().out.splitlines()
    return [line.split(":")[0].strip() for line in lines if line.endswith(": running")]


def test_only_what_changed_is_run_again(tmp_path, toy, capsys):
    def rerun(*options, **sizes):
        assert run(tmp_path, "reports", toy("photos", **sizes), *options) == 0
        return ran(capsys)

    assert rerun() == ["first", "second", "summary"]
    assert rerun() == []
    shutil.rmtree(tmp_path / "reports")
    assert rerun() == []
    assert (tmp_path / "reports/mine/index.html").exists()
    assert rerun(second=2) == ["second"]
    assert rerun("--force", "--only", "first", second=2) == ["first"]
    Image.new("RGB", (50, 50), "red").save(tmp_path / "photos" / "S000001.jpg")
    assert rerun("--only", "first") == ["first", "summary"]
    assert "made from earlier inputs" in (tmp_path / "reports/mine/second.html").read_text()
    assert rerun() == ["second", "summary"]
    assert "earlier inputs" not in (tmp_path / "reports/mine/second.html").read_text()


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(0)\n\n# %%\nprint('never')", "stopped before its last cell"),
        ("import os; os._exit(1)", "Kernel died"),
        ("raise OSError(28, 'No space left on device')", "No space left"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_the_last_report(tmp_path, toy, capsys, code, cause):
    run(tmp_path, "reports", toy())
    before = tree_digest(tmp_path / "reports")
    add_notebook(tmp_path, "second", code)
    assert run(tmp_path, "reports", toy(first=2)) == 1
    message = capsys.readouterr().err
    assert "second failed" in message and cause in message and "second.log" in message
    assert tree_digest(tmp_path / "reports") == before
    add_notebook(tmp_path, "second", "pass")
    assert run(tmp_path, "reports", toy(first=2)) == 0
    assert ran(capsys) == ["second"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_run_leaves_the_last_report_and_resumes(tmp_path, toy, capsys, ending):
    run(tmp_path, "reports", toy())
    before, flag = tree_digest(tmp_path / "reports"), tmp_path / "started"
    add_notebook(tmp_path, "second", f"import time; Path({str(flag)!r}).touch(); time.sleep(20)")
    # A test run started in the background would otherwise pass on its deafness to Ctrl-C.
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = spawn(
        tmp_path, "reports", toy(first=2), start_new_session=True, preexec_fn=hear_ctrl_c
    )
    while not flag.exists() and process.poll() is None:
        time.sleep(0.05)
    os.killpg(process.pid, ending)
    assert process.wait() != 0
    assert tree_digest(tmp_path / "reports") == before
    add_notebook(tmp_path, "second", "pass")
    capsys.readouterr()
    assert run(tmp_path, "reports", toy(first=2)) == 0
    assert ran(capsys) == ["second"]


def test_two_runs_at_once_do_the_work_once(tmp_path, toy):
    study = toy()
    processes = [spawn(tmp_path, "reports", study) for _ in range(2)]
    output = "".join(process.communicate()[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert output.count("first: running") == 1


def test_studies_without_data_are_skipped_with_advice(tmp_path, capsys):
    for name in ("first", "summary"):
        add_notebook(tmp_path, name)
    (tmp_path / "params").mkdir()
    head = (CHECKOUT / "params/demo.yaml").read_text().partition("notebooks:")[0]
    (tmp_path / "params/demo.yaml").write_text(head + "notebooks: {first: }")
    (tmp_path / "data/fitzpatrick17k").mkdir(parents=True)
    (tmp_path / "data/fitzpatrick17k/fitzpatrick17k.csv").touch()
    (tmp_path / "helpers.py").write_text("raise ImportError")
    assert run(tmp_path, "reports") == 0
    output = capsys.readouterr().out
    assert "pad-ufes-20: skipped" in output and "make data" in output
    assert "fitzpatrick17k: skipped, no photo" in output
    assert output.splitlines()[-1] == "Open reports/demo/index.html"
    assert [folder.name for folder in (tmp_path / "reports").iterdir()] == ["demo"]


def test_a_first_build_offers_a_page_to_preview_before_the_rest_runs(tmp_path, toy, capsys):
    add_notebook(tmp_path, "first", STEP + "save('early.csv', 'a'); print('found early')")
    add_notebook(tmp_path, "second", "1 / 0")
    assert run(tmp_path, "reports", toy("photos")) == 1
    said = capsys.readouterr().out
    assert said.index("preview build/mine/preview/first.html") < said.index("second: running")
    assert "found early\n</pre>" in (tmp_path / "build/mine/preview/first.html").read_text()
    assert (tmp_path / "build/mine/preview/tables/early.csv").read_text() == "a"
    assert not (tmp_path / "reports").exists()


@pytest.mark.parametrize("synthetic", [True, False])
def test_only_a_synthetic_failure_is_said_to_be_planted(tmp_path, small, capsys, synthetic):
    add_notebook(
        tmp_path, "summary", STEP + "step.note('release', dict(model='a', verdict='fails'))"
    )
    study = small(synthetic=synthetic, notebooks={}, cohort={"photos": None})
    assert run(tmp_path, "reports", study) == 0
    assert ("planted" in capsys.readouterr().out.splitlines()[-1]) == synthetic


def test_a_notebook_sees_nothing_of_the_one_before(tmp_path, toy):
    code = (
        "import os, pandas\nassert not hasattr(pandas, 'mark') and 'MARK' not in os.environ\n"
        "assert not Path('here').exists(); Path('here').touch()\n"
        "pandas.mark = os.environ['MARK'] = 'left'"
    )
    for name in ("first", "second"):
        add_notebook(tmp_path, name, code)
    assert run(tmp_path, "reports", toy()) == 0


def test_row_order_changes_no_byte_of_the_report(tmp_path, small):
    study = small()
    assert run(tmp_path, "reports", study) == 0
    before = tree_digest(tmp_path / "reports")
    table = pd.read_csv(tmp_path / "cohort.csv", dtype=str)
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "cohort.csv", index=False)
    assert run(tmp_path, "reports", study, "--force") == 0
    assert tree_digest(tmp_path / "reports") == before
    assert results(tmp_path, "mine", "counts")["found"][0] == len(table)


def test_a_table_edited_during_the_run_stops_it(tmp_path, small, capsys):
    edit = (
        f"table = Path({str(tmp_path / 'cohort.csv')!r}); "
        "table.write_text(table.read_text().replace('leg', 'arm'))"
    )
    add_notebook(tmp_path, "first", edit)
    assert run(tmp_path, "reports", small(notebooks={"first": None})) == 1
    assert "changed during the run" in capsys.readouterr().err
    assert not (tmp_path / "reports").exists()


def test_the_users_modules_are_found_and_stamped(tmp_path, toy, capsys):
    root = tmp_path / "a {b} c"
    (root / "lib").mkdir(parents=True)
    code = (
        f"import sys; sys.path.append({str(root / 'lib')!r})\n"
        "import helpers, beside, hidden, lesion_audit.base.hardware as hardware\n"
        "print('sum', helpers.N + beside.N + hidden.N)\n"
        "for _ in range(2): hardware.record('abacus, float2')"
    )
    add_notebook(root, "summary", code)
    for file in ("helpers.py", "notebooks/beside.py", "lib/hidden.py"):
        (root / file).write_text("N = 1")
    study = toy().rename(tmp_path / "toy.yaml")
    study.write_text(study.read_text().partition("notebooks:")[0] + "notebooks: {}")

    def page(*options):
        assert run(root, "reports", study, *options) == 0
        return (root / "reports/toy/index.html").read_text()

    assert "sum 3" in page() and "<dd>abacus, float2</dd>" in page()
    assert "list_imported" not in page() and "extend" not in page()
    assert ran(capsys) == ["summary"]
    (root / "lib/hidden.py").write_text("N = 10")
    assert "sum 12" in page()


def test_every_module_that_a_model_can_reach_is_stamped(tmp_path, small):
    modules = {
        "kit/__init__.py": "",
        "kit/model.py": "from . import near\ndef build():\n    from .deep.far import x",
        "kit/near.py": "import kit.model, settings as s",
        "kit/deep/far.py": "from ..last import *",
        "kit/last.py": "",
        "settings.py": "",
        "notebooks/helpers.py": "",
        "unused.py": "",
    }
    add_notebook(tmp_path, "first", "import helpers")
    for name, code in modules.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    study = load_study(str(small(models={"own": "kit.model:build"})), tmp_path)
    for name, code in modules.items():
        before = own_code.reachable(study, tmp_path / "notebooks/first.py")
        (tmp_path / name).write_text(code + "\nedited = True")
        after = own_code.reachable(study, tmp_path / "notebooks/first.py")
        assert (after == before) == (name == "unused.py"), name


def test_only_logic_that_can_change_a_result_is_stamped(tmp_path, toy, monkeypatch):
    cohort = load_cohort(load_study(str(toy()), tmp_path))
    monkeypatch.setattr(cache, "PACKAGE", shutil.copytree(cache.PACKAGE, tmp_path / "copy"))

    def changes_stamp(file, old, new):
        before, text = runner._common_inputs(cohort), (cache.PACKAGE / file).read_text()
        assert old in text
        (cache.PACKAGE / file).write_text(text.replace(old, new, 1))
        return runner._common_inputs(cohort) != before

    assert not changes_stamp("run/cli.py", 'help="', 'help="Note: ')
    assert not changes_stamp("stats/metrics.py", '"""', '# A comment.\n"""Reworded. ')
    assert changes_stamp("stats/metrics.py", "\ndef ", "\nLIMIT = 1\ndef ")
    for variable, value in [(DEVICE_VARIABLE, "cuda:7"), (FP32_VARIABLE, "1")]:
        monkeypatch.delenv(variable, raising=False)
        before = runner._common_inputs(cohort)
        monkeypatch.setenv(variable, value)
        assert runner._common_inputs(cohort) != before


STEP = """
import json, os
from lesion_audit.report.steps import RUN_VARIABLE, Step
given = json.loads(os.environ[RUN_VARIABLE])
step, full = Step(Path(given["step"])), given["full"]
def save(name, text):
    (step.shared / "tables").mkdir(parents=True, exist_ok=True)
    (step.shared / "tables" / name).write_text(text)
"""
WITHHOLDS = """
save("groups.csv", "each" if full else "merged")
if full:
    save("fine.csv", "fine")
for _ in range(2):
    step.note("withheld", {"text": "Groups <5 are merged."})
step.note("release", {"model": "a", "verdict": "fails" if full else "passes"})
step.note("release", {"model": "b", "verdict": "passes" if full else "inconclusive"})
"""
SUMMARY = """
assert not full
step.note("withheld", {"text": "Some are merged."})
for note in Step(Path(given["earlier"][0])).notes("release"):
    step.note("release", note)
"""


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_the_owner_gets_the_full_tables_and_the_worse_verdict(tmp_path, toy, capsys):
    add_notebook(tmp_path, "first", STEP + WITHHOLDS)
    add_notebook(tmp_path, "second", STEP + "assert not full; save('plain.csv', 'plain')")
    add_notebook(tmp_path, "summary", STEP + SUMMARY)
    assert run(tmp_path, "reports", toy(), "--strict") == 3
    output = capsys.readouterr().out
    assert output.count("first: running") == 1 and "build/mine/tables" in output
    assert "a: fails" in output and "b: inconclusive" in output and "passes" not in output
    shared = {"groups.csv": "merged", "plain.csv": "plain"}
    assert texts(tmp_path / "reports/mine/tables") == shared
    full = {"groups.csv": "each", "fine.csv": "fine", "plain.csv": "plain"}
    assert texts(tmp_path / "build/mine/tables") == full
    page = (tmp_path / "reports/mine/first.html").read_text()
    assert '<p class="aside">Groups &lt;5 are merged.</p>' in page


def test_damage_that_a_notebook_meets_in_mid_file_is_rebuilt(tmp_path, toy):
    store = tmp_path / "a.sqlite"
    cache.ArrayStore(store).write({"a": np.full(9999, 7, np.uint8)})
    store.write_bytes(store.read_bytes().replace(b"\7" * 99, b"\6" * 99, 1))
    code = (
        "import numpy as np; from lesion_audit.base.cache import ArrayStore\n"
        f"store = ArrayStore(Path({str(store)!r}))\n"
        "store.write({key: np.full(9999, 7) for key in store.missing(['a'])})\n"
        "print('least', next(store.read(['a'])).min())"
    )
    add_notebook(tmp_path, "first", code)
    assert run(tmp_path, "reports", toy()) == 0
    assert "least 7" in (tmp_path / "reports/mine/first.html").read_text()
