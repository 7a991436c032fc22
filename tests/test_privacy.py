"""Nothing that is published tells the diagnosis or the call of one to four patients."""

import numpy as np
import pandas as pd
import pytest
from conftest import pick, random_predictions, results, run, select, write_study
from hypothesis import given
from hypothesis import strategies as st

from lesion_audit.base.privacy import Privacy, settle
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort, load_external
from lesion_audit.stats.bootstrap import Bootstrap
from lesion_audit.stats.metrics import BREAKDOWN

AUDIT = "audit p.csv --label label --malignant a,b --by tone,sex --min-sensitivity 0.3 --strict"


@pytest.fixture
def table():
    """Patient 0 is the only one with dark skin."""
    rng = np.random.default_rng(0)
    table = random_predictions(rng, 240, decimals=4, skill=3).drop_duplicates("patient_id")
    table = table.reset_index(drop=True).assign(sex=rng.choice(["f", "m"], 240))
    return table.assign(tone=["dark", *rng.choice(["light", "medium"], 239, p=[0.7, 0.3])])


def published(root, table):
    root.mkdir()
    table.to_csv(root / "p.csv", index=False)
    assert run(root, *AUDIT.split()) == 3  # the untested group blocks a pass
    # Limits come from resampling named patients, so they move when two trade places.
    files = sorted((root / "reports/p/tables").glob("*.csv"))
    return {
        f.stem: pd.read_csv(f).drop(columns=["low", "high", "verdict", "needed"], errors="ignore")
        for f in files
    }


def test_swapping_a_lone_patients_call_changes_no_published_figure(tmp_path, table):
    table.loc[0, ["label", "predicted", "p_a", "p_b", "p_c"]] = "a", "c", 0.1, 0.1, 0.8  # missed
    lone, answer = table.iloc[0], ["predicted", "p_a", "p_b", "p_c"]
    alike = table[(table["label"] == lone["label"]) & (table["sex"] == lone["sex"])]
    differs = (alike["predicted"] == "c") != (lone["predicted"] == "c")
    other = alike.index[(alike["tone"] == "medium") & differs][0]
    swapped = table.copy()
    swapped.loc[[0, other], answer] = table.loc[[other, 0], answer].set_axis([0, other])

    before, after = published(tmp_path / "a", table), published(tmp_path / "b", swapped)
    assert {"subgroups", "confusion", "release", "operating_point", "case_mix"} <= set(before)
    for name in before:
        pd.testing.assert_frame_equal(before[name], after[name], atol=2e-6, obj=name)
    assert set(select(before["confusion"], attribute="tone").dropna()["group"]) == {
        "dark or medium",
        "light",
    }
    rule = results(tmp_path / "a", "p", "release")
    assert set(rule["group"][rule["verdict"] != "passes"]) == {"dark"}
    assert (
        "untested: tone dark" in (tmp_path / "a/reports/p/05_subgroup_breakdown.html").read_text()
    )

    # The same comparison does catch the owner's tables, which show that patient.
    own = [
        pick(pd.read_csv(tmp_path / r / "build/p/tables/confusion.csv"), group="dark") for r in "ab"
    ]
    assert not own[0].equals(own[1])


def patients_by_side(groups, table):
    return table.groupby([groups, table["label"] != "c"], observed=True)["patient_id"].nunique()


@given(st.integers(0, 10**6), st.integers(2, 12), st.booleans())
def test_each_side_of_each_settled_group_has_no_patients_or_five(seed, kinds, ordered):
    rng = np.random.default_rng(seed)
    table = random_predictions(rng, patients=80)
    shares = rng.dirichlet(np.full(kinds, 0.6))
    column = pd.Categorical(rng.choice(kinds, 80, p=shares)[table["patient_id"]].astype(str))
    settled, untested = settle(
        pd.DataFrame({"g": column}),
        table["patient_id"],
        table["label"] != "c",
        ["g"] if ordered else [],
    )
    assert patients_by_side(settled["g"], table).min() >= 5
    assert settled["g"].groupby(column, observed=True).nunique().max() == 1
    sizes = patients_by_side(pd.Series(column), table)
    assert set(untested.get("g", [])) == set(sizes[sizes < 5].index.get_level_values(0))


def test_two_attributes_that_differ_by_one_patient_do_not_give_it_away(table):
    second = table["sex"].copy()
    second[0] = "f" if second[0] == "m" else "m"
    columns = pd.DataFrame({"sex": table["sex"], "gender": second}).astype("category")
    settled, _ = settle(columns, table["patient_id"], table["label"] != "c")
    assert settled.nunique().to_dict() == {"sex": 2, "gender": 1}


@pytest.mark.parametrize("order", [["site", "device"], ["device", "site"]])
def test_a_group_that_is_two_others_and_one_more_patient_does_not_give_that_patient_away(
    table, order
):
    site = pd.Series(np.resize(list("ABCD"), len(table)))
    device = site.isin(["A", "B"]) | (table.index == 2)
    columns = pd.DataFrame({"site": site, "device": device})[order].astype("category")
    settled, untested = settle(columns, table["patient_id"], table["label"] != "c")
    assert list(untested) == order[1:]
    crossed = pd.crosstab(settled["site"], settled["device"])
    assert not crossed.isin([1, 2, 3, 4]).any(axis=None)


def test_a_thin_group_not_recorded_leaves_the_darkest_tone_alone_and_names_stay_out():
    tone = pd.Categorical.from_codes(
        np.repeat([0, 1, 2], [100, 40, 102]), ["light", "dark", "not recorded"]
    )
    cancer = pd.Series(np.r_[np.resize([True, False], 142), [False] * 100])
    who = pd.Categorical([*"UVWXYZ", *["not recorded"] * 236])
    settled, untested = settle(
        pd.DataFrame({"tone": tone, "who": who}), cancer.index.to_series(), cancer, ["tone"]
    )
    assert list(settled["tone"].cat.categories) == ["light or not recorded", "dark"]
    assert untested["who"] == ["7 small groups"] and not set("UVWXYZ") & set(
        "".join(settled["who"])
    )


