import numpy as np
import pandas as pd
import pytest
from scipy.stats.contingency import association as scipy_association
from sklearn.kernel_ridge import KernelRidge

from lesion_audit.base import words
from lesion_audit.data.column_names import names_ancestry, names_tone
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort
from lesion_audit.models import guard, reference
from lesion_audit.models.cross_fitting import cross_fit, image_heads, image_scores, one_hot
from lesion_audit.models.fields import association, hide
from lesion_audit.models.guard_fields import doubted_fields, guard_fields
from lesion_audit.models.kernel import KernelHead
from lesion_audit.stats.metrics import point_scores


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    label = rng.integers(3, size=240)
    features = pd.DataFrame(rng.normal(size=(240, 12)) + np.eye(12)[label] * 2)
    return features, np.eye(3)[label], rng.integers(90, size=240)


def test_the_kernel_head_is_kernel_ridge_and_its_shortcut_equals_refitting(problem):
    features, targets, groups = problem
    head = KernelHead(penalties=[0.5]).fit(features, targets, groups)
    scaled = ((features - features.mean()) / features.std(ddof=0)).to_numpy()
    centre = targets.mean(axis=0)

    def refit(rows):
        ridge = KernelRidge(alpha=0.5, kernel="rbf", gamma=1 / 24)
        return ridge.fit(scaled[rows], targets[rows] - centre).predict(scaled) + centre

    np.testing.assert_allclose(head.scores(features), refit(groups >= 0), atol=0.005)
    for group in groups[:8]:
        own = groups == group
        np.testing.assert_allclose(head.held_out_[own], refit(~own)[own], atol=0.005)


def test_the_heads_behind_the_scores_are_not_fitted_again(tmp_path, small, monkeypatch):
    cohort = load_cohort(load_study(str(small(cohort={"photos": None})), tmp_path))
    values = np.random.default_rng(0).normal(size=(len(cohort), 6))
    names = [f"image:{backbone}:{i}" for backbone in range(2) for i in range(3)]
    features = pd.DataFrame(values, cohort.rows.index, names)
    scores = image_scores(cohort, features)
    monkeypatch.delattr(KernelHead, "fit")
    again = image_heads(cohort, features)(features)
    assert len(again) == 5
    for fold, tested in again.items():
        np.testing.assert_allclose(tested, scores[fold][cohort.folds == fold], atol=1e-5)


def test_landmarks_approximate_the_exact_kernel(problem):
    exact, approximate = (KernelHead(landmarks=n).fit(*problem).held_out_ for n in (240, 100))
    assert np.corrcoef(exact.ravel(), approximate.ravel())[0, 1] > 0.98


def test_features_that_only_identify_the_patient_predict_nothing(demo_cohort):
    group = demo_cohort.rows["group"]
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(group.max() + 1, 64))[group])

    def auroc(folds, grouped):
        scores = image_scores(demo_cohort, features, folds, grouped)
        table = cross_fit(demo_cohort, reference.logistic(), photo=scores, folds=folds).predict()
        return point_scores(table, ["macro_auroc"])["macro_auroc"]

    assert auroc(demo_cohort.folds, True) < 0.55
    assert auroc(demo_cohort.split(0, by_image=True), False) > 0.65


def test_the_call_is_probability_over_training_prior(demo_cohort):
    table = cross_fit(demo_cohort, reference.logistic(), fields=demo_cohort.fields).predict()
    prior = demo_cohort.rows["label"][table["fold"] != 0].value_counts(normalize=True, sort=False)
    test = table[table["fold"] == 0]
    expected = (test.filter(like="p_").set_axis(prior.index, axis=1) / prior).idxmax(axis=1)
    assert list(test["predicted"]) == list(expected)


def test_the_guard_treats_blank_and_unknown_alike_and_as_no_evidence(demo_cohort):
    fields = demo_cohort.fields
    rng = np.random.default_rng(0)
    photo = pd.DataFrame({"image:0": demo_cohort.rows["cancer"] + rng.normal(size=len(fields))})
    guarded = cross_fit(demo_cohort, reference.guarded_fusion(), photo=photo, fields=fields)
    image = cross_fit(demo_cohort, reference.logistic(), photo=photo)
    pd.testing.assert_frame_equal(guarded.predict(hide(fields, list(fields))), image.predict())
    pd.testing.assert_frame_equal(
        guarded.predict(fields.mask(demo_cohort.unknown)), guarded.predict()
    )
    assert not np.allclose(guarded.predict()["p_carcinoma"], image.predict()["p_carcinoma"])


def test_blocks_are_found_without_being_named(demo_cohort):
    found = demo_cohort.blocks
    assert found == {"questionnaire": ["smoker", "family_history", "diameter"]}


def test_association_agrees_with_scipy_when_its_correction_is_negligible():
    rng = np.random.default_rng(0)
    first = rng.integers(3, size=20_000)
    second = np.where(rng.random(20_000) < 0.5, first, rng.integers(4, size=20_000))
    expected = scipy_association(pd.crosstab(first, second))
    assert association(pd.Series(first), pd.Series(second)) == pytest.approx(expected, abs=0.002)


