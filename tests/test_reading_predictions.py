"""`audit` and Python read a table of predictions as it was meant, or say what to type."""

import ast
import os
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import run, spawn

from lesion_audit.base.errors import AuditError
from lesion_audit.data.advice import asked_by
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort
from lesion_audit.run.cli import parser
from lesion_audit.run.frames import cohort_of_frame
from lesion_audit.run.table_options import audit_study, split_names

USUAL = "--label dx --malignant melanoma --score risk"
ARGUMENTS = {"label": "dx", "malignant": "melanoma", "score": "risk"}


@pytest.fixture
def table():
    """Twenty of each class, of which 15 melanomas, 4 nevi and 2 keratoses are called cancer."""
    called = np.r_[np.arange(20) < 15, np.arange(20) < 4, np.arange(20) < 2]
    return pd.DataFrame(
        {
            "image": [f"im{n:02}" for n in range(60)],
            "patient": [f"P{n // 2}" for n in range(60)],
            "dx": np.repeat(["melanoma", "nevus", "keratosis"], 20),
            "risk": (np.where(called, 0.58, 0.07) + np.arange(60) % 4 / 100).round(2),
            "sex": ["F", "M"] * 30,
            "age": np.arange(20, 80),
        }
    )


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def cohort(frame, options=USUAL):
        frame.to_csv("p.csv", index=False)
        given = parser().parse_args(["audit", "p.csv", *shlex.split(options)])
        with asked_by("command"):
            Path("p.yaml").write_text(audit_study(given, Path("p.yaml")), "utf-8")
            return load_cohort(load_study("p.yaml", tmp_path))

    return cohort


def confusion(cohort, model=None):
    """tp, fn, fp and tn."""
    own = cohort.imported.query("model == @model") if model else cohort.imported
    called = own["predicted"].isin(cohort.malignant).to_numpy()
    truth = cohort.rows["cancer"][own.index].to_numpy()
    return tuple(int(((truth == t) & (called == c)).sum()) for t in (1, 0) for c in (1, 0))


def put(table, column, rows, value):
    changed = table.astype({column: object})
    changed.loc[rows, column] = value
    return changed


def advice_of(call):
    with pytest.raises(AuditError) as refusal:
        call()
    return re.findall("`(.*?)`", str(refusal.value))


# The column, its rows and their value; and the counts under each piece of advice in turn.
@pytest.mark.parametrize(
    ("column", "rows", "value", "counts"),
    [
        *[
            ("dx", [20, 59], word, [(15, 5, 5, 33), (15, 5, 6, 34)])
            for word in ("unknown", "?", "n.a.", "NA", "-1", "Not known", "pending")
        ],
        *[
            ("dx", [0, 19], slip, [(15, 5, 6, 34), (14, 4, 7, 35)])
            for slip in ("melanoma.", "Mélanoma", "melanomma", "melamona", "melanomas", "melanome")
        ],
        *[
            ("patient", range(10), filler, [(5, 5, 6, 34), (15, 5, 6, 34)])
            for filler in ("-1", "NA", "unknown", "0", "9999", "ANON", "-")
        ],
        ("patient", [0], "", [(14, 5, 6, 34)]),
        ("risk", [0], "", [(14, 5, 6, 34)]),
        ("risk", [0], "failed", [(14, 5, 6, 34)]),
        ("age", [0], "NA", [(15, 5, 6, 34)]),
        ("sex", [0], "all", [(15, 5, 6, 34)]),
    ],
)
def test_each_piece_of_advice_works_as_printed(read, table, column, rows, value, counts):
    table = put(table, column, rows, value)
    options = f"{USUAL} --by sex --bins age=40"
    advised = advice_of(lambda: read(table, options))
    assert [confusion(read(table, f"{options} {each}")) for each in advised] == counts

    def from_python(argument="by='sex'"):
        key, _, text = argument.partition("=")
        given = ARGUMENTS | {"by": "sex", "bins": {"age": [40]}, key: ast.literal_eval(text)}
        return cohort_of_frame(table, **given)

    assert [confusion(from_python(each)) for each in advice_of(from_python)] == counts


@pytest.mark.parametrize(
    ("cancer", "other"),
    [("melanoma", "non-melanoma"), ("grade 3", "grade 2"), ("1", "-1"), ("BCC", "SCC"), ("+", "-")],
)
def test_a_class_that_is_only_like_a_cancer_is_read(read, table, cancer, other):
    table["dx"] = np.where(table["dx"] == "melanoma", cancer, other)
    assert confusion(read(table, f"--label dx --malignant '{cancer}' --score risk"))[0] == 15


def test_labels_that_were_folded_together_are_kept(read, table):
    rows = read(table).rows
    assert rows.groupby(["diagnosis", "label"], observed=True).size().to_dict() == {
        ("keratosis", "not cancer"): 20,
        ("melanoma", "cancer"): 20,
        ("nevus", "not cancer"): 20,
    }


