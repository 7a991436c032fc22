"""The search finds what was planted, nothing in a faultless model, and gives no patient away."""

import base64
import io
import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from conftest import CHECKOUT, results, run
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import fisher_exact, norm

from lesion_audit import AuditError
from lesion_audit.base.subtraction import isolates_few
from lesion_audit.data import conditions
from lesion_audit.run.evaluation import find_failures
from lesion_audit.run.frames import cohort_of_frame
from lesion_audit.stats import conjunctions, slices

LEVELS = {"tone": ["light", "medium", "dark"], "sex": ["f", "m"], "site": ["arm", "ear", "leg"]}
OPTIONS = {"label": "dx", "malignant": ["bcc", "mel"], "predicted": "call", "by": list(LEVELS)}


def patients(seed=0, count=1800):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.choice(levels, count) for name, levels in LEVELS.items()})
    table["dx"] = rng.choice(["bcc", "mel", "nevus"], count)
    return table.assign(
        patient=range(count), age=rng.integers(20, 90, count), luck=rng.random(count)
    )


def called(table, errors):
    wrong, cancer = table["luck"] < errors, table["dx"] != "nevus"
    return table.assign(call=np.where(cancer != wrong, "yes", "no"), wrong=wrong)


def worse(table, **options):
    return find_failures(table, **OPTIONS | options).table.query("verdict == 'worse'")


def test_two_planted_slices_are_each_found_once_with_their_counts():
    table = patients()
    missed = table.eval("tone == 'dark' and site == 'ear' and dx != 'nevus'")
    alarms = table.eval("sex == 'f' and site == 'leg' and dx == 'nevus'")
    table = called(table, 0.08 + 0.55 * missed + 0.4 * alarms)
    found = worse(table)
    assert list(found["slice"]) == ["tone = dark and site = ear", "sex = f and site = leg"]
    assert list(found["metric"]) == ["cancer_sensitivity", "cancer_specificity"]
    assert list(found["n_patients"]) == [missed.sum(), alarms.sum()]
    rates = [1 - table["wrong"][rows].mean() for rows in (missed, alarms)]
    assert list(found["observed"]) == pytest.approx(rates)
    assert (found["low"] < [0.37, 0.52]).all() and (found["high"] > [0.37, 0.52]).all()
    pd.testing.assert_frame_equal(worse(table.sample(frac=1, random_state=0)), found)


@pytest.mark.parametrize(
    ("rows", "name"), [("age >= age.quantile(0.9)", "age ≥ 82"), ("age < 30", "depth is blank")]
)
def test_ranges_and_blanks_of_fields_are_searched_and_other_columns_are_not(rows, name):
    table = called(table := patients(), 0.05 + 0.5 * table.eval(rows))
    table["depth"] = (table["patient"] % 40).where(table["age"] >= 30)
    assert set(worse(table, fields="age,depth")["slice"]) == {name}
    assert worse(table).empty


def test_case_mix_is_told_from_a_fault_of_the_model():
    table = patients(count=4000)
    table.loc[(table["site"] == "leg") & (table["dx"] == "bcc"), "dx"] = "mel"
    table.loc[(table["site"] != "leg") & (table["dx"] == "mel") & (table["age"] > 30), "dx"] = "bcc"
    by_diagnosis = worse(called(table, np.where(table["dx"] == "mel", 0.4, 0.03))).iloc[0]
    by_site = worse(called(table, np.where(table["site"] == "leg", 0.4, 0.03))).iloc[0]
    assert by_diagnosis["slice"] == by_site["slice"] == "site = leg"
    assert (by_diagnosis["case_mix"], by_site["case_mix"]) == ("explains most", "explains little")


