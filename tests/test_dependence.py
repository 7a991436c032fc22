"""Notebooks 08 and 10 on a trained model whose faults are planted, and known row by row."""

import json
import runpy

import jupytext
import numpy as np
import pandas as pd
import pytest
from conftest import CHECKOUT, pick, results, run, select, write_study
from page_checks import intervals_in_no_table
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, recall_score, roc_auc_score

from lesion_audit import Page, cross_fit, dependence, image_features, kinds, usual_arms
from lesion_audit.data import demo
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort

# It reads the lesion's darkness, and is fooled by violet, by a stamp and by a blank sex.
MODEL = """
import numpy as np


def embed(photos):
    rows = []
    for photo in photos:
        pixels = np.asarray(photo, float)
        red, green, blue = pixels.transpose(2, 0, 1)
        violet = ((blue > green + 25) & (blue > red)).mean()
        stamp = (green - red)[:14, :14].mean() > 100
        rows.append([pixels[28:84, 28:84].std(axis=(0, 1)).mean(), violet, stamp])
    return np.array(rows)


def head(rows, records):
    odds = 0.05 * (rows[:, 0] - 25) + 4 * (rows[:, 1] > 0.005) + 1.5 * rows[:, 2] - 1
    odds += 2 * (records["bleeds"] == "True") + (records["age"].astype(int) - 55) / 20
    return 1 / (1 + np.exp(3 * records["sex"].isna() - odds))
"""
FIELDS = {"age": "number", "sex": "category", "bleeds": "boolean", "coin": "category"}
FIELDS |= {"continent": "category"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("planted")
    demo.write(root, patients=320)
    table = pd.read_csv(root / "cohort.csv").drop_duplicates("patient").assign(continent="Europe")
    table.to_csv(root / "cohort.csv", index=False)
    for name in table["image"][table["diagnosis"].isin(demo.CANCERS)]:
        with Image.open(file := root / "photos" / f"{name}.jpg") as photo:
            photo.paste((0, 200, 0), (0, 0, 14, 14))
            photo.save(file, quality=95)
    (root / "faulty.py").write_text(MODEL)
    cohort = {"table": "cohort.csv", "photos": "photos", "image_id": "image", "fields": FIELDS}
    cohort |= {"label": "diagnosis", "malignant": demo.CANCERS, "patient_id": "patient"}
    tones = {"light": [1, 2, 3], "dark": [4, 5, 6]}
    cohort["subgroups"] = {"tone": {"column": "skin_type", "groups": tones}}
    everything = {
        "most_degraded": 320,
        "degraded_per_cell": 320,
        "steps": {"brightness": [1.0, 0.3]},
    }
    write_study(
        root / "s.yaml",
        title="s",
        public=True,
        resamples=300,
        cohort=cohort,
        trained={"v2": {"predict": "faulty:head", "embed": "faulty:embed", "threshold": 0.4}},
        notebooks={"08_robustness_saliency": everything, "10_model_dependence": None},
    )
    assert run(root, "reports", "s.yaml") == 0
    return root


@pytest.fixture(scope="module")
def rows(root):
    table = pd.read_csv(root / "cohort.csv", dtype={"bleeds": str})
    return table.assign(cancer=table["diagnosis"].isin(demo.CANCERS))


@pytest.fixture(scope="module")
def calls(root, rows):
    """The model's calls by its own code, with some columns replaced or each photo edited."""
    model = runpy.run_path(str(root / "faulty.py"))
    photos = [Image.open(root / "photos" / f"{name}.jpg").copy() for name in rows["image"]]
    plain = model["embed"](photos)

    def called(edit=None, **columns):
        embedded = model["embed"](map(edit, photos)) if edit else plain
        return model["head"](embedded, rows.assign(**columns)) >= 0.4

    return called


def test_the_planted_faults_are_named_and_nothing_that_is_ignored(root):
    found = select(results(root, "s", "dependence"), metric="excess").set_index(
        ["change", "target"]
    )
    verdict, direction = found["verdict"], found["direction"]
    assert (verdict["photo", "ink"], direction["photo", "ink"]) == ("depends", "towards cancer")
    assert (verdict["blank", "sex"], direction["blank", "sex"]) == ("depends", "away from cancer")
    assert (verdict["swap", "age"], direction["swap", "age"]) == ("depends", "no clear direction")
    assert (verdict["blank", "age"], direction["blank", "age"]) == ("depends", "no answer")
    assert set(verdict.xs("coin", level="target")) == {verdict["swap", "sex"]} == {"negligible"}
    # Swapping a field with one value changes no input, so no planted fault could be caught.
    assert verdict["swap", "continent"] == "inconclusive"
    assert ((found["low"] > 0.02) == (verdict == "depends")).all()
    assert found["n_images"]["photo", "ink"] < 320  # it was settled early
    page = (root / "reports/s/10_model_dependence.html").read_text("utf-8")
    assert "gives no answer when any of these is blank: age" in page
    assert (root / "build/s/galleries/photo_changes.jpg").exists() and "image/jpeg" not in page


@pytest.mark.parametrize(("ways", "verdict"), [([1, -1], "negligible"), ([1], "inconclusive")])
def test_as_many_calls_as_the_control_moves_are_not_negligible_if_all_go_one_way(ways, verdict):
    rule = {"np": np, "kinds": kinds, "dependence": dependence, "changes": range(10), "seed": 0}
    for cell in jupytext.read(CHECKOUT / "notebooks/10_model_dependence.py").cells:
        if "margin: " in cell.source or "def verdict" in cell.source:
            exec(cell.source, rule)
    row = np.arange(1000)
    seen = pd.DataFrame({"patient_id": row, "cancer": row % 2 == 0, "altered": 1.0, "least": -1})
    seen["calls_changed"], seen["control"] = row < 30, row >= 970
    seen["pull"] = seen["calls_changed"] * np.resize(ways, 1000)
    assert rule["verdict"](seen) == verdict


def test_effects_on_the_record_equal_the_models_own(root, rows, calls):
    found, before, blank = results(root, "s", "dependence"), calls(), calls(sex=None)

    def estimate(change, target, metric):
        return pick(found, change=change, target=target, metric=metric)["estimate"]

    def rate(called, side):
        return recall_score(rows["cancer"], called, pos_label=side)

    yes = (rows["bleeds"] == "True").mean()
    swapped = yes * (calls(bleeds="True") != before) + (1 - yes) * (calls(bleeds="False") != before)
    expected = {
        ("blank", "sex", "calls_changed"): (blank != before).mean(),
        ("blank", "sex", "pull"): blank.mean() - before.mean(),
        ("blank", "sex", "sensitivity_change"): rate(blank, True) - rate(before, True),
        ("blank", "sex", "specificity_change"): rate(blank, False) - rate(before, False),
        ("default", "age", "calls_changed"): (calls(age=rows["age"].median()) != before).mean(),
        ("swap", "bleeds", "calls_changed"): swapped.mean(),
    }
    assert {key: estimate(*key) for key in expected} == pytest.approx(expected, abs=1e-5)
    every_donor = np.mean([(calls(age=age) != before).mean() for age in rows["age"]])
    assert estimate("swap", "age", "calls_changed") == pytest.approx(every_donor, abs=0.025)
    assert pick(found, change="swap", target="coin", metric="pull")["high"] > 0

    by_tone = results(root, "s", "dependence_by_tone")
    dark = pick(by_tone, change="blank", target="sex", tone="dark", metric="calls_changed")
    assert dark["estimate"] == pytest.approx(
        (blank != before)[rows["skin_type"] > 3].mean(), abs=1e-5
    )


def test_the_front_page_is_offered_the_change_that_moves_most_calls(root):
    notes = json.loads((root / "build/s/steps/10_model_dependence/notes.json").read_bytes())
    (offered,) = [finding for finding in notes["findings"] if finding["answers"]]
    found = select(results(root, "s", "dependence"), metric="calls_changed")
    answered = found[(found["direction"] != "no answer") & (found["target"] != "covered")]
    most = answered.loc[answered["estimate"].idxmax()]
    assert offered["text"].lower().startswith(dependence.worded(most["change"], most["target"]))
    assert "sways the model most" in offered["text"] and offered["answers"] == "depends"
    assert offered["harm"] == pytest.approx(most["estimate"], abs=1e-5)
    ink = next(each["text"] for each in notes["findings"] if each["text"].startswith("Adding pen"))
    lost = pick(results(root, "s", "dependence"), target="ink", metric="specificity_change")
    assert f"flags {-100 * lost['estimate']:.0f} (" in ink
    assert [each for each in intervals_in_no_table(root, "s") if each[0].startswith("10")] == []


def test_the_covered_lesion_and_the_gap_between_tones_equal_the_models_own(root, rows, calls):
    gaps = results(root, "s", "dependence_tone_gap")
    moved, dark = calls(sex=None) != calls(), rows["skin_type"] > 3
    assert pick(gaps, change="blank", target="sex")["estimate"] == pytest.approx(
        moved[dark].mean() - moved[~dark].mean(), abs=1e-5
    )

    areas, model = results(root, "s", "dependence_covered"), runpy.run_path(str(root / "faulty.py"))
    cohort = load_cohort(load_study("s.yaml", root))
    order = np.concatenate(dependence.rounds(cohort.rows, 500, 100, cohort.study.spec.seed))
    sampled = cohort.rows.loc[order[: areas["n_images"][0]]]
    some = rows.set_index("image").loc[sampled["image_id"]]
    for photo, how in {"covered": "covered", "whole": ""}.items():
        files = [Image.open(root / "photos" / f"{name}.jpg") for name in some.index]
        scores = model["head"](model["embed"](dependence.changed(f, how, "") for f in files), some)
        expected = roc_auc_score(some["cancer"], scores)
        assert pick(areas, photo=photo)["estimate"] == pytest.approx(expected, abs=1e-5)


def test_degraded_photos_equal_the_models_own(root, rows, calls):
    before, after = calls(), calls(lambda photo: photo.point(lambda v: int(v * 0.3)))

    def score(called, some=slice(None)):
        return balanced_accuracy_score(rows["cancer"][some], called[some])

    def estimate(table, **keys):
        return pick(results(root, "s", table), metric="balanced_accuracy", **keys)["estimate"]

    dark = rows["skin_type"] > 3
    gap = score(after, dark) - score(before, dark) - score(after, ~dark) + score(before, ~dark)
    assert score(after) < score(before) - 0.05  # or the sums below could agree on nothing
    assert estimate("degraded_photos", tone="all", amount=0.3) == pytest.approx(
        score(after), abs=1e-5
    )
    loss = estimate("degraded_losses", tone="all")
    assert loss == pytest.approx(score(after) - score(before), abs=1e-5)
    assert estimate("degraded_tone_gap") == pytest.approx(gap, abs=1e-5)


def test_the_occlusion_map_finds_the_stamp_and_nothing_where_the_model_never_looks(root):
    falls = select(results(root, "s", "occlusion"), metric="fall", side="cancers")
    falls = falls.set_index(["row", "column"])["estimate"]
    assert falls.idxmax() == (1, 1) and (falls[5] == 0).all() and falls[1, 5] == 0
    marked = select(results(root, "s", "occlusion_corners"), verdict="higher")
    assert marked[["corner", "side"]].to_numpy().tolist() == [["top left", "cancers"]]
    assert not (root / "reports/s/tables/saliency_check.csv").exists()  # nothing was fitted


def test_grad_cam_finds_the_stamp_that_caen_learned(root):
    small = {"backbones": ["resnet18.a1_in1k"], "steps": {"corners": [0.0, 0.3]}}
    small |= {"degraded_per_cell": 10, "maps_per_cell": 25}
    sides = {"carcinoma": "melanoma", "keratosis": "nevus"}
    write_study(
        root / "caen.yaml",
        extends="s.yaml",
        public=True,
        folds=2,
        trained=None,
        audited="caen",
        cohort={"recode": {"diagnosis": sides}, "malignant": ["melanoma"]},
        notebooks={
            "08_robustness_saliency": small | {"steps": {"brightness": None} | small["steps"]}
        },
    )
    assert run(root, "reports", "caen.yaml") == 0
    marked = select(results(root, "caen", "saliency_corners"), class_="melanoma", verdict="higher")
    assert list(marked["corner"]) == ["top left"]
    unmarked = results(root, "caen", "saliency_corners").query("corner != 'top left'")
    assert len(unmarked) == 6 and (unmarked["low"] <= 0.2).all()
    drops = select(results(root, "caen", "saliency_drops"), tone="all")
    hottest, random = (pick(drops, region=name)["estimate"] for name in ("hottest", "random"))
    check = pick(results(root, "caen", "saliency_check"), tone="all")
    assert check["estimate"] == pytest.approx(hottest - random, abs=1e-5) and check["low"] > 0


def test_on_the_demo_blur_hurts_and_coarse_maps_judge_no_corner(built):
    for name in ("degraded_photos", "degraded_photos_caen"):
        blurred = select(results(built, "demo", name), change="blur", tone="all")
        blurred = select(blurred, metric="balanced_accuracy")
        assert pick(blurred, amount=4)["estimate"] < pick(blurred, amount=0)["estimate"]
    assert pick(results(built, "demo", "saliency_check"), tone="all")["verdict"] == "higher"
    corners = results(built, "demo", "saliency_corners")
    assert len(corners) == 16 and set(corners["verdict"]) == {"not testable"}


@pytest.mark.parametrize("audited", ["image", "fusion", "metadata", "forest"])
def test_a_model_of_ours_is_asked_out_of_fold(tmp_path, small, shared_cache, monkeypatch, audited):
    """The same photo, described afresh, must get the score that it got when it was held out."""
    (tmp_path / "forest.py").write_text("from lesion_audit import logistic as build")
    study = small(
        audited=audited,
        models={"forest": "forest:build"},
        cohort={"exclude": {"site": ["leg", "arm"]}},
    )
    monkeypatch.chdir(tmp_path)
    page = Page(str(study), "mine", {})
    ((name, model),), cohort = page.callable_models.items(), page.cohort
    arm = usual_arms(cohort, image_features(cohort), cohort.folds)[audited]
    held_out = cross_fit(cohort, *arm).predict()["p_nevus"][::5]
    some = dict.fromkeys(["again", "covered"], cohort.fields[::5])
    found = model.predict_each(some, {how: how for how in some})
    assert name == audited and np.allclose(found["again"]["p_nevus"], held_out, atol=0.01)
    assert np.allclose(found["covered"]["p_nevus"], held_out, atol=0.1) == (audited == "metadata")
