"""The release rule, its sample sizes, and the reading of a gap, on planted truths."""

import re

import numpy as np
import pandas as pd
import pytest
from conftest import pick, results, run, select, write_study
from scipy.special import expit, ndtri

from lesion_audit.stats.adjusting import adjusted_gap_terms
from lesion_audit.stats.bootstrap import Bootstrap, stacked
from lesion_audit.stats.release import verdict
from lesion_audit.stats.sample_size import independent_cases, patients_a_case


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Four groups: plain, with a shifted threshold, ranked worse, and with a harder cancer."""
    root, rng, size = tmp_path_factory.mktemp("release"), np.random.default_rng(0), 12_000
    group = rng.choice(["plain", "other"], size, p=[0.8, 0.2])
    table = pd.DataFrame(
        {"shifted": group, "blurred": rng.permutation(group), "mixed": rng.permutation(group)}
    )
    other, cancer = table == "other", rng.random(size) < 0.4
    hard = cancer & (rng.random(size) < np.where(other["mixed"], 0.4, 0.05))
    signal = np.where(hard, 1.2, 4) * np.where(other["blurred"], 0.6, 1)
    table["risk"] = expit(rng.normal(size=size) + cancer * signal - 1.3 - 0.7 * other["shifted"])
    table["dx"] = np.select([hard, cancer], ["mel", "bcc"], "nv")
    table["kind"] = table["dx"]
    table["sex"] = np.where(~cancer & (rng.random(size) < 0.5), "", rng.choice(["f", "m"], size))
    table.to_csv(root / "t.csv", index=False)
    cohort = {
        "table": "t.csv",
        "label": "dx",
        "malignant": ["mel", "bcc"],
        "finer_diagnosis": "kind",
    }
    cohort["subgroups"] = {
        name: {"column": name} for name in ("shifted", "blurred", "mixed", "sex")
    }
    rule = {"cancer_sensitivity": 0.7, "attributes": ["sex"], "cancers": {"mel": 0.7}}
    content = {"predictions": {"score": "risk"}, "release": rule, "resamples": 400}
    notebooks = {"05_subgroup_breakdown": {"assumed_rates": {"mel": 0.8}}}
    study = write_study(root / "s.yaml", title="t", cohort=cohort, notebooks=notebooks, **content)
    assert run(root, "reports", study, "--strict") == 3
    return root


def test_a_missed_cancer_fails_a_model_that_passes_in_every_group(report):
    rule = results(report, "s", "release")
    assert list(rule["group"][rule["verdict"] != "passes"]) == ["mel"]
    assert list(select(rule, group="not recorded")["metric"]) == ["cancer_specificity"]
    page = (report / "reports/s/index.html").read_text()
    assert "covers everyone, mel on its own and each group of sex" in page
    assert "It does not cover shifted, blurred and mixed" in page
    plan = pick(results(report, "s", "sample_sizes"), class_="mel")
    assert (plan["assumed"], plan["needed"]) == (0.8, independent_cases(0.7, 0.8, 0.8))


def test_each_gap_is_put_down_to_threshold_ranking_or_disease(report):
    gaps = select(results(report, "s", "subgroup_gaps"), group="other")
    found = gaps.pivot(index="attribute", columns="metric", values="verdict")
    assert set(found["cancer_sensitivity"]) == {"lower"}
    assert found["matched_sensitivity"].to_dict() == {
        "shifted": "inconclusive",
        "blurred": "lower",
        "mixed": "lower",
    }
    assert found["adjusted_sensitivity"].to_dict() == {
        "shifted": "lower",
        "blurred": "lower",
        "mixed": "inconclusive",
    }


def test_the_page_names_each_cause(report):
    page = (report / "reports/s/05_subgroup_breakdown.html").read_text()
    causes = dict(re.findall(r"For (\w+) other, the gap [^:]*: ([^<]*)\.<", page))
    assert (
        causes["shifted"]
        == "the threshold acts more strictly there, and no difference in ranking is shown"
    )
    assert causes["blurred"] == "the model ranks lesions worse there"


def test_a_model_that_leaves_images_unanswered_cannot_pass(tmp_path):
    rows = pd.DataFrame({"image": range(400), "ill": np.resize([0, 1], 400)})
    long = pd.concat([rows.assign(who="whole"), rows[100:].assign(who="partial")])
    long.assign(call=long["ill"]).to_csv(tmp_path / "p.csv", index=False)
    options = "--label ill --predicted call --model who --image-id image --strict"
    assert run(tmp_path, "audit", "p.csv", *options.split()) == 3
    verdicts = results(tmp_path, "p", "verdicts").set_index("model")["verdict"]
    assert verdicts.to_dict() == {"whole": "passes", "partial": "inconclusive"}
    assert "gave no answer for some images" in (tmp_path / "reports/p/index.html").read_text()


def test_the_adjusted_gap_is_mantel_and_haenszels_and_its_interval_covers():
    rng, covered = np.random.default_rng(1), []
    for _ in range(200):
        rows = pd.DataFrame(
            {"image_id": range(300), "patient_id": range(300), "kind": rng.integers(4, size=300)}
        )
        group = pd.Series(rng.random(300) < 0.15 + 0.15 * rows["kind"])
        hit = pd.Series(rng.random(300) < 0.9 - 0.15 * rows["kind"] - 0.1 * group)
        rows["gap"] = adjusted_gap_terms(hit, group, rows["kind"])
        gap = Bootstrap(rows, resamples=300).evaluate(rows, ["gap"]).one()
        covered.append(gap.low <= -0.1 <= gap.high)
    cells = hit.groupby([rows["kind"], group]).agg(["mean", "size"]).unstack()
    weights = cells["size"].prod(axis=1) / cells["size"].sum(axis=1)
    assert gap.value == pytest.approx(
        np.average(cells["mean"][True] - cells["mean"][False], weights=weights), abs=1e-6
    )
    assert np.mean(covered) >= 0.92


@pytest.mark.parametrize(
    ("minimum", "assumed", "alike"), [(0.8, 0.9, 1.0), (0.6, 0.8, 1.0), (0.6, 0.72, 0.0)]
)
def test_a_study_of_the_planned_size_passes_as_often_as_promised(minimum, assumed, alike):
    rng = np.random.default_rng(2)
    photos = pd.Series(np.repeat(np.arange(3000), np.resize([1, 2, 3], 3000)))
    planned = int(
        np.ceil(independent_cases(minimum, assumed, 0.8) * patients_a_case(photos, alike))
    )

    def power(patients):
        patient, passes = photos[photos < patients].to_numpy(), 0
        bootstrap = Bootstrap(
            rows := pd.DataFrame({"image_id": range(len(patient)), "patient_id": patient}),
            resamples=400,
        )
        for _ in range(250):
            luck = rng.normal(size=patients)[patient] if alike else rng.normal(size=len(patient))
            rate = bootstrap.evaluate(rows.assign(found=luck < ndtri(assumed)), ["found"]).one()
            passes += verdict(rate, minimum) == "passes"
        return passes / 250

    assert 0.75 <= power(planned) <= 0.93  # 250 trials put about 0.05 either side
    assert power(planned // 2) < 0.7


def test_draws_of_the_folds_are_averaged_and_their_spread_widens_the_interval():
    rows = pd.DataFrame({"image_id": range(2000), "patient_id": range(2000)})
    bootstrap = Bootstrap(rows, resamples=1000)

    def scored(shares):
        draws = [{"m": rows.assign(found=rows.index < 2000 * share)} for share in shares]
        return bootstrap.evaluate(stacked(draws), ["found"]).one()

    steady, unsteady = scored([0.7, 0.7, 0.7]), scored([0.65, 0.7, 0.75])
    assert steady.value == pytest.approx(unsteady.value) and unsteady.n_patients == 2000
    assert unsteady.high - unsteady.low > 2 * (steady.high - steady.low)
