"""The Python interface, as docs/api.md promises it."""

import ast
import inspect
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import CHECKOUT, random_predictions, results, run
from fairlearn.metrics import MetricFrame
from sklearn import metrics as sk

import lesion_audit
from lesion_audit import AuditError, evaluate, held_out_thresholds

GUIDE = (CHECKOUT / "docs/api.md").read_text("utf-8")
OPTIONS = {"label": "label", "malignant": "a", "patient_id": "patient_id", "by": ["tone", "sex"]}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    table = random_predictions(rng, 400, "ab", decimals=3)
    people = {"tone": rng.choice([1, 2, 3], 400), "sex": rng.choice(["f", "m"], 400)}
    table = table.assign(**{name: column[table["patient_id"]] for name, column in people.items()})
    return table.assign(old=table["p_a"], new=(table["p_a"] + 0.1 * (table["label"] == "a")) / 1.1)


@pytest.fixture(scope="module")
def found(frame):
    return evaluate(frame, score=["old", "new"], **OPTIONS)


def test_the_guides_examples_run_beside_a_users_own_helpers(workspace, demo_cohort, tmp_path):
    first, *others = re.findall(r"```python\n(.*?)```", GUIDE, re.S)
    untouched = (
        "import sys, os; assert 'torch' not in sys.modules and os.listdir() == ['helpers.py']"
    )
    program = [
        "import helpers; assert helpers.MINE",
        first,
        untouched,
        f"os.chdir({str(workspace)!r})",
        *others,
    ]
    (tmp_path / "helpers.py").write_text("MINE = True")
    done = subprocess.run(
        [sys.executable, "-B", "-c", "\n".join(program)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Dark minus light: −0." in done.stdout and "V-VI" in done.stdout


def test_the_table_is_that_of_the_command(tmp_path, frame, found):
    frame.to_csv(tmp_path / "p.csv", index=False)
    options = "--label label --malignant a --score old new --by tone,sex"
    assert run(tmp_path, "audit", "p.csv", *options.split()) == 0
    pd.testing.assert_frame_equal(
        found.table, results(tmp_path, "p", "subgroups"), atol=1e-6, check_dtype=False
    )


def test_arithmetic_agrees_with_fairlearn_and_is_paired(frame, found):
    theirs = MetricFrame(
        metrics=sk.recall_score,
        y_true=frame["label"] == "a",
        y_pred=frame["old"] >= 0.5,
        sensitive_features=frame["sex"],
    )
    rates = found.where(model="old", metric="cancer_sensitivity")
    f, m = rates.where(group="f"), rates.where(group="m")
    assert abs(f - m).one().value == pytest.approx(theirs.difference())
    assert (f / m).one().value == pytest.approx(theirs.by_group["f"] / theirs.by_group["m"])
    assert (f - m).one().n_images == (frame["label"] == "a").sum()
    assert (1 - f).one().interval == pytest.approx((1 - f.one().high, 1 - f.one().low), abs=1e-6)
    from_everyone = rates.where(attribute="tone") - rates.where(group="all")
    assert from_everyone["group"] == ["1", "2", "3"]

    old, new = (
        found.where(model=name, metric="cancer_auroc", group="all") for name in ("old", "new")
    )
    gain = (new - old).one()
    assert gain.high - gain.low < (old.one().high - old.one().low) / 2
    assert (
        gain.interval
        == found.differences("model", [("new", "old")])
        .one(metric="cancer_auroc", group="all")
        .interval
    )


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda found: found.where(model="nwe"), "Did you mean 'new'"),
        (lambda found: found.where(group=["f", "male"]), "no group 'male'"),
        (lambda found: found.where(metric="cancer_sensitivty"), "'cancer_sensitivity'"),
        (lambda found: found.where(modle="new"), "Did you mean 'model'"),
        (lambda found: found.differences("model", [("new", "odl")]), "Did you mean 'old'"),
        (lambda found: found.one(model="new"), "Say which"),
        (lambda found: found.where(group=["f"]) - found.where(group=["m"]), "No estimates agree"),
    ],
)
def test_a_mistyped_name_is_an_error(found, ask, message):
    with pytest.raises(AuditError, match=message):
        ask(found)


