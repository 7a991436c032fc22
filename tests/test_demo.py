"""Notebooks 03, 05 to 07 and 09 find what the demo planted, and agree with other software."""

import numpy as np
import pandas as pd
import pytest
from conftest import pick, results, run, select, write_study
from sklearn import metrics as sk

from lesion_audit.data import demo


@pytest.fixture
def table(built):
    return lambda name: results(built, "demo", name)


@pytest.fixture
def saved(built, demo_cohort):
    """A model's saved predictions, beside the raw table and each row's groups."""

    def read(model, source="cohort.csv"):
        raw = pd.read_csv(demo_cohort.study.folder / source).rename(columns={"image": "image_id"})
        rows = pd.read_csv(built / f"build/demo/predictions/{model}.csv").merge(raw)
        return rows.assign(
            tone=pd.cut(rows["skin_type"], [0, 2, 4, 6], labels=["I-II", "III-IV", "V-VI"]),
            cancer=rows["label"].isin(demo.CANCERS),
            flagged=rows["predicted"].isin(demo.CANCERS),
            right=rows["label"] == rows["predicted"],
            risk=rows["p_carcinoma"] + rows["p_melanoma"],
        )

    return read


def agrees(table, expected, **keys):
    return pick(table, **keys)["estimate"] == pytest.approx(expected, abs=2e-6)


def sensitivity(rows):
    return sk.recall_score(rows["cancer"], rows["flagged"])


def balanced_accuracy(rows):
    return sk.balanced_accuracy_score(rows["label"], rows["predicted"])


def test_no_patient_or_copy_is_in_two_folds(built, demo_cohort):
    saved = pd.read_csv(built / "build/demo/predictions/fusion.csv")
    assert list(saved) == ["image_id", "patient_id", "fold", "label", "predicted"] + [
        f"p_{c}" for c in demo.CLASSES
    ]
    rows = demo_cohort.rows.merge(saved[["image_id", "fold"]])
    assert len(rows) == len(demo_cohort)
    assert all(rows.groupby(key)["fold"].nunique().max() == 1 for key in ("patient_id", "photo"))


def test_a_later_notebook_leaves_the_predictions_of_an_earlier_one(built):
    made = [
        sorted(f.stem for f in built.glob(f"build/demo/steps/{n}*/private/predictions/*.csv"))
        for n in ("03", "04")
    ]
    assert "fusion" in made[0] and "dropout_fusion" in made[1] and not set(made[0]) & set(made[1])


def test_the_fusion_tables_are_those_of_the_saved_predictions(table, saved):
    fusion, image = saved("fusion"), saved("image")
    assert list(table("fusion")) == [
        "model",
        "metric",
        "estimate",
        "low",
        "high",
        "n_images",
        "n_patients",
    ]
    headline = {"model": "fusion", "metric": "balanced_accuracy"}
    assert agrees(table("fusion"), balanced_accuracy(fusion), **headline)
    gain = balanced_accuracy(fusion) - balanced_accuracy(image)
    assert agrees(table("fusion_differences"), gain, versus="image", **headline)
    area = sk.roc_auc_score(fusion["label"] == "melanoma", fusion["p_melanoma"])
    assert agrees(table("fusion_by_class"), area, model="fusion", class_="melanoma", metric="auroc")
    for records, rows in {
        "biopsied": fusion["biopsied"],
        "not biopsied": ~fusion["biopsied"],
    }.items():
        cleared = 1 - fusion["flagged"][rows & ~fusion["cancer"]].mean()
        assert agrees(
            table("fusion_subsets"),
            cleared,
            model="fusion",
            records=records,
            metric="cancer_specificity",
        )
    kept = pick(table("fusion_subsets"), records="no conflicting copies", **headline)["n_images"]
    assert kept == len(fusion) - 2 * demo.CONFLICTS
    surest = select(table("reliability"), model="fusion", class_="nevus").iloc[-1]
    assert surest["estimate"] == pytest.approx(
        (fusion["label"] == "nevus")[fusion["p_nevus"] >= 0.8].mean(), abs=2e-6
    )


def test_the_primary_comparisons_plain_interval_is_saved_and_narrower(table):
    for name in ("fusion_differences", "tone_gap"):
        rows = table(name).dropna(subset="low")
        assert (
            len(rows)
            and ((rows["low"] < rows["plain_low"]) & (rows["plain_high"] < rows["high"])).any()
        )
        assert ((rows["low"] <= rows["plain_low"]) & (rows["plain_high"] <= rows["high"])).all()


def test_the_record_adds_to_the_photo(table):
    row = pick(
        table("fusion_differences"), model="guarded_fusion", versus="image", metric="macro_auroc"
    )
    assert row["verdict"] == "higher"


def test_the_pilot_tests_a_fifth_of_its_sample_and_its_first_draw_has_the_intervals(table):
    first = select(table("pilot_draws"), draw=0).set_index("model")["macro_f1"]
    pilot = select(table("pilot"), metric="macro_f1").set_index("model")
    assert pilot["estimate"].to_dict() == pytest.approx(first.to_dict(), abs=2e-6)
    assert pilot["n_images"]["fusion"] == pytest.approx(80 * len(demo.CLASSES) / 5, rel=0.2)
    assert table("pilot_draws")["macro_f1"].min() > 1 / len(demo.CLASSES)


