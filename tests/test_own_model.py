"""The code in docs/your-model.md, run as it is printed."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from conftest import CHECKOUT, pick, results, run, write_study
from PIL import Image

from lesion_audit import Page, cross_fit, load_cohort, usual_arms
from lesion_audit.data.study import load_study
from lesion_audit.models.reference import own_models


def recipe(heading):
    guide = (CHECKOUT / "docs" / "your-model.md").read_text()
    return re.search(rf"# {heading}\n.*?```python\n(.*?)```", guide, re.S)[1]


@pytest.mark.parametrize("heading", ["A timm checkpoint", "An ONNX file"])
def test_a_recipe_gives_the_networks_own_scores_and_follows_its_weights(
    tmp_path, small, monkeypatch, heading
):
    monkeypatch.chdir(tmp_path)
    table = pd.read_csv("cohort.csv").groupby("diagnosis").head(2).sort_values("image")
    table.to_csv("cohort.csv", index=False)
    (tmp_path / "my_model.py").write_text(recipe(heading))
    study = small(trained={"net": {"predict": "my_model:predict"}})
    photos = [Image.open(f"photos/{name}.jpg") for name in table["image"]]
    torch.manual_seed(0)
    network = timm.create_model("resnet18", num_classes=2).eval()
    network.fc.weight.data *= 10  # so that the photos' scores differ
    if heading == "An ONNX file":
        pytest.importorskip("onnxruntime")
        pixels = np.stack([np.asarray(photo.resize((224, 224))) / 255 for photo in photos])
        batch, file = torch.tensor(pixels).float().permute(0, 3, 1, 2), "model.onnx"
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(network, (batch[:1],), file, **options)
    else:
        prepare = timm.data.create_transform(224, interpolation="bicubic", crop_pct=0.95)
        batch, file = torch.stack([prepare(photo) for photo in photos]), "model.pt"
        torch.save(network.state_dict(), file)
    page = Page(str(study), "mine", {})
    own = network(batch).softmax(1)[:, 1].detach()
    assert np.allclose(page.predictions()["net"]["p_cancer"], own, rtol=0, atol=1e-6)
    assert own.std() > 1e-4 and str(tmp_path / file) in page.cohort.probes["net"]["marks"]


def test_the_documented_model_runs_beside_ours(tmp_path, small, shared_cache):
    (tmp_path / "my_model.py").write_text(recipe("An estimator to refit"))
    notebooks = {
        "03_fusion_vs_image": {"pilot_draws": 2},
        "04_missingness_sweep": {"pilot_draws": 1, "masks": 1, "shuffles": 1, "levels": [0.0, 1.0]},
    }
    study = small(notebooks=notebooks, models={"forest": "my_model:build"}, folds=2)
    assert run(tmp_path, "reports", study) == 0
    assert (
        pick(results(tmp_path, "mine", "fusion"), model="forest", metric="macro_auroc")["low"] > 0.6
    )
    for name in ("missingness", "shortcut_test"):
        assert "forest" in set(results(tmp_path, "mine", name)["model"])


@pytest.mark.parametrize("module", ["my_model", "kit.model"])
def test_studies_whose_modules_share_a_name_each_get_their_own(tmp_path, module):
    def strength(folder):
        cohort = {"table": "t.csv", "label": "dx", "malignant": ["mel"]}
        content = {"title": "t", "cohort": cohort, "models": {"own": f"{module}:build"}}
        file = write_study(tmp_path / folder / "s.yaml", notebooks={}, **content)
        return own_models(load_study(str(file), tmp_path))["own"].C

    for number, folder in enumerate([".", "a", "b"], 1):
        file = tmp_path / folder / f"{module.replace('.', '/')}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            "from sklearn.linear_model import LogisticRegression\nfrom my_settings import C\n"
            "def build(): return LogisticRegression(C=C)"
        )
        (tmp_path / folder / "my_settings.py").write_text(f"C = {number}")
    assert [strength(folder) for folder in [".", "a", "b", "a", "."]] == [1, 2, 3, 2, 1]


def test_a_class_weighted_estimator_keeps_its_own_calls(tmp_path):
    rng = np.random.default_rng(0)
    ill = rng.random(400) < 0.1
    pd.DataFrame({"dx": np.where(ill, "mel", "nv"), "size": rng.normal(size=400) + ill}).to_csv(
        tmp_path / "t.csv", index=False
    )
    (tmp_path / "weighted.py").write_text(
        "from sklearn.linear_model import LogisticRegression\n"
        "def build(): return LogisticRegression(class_weight='balanced')"
    )
    given = {"table": "t.csv", "label": "dx", "malignant": ["mel"], "fields": {"size": "number"}}
    content = {"title": "t", "cohort": given, "notebooks": {}, "models": {"own": "weighted:build"}}
    cohort = load_cohort(load_study(str(write_study(tmp_path / "s.yaml", **content)), tmp_path))
    table = cross_fit(cohort, *usual_arms(cohort, None, cohort.folds)["own"]).predict()
    assert list(table["predicted"] == "mel") == list(table["p_mel"] > 0.5)
    assert 0.25 < (table["predicted"] == "mel").mean() < 0.5
