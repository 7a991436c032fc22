"""What version 0.1 wrote still opens.

That version made the files in format-1/, from an invented cohort. Only the local folder was cut
from the executed notebooks in saved-run.zip.
"""

import shutil

import pandas as pd
import pytest
from conftest import CHECKOUT, run
from test_publishing import contents
from test_runner import add_notebook

from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort
from lesion_audit.report.steps import Step
from lesion_audit.run import runner


@pytest.fixture
def root(tmp_path):
    root = shutil.copytree(CHECKOUT / "tests/format-1", tmp_path / "project")
    shutil.unpack_archive(root / "saved-run.zip", root)
    for name in ("first", "summary"):
        add_notebook(root, name)
    return root


def test_a_study_file_opens(root):
    cohort, table = load_cohort(load_study("clinic.yaml", root)), pd.read_csv(root / "cohort.csv")
    found = cohort.rows[["patient_id"]].assign(dx=cohort.rows["label"]).join(cohort.fields)
    assert sorted(found[list(table)].to_numpy().tolist()) == sorted(table.to_numpy().tolist())
    assert cohort.malignant == ["mel"] and list(cohort.subgroups) == ["sex", "age"]
    assert len(cohort.study.spec.notebooks) == 4


def test_a_predictions_file_opens(root, monkeypatch):
    studies = []
    monkeypatch.setattr(runner, "run_study", lambda study: studies.append(study) or study.reports)
    options = "--label label --malignant mel --image-id image_id"
    assert run(root, "audit", "predictions.csv", *options.split()) == 0
    cohort, saved = load_cohort(studies[0]), pd.read_csv(root / "predictions.csv")
    found = cohort.rows.join(cohort.imported).set_index("image_id").loc[saved["image_id"]]
    for column in ("patient_id", "label", "predicted"):
        assert list(found[column]) == list(saved[column])
    assert list(found["p_mel"]) == pytest.approx(list(saved["p_mel"]))


def test_a_saved_run_opens(root):
    step = Step(root / "build/saved/steps/first")
    assert step.intact and step.record["title"] == "First"
    assert step.notes("models")[0]["name"] == "oracle"
    assert run(root, "reports", "saved.yaml", "--only", "summary") == 0
    page = (root / "reports/saved/first.html").read_text()
    assert "A third of the lesions are cancer." in page and "earlier inputs" in page


@pytest.mark.parametrize("cloned", [False, True])
def test_a_saved_report_is_renewed_and_nothing_of_it_is_lost(root, cloned):
    old = contents(root / "reports/saved")
    if cloned:
        shutil.rmtree(root / "build")
    else:
        old["build/saved/predictions/oracle.csv"] = (
            root / "build/saved/predictions/oracle.csv"
        ).read_bytes()
    (root / "reports/saved/tables/mine.csv").write_text("mine")
    assert run(root, "reports", "saved.yaml") == 0
    assert set(contents(root / "reports/saved")) == {"index.html", "first.html", "tables/mine.csv"}
    assert not contents(root / "build/saved/predictions")
    assert contents(root / "build/saved/replaced-report") == old