def test_a_fields_held_out_evidence_equals_refitting_without_the_patient(demo_cohort, monkeypatch):
    monkeypatch.setattr(guard, "GROUPS_AT_ONCE", 100)
    answers, truth = demo_cohort.fields["bleeds"].astype(str), one_hot(demo_cohort)
    groups = demo_cohort.rows["group"].to_numpy()
    held_out = guard.FieldEvidence(answers, truth, groups, 20).held_out(answers, truth, groups)
    for own in (groups == group for group in (0, 150, 777)):
        refitted = guard.FieldEvidence(answers[~own], truth[~own], groups[~own], 20)
        np.testing.assert_allclose(held_out[own], refitted.ratios(answers[own]), atol=0.002)


@pytest.mark.parametrize("common, rare", [("usual", "rare"), (0.0, 1.0)])
def test_a_level_gives_evidence_only_if_enough_patients_hold_it(common, rare):
    def evidence(patients, rows_each):
        answers = pd.Series([common] * 400 + [rare] * patients * rows_each)
        label = np.r_[np.arange(400) % 2, np.zeros(patients * rows_each, int)]
        groups = np.r_[np.arange(400), 400 + np.arange(patients).repeat(rows_each)]
        fitted = guard.FieldEvidence(answers, np.eye(2)[label], groups, 20)
        return fitted.ratios(pd.Series([rare]))[0]

    np.testing.assert_allclose(evidence(patients=3, rows_each=30), 0, atol=1e-3)
    assert evidence(patients=30, rows_each=3)[1] == pytest.approx(np.log(20 / 220), abs=0.05)


@pytest.mark.parametrize(
    "name",
    [
        "Fitzpatrick",
        "fst",
        "skinType",
        "SKIN_TONE",
        "skintone",
        "monk_scale",
        "fototipo",
        "race",
        "race_white",
        "Ethnic group",
        "self_reported_ethnicity",
        "ancestry_pc1",
        "country_of_birth",
    ],
)
def test_a_name_that_says_tone_or_ancestry_is_known(name):
    assert names_tone(name) or names_ancestry(name)


def test_other_names_are_not_taken_for_them():
    names = ["skin_cancer_history", "lesion_colour", "trace", "stone", "family_history", "fitness"]
    assert [name for name in names if names_tone(name) or names_ancestry(name)] == []


def test_the_guard_leaves_out_tone_ancestry_and_doubted_fields(small, tmp_path):
    table = pd.read_csv(tmp_path / "cohort.csv")
    table.assign(q7=table["skin_type"], Ethnicity=table["coin"]).to_csv(tmp_path / "cohort.csv")
    entry = {"collected": "Asked.", "source": "us"}
    path = small(
        cohort={
            "fields": {"q7": "category", "Ethnicity": "category"},
            "subgroups": {"tone": {"column": "q7"}},
        },
        ledger={
            "smoker": entry | {"concerns": ["unreliable"]},
            "grew": entry | {"concerns": ["unreliable"], "contradicted": "It is not."},
            "site": entry | {"concerns": ["subjective"]},
        },
        guard={"leave_out": ["sex"], "keep": ["coin"]},
    )
    cohort = load_cohort(load_study(str(path), tmp_path))
    assert doubted_fields(cohort) == ["coin", "smoker"]
    words.use_names({}, {})
    assert str(guard_fields(cohort)) == (
        "It reads age, site, bleeds, grew, coin, family_history and diameter. It leaves out sex, "
        "as the study file asks. It leaves out smoker, which the ledger of fields doubts. It "
        "leaves "
        "out q7, so that skin tone is never evidence. It leaves out Ethnicity, so that ancestry is "
        "never evidence."
    )
    arms = reference.usual_arms(cohort, None, cohort.folds)
    assert list(arms["metadata"].fields) == list(cohort.fields)
    fit = cross_fit(cohort, *arms["guarded_fusion"])
    pd.testing.assert_frame_equal(
        fit.predict(hide(cohort.fields, ["sex", "smoker", "q7", "Ethnicity"])), fit.predict()
    )


def test_with_no_field_left_the_guard_is_the_image_model(small, tmp_path, demo_cohort):
    path = small(guard={"leave_out": list(demo_cohort.fields)})
    cohort = load_cohort(load_study(str(path), tmp_path))
    features = pd.DataFrame(
        one_hot(cohort) + np.random.default_rng(0).normal(size=(len(cohort), 4))
    )
    arms = reference.usual_arms(cohort, features, cohort.folds)
    guarded, image = (cross_fit(cohort, *arms[n]).predict() for n in ("guarded_fusion", "image"))
    pd.testing.assert_frame_equal(guarded, image)
    alone = cross_fit(cohort, *reference.usual_arms(cohort, None, cohort.folds)["guarded_fusion"])
    assert alone.predict().groupby("fold")["p_nevus"].nunique().max() == 1
