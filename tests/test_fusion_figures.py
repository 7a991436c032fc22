"""The numbers behind the fusion page's figures, against the saved predictions."""

import pandas as pd
import pytest
from conftest import pick, results, select
from sklearn import metrics as sk

from lesion_audit.data import demo


@pytest.fixture
def table(built):
    return lambda name: results(built, "demo", name)


@pytest.fixture
def fusion(built):
    return pd.read_csv(built / "build/demo/predictions/fusion.csv")


def test_the_calls_are_the_confusion_matrix(table, fusion):
    shares = select(table("fusion_calls"), model="fusion")["share"]
    matrix = sk.confusion_matrix(fusion["label"], fusion["predicted"], normalize="true")
    assert list(shares) == pytest.approx(matrix.ravel(), abs=0.0051)


def test_the_area_under_a_saved_curve_is_the_auroc(table, fusion):
    curve = select(table("roc"), model="fusion", class_="melanoma")
    area = sk.roc_auc_score(fusion["label"] == "melanoma", fusion["p_melanoma"])
    drawn = sk.auc(curve["false_positive_rate"], curve["true_positive_rate"])
    assert drawn == pytest.approx(area, abs=0.003)


def test_both_pages_agree_on_what_a_blank_form_does(table, fusion):
    found = fusion["predicted"][fusion["label"].isin(demo.CANCERS)].isin(demo.CANCERS).mean()
    keys = {"model": "fusion", "scenario": "questionnaire", "metric": "cancer_sensitivity"}
    expected = [found, pick(table("missingness"), **keys)["estimate"]]
    assert list(table("fusion_blank_form")["estimate"]) == pytest.approx(expected, abs=1e-5)