def test_a_split_by_image_flatters_the_record_which_a_patients_photos_share(table):
    flattery = select(table("split_by_image"), metric="macro_auroc").set_index("model")["estimate"]
    assert flattery["metadata"] > 0
    assert abs(flattery["image"]) < 0.01  # each of a patient's photos is drawn afresh


def test_the_subgroup_tables_are_those_of_the_saved_predictions(table, saved):
    rows, image, model = saved("guarded_fusion"), saved("image"), {"model": "guarded_fusion"}
    dark, rate = rows["tone"] == "V-VI", {"metric": "cancer_sensitivity"}
    assert agrees(table("subgroups"), sensitivity(rows[dark]), group="V-VI", **model, **rate)
    last_pair = rows[(rows["age"] >= 65) & (rows["clinic"] == "referral")]
    assert agrees(
        table("subgroups"),
        sensitivity(last_pair),
        group="age 65 and over × clinic referral",
        **rate,
    )
    counts = pick(table("confusion"), group="V-VI", **model)[["tn", "fp", "fn", "tp"]]
    assert list(counts) == list(
        sk.confusion_matrix(rows["cancer"][dark], rows["flagged"][dark]).ravel()
    )
    gap, gap_of_image = (
        sensitivity(r[r["tone"] == "V-VI"]) - sensitivity(r[r["tone"] != "V-VI"])
        for r in (rows, image)
    )
    assert agrees(table("subgroup_gaps"), gap, group="V-VI", **model, **rate)
    assert agrees(table("gap_changes"), abs(gap) - abs(gap_of_image), group="V-VI", **model, **rate)
    assert agrees(
        table("by_cancer"),
        rows["flagged"][rows["label"] == "melanoma"].mean(),
        group="melanoma",
        **model,
    )
    referred = rows["risk"] >= 0.2
    benefit = ((referred & rows["cancer"]).sum() - (referred & ~rows["cancer"]).sum() / 4) / len(
        rows
    )
    assert agrees(table("net_benefit"), benefit, threshold=0.2, **model)


def test_the_harder_group_fails_and_no_other(built, table):
    rule = select(table("release"), model="guarded_fusion")
    assert set(select(rule, verdict="fails")["group"]) == {"V-VI"}
    plan = table("sample_sizes").set_index("metric")["needed"]
    open_questions = select(table("release"), verdict="inconclusive")
    assert (open_questions["needed"] == open_questions["metric"].map(plan)).all()
    for metric in ("mean_recall", "matched_sensitivity"):
        gaps = select(table("subgroup_gaps"), model="guarded_fusion", metric=metric)
        assert set(select(gaps, verdict="lower")["group"]) == {"V-VI"}
    assert run(built, "reports", "demo", "--strict") == 3


def test_each_planted_gap_is_put_down_to_its_cause(table, saved):
    def verdicts(group):
        return select(table("case_mix"), group=group).set_index("metric")["verdict"].to_dict()

    assert verdicts("screening") == {"case mix": "higher", "model": "inconclusive"}
    assert verdicts("V-VI") == {"case mix": "inconclusive", "model": "lower"}
    rows = saved("guarded_fusion")
    mix = pd.crosstab(rows["label"], rows["tone"] == "V-VI", normalize="columns")
    recall = rows.groupby(["label", rows["tone"] == "V-VI"])["right"].mean().unstack()
    from_mix = ((mix[True] - mix[False]) * recall.mean(axis=1)).sum()
    assert agrees(table("case_mix"), from_mix, group="V-VI", metric="case mix")
    gap = pick(table("subgroup_gaps"), model="guarded_fusion", group="V-VI", metric="accuracy")
    assert agrees(table("case_mix"), gap["estimate"] - from_mix, group="V-VI", metric="model")


def test_the_operating_point_reaches_its_target_on_unseen_rows(table):
    point = select(table("operating_point"), group="all").set_index("metric")["estimate"]
    found, cleared = point["cancer_sensitivity"], point["cancer_specificity"]
    assert found == pytest.approx(0.95, abs=0.015)
    assert point["cancer_precision"] == pytest.approx(
        found / (found + 19 * (1 - cleared)), abs=1e-4
    )


def test_rebalancing_cannot_mend_photos_that_show_less(table):
    scores = table("rebalancing")
    hard, easy = (select(scores, metric="balanced_accuracy", group=g) for g in ("V-VI", "I-II"))
    assert len(hard) == 8 and hard["high"].max() < easy["low"].min()
    rates = select(
        scores,
        metric=["cancer_sensitivity", "cancer_specificity"],
        group=["I-II", "III-IV", "V-VI"],
    )
    worst = rates.groupby(["model", "group"])["estimate"].mean().groupby("model").min()
    change = worst["reweight by class"] - worst["untouched"]
    assert agrees(
        table("rebalancing_changes"), change, model="reweight by class", metric="worst_group"
    )