def test_a_faultless_model_raises_few_alarms_and_no_inflated_gap_though_photos_repeat():
    def search(table, unit):
        columns = pd.DataFrame(dict(conditions.conditions_in(table[list(LEVELS)])))
        own = table.assign(patient_id=unit, label=table["dx"] != "nevus")
        return slices.search({"m": own.assign(predicted=own["call"] == "yes")}, columns, [True])

    by_patient, by_row = [], []
    for seed in range(60):
        table = called(patients(seed, 500), 0.2)
        copies = np.random.default_rng(seed).choice([1, 2, 12], 500, p=[0.6, 0.3, 0.1])
        table = table.loc[table.index.repeat(copies)].reset_index(drop=True)
        by_patient.append(search(table, table["patient"]))
        by_row.append(search(table, table.index))
    assert np.mean(["worse" in found["verdict"] for found in by_patient]) <= 0.05
    assert np.mean(["worse" in found["verdict"] for found in by_row]) > 0.5
    leads = pd.concat(found.table.head(1) for found in by_patient)
    assert leads["observed"].mean() < 0.7 and abs(leads["estimate"].mean() - 0.8) < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_the_strongest_conjunction_is_that_of_fishers_test_on_every_one(seed):
    rng = np.random.default_rng(seed)
    holds = rng.random((7, 500)) < 0.5
    wrong = rng.random(500) < 0.1 + 0.4 * holds[2 : 3 + seed].all(axis=0)
    corrected, plain = {}, {}
    for length in (1, 2, 3):
        for members in (family := list(combinations(range(7), length))):
            counts = pd.crosstab(holds[list(members)].all(axis=0), wrong)
            plain[members] = fisher_exact(counts, "greater").pvalue
            corrected[members] = plain[members] * len(family) * 3
    found = conjunctions.strongest(holds, wrong, np.arange(500), 3)
    assert found.members == min(corrected, key=corrected.get)
    assert found.z == pytest.approx(norm.isf(plain[found.members]), abs=0.1)
    assert found.tests == round(corrected[found.members] / plain[found.members])


@given(st.integers(0, 10**6))
def test_any_sum_of_sets_that_spans_few_patients_is_noticed(seed):
    rng = np.random.default_rng(seed)
    design = np.c_[np.ones(14, bool), rng.random((14, 2)) < 0.5]
    design = np.c_[design, design[:, 1] ^ (rng.random(14) < 0.4)]

    def sums_within(sets, few):
        return np.linalg.matrix_rank(sets) - np.linalg.matrix_rank(np.delete(sets, few, axis=0))

    leaks = any(
        sums_within(design, few) > sums_within(design[:, :-1], few)
        for few in map(list, combinations(range(14), 4))
    )
    assert isolates_few(design, np.arange(14)) >= leaks


