"""The notebooks as a researcher's JupyterLab runs them: in a plain kernel, a cell at a time."""

import copy

import jupytext
import pytest
from conftest import CHECKOUT
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from lesion_audit.base.cache import tree_digest
from lesion_audit.data.study import load_study

NOTEBOOKS = sorted(path.stem for path in CHECKOUT.glob("notebooks/*.py"))
# Fewer repeats of the same cells.
LIGHTER = {
    "03_fusion_vs_image": {"pilot_draws": 2},
    "04_missingness_sweep": {"pilot_draws": 1, "masks": 1, "shuffles": 1, "levels": [0.0, 1.0]},
    "08_robustness_saliency": {"maps_per_cell": 1},
    "10_model_dependence": {"most_photos": 100},
}


@pytest.fixture
def opened(built, monkeypatch):
    """A notebook with these values typed into its parameters cell, and what runs it."""
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "1")
    (built / "notebooks").mkdir(exist_ok=True)

    def notebook(name, **values):
        read = jupytext.read(CHECKOUT / "notebooks" / f"{name}.py")
        cell = next(c for c in read.cells if "parameters" in c.metadata.get("tags", []))
        cell.source += "".join(f"\n{key} = {value!r}" for key, value in values.items())
        return read, NotebookClient(read, resources={"metadata": {"path": built / "notebooks"}})

    return notebook


def shown(cell):
    return [out.get("data", out.get("text")) for out in cell.outputs if out.get("name") != "stderr"]


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_each_cell_gives_the_same_when_run_again_and_only_scratch_is_written(built, opened, name):
    kept = [built / "reports", built / "build/demo/predictions", built / "build/demo/steps"]
    before = [tree_digest(folder) for folder in kept]
    given = load_study("demo", built).spec.notebooks.get(name, {}) | LIGHTER.get(name, {})
    notebook, client = opened(name, **given)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    # Backwards, so that no cell is helped by a fresh run of those before it.
    again = copy.deepcopy(code[::-1])
    for cell in again:
        cell.pop("id", None)
    notebook.cells += again
    client.execute()
    for first, second in zip(code, again[::-1], strict=True):
        assert shown(first) == shown(second), first.source
    assert sum(map(len, map(shown, code))) > 2
    assert [tree_digest(folder) for folder in kept] == before
    assert (built / "build/demo/scratch" / name).is_dir()
    assert ("The study file sets pilot_draws" in str(code)) == (name[:2] in ("03", "04"))


def test_a_wrong_parameter_is_one_message_without_a_traceback(opened):
    notebook, client = opened("05_subgroup_breakdown", prevalence=5)
    with pytest.raises(CellExecutionError):
        client.execute()
    (error,) = [out for cell in notebook.cells for out in cell.get("outputs", [])]
    assert error["traceback"] == [
        "AuditError: prevalence must be between 0 and 1, not 5. For 5%, write 0.05."
    ]


def test_a_small_prevalence_is_not_rounded_to_nothing(opened):
    notebook, client = opened("05_subgroup_breakdown", prevalence=0.004)
    client.execute()
    assert "At a prevalence of 0.4%" in str([shown(c) for c in notebook.cells if "outputs" in c])
