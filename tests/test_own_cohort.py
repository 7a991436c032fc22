"""From a table and photos to a report: cohorts of other shapes, and an installed wheel."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from conftest import CHECKOUT, pick, results, run, write_study
from ruamel.yaml import YAML

from lesion_audit.base.cache import tree_digest
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort, load_external

NEW = "new s.yaml --table cohort.csv --label diagnosis --malignant carcinoma,melanoma"
PHOTOS = " --images photos --image-id image"
QUICK = {
    "01_data_profile": {"cover_lesion": False},
    "02_feature_randomization": {"seeds": 2, "epochs": 2},
    "03_fusion_vs_image": {"pilot_draws": 2},
    "04_missingness_sweep": {"pilot_draws": 1, "masks": 1, "shuffles": 1, "levels": [0.0, 1.0]},
    "07_cost_aware_training": {
        "backbone": "resnet18.a1_in1k",
        "baselines": [],
        "seeds": 1,
        "epochs": 1,
    },
    "10_model_dependence": {"most_photos": 10, "shuffles": 1},
    "08_robustness_saliency": {
        "backbones": ["resnet18.a1_in1k"],
        "steps": {"contrast": [1.0, 0.3], "zoom": [1.0, 2.0]},  # the demo has the others
        "degraded_per_cell": 2,
        "most_occluded": 4,
        "maps_per_cell": 2,
    },
}


@pytest.fixture
def table(tmp_path, small, shared_cache):
    return pd.read_csv(tmp_path / "cohort.csv")


def run_everything(root):
    """Every notebook, whether or not the draft lists it, at its smallest."""
    study = YAML().load(root / "s.yaml")
    names = sorted(path.stem for path in CHECKOUT.glob("notebooks/[01]*.py"))
    study |= {"notebooks": {n: QUICK.get(n) for n in names}, "backbones": ["resnet18.a1_in1k"]}
    study |= {"views": [{}], "photo_side": 112, "resamples": 200, "folds": 3}
    YAML().dump(study, root / "s.yaml")
    return run(root, "reports", "s.yaml")


def test_no_photos_and_fifty_numeric_classes(tmp_path, table):
    table = pd.concat([table.assign(patient=table["patient"] + str(n)) for n in range(3)]).drop(
        columns="image"
    )
    table["diagnosis"] = np.random.default_rng(0).integers(50, size=len(table))
    table.to_csv(tmp_path / "cohort.csv", index=False)
    assert run(tmp_path, *NEW.replace("carcinoma,melanoma", "1,2,3,4,5,6").split()) == 0
    assert run_everything(tmp_path) == 0
    assert set(results(tmp_path, "s", "fusion")["model"]) == {"metadata", "guarded_fusion"}
    assert (tmp_path / "reports/s/04_missingness_sweep.html").read_text().count("is left out") == 1


def test_two_classes_photos_only_grouped_by_lesion(tmp_path, table):
    table["diagnosis"] = table["diagnosis"].isin(["carcinoma", "melanoma"]).astype(int)
    table.rename(columns={"patient": "lesion_id"})[["image", "lesion_id", "diagnosis"]].to_csv(
        tmp_path / "cohort.csv"
    )
    before = tree_digest(tmp_path / "photos")
    assert run(tmp_path, *(NEW.partition(" --malignant")[0] + PHOTOS).split()) == 0
    assert run_everything(tmp_path) == 0
    assert "lesions were taken as independent" in (tmp_path / "reports/s/index.html").read_text()
    assert tree_digest(tmp_path / "photos") == before


def test_a_class_of_three_patients_and_a_tone_of_two(tmp_path, table):
    patients = table["patient"].unique()
    table.loc[table["patient"].isin(patients[:3]), "diagnosis"] = "rare"
    table["tone"] = np.select(
        [table["patient"].isin(patients[3:5]), table["skin_type"] < 4], ["3", "1"], "2"
    )
    table.to_csv(tmp_path / "cohort.csv", index=False)
    assert run(tmp_path, *(NEW + PHOTOS + " --by tone").split()) == 0
    draft = (tmp_path / "s.yaml").read_text()
    assert "# 07_cost_aware_training" in draft
    ordered = "tone: {column: tone, groups: {light: [1], moderate: [2], dark: [3]}}"
    (tmp_path / "s.yaml").write_text(draft.replace("tone: {column: tone}", ordered))
    assert run_everything(tmp_path) == 0
    for file in (tmp_path / "reports/s/tables").glob("*.csv"):
        if "estimate" in (found := pd.read_csv(file)):
            assert not found["n_patients"].between(1, 4).any(), file.name
            assert found["estimate"][found["n_patients"].isna()].isna().all(), file.name
    primary = {"model": "fusion", "versus": "image", "metric": "balanced_accuracy"}
    assert np.isnan(pick(results(tmp_path, "s", "fusion_differences"), **primary)["estimate"])
    gain = pick(pd.read_csv(tmp_path / "build/s/tables/fusion_differences.csv"), **primary)
    assert gain["low"] < gain["high"]
    assert "A class has under five patients" in (tmp_path / "reports/s/index.html").read_text()


def test_an_external_cohort_may_be_one_hot_and_lose_a_cancer(tmp_path, small):
    other = pd.read_csv(tmp_path / "external.csv")
    marks = pd.get_dummies(other["diagnosis"])
    other.join(marks).to_csv(tmp_path / "external.csv", index=False)
    theirs = small("theirs", cohort={"label": list(marks)})
    external = {"study": theirs.name, "labels": {"melanoma": None}}
    cohort = load_cohort(load_study(str(small(external=external)), tmp_path))
    found = load_external(cohort).rows["label"].value_counts()
    assert found.to_dict() == marks.sum().to_dict() | {"melanoma": 0}


def test_a_subset_keeps_the_imported_predictions_of_its_own_rows(tmp_path):
    risk = np.linspace(0.01, 0.99, 12)
    frame = pd.DataFrame({"id": range(12), "dx": ["mel", "nv"] * 6, "a": risk, "b": risk**2})
    frame.to_csv(tmp_path / "t.csv", index=False)
    given = {"table": "t.csv", "label": "dx", "malignant": ["mel"], "image_id": "id"}
    content = {"title": "t", "cohort": given, "notebooks": {}, "predictions": {"score": ["a", "b"]}}
    cohort = load_cohort(load_study(str(write_study(tmp_path / "s.yaml", **content)), tmp_path))
    kept = cohort.subset(cohort.rows["cancer"]).imported
    assert sorted(kept.query("model == 'a'")["p_mel"]) == pytest.approx(risk[::2])
    assert len(kept) == 12


def test_the_wheel_carries_the_notebooks_and_runs_elsewhere(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    (folder := tmp_path / "étude 1").mkdir()
    write_study(
        folder / "quick.yaml",
        extends="demo",
        notebooks={"01_data_profile": {"cover_lesion": False}},
    )
    program = "import sys, lesion_audit.run.cli as cli; print(cli.__file__); sys.exit(cli.main())"
    done = subprocess.run(
        [sys.executable, "-c", program, "reports", "quick.yaml"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert (folder / "reports/quick/01_data_profile.html").exists()