def test_a_slice_is_withheld_if_two_groups_less_the_slice_leave_few_patients():
    site, patient = np.repeat([0, 1, 2], 30), np.arange(90)
    groups = site[:, None] == np.arange(3)
    assert isolates_few(np.c_[groups, patient < 56], patient)
    assert not isolates_few(np.c_[groups, patient < 55], patient)
    assert isolates_few(np.c_[groups, patient < 50], patient // 5)  # ten photos, of two patients
    assert not isolates_few(np.c_[groups, patient < 60], patient)


def test_a_slice_that_cuts_across_the_groups_of_a_small_cohort_is_not_withheld():
    table = patients(count=70)
    groups = pd.get_dummies(table[list(LEVELS)].assign(both=table["tone"] + table["sex"]))
    assert not isolates_few(np.c_[groups, table["luck"] < 0.5], np.arange(70))


@pytest.mark.parametrize(("extra", "leaks"), [(0, False), (1, True), (4, True), (9, False)])
def test_many_crossings_hide_no_leak_and_invent_none(extra, leaks):
    levels = np.random.default_rng(0).integers(3, size=(8, 700))
    cells = np.hstack([(3 * a + b)[:, None] == np.arange(9) for a, b in combinations(levels, 2)])
    new = (levels[0] > 0) & (levels[5] == 1)
    new[np.flatnonzero(~new)[:extra]] = True
    assert isolates_few(np.c_[cells, new], np.arange(700)) == leaks


def test_a_withheld_slice_keeps_a_blank_line():
    table = patients()
    table["device"] = np.where(table["site"] == "ear", "old", "new")
    table.loc[table.query("site == 'ear' and dx == 'mel'").index[:3], "device"] = "new"
    table = called(table, np.where(table.eval("device == 'old' and dx != 'nevus'"), 0.9, 0.02))
    told = []
    cohort = cohort_of_frame(table, fields="device", **OPTIONS).for_sharing(told.append)
    tables = cohort.imported_predictions
    found = slices.search(tables, conditions.of(cohort), cohort.malignant)
    shown = slices.shareable(found, tables, conditions.published_groups(cohort)).table
    assert found.table["slice"][0] == "device = old" and "device = old" not in set(shown["slice"])
    assert shown.loc[0, ["estimate", "low", "high", "n_patients", "observed"]].isna().all()
    assert shown["verdict"][0] == "worse" and "withheld" in told[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": None}, "Say which columns"),
        ({"depth": 4}, "1, 2 or 3"),
        ({"fields": "agee"}, "Did you mean 'age'"),
        ({"fields": "patient", "patient_id": "patient"}, "is an id"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(options, message):
    with pytest.raises(AuditError, match=message):
        find_failures(called(patients(count=60), 0.2), **OPTIONS | options)


def test_audit_finds_dark_photos_and_shows_them_to_the_owner_alone(tmp_path):
    table = patients(count=400).assign(image=lambda t: "lesion" + t["patient"].astype(str))
    table["tone"] = table["tone"].replace("dark", "<b>dark</b>")
    dim, cancer = table["patient"] % 4 == 0, table["dx"] != "nevus"
    table["new"] = (0.6 * cancer + 0.3 * table["luck"]).round(6)
    table["old"] = table["new"].mask(dim & cancer, table["new"] - 0.5)
    (tmp_path / "photos").mkdir()
    for name, number in zip(table["image"], table["patient"], strict=True):
        grey = np.full((16, 16), 40 if dim[number] else 180, np.uint8)
        grey[0, :2] = divmod(number, 200)  # no two photos are the same
        Image.fromarray(grey).save(tmp_path / f"photos/{name}.png")
    table.to_csv(tmp_path / "p.csv", index=False)
    options = "--label dx --malignant bcc,mel --score old new --by tone --images photos"
    assert run(tmp_path, "audit", "p.csv", *options.split(), "--image-id", "image") == 0

    first = results(tmp_path, "p", "slices").iloc[0]
    assert (first["model"], first["verdict"], first["observed"]) == ("old", "worse", 0)
    assert first["slice"].startswith("photo exposure <")
    assert first["n_images"] == (dim & cancer).sum()
    counts = results(tmp_path, "p", "disagreements").iloc[0]
    assert (counts["only_model_right"], counts["only_versus_right"]) == (first["n_images"], 0)

    gallery = BeautifulSoup(
        (tmp_path / "build/p/galleries/failures.html").read_text(), "html.parser"
    )
    section = gallery.find("h2", string="old misses mel").find_next("div")
    surest = table[dim & (table["dx"] == "mel")].nsmallest(12, "old")
    assert re.findall(r"lesion\d+", section.get_text(" ")) == list(surest["image"])
    assert "<b>dark</b>" in gallery.get_text()
    photo = Image.open(io.BytesIO(base64.b64decode(section.img["src"].partition(",")[2])))
    assert np.median(photo) == pytest.approx(40, abs=2)
    assert "finds and old misses" in (tmp_path / "build/p/galleries/disagreements.html").read_text()
    for file in (tmp_path / "reports").rglob("*.*"):
        assert not re.search(rb"lesion\d|image/jpeg", file.read_bytes()), file


def test_the_guides_examples_run(workspace, demo_cohort, monkeypatch):
    monkeypatch.chdir(workspace)
    examples = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/failures.md").read_text(), re.S)
    *program, last = "\n".join(examples).strip().splitlines()
    exec("\n".join(program), names := {})
    assert "record misses melanoma" in eval(last, names).body
