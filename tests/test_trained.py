"""A trained model is called as its owner would call it, and no more often than it must be."""

import json
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import results, run, write_study
from PIL import Image

from lesion_audit.base.errors import AuditError
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort
from lesion_audit.models.fields import hide
from lesion_audit.models.trained import TrainedModel, with_trained

ROWS = 40
COHORT = {"table": "t.csv", "label": "dx", "malignant": ["mel"], "photos": "photos"}
COHORT |= {"image_id": "photo", "unknown": ["unknown"]}
COHORT |= {"fields": {"sex": "category", "age": "number", "itch": "boolean", "flag": "boolean"}}
MODEL = """
import json, os
import numpy as np, pandas as pd

WEIGHT = json.load(open("weights.json"))


def log(kind, count):
    with open("calls.log", "a") as file:
        file.write(f"{kind} {count}\\n")


def embed(photos):
    log("photos", len(photos))
    return np.array([[np.asarray(p)[0, :, 0].mean() / 255, p.width / 100] for p in photos])


def head(rows, records):
    score = 0.3 * rows[:, 0] + 0.1 * rows[:, 1] + WEIGHT * records["age"].fillna(50) / 100
    score += 0.1 * (records["sex"] == "Male") + 0.05 * (records["itch"] == "yes")
    return score + 0.02 * (records["flag"] == 1) + 0.01 * (records["itch"] == "unknown")


def score(photos, records):
    return head(embed(photos), records)
"""


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"photo": [f"p{n:02d}" for n in range(ROWS)]})
    table["dx"] = np.resize(["mel", "nv", "bkl"], ROWS)
    table["sex"] = rng.choice(["Male", "MALE", "female", None], ROWS)
    table["age"] = rng.integers(20, 90, ROWS)
    table["itch"] = rng.choice(["yes", "no", "unknown"], ROWS)
    table["flag"] = rng.integers(2, size=ROWS)
    table[::-1].to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "photos").mkdir()
    for name in table["photo"]:
        pixels = rng.integers(256, size=(30, rng.integers(40, 90), 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{name}.png")
    (tmp_path / "weights.json").write_text("0.3")
    return pd.read_csv(tmp_path / "t.csv")[::-1].reset_index(drop=True)


@pytest.fixture
def study(tmp_path, table):
    def write(body="return score(photos, records)", cohort=(), notebooks=(), **model):
        (tmp_path / "mine.py").write_text(f"{MODEL}\n\ndef predict(photos, records):\n    {body}\n")
        trained = {"v2": {"predict": "mine:predict"} | model}
        listed, cohort = dict.fromkeys(notebooks), COHORT | dict(cohort)
        write_study(
            tmp_path / "s.yaml", title="s", cohort=cohort, notebooks=listed, trained=trained
        )

    return write


def opened(root):
    model = TrainedModel(with_trained(load_cohort(load_study("s.yaml", root))), "v2")
    passes(root)
    return model


def passes(root):
    """How many photos the model has seen since this was last asked."""
    log = root / "calls.log"
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return sum(int(line.split()[1]) for line in lines)


def own_scores(root, table, monkeypatch):
    monkeypatch.chdir(root)
    photos = [Image.open(root / "photos" / f"{name}.png") for name in table["photo"]]
    return np.asarray(runpy.run_path("mine.py")["score"](photos, table))


@pytest.mark.parametrize("split", [{}, {"predict": "mine:head", "embed": "mine:embed"}])
def test_predictions_equal_the_owners_and_unchanged_rows_cost_nothing(
    tmp_path, table, study, monkeypatch, split
):
    study(threshold=0.45, **split)
    model = opened(tmp_path)
    found = model.predict()
    assert passes(tmp_path) == ROWS
    blank = hide(model.fields, ["sex"])
    itchy = model.fields.assign(itch=model.fields["itch"].where(table["itch"] == "yes", True))
    versions = {"blank": blank, "some": blank.iloc[[7, 2, 7]], "same": model.fields, "itch": itchy}
    each = model.predict_each(versions)
    altered = table["sex"].notna().sum() + (table["itch"] != "yes").sum()
    assert passes(tmp_path) == (0 if split else altered)

    own = own_scores(tmp_path, table, monkeypatch)
    assert list(found) == [
        *["image_id", "patient_id", "label", "predicted"],
        "p_cancer",
        "p_not cancer",
    ]
    assert list(found["p_cancer"]) == list(own) == list(each["same"]["p_cancer"])
    assert list(found["predicted"] == "cancer") == list(own >= 0.45)
    assert list(model.cohort.rows["diagnosis"]) == list(table["dx"])
    without = own_scores(tmp_path, table.assign(sex=None), monkeypatch)
    assert list(each["blank"]["p_cancer"]) == list(without)
    assert list(each["some"]["p_cancer"].items()) == [(n, without[n]) for n in (7, 2, 7)]
    assert list(each["itch"]["p_cancer"]) == list(
        own_scores(tmp_path, table.assign(itch="yes"), monkeypatch)
    )


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_a_column_for_each_class_keeps_the_classes(tmp_path, table, study, monkeypatch, threshold):
    columns = "{'nv': 0.6 * (1 - s), 'MEL': s, 'bkl': 0.4 * (1 - s)}"
    study(f"s = score(photos, records); return pd.DataFrame({columns})", threshold=threshold)
    found, own = opened(tmp_path).predict(), own_scores(tmp_path, table, monkeypatch)
    assert list(found["p_mel"]) == list(own) and list(found["label"]) == list(table["dx"])
    cancer = own >= threshold if threshold else own > 0.6 * (1 - own)
    assert 0 < cancer.sum() < ROWS
    assert list(found["predicted"]) == list(np.where(cancer, "mel", "nv"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return np.zeros((len(records), 3))", "shape (4, 3) for 4 rows"),
        ("return [0.5]", "shape (1,) for 4 rows"),
        ("return ['mel'] * len(records)", "no array of numbers"),
        ("return score(photos, records) * np.nan", "returned NaN"),
        ("return score(photos, records) - 3", "logits"),
        ("return pd.DataFrame(0.3, records.index, ['mell', 'nv', 'bkl'])", "class 'mell'. Did you"),
        ("return pd.DataFrame(0.5, records.index, ['mel', 'nv'])", "no column for bkl"),
        ("return pd.DataFrame(0.5, records.index, ['nv'])", "'nv', which is not a cancer"),
        ("return records['site']", "raised KeyError: 'site'"),
        ("return (", "cannot import mine:predict (SyntaxError"),
        ("os._exit(7)", "stopped with status 7"),
    ],
)
def test_check_refuses_an_answer_that_cannot_be_read(tmp_path, study, capsys, body, message):
    study(body)
    assert run(tmp_path, "check", "s.yaml") == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return np.random.default_rng().random(len(records))", "differently each time"),
        ("return np.full(len(records), 1 / len(records))", "with other rows in the batch"),
    ],
)
def test_an_unsteady_model_is_pointed_out(tmp_path, study, capsys, body, message):
    study(body)
    assert run(tmp_path, "check", "s.yaml") == 0
    assert message in capsys.readouterr().out


