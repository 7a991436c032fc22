"""Models are compared in pairs, each at its own threshold."""

import numpy as np
import pandas as pd
import pytest
from conftest import pick, results, run, select
from sklearn import metrics as sk

from lesion_audit import AuditError
from lesion_audit.run.evaluation import compare
from lesion_audit.run.frames import cohort_of_frame
from lesion_audit.stats import comparison

TABLE = {"label": "dx", "malignant": "mel", "patient_id": "patient", "by": "sex"}
LONG = TABLE | {"model": "who", "image_id": "image", "score": "risk"}


@pytest.fixture(scope="module")
def frame():
    """`new` is on half the scale of `old`, and gains only where sex is not recorded."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"image": range(1200), "patient": np.arange(1200) // 2})
    table["dx"] = rng.choice(["mel", "nevus"], 1200)
    table["sex"] = rng.choice(["f", "m", ""], 600)[table["patient"]]
    cancer, blank = table["dx"] == "mel", table["sex"] == ""
    table["old"] = (0.25 * cancer + rng.uniform(0.1, 0.6, 1200)).round(5)
    table["new"] = ((table["old"] + 0.14 * (blank & cancer) + rng.normal(0, 0.01, 1200)) / 2).round(
        5
    )
    return table.assign(doctor=np.where(cancer == (rng.random(1200) < 0.6), "mel", "nevus"))


def stacked(frame):
    return frame.melt(["image", "patient", "dx", "sex"], ["old", "new"], "who", "risk")


def by_hand(rows, model, threshold):
    cancer, score = rows["dx"] == "mel", rows[model]
    alarms, found, _ = sk.roc_curve(cancer, score, drop_intermediate=False)
    return {
        "cancer_sensitivity": sk.recall_score(cancer, score >= threshold),
        "cancer_specificity": sk.recall_score(~cancer, score < threshold),
        "cancer_auroc": sk.roc_auc_score(cancer, score),
        "matched_specificity": 1 - alarms[found >= 0.95 - 1e-9][0],
    }


def test_audit_agrees_with_scikit_learn_and_with_python(tmp_path, frame):
    frame.to_csv(tmp_path / "p.csv", index=False)
    options = "--label dx --malignant mel --by sex --score old new --threshold 0.5 0.25"
    assert run(tmp_path, "audit", "p.csv", *options.split(), "--predicted", "doctor") == 0
    table = results(tmp_path, "p", "comparison")
    for group, rows in {"all": frame, "recorded": frame[frame["sex"] != ""]}.items():
        new, old = by_hand(rows, "new", 0.25), by_hand(rows, "old", 0.5)
        for metric in new:
            found = pick(table, model="new", versus="old", group=group, metric=metric)
            assert found["estimate"] == pytest.approx(new[metric] - old[metric], abs=2e-6)
    areas = select(table, metric="cancer_auroc").set_index(["model", "group"])["verdict"]
    assert list(areas["new"][["all", "not recorded", "recorded"]]) == ["better"] * 2 + ["no worse"]
    assert areas["old", "not recorded"] == "worse"
    assert set(select(table, versus="doctor")["metric"]) == set(comparison.OF_CALLS)
    assert "for sex recorded" in (tmp_path / "reports/p/12_model_comparison.html").read_text()

    cancers = frame[frame["dx"] == "mel"]
    crossed = pd.crosstab(cancers["new"] < 0.25, cancers["old"] < 0.5).to_numpy().ravel()
    counts = pick(results(tmp_path, "p", "disagreements"), versus="old", among="cancers")
    assert list(counts.iloc[3:]) == list(crossed)
    assert results(tmp_path, "p", "thresholds").to_numpy().tolist() == [
        ["old", 0.5, "given"],
        ["new", 0.25, "given"],
    ]
    same = compare(frame, score=["old", "new"], threshold=[0.5, 0.25], predicted="doctor", **TABLE)
    pd.testing.assert_frame_equal(same.table, table, atol=1e-6, check_dtype=False)


@pytest.mark.parametrize(("margin", "verdict"), [(0.2, "no worse"), (0.05, "worse")])
def test_the_margin_decides_whether_a_loss_matters(frame, margin, verdict):
    found = compare(frame, score=["old", "new"], threshold=[0.5, 0.25], margin=margin, **TABLE)
    loss = found.one(model="old", group="all", metric="cancer_sensitivity")
    assert -0.2 < loss.low < -0.05 and loss.high < 0 and loss["verdict"] == verdict


def test_agreeing_on_a_few_patients_does_not_show_that_a_model_is_no_worse(frame):
    few = frame[frame["sex"] == "f"].groupby("dx").head(8).index
    table = frame.assign(sex=frame["sex"].mask(frame.index.isin(few), "x"))
    table.loc[few, "new"] = table["old"] / 2
    found = compare(table, score=["old", "new"], threshold=[0.5, 0.25], **TABLE)
    rates = found.where(group="x", metric=comparison.OF_CALLS)
    assert {rate.value for rate in rates} == {0} and rates["verdict"] == ["inconclusive"]


def test_models_are_compared_on_the_images_that_both_scored(frame):
    long = stacked(frame).query("who == 'old' or image < 700")
    found = compare(long, threshold={"old": 0.5, "new": 0.25}, baseline="old", **LONG)
    new, old = by_hand(frame[:700], "new", 0.25), by_hand(frame[:700], "old", 0.5)
    gaps = {each["metric"]: each.value for each in found.where(model="new", group="all")}
    assert gaps == pytest.approx({metric: new[metric] - old[metric] for metric in new}, abs=1e-6)


def test_several_draws_of_the_folds_are_averaged(frame):
    cohort = cohort_of_frame(
        frame, score=["old", "new"], predicted="doctor", threshold=0.3, **TABLE
    )
    old, new, doctor = cohort.imported_predictions.values()
    tables = {"redrawn": pd.concat([new.assign(draw=0), doctor.assign(draw=1)]), "old": old}
    pairs = [("redrawn", "old")]
    found = comparison.differences(cohort.bootstrap(), tables, pairs, cohort.subgroups)
    cancers = frame[frame["dx"] == "mel"]
    mean = ((cancers["new"] >= 0.3).mean() + (cancers["doctor"] == "mel").mean()) / 2
    gap = found.one(group="all", metric="cancer_sensitivity")
    assert gap.value == pytest.approx(mean - (cancers["old"] >= 0.3).mean())


def test_a_pair_that_leaves_out_a_few_patients_is_not_published(frame):
    told = []
    cohort = cohort_of_frame(stacked(frame).query("who == 'old' or image > 1"), **LONG)
    shared, pairs = cohort.for_sharing(told.append), [("new", "old")]
    found = [
        comparison.differences(each.bootstrap(), each.imported_predictions, pairs, each.subgroups)
        for each in (cohort, shared)
    ]
    assert len(found[0]) and not len(found[1]) and told


def test_a_target_sensitivity_is_reached_without_the_rows_own_patient(frame):
    table = frame[:160]
    cohort = cohort_of_frame(stacked(table), target_sensitivity=0.9, **LONG)
    for model, own in cohort.imported_predictions.items():
        own, cancers = own.set_axis(own["image_id"].astype(int)), table[table["dx"] == "mel"]
        for row in table.itertuples():
            others = cancers[model][cancers["patient"] != row.patient]
            called = getattr(row, model) >= sorted(others)[(len(others) + 1) // 10 - 1]
            assert (own["predicted"][row.image] == "mel") == called
        assert set(own["threshold"]) == {sorted(cancers[model])[(len(cancers) + 1) // 10 - 1]}


def test_a_clinician_in_a_long_file_needs_no_score(frame):
    model = frame.assign(who="new", risk=frame["new"], call=frame["new"] >= 0.25)
    doctor = frame.assign(who="Dr A", call=frame["doctor"] == "mel")
    found = compare(pd.concat([doctor, model]), predicted="call", **LONG)
    first, cancer = found.items[0], frame["dx"] == "mel"
    assert (first["model"], first["versus"]) == ("new", "Dr A")
    assert first.value == pytest.approx(
        model["call"][cancer].mean() - doctor["call"][cancer].mean()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": [0.1, 0.2, 0.3]}, "one for each of: old, new"),
        ({"threshold": {"old": 0.5}}, "one for each model"),
        ({"threshold": {"old": 0.5, "nwe": 0.3}}, "Did you mean 'new'"),
        ({"threshold": [0.5, 30]}, "'new' runs from 0 to 1"),
        ({"threshold": "high"}, "takes numbers"),
        ({"threshold": 0.5, "target_sensitivity": 0.9}, "not both"),
        ({"target_sensitivity": 95}, "target_sensitivity"),
        ({"target_sensitivity": 0}, "above 0"),
        ({"predicted": "doctor"}, "give the scores a `threshold=`"),
        ({"score": None, "predicted": "doctor", "threshold": 0.5}, "need `score=`"),
        ({"score": "old"}, "needs two models"),
        ({"baseline": "odl"}, "Did you mean 'old'"),
        ({"margin": 5}, "between 0 and 1"),
    ],
)
def test_unclear_options_are_refused(frame, options, message):
    with pytest.raises(AuditError, match=message):
        compare(frame, **TABLE | {"score": ["old", "new"]} | options)


def test_a_long_files_thresholds_must_name_their_models(frame):
    with pytest.raises(AuditError, match="one for each model"):
        compare(stacked(frame), threshold=[0.5, 0.25], **LONG)