def test_every_remedy_finds_more_of_a_rare_cancer(tmp_path):
    rng = np.random.default_rng(0)
    ill = rng.random(600) < 0.1
    rows = {"dx": np.where(ill, "mel", "nv"), "size": rng.normal(size=600) + ill}
    pd.DataFrame(rows).assign(sex=rng.choice(["f", "m"], 600)).to_csv(
        tmp_path / "t.csv", index=False
    )
    cohort = {"table": "t.csv", "label": "dx", "malignant": ["mel"], "fields": {"size": "number"}}
    cohort["subgroups"] = {"sex": {"column": "sex"}}
    content = {"cohort": cohort, "resamples": 200, "notebooks": {"06_rebalancing": None}}
    assert run(tmp_path, "reports", write_study(tmp_path / "s.yaml", title="t", **content)) == 0
    rates = select(results(tmp_path, "s", "rebalancing"), metric="cancer_sensitivity", group="all")
    found = rates.set_index("model")["estimate"]
    assert len(found) == 8 and (found.drop("untouched") > found["untouched"] + 0.4).all()


def test_the_tone_study_finds_the_harder_tone(table, saved):
    gaps = select(table("tone_gap"), view="all photos", metric="cancer_auroc")
    assert list(gaps["verdict"]) == ["lower"] * 3
    means = select(table("cost_aware"), tone="all", metric="balanced_accuracy")
    assert pick(means, model="commonest class")["estimate"] == 0.25
    assert pick(means, model="caen")["low"] > 0.6
    dark, light = (saved("kernel").query("tone == @tone") for tone in ("V-VI", "I-II"))
    assert agrees(table("tone_gap_other_folds"), sensitivity(dark) - sensitivity(light), draw=0)
    assert pick(table("tone_gap_explained"), metric="matched_sensitivity")["high"] < 0
    transfer = select(
        table("tone_transfer"), size="size-matched", metric="balanced_accuracy", tone="I-II"
    )
    assert pick(transfer, trained_on="I-II")["low"] > pick(transfer, trained_on="V-VI")["high"]


def test_the_networks_tables_follow_from_their_runs(table, saved):
    runs = table("cost_aware_repeats")
    assert pick(runs, model="caen", seed=0)["balanced_accuracy"] == pytest.approx(
        balanced_accuracy(saved("caen")), abs=2e-6
    )
    means = runs.groupby("model")["balanced_accuracy"].mean()
    headline = {"model": "caen", "metric": "balanced_accuracy"}
    assert agrees(table("cost_aware"), means["caen"], tone="all", **headline)
    assert agrees(table("cost_aware_ablation"), means["caen"] - means["resnet18"], **headline)
    found = select(table("cost_aware"), metric="cancer_sensitivity").set_index(["model", "tone"])[
        "estimate"
    ]
    moves = found["caen"] - found["resnet18"]
    assert agrees(table("tone_gap_change"), moves["V-VI"] - moves["I-II"], tone="gap")
    growth = table("augmentation").set_index("class")
    assert (
        growth["training photos"].to_dict()
        == saved("caen").query("fold != 0")["label"].value_counts().to_dict()
    )
    assert growth["after augmentation"].nunique() == 1
    leak = pick(table("cost_aware_split"), model="kernel")
    assert leak["low"] < 0 < leak["high"]  # no two of a patient's photos are alike


def test_the_external_test_shows_the_absent_form_and_the_disputed_label(table, saved):
    found = select(table("external"), cohort="external", tone="all", metric="cancer_sensitivity")
    assert pick(found, model="fusion")["high"] < pick(found, model="guarded_fusion")["low"]
    rows = saved("external/guarded_fusion", "external.csv")
    assert agrees(found, sensitivity(rows), model="guarded_fusion")
    flagged = rows["flagged"][rows["label"] == "melanoma"].mean()
    assert agrees(
        table("external_by_cancer"),
        flagged,
        cohort="external",
        model="guarded_fusion",
        group="melanoma",
    )
    labels = table("external_labels")
    assert list(labels["their label"][labels["cancer here"] != labels["cancer there"]]) == [
        "keratosis"
    ]


def test_at_home_with_the_same_fields_fusion_fails_already(table):
    found = select(table("external"), tone="all", metric="cancer_sensitivity")
    whole, same = (
        select(found, cohort=c).set_index("model") for c in ("home", "home, same fields")
    )
    assert same["high"]["fusion"] < whole["low"]["fusion"]
    assert same["estimate"]["image"] == whole["estimate"]["image"]


def test_the_external_test_counts_in_the_verdict(table):
    away = pick(table("external_release"), model="fusion", group="all", metric="cancer_sensitivity")
    assert away["verdict"] == "fails" and away["high"] < away["minimum"]
    verdicts = table("verdicts").set_index("model")
    assert (
        verdicts.loc["fusion", "verdict"] == verdicts.loc["fusion", "the second cohort"] == "fails"
    )
    assert list(verdicts.loc["dropout_fusion"][1:]) == ["not tested", "inconclusive"]
    assert np.all(verdicts["verdict"][verdicts["this cohort"] == "fails"] == "fails")