def test_a_blank_that_the_model_cannot_take_leaves_its_rows_unanswered(tmp_path, table, study):
    study(
        "[sex.lower() for sex in records['sex']]; return score(photos, records) + 0 * records.age"
    )
    model = opened(tmp_path)
    assert model.fatal_blanks == {"sex": "raises AttributeError", "age": "returns NaN"}
    assert list(model.predict().index) == list(table.index[table["sex"].notna()])
    assert f"as in {table['sex'].isna().sum()} rows" in " ".join(model.cohort.caveats)
    assert model.predict(hide(model.fields, ["age"])).empty


def test_an_interrupted_run_resumes_and_new_weights_start_it_again(tmp_path, table, study):
    stops = "__import__('pathlib').Path('stop').exists() and len(records) == 8"  # the last batch
    study(f"assert not ({stops}); return score(photos, records)")
    (tmp_path / "stop").touch()
    with pytest.raises(AuditError, match="AssertionError"):
        opened(tmp_path).predict()
    (tmp_path / "stop").unlink()
    before = opened(tmp_path).predict()
    assert passes(tmp_path) == ROWS - 32
    (tmp_path / "weights.json").write_text("0.1")
    after = opened(tmp_path).predict()
    assert np.allclose(before["p_cancer"] - after["p_cancer"], 0.002 * table["age"])


def test_a_file_that_only_compiled_code_opens_is_watched(tmp_path, study):
    """No answer on the rows that are tried changes, so only the file can tell."""
    study("load('net' + '.onnx'); return score(photos, records)\nload = lambda path: 0")
    (tmp_path / "net.onnx").write_text("1")
    versions = [opened(tmp_path).cohort.inputs_digest]
    for content in "12":
        (tmp_path / "net.onnx").write_text(content)
        versions.append(opened(tmp_path).cohort.inputs_digest)
    assert versions[0] == versions[1] != versions[2]


def test_two_commands_reach_a_report_without_torch(tmp_path, table, study, monkeypatch):
    study("import sys; assert 'torch' not in sys.modules; return score(photos, records)")
    new = "new n.yaml --table t.csv --images photos --image-id photo --label dx --malignant mel"
    options = "--fields sex,age,itch,flag --predict mine:predict --threshold 0.45"
    assert run(tmp_path, *new.split(), *options.split()) == 0
    spec = load_study("n.yaml", tmp_path).spec
    assert list(spec.cohort.fields) == ["sex", "age", "itch", "flag"]
    assert not spec.fits_reference_models and "03_fusion_vs_image" not in spec.notebooks
    check = "from lesion_audit.run.cli import main; import sys, json; main(['check', 'n.yaml']); "
    check += "print(json.dumps('torch' in sys.modules))"
    said = subprocess.run([sys.executable, "-c", check], cwd=tmp_path, capture_output=True).stdout
    assert b"cancer from a score of 0.45 up" in said and not json.loads(said.splitlines()[-1])

    assert run(tmp_path, "reports", "n.yaml") == 0
    verdicts = results(tmp_path, "n", "dependence")["verdict"]
    assert "negligible" not in set(verdicts) and len(verdicts)  # 40 rows cannot show that
    saved = pd.read_csv(tmp_path / "build/n/predictions/mine.csv")
    own = own_scores(tmp_path, table, monkeypatch)
    assert np.allclose(saved["p_cancer"], own, rtol=0, atol=1e-10)  # a CSV has ten digits