def test_a_finer_table_is_shown_whole_or_not_at_all(table):
    told = []
    site = pd.Series(np.where(table.index % 2, "arm", "leg"), name="site")
    site[table.index[table["label"] == "a"][2:]] = "leg"  # at most two of class a are on the arm
    site[table.index[table["label"] == "a"][0]] = "arm"
    bootstrap = Bootstrap(table, ["a", "b"], 200, privacy=Privacy(told.append))
    found = bootstrap.evaluate(table, BREAKDOWN, by=site).table
    by_class = found["metric"].isin(
        ["recall", "specificity", "precision", "npv", "balanced_accuracy", "macro_auroc"]
    )
    hidden = by_class & (found["site"] != "all")
    assert found.loc[hidden, ["estimate", "n_images", "n_patients"]].isna().all(axis=None)
    assert found.loc[~hidden, "n_patients"].min() >= 5 and told
    assert found.loc[found["metric"] == "cancer_sensitivity", "estimate"].notna().all()


def test_a_subset_that_lacks_only_a_few_patients_is_withheld(table):
    bootstrap = Bootstrap(table, ["a", "b"], 200, privacy=Privacy(lambda _: None))
    subsets = {"nearly all": table["patient_id"] > 1, "half": table["patient_id"] > 120}
    found = bootstrap.evaluate(table, ["cancer_sensitivity"], by=subsets)
    assert [each.withheld for each in found] == [True, False]


def test_the_profile_holds_no_name_and_no_small_count(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"dx": np.resize(["mel", "nv", "nv"], 90), "age": rng.integers(20, 90, 90)}
    )
    table["dx"] = table["dx"].mask(table.index < 2, "rare")
    table["who"] = [f"Person{n}" for n in range(90)]
    table["site"] = ["ear", *rng.choice(["arm", "leg"], 89)]
    table["depth"] = np.where(table["dx"] == "mel", "Deepest", "")
    table.to_csv(tmp_path / "t.csv", index=False)
    cohort = {
        "table": "t.csv",
        "label": "dx",
        "malignant": ["mel"],
        "subgroups": {"who": {"column": "who"}},
    }
    cohort["fields"] = {"age": "number", "site": "category", "who": "category"}
    study = write_study(
        tmp_path / "s.yaml",
        title="t",
        cohort=cohort,
        resamples=200,
        notebooks={"01_data_profile": None},
    )
    assert run(tmp_path, "reports", study) == 0
    for file in (tmp_path / "reports/s").rglob("*"):
        if file.suffix in (".csv", ".html"):
            assert not any(word in file.read_text() for word in ("Person", "Deepest")), file
    counts = (
        results(tmp_path, "s", "table_1")
        .iloc[:, 2:]
        .stack()
        .str.extract(r"^(\d+)(?: \(\d+%\))?$")[0]
    )
    assert counts.notna().sum() > 5 and not counts.dropna().astype(int).between(1, 4).any()
    assert results(tmp_path, "s", "counts")["found"].min() >= 5
    screened = pick(
        results(tmp_path, "s", "shortcuts"), signal="blank", column="depth", metric="cancer_auroc"
    )
    assert screened["verdict"] == "shortcut"
    assert pick(pd.read_csv(tmp_path / "build/s/tables/counts.csv"), count="rare")["found"] == 2


def test_a_row_that_one_model_lacks_is_not_given_away_by_the_counts(tmp_path, table):
    long = pd.concat([table.assign(who="old"), table[1:].assign(who="new")])
    long[["image_id", "label", "predicted", "who"]].to_csv(tmp_path / "p.csv", index=False)
    options = "--label label --malignant a,b --model who --image-id image_id"
    assert run(tmp_path, "audit", "p.csv", *options.split()) == 0
    everyone = {"group": "all", "metric": "accuracy"}
    assert list(select(results(tmp_path, "p", "subgroups"), **everyone)["n_images"]) == [239, 239]
    full = pd.read_csv(tmp_path / "build/p/tables/subgroups.csv")
    assert sorted(select(full, **everyone)["n_images"]) == [239, 240]


def test_being_public_is_never_inherited(tmp_path):
    assert load_study("pad-ufes-20", tmp_path).spec.public
    write_study(tmp_path / "mine.yaml", extends="pad-ufes-20", cohort={"table": "mine.csv"})
    assert not load_study("mine.yaml", tmp_path).spec.public


def test_a_private_cohort_with_tones_can_be_joined_to_its_external_test(tmp_path, small):
    study = small(external={"study": small("theirs").name})
    cohort = load_cohort(load_study(str(study), tmp_path))
    external = load_external(cohort)
    both, folds = cohort.for_sharing(print).tested_on(external)
    assert "photos" in both.supports and (folds == 0).sum() == len(external)


def test_a_precision_that_rests_on_a_few_calls_is_withheld():
    label = np.repeat(["mel", "nv"], 20)
    table = pd.DataFrame({"image_id": range(40), "patient_id": range(40), "label": label})
    for called in (4, 5):
        calls = table.assign(predicted=np.where(table.index < called, "mel", "nv"))
        bootstrap = Bootstrap(calls, ["mel"], 200, privacy=Privacy(lambda _: None))
        found = bootstrap.evaluate(calls, ["cancer_precision", "cancer_sensitivity"])
        assert [each.withheld for each in found] == [called < 5, False]