def test_names_with_commas(read, table):
    table["dx"] = table["dx"].replace({"melanoma": "nevus, malignant"})
    table = table.rename(columns={"dx": "dx, final", "risk": "risk, v2", "sex": "sex, stated"})
    options = "--label 'dx, final' --score 'risk, v2' --by 'sex, stated,age'"
    cohort = read(table, f"{options} --malignant 'nevus, malignant,keratosis'")
    assert confusion(cohort) == (17, 23, 4, 16)
    assert list(cohort.subgroups) == ["sex, stated", "age"]
    assert split_names(["1,0", "a,b"], ["1", "a", "a,b"]) == ["1", "0", "a,b"]


def test_percentages_are_exactly_their_fractions(read, table):
    percent = table.assign(risk=[f"{100 * risk:.0f}%" for risk in table["risk"]])
    assert sorted(read(percent).imported["p_cancer"]) == sorted(table["risk"])
    with pytest.raises(AuditError, match="from 0 to 1"):
        read(percent, f"{USUAL} --threshold 50")


@pytest.mark.parametrize(("yes", "no"), [(1.0, 0.0), ("X", "")])
def test_a_one_hot_row_with_no_mark_is_not_dropped(read, table, yes, no):
    marks = {name: np.where(table["dx"] == name, yes, no) for name in ("melanoma", "keratosis")}
    table = table.drop(columns="dx").assign(**marks)
    options = "--label melanoma,keratosis --malignant melanoma --score risk"
    advised = advice_of(lambda: read(table, options))
    counts = [confusion(read(table, f"{options} {each}")) for each in advised]
    assert counts == [(15, 5, 6, 34), (15, 5, 2, 18)]


def test_a_score_for_a_class_with_no_rows_is_not_another_model(read, table):
    low = (1 - table["risk"]) / 10
    table = table.assign(p_melanoma=table["risk"], p_nevus=7 * low, p_keratosis=low, p_scc=2 * low)
    table.loc[59, ["p_nevus", "p_scc"]] = table.loc[59, ["p_scc", "p_nevus"]].to_numpy()
    options = "--label dx --malignant melanoma"
    classes = advice_of(lambda: read(table, options))[0]
    assert confusion(read(table, f"{options} {classes}")) == (15, 5, 6, 34)
    cohort = read(table, f"{options},scc {classes}")
    assert confusion(cohort) == (15, 5, 7, 33)
    assert cohort.imported["p_cancer"].sum() == pytest.approx(
        table[["p_melanoma", "p_scc"]].sum().sum()
    )


@pytest.mark.parametrize(
    ("columns", "message"),
    [("prob_0 prob_1", "none is for"), ("a_melanoma a_nevus b_melanoma b_nevus", "one model's")],
)
def test_class_scores_are_never_taken_for_models(read, table, columns, message):
    scores = {name: abs(n % 2 - table["risk"]) for n, name in enumerate(columns.split())}
    with pytest.raises(AuditError, match=message):
        read(table.assign(**scores)[:40], f"--label dx --malignant melanoma --score {columns}")


def test_a_submission_may_have_the_headings_of_its_truth(read, table):
    truth = pd.get_dummies(table["dx"], dtype=float).assign(image=table["image"] + ".jpg")
    truth[::-1].to_csv("truth.csv", index=False)
    scores = {"melanoma": table["risk"], "nevus": 1 - table["risk"], "keratosis": 0}
    names = ",".join(scores)
    options = f"--label {names} --malignant melanoma --score {names} --join truth.csv:image"
    cohort = read(table[["image"]].assign(**scores)[:-3], options)
    assert confusion(cohort) == (15, 5, 6, 31)
    assert "3 rows of truth.csv have no prediction, and were not used." in cohort.caveats
    with pytest.raises(AuditError, match="both the label and the prediction"):
        read(table, "--label dx --malignant melanoma --predicted dx")


@pytest.mark.parametrize("named", ["", "--image-id image"])
def test_an_image_is_counted_once_for_each_model(read, table, named):
    long = pd.concat([table.assign(net="a"), table.assign(net="b", risk=0.9)[::-1][:-1]])
    with pytest.raises(AuditError, match=r"more than once .*line 62"):
        read(long, f"{USUAL} {named}")
    cohort = read(long, f"{USUAL} --model net {named}")
    assert [confusion(cohort, net) for net in "ab"] == [(15, 5, 6, 34), (19, 0, 40, 0)]
    with pytest.raises(AuditError, match="more than once"):
        read(pd.concat([long, long[:1]]), f"{USUAL} --model net {named}")


def test_an_image_id_pairs_the_models_of_a_long_file(read, table):
    wide = table.drop(columns="patient").rename(columns={"risk": "a"}).assign(b=table["age"] / 100)
    long = wide.melt(["image", "dx", "sex", "age"], var_name="net", value_name="risk")
    long = long.sample(frac=1, random_state=0).reset_index(drop=True)
    options = "--label dx --malignant melanoma --image-id image --by sex --score"
    paired = read(long, f"{options} risk --model net")
    assert paired.digest == read(wide, f"{options} a b").digest
    with pytest.raises(AuditError, match="'dx': differs between the rows of one image"):
        read(put(long, "dx", [0], "wart"), f"{options} risk --model net")