def test_estimates_of_rows_that_cannot_be_matched_are_not_paired(frame):
    anonymous = frame[["label", "old", "new"]]
    old, new = (
        evaluate(anonymous, label="label", malignant="a", score=s, metrics="accuracy")
        for s in ("old", "new")
    )
    with pytest.raises(AuditError, match="different resamples"):
        new.one() - old.one()


def test_rows_left_out_are_not_left_out_in_silence(frame):
    with pytest.warns(UserWarning, match="no diagnosis: 3"):
        evaluate(
            frame.assign(label=frame["label"].mask(frame.index < 3)),
            score="old",
            metrics="accuracy",
            **OPTIONS,
        )


def test_estimates_show_and_draw_themselves(found):
    assert "<table" in found._repr_html_() and "cancer_auroc" in repr(
        found.where(metric="cancer_auroc")
    )
    ax = found.where(attribute="sex").plot().axes[0]
    drawn = sorted(x for line in ax.lines for x in line.get_xdata())
    assert drawn == sorted(
        found.where(attribute="sex", metric="cancer_sensitivity").table["estimate"]
    )


def test_yes_or_no_fields_compare_as_booleans(demo_cohort):
    raw = pd.read_csv(demo_cohort.study.folder / "cohort.csv", dtype=str)
    for name in ("bleeds", "grew", "smoker"):
        assert demo_cohort.fields[name].ne(True).sum() == (raw[name] != "True").sum() < len(raw)
        assert demo_cohort.fields[name].eq(False).sum() == (raw[name] == "False").sum()


@pytest.mark.parametrize("unit", ["patient_id", "tone"])
def test_a_threshold_is_that_of_the_other_folds(frame, unit):
    is_cancer, folds = frame["label"] == "a", frame[unit]
    ours = held_out_thresholds(frame["old"], is_cancer, folds, 0.875)
    for fold in folds.unique():
        others = frame["old"][is_cancer & (folds != fold)]
        assert set(ours[folds == fold]) == {sorted(others)[(len(others) + 1) // 8 - 1]}


def test_a_threshold_reaches_its_target_on_average_even_on_few_cancers():
    rng, everyone = np.random.default_rng(0), pd.Series(True, range(42))
    risks = [pd.Series(rng.random(42)) for _ in range(20)]
    found = [r >= held_out_thresholds(r, everyone, r.index.to_series(), 0.95) for r in risks]
    assert 0.95 <= np.mean(found) < 0.98


def test_notebooks_import_public_names_only_and_each_is_documented():
    for source in CHECKOUT.glob("notebooks/*.py"):
        for node in ast.walk(ast.parse(source.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("lesion_audit"):
                assert node.module == "lesion_audit", source
                assert {each.name for each in node.names} <= set(lesion_audit.__all__), source
    for name in lesion_audit.__all__:
        assert f"`{name}`" in GUIDE
        if not name.isupper():
            assert re.search(
                r"\w[(.]\w?", inspect.getdoc(getattr(lesion_audit, name)).partition("\n")[2]
            ), name


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"dx": ["melanoma", "nevus", "Melanoma, in situ"]}, {}, "named after it"),
        ({"dx": ["melanoma", "nevus", "inconclusive"]}, {}, "no diagnosis"),
        ({"risk": [*np.linspace(0, 1, 20), -1]}, {"threshold": 0.5}, "filler for 'no score'"),
        ({"age": [30, 50, 999]}, {"bins": {"age": [40]}}, "probably a filler"),
        ({"age": [30, 50, -1]}, {"bins": {"age": [40]}}, "probably a filler"),
        ({"DDI_file": [f"{n}.png" for n in range(30)]}, {}, "more than once"),
    ],
)
def test_a_value_that_would_be_misread_is_refused(change, options, message):
    columns = {"dx": ["melanoma", "not melanoma"], "risk": np.linspace(0, 1, 60)}

    def read(columns, **options):
        table = pd.DataFrame({name: np.resize(values, 60) for name, values in columns.items()})
        return evaluate(
            table, label="dx", malignant="melanoma", score="risk", metrics="accuracy", **options
        )

    assert read(columns).one().n_images == 60
    with pytest.raises(AuditError, match=message):
        read(columns | change, **options)
