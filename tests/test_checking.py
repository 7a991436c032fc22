"""`check` fails for a study that cannot run, and says what it read."""

import numpy as np
import pandas as pd
import pytest
from conftest import run, write_study

# Their declarations are all that `check` reads of notebooks.
NOTEBOOKS = {
    "plain": ([], []),
    "fits": (
        [],
        ["requires-photos-or-fields", "makes-image", "makes-metadata", "makes-own-models"],
    ),
    "tones": (["section-needs-tone"], ["makes-caen"]),
    "whole": (["section-needs-fields"], ["requires-50-complete-records"]),
    "judges": ([], ["reads-predictions"]),
    "away": (["section-needs-external"], []),
}
ROWS = 60
COHORT = {"table": "t.csv", "label": "dx", "malignant": "mel", "patient_id": "patient"}
COHORT |= {"fields": {"age": "number"}, "subgroups": {"sex": {"column": "sex"}}}


@pytest.fixture(autouse=True)
def notebooks(tmp_path):
    (tmp_path / "notebooks").mkdir()
    for name, (title, declared) in NOTEBOOKS.items():
        text = f"# %% [markdown] tags={title}\n# # T\n\n# %% tags={['parameters', *declared]}\n"
        (tmp_path / f"notebooks/{name}.py").write_text(text.replace("'", '"') + 'study = "demo"\n')


@pytest.fixture
def check(tmp_path, capsys):
    def outcome(listed="plain", columns=(), cohort=(), **study):
        table = {
            "patient": range(ROWS),
            "dx": ["mel", "nv", "bkl"],
            "age": [30, 50],
            "sex": ["F", "M"],
        }
        table = {name: np.resize(v, ROWS) for name, v in (table | dict(columns)).items()}
        pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False)
        study |= {"cohort": COHORT | dict(cohort), "notebooks": dict.fromkeys(listed.split())}
        write_study(tmp_path / "s.yaml", title="s", **study)
        return run(tmp_path, "check", "s.yaml"), *capsys.readouterr()

    return outcome


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"columns": {"patient": [1, 2, 3]}}, "too few for 5 folds. Add more, or set fewer"),
        ({"columns": {"dx": ["mel"] + ["nv"] * 59}}, "Too few patients have mel"),
        ({"cohort": {"malignant": ["mel", "nv", "bkl"]}}, "Every row that is left is a cancer"),
        ({"listed": "judges fits"}, "judges reads predictions, and no notebook before it"),
        ({"listed": "tones judges"}, "judges reads predictions, and no notebook before it"),
        ({"listed": "fits tones judges", "audited": "caen"}, "before judges makes 'caen'"),
        ({"listed": "fits judges", "audited": "image"}, "before judges makes 'image'"),
        ({"listed": "fits", "cohort": {"fields": {}}}, "fits has nothing to learn from"),
        ({"listed": "whole", "columns": {"age": ["30", ""]}}, "are 30; most often blank: age"),
        (
            {
                "listed": "whole",
                "columns": {"age": ["", *["30"] * 59], "dx": ["mel"] * 2 + ["nv"] * 58},
            },
            "these hold too few patients with cancer",
        ),
        ({"population": {"name": "p", "shares": {"sex": {"men": 0.5}}}}, "the groups are F, M"),
        ({"models": {"mine": "absent_module:make"}}, "absent_module"),
        ({"models": {"mine": "sklearn.svm:LinearSVC"}}, "predict_proba"),
        ({"models": {"mine": "sklearn.pipeline:Pipeline"}}, "TypeError"),
        (
            {
                "predictions": {"score": "age", "threshold": 40},
                "listed": "judges",
                "audited": "aeg",
            },
            "Did you mean 'age'?",
        ),
    ],
)
def test_a_study_that_cannot_run_is_refused_with_the_cause(check, study, message):
    status, _, error = check(**study)
    assert status == 1 and message in error


def test_a_study_that_can_run_passes(check):
    own = {"mine": "sklearn.dummy:DummyClassifier"}
    status, said, error = check("whole fits tones judges", models=own, audited="mine")
    assert (status, error) == (0, "")
    assert "60 rows, 60 patients\n  bkl: 20, not cancer\n  mel: 20, cancer\n" in said


def test_a_notebook_that_does_not_name_its_models_is_trusted(check, tmp_path):
    with (tmp_path / "notebooks/plain.py").open("a") as file:
        file.write("\n# %%\npage.save_predictions(mine)\n")
    assert check("plain judges", audited="caen")[0] == 0


@pytest.mark.parametrize(
    ("predictions", "line"),
    [
        ({"score": "p_mel"}, "Model p_mel: calls 15 of 60 rows cancer, from a score of 0.5 up"),
        ({"score": "p_mel", "threshold": 0.4}, "30 of 60 rows cancer, from a score of 0.4 up"),
        ({"score": ["p_mel", "p_nv", "p_bkl"]}, "30 of 60 rows cancer, by the highest of p_mel"),
        ({"predicted": "call"}, "Model call: calls 12 of 60 rows cancer, as given in call"),
    ],
)
def test_it_says_how_each_models_calls_were_read(check, predictions, line):
    mel = np.array([0.8, 0.4, 0.2, 0.1])
    columns = {"p_mel": mel, "p_nv": (1 - mel) / 2, "p_bkl": (1 - mel) / 2}
    columns["call"] = ["mel", "nv", "nv", "bkl", "nv"]
    status, said, _ = check("judges", columns, {"fields": {}}, predictions=predictions)
    assert status == 0 and line in said
    assert "ields" not in said


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"backbones": ["resnet81"]}, "resnet81"),
        ({"weights": {"resnet18.a1_in1k": "cohort.csv"}}, "resnet18.a1_in1k"),
        ({"external": {"study": "theirs.yaml", "labels": {"melanoma": "mel"}}}, "no class 'mel'"),
        ({"external": {"study": "theirs.yaml", "cohort": {"photos": None}}}, "no cohort.photos"),
        ({"external": {"study": "theirs.yaml", "cohort": {"table": "cohort.csv"}}}, "none is left"),
    ],
)
def test_backbones_and_the_second_cohort_are_checked(tmp_path, small, capsys, changes, message):
    small("theirs")
    changes = {"external": {"study": "theirs.yaml"}} | changes
    if "photos" in changes["external"].get("cohort", {}):  # null would only remove the change
        small("theirs", cohort={"photos": None})
    assert run(tmp_path, "check", small(notebooks={"away": None}, **changes)) == 1
    assert message in capsys.readouterr().err
