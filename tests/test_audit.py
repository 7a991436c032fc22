import os
from argparse import Namespace

import numpy as np
import pandas as pd
import pytest
from conftest import pick, random_predictions, results, run, select, spawn
from fairlearn.metrics import MetricFrame
from sklearn import metrics as sk

from lesion_audit.load import load_cohort
from lesion_audit.run import runner


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = random_predictions(rng, patients=300, decimals=3, skill=3)
    site = np.where(table["patient_id"] < 3, "tiny", rng.choice(["north", "south", ""], len(table)))
    return table.assign(site=site, age=rng.integers(5, 90, len(table)))


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The cohort that `audit` would hand to the notebook."""
    seen = Namespace()

    def stop_before_running(study):
        seen.cohort = load_cohort(study)
        return study.reports

    def audit(frame, options):
        monkeypatch.setattr(runner, "run_study", stop_before_running)
        frame.to_csv(tmp_path / "p.csv", index=False)
        return seen.cohort if run(tmp_path, "audit", "p.csv", *options.split()) == 0 else None

    return audit


def test_audit_agrees_with_fairlearn_and_never_imports_torch(tmp_path, table):
    table.to_csv(tmp_path / "p.csv", index=False)
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked/torch.py").write_text("raise SystemError('torch was imported')")
    environment = os.environ | {
        "PYTHONPATH": f"{tmp_path / 'blocked'}:{os.environ.get('PYTHONPATH', '')}"
    }
    options = [
        "--label",
        "label",
        "--malignant",
        "a,b",
        "--by",
        "site",
        "--bins",
        "age=10,41",
        "--strict",
    ]
    process = spawn(tmp_path, "audit", "p.csv", *options, env=environment)
    output = process.communicate()[0]
    assert process.returncode == 3, output  # the tiny group cannot pass

    found = pd.read_csv(tmp_path / "build/p/tables/subgroups.csv")
    is_cancer = {name: table[name].isin(["a", "b"]) for name in ("label", "predicted")}
    measures = {"cancer_sensitivity": sk.recall_score, "cancer_precision": sk.precision_score}
    bands = pd.cut(
        table["age"], [0, 9, 40, 99], labels=["under 10", "10 to under 41", "41 and over"]
    )
    for groups in (table["site"].replace("", "not recorded"), bands):
        frame = MetricFrame(
            metrics=measures,
            y_true=is_cancer["label"],
            y_pred=is_cancer["predicted"],
            sensitive_features=groups,
        )
        for (group, metric), value in frame.by_group.stack().items():
            assert pick(found, attribute=groups.name, group=group, metric=metric)[
                "estimate"
            ] == pytest.approx(value, abs=1e-6)
    tiny = select(results(tmp_path, "p", "subgroups"), group="tiny")
    assert tiny[["estimate", "n_images", "n_patients"]].isna().all(axis=None)


def test_strict_passes_a_good_model_and_says_rows_are_independent(tmp_path, table):
    table[["label", "predicted"]].to_csv(tmp_path / "p.csv", index=False)
    assert run(tmp_path, "audit", "p.csv", "--label", "label", "--malignant", "a", "--strict") == 0
    assert "rows were taken as independent" in (tmp_path / "reports/p/index.html").read_text()


def test_a_named_group_with_no_case_blocks_release(tmp_path, table):
    table[["label", "predicted", "age"]].to_csv(tmp_path / "p.csv", index=False)
    assert (
        run(
            tmp_path,
            "audit",
            "p.csv",
            "--label",
            "label",
            "--malignant",
            "a",
            "--bins",
            "age=100",
            "--strict",
        )
        == 3
    )
    rule = results(tmp_path, "p", "release")
    assert set(rule["group"][rule["verdict"] != "passes"]) == {"100 and over"}


def test_wide_and_long_files_give_the_same_models(read, table):
    wide = table.assign(one=table["p_a"], two=table["p_b"])[["patient_id", "label", "one", "two"]]
    long = wide.melt(["patient_id", "label"], var_name="who", value_name="risk")
    cohorts = [
        read(wide, "--label label --malignant a --score one two --threshold 0.3"),
        read(long, "--label label --malignant a --score risk --model who --threshold 0.3"),
    ]
    for cohort in cohorts:
        called = (cohort.imported["predicted"] == "cancer").groupby(cohort.imported["model"]).sum()
        assert called.to_dict() == (wide[["one", "two"]] >= 0.3).sum().to_dict()
        assert cohort.classes == ["cancer", "not cancer"]
        truth = cohort.rows["cancer"][cohort.imported.index].to_numpy()
        own = (cohort.imported["model"] == "one").to_numpy()
        assert sk.roc_auc_score(truth[own], cohort.imported["p_cancer"][own]) == pytest.approx(
            sk.roc_auc_score(wide["label"] == "a", wide["one"])
        )


def test_class_columns_are_matched_by_name_not_order(read, table):
    renamed = table.rename(columns={"p_a": "prob_A", "p_b": "prob_B", "p_c": "prob_C"})
    cohort = read(renamed, "--label label --malignant a --score prob_C prob_A prob_B")
    assert (cohort.imported["predicted"] == cohort.rows["label"]).sum() == (
        table["predicted"] == table["label"]
    ).sum()


def test_labels_may_be_in_a_second_file_and_spelled_another_way(read, table, tmp_path):
    truth = pd.DataFrame({"image_id": table["image_id"], "ill": table["label"] == "a"})
    truth[::-1].to_csv(tmp_path / "truth.csv", index=False)
    calls = pd.DataFrame({"image_id": table["image_id"], "call": 1 * (table["predicted"] == "a")})
    cohort = read(calls, "--label ill --predicted call --join truth.csv:image_id")
    assert (cohort.imported["predicted"] == cohort.rows["label"]).sum() == (
        calls["call"] == truth["ill"]
    ).sum()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, "--score p_a", "Say which classes are cancer"),
        ({}, "--malignant a --score p_a p_b", "none is for c"),
        ({"risk": 7.0}, "--malignant a --score risk", "not a probability"),
        ({"p_a": -2.0}, "--malignant a", "Apply softmax"),
        ({}, "--malignant a --patient-id site --by site", "is an id"),
        ({"risk": None}, "--malignant a --score risk", "a score is missing"),
        ({"call": "maybe"}, "--malignant a --predicted call", "line 2: 'maybe'"),
        (
            {"label": lambda t: 1 * (t["label"] == "a"), "m_0": 0.9, "m_1": 0.8},
            "--score m_0 m_1",
            "numbered like the classes",
        ),
        ({}, "--malignant a --by sight", "Did you mean 'site'?"),
        ({}, "--malignant a --where site=nort", "Did you mean 'north'?"),
        ({}, "--malignant a --name demo", "another report"),
    ],
)
def test_unclear_input_is_refused(read, table, capsys, change, options, message):
    assert read(table.assign(**change), f"--label label {options}") is None
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "target",
    [
        "malignant_vs_benign",
        "melanoma_vs_rest",
        "basal_cell_carcinoma_vs_rest",
        "squamous_cell_carcinoma_vs_rest",
    ],
)
def test_published_figures_of_four_apps_are_reproduced_exactly(tmp_path, data, target):
    folder = data / "predictions"
    options = (
        "--label truth_positive --score score --predicted pred_positive --model app --patient-id "
        "md5hash"
    )
    options += f" --by fitzpatrick_group_3 --where target={target} --name apps"
    assert run(tmp_path, "audit", folder / "consumer-apps.csv", *options.split()) == 0

    def beside(published, ours):
        theirs = select(
            pd.read_csv(folder / f"consumer-apps-published-{published}.csv"), target=target
        )
        theirs = theirs.assign(
            model=theirs["app"], group=theirs["stratum"].replace("Overall", "all")
        )
        merged = theirs.merge(ours, on=["model", "group"], suffixes=("", "_ours"))
        assert len(merged) == len(theirs) == 16
        return merged

    areas = beside("auroc", select(results(tmp_path, "apps", "subgroups"), metric="cancer_auroc"))
    np.testing.assert_allclose(areas["estimate"], areas["auroc"], atol=1e-6)
    counts = beside("confusion", results(tmp_path, "apps", "confusion"))
    assert all((counts[cell] == counts[f"{cell}_ours"]).all() for cell in ("tp", "fn", "tn", "fp"))