def test_what_may_be_reversed_is_pointed_out(read, table):
    assert read(table).caveats == []
    assert "may be reversed" in read(table.assign(risk=1 - table["risk"])).caveats[0]
    indexes = table.assign(call=1 * (table["risk"] < 0.5))
    notes = " ".join(read(indexes, "--label dx --malignant melanoma --predicted call").caveats)
    assert "worse than chance" in notes and "1 was read as cancer" in notes


def test_a_column_that_repeats_like_a_patient_id_is_pointed_out(read, table):
    assert "'subject_no'" in read(table.rename(columns={"patient": "subject_no"})).caveats[0]


def test_a_column_named_all_is_not_everyone(read, table):
    assert list(read(table.assign(all=table["sex"]), f"{USUAL} --by all").subgroups) == ["by all"]


def test_a_mistyped_filter_beside_a_good_one_is_refused(read, table):
    with pytest.raises(AuditError, match="Did you mean 'nevus'"):
        read(table, f"{USUAL} --where dx=melanoma --where dx=keratosis --where dx=nevis")


def test_a_table_on_another_drive_is_named_in_full(read, table, monkeypatch):
    def other_drive(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    with monkeypatch.context() as patched:
        patched.setattr(os.path, "relpath", other_drive)
        cohort = read(table)
    assert Path(cohort.study.spec.cohort.table).is_absolute() and len(cohort) == 60


def test_new_gives_advice_in_options_and_takes_it(tmp_path, table, capsys):
    marks = {name: np.where(table["dx"] == name, "sim", "") for name in table["dx"].unique()}
    table.drop(columns="dx").assign(**marks).to_csv(tmp_path / "t.csv", index=False)
    new = ["new", "s.yaml", "--table", "t.csv", "--label", ",".join(marks), "--malignant=melanoma"]
    for _ in marks:
        assert run(tmp_path, *new) == 1
        new += shlex.split(re.search("`(.*?)`", capsys.readouterr().err)[1])
    assert run(tmp_path, *new) == 0
    labels = load_cohort(load_study("s.yaml", tmp_path)).rows["label"]
    assert labels.value_counts().to_dict() == dict.fromkeys(marks, 20)


def test_a_terminal_without_accents_still_gets_the_counts(tmp_path, table):
    table.to_csv(tmp_path / "t.csv", index=False)
    study = "title: Clínica\ncohort: {table: t.csv, label: dx, malignant: melanoma}\nnotebooks: {}"
    (tmp_path / "s.yaml").write_text(study, "utf-8")
    process = spawn(tmp_path, "check", "s.yaml", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "60 rows" in process.communicate()[0] and process.returncode == 0


def test_a_frame_is_read_as_its_file_is(read, table, tmp_path):
    table["risk"] = np.random.default_rng(0).random(60) ** 9
    table = put(table, "sex", [3], None)
    before = table.copy()
    cohort = cohort_of_frame(table, **ARGUMENTS, by=["sex"], bins={"age": [40, 60]})
    assert table.equals(before) and not list(tmp_path.iterdir())
    assert sorted(cohort.imported["p_cancer"]) == sorted(table["risk"])
    assert cohort.digest == read(table, f"{USUAL} --by sex --bins age=40,60").digest


def test_a_frame_may_have_any_dtypes_index_and_column_names(table):
    frame = pd.DataFrame(
        {
            0: (table["dx"] == "melanoma").astype("boolean").mask(table.index == 59),
            1: table["risk"].astype("float32"),
            "tone": pd.array([1, 2, None] * 20, dtype="Int64"),
            "sex": table["sex"].astype("category"),
            "keep": [True] * 58 + [False, True],
        }
    ).set_axis(pd.Index(np.arange(60) // 2, name="patient"))
    cohort = cohort_of_frame(
        frame, label=0, malignant=True, score=1, threshold=0.58, by="tone,sex", where={"keep": True}
    )
    assert confusion(cohort) == (15, 5, 6, 32)
    assert cohort.rows["patient_id"].nunique() == 29
    assert cohort.subgroups["tone"].value_counts().to_dict() == {
        "1": 20,
        "2": 19,
        "not recorded": 19,
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"score": "bad"}, r"row im07, at position 7.*exclude=\{'bad': \[''\]\}"),
        ({"malignant": None}, "with `malignant=`"),
        ({"patient": "patient"}, "Did you mean 'patient_id'"),
        ({"by": "sx"}, "Did you mean 'sex'"),
        ({"bins": [40]}, "takes a dict"),
        ({"threshold": float("inf")}, "finite"),
        ({"threshold": float("nan")}, "number"),
    ],
)
def test_errors_in_python_name_the_row_and_the_argument(table, changes, message):
    frame = table.assign(bad=table["risk"].mask(table.index == 7)).set_index("image")
    with pytest.raises(AuditError, match=message):
        cohort_of_frame(frame, **ARGUMENTS | changes)
