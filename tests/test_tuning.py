"""Fine-tuning on cached maps, against the same network run whole."""

import copy

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from conftest import pick, results, run, select
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

from lesion_audit.data.photos import Photos
from lesion_audit.stats.metrics import point_scores
from lesion_audit.vision import describing, devices, features, tail, tasks
from lesion_audit.vision.caen import fit_caen
from lesion_audit.vision.token_fusion import fit_token_fusion
from lesion_audit.vision.training import Tuning, train

RESNET = "resnet18.a1_in1k"
CAEN = {"caen": (True, True)}
CPU = torch.device("cpu")


@pytest.fixture
def keys(tmp_path):
    for number in range(3):
        blotches = np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(blotches).save(tmp_path / f"{number}.png")
    return list(Photos(tmp_path).ingest(tmp_path, list("012"))["photo"])


@pytest.fixture(scope="module")
def few(demo_cohort):
    return demo_cohort.sample(25, 0)


@pytest.fixture(scope="module")
def tuned(few):
    return fit_caen(
        few, RESNET, few.split(0, first_only=True), CAEN, False, tuning=Tuning(1, batch=16)
    )


@pytest.mark.parametrize(
    ("name", "blocks", "cut", "options"),
    [
        ("efficientnet_b0", 5, "blocks.5", {}),
        ("resnet18", 1, "layer4.1", {}),
        ("vgg19", 2, "features.32", {"mlp_ratio": 0.01}),  # with random weights, like all of these
        ("vit_tiny_patch16_224", 2, "blocks.4", {"depth": 6}),
        ("eva02_tiny_patch14_224", 1, "blocks.5", {"depth": 6}),  # its blocks take a second input
        ("test_resnet", -1, None, {}),
        ("crossvit_9_240", 1, None, {}),  # two branches, so nothing can be skipped
    ],
)
def test_tokens_and_gradients_are_those_of_the_whole_network(
    tmp_path, keys, monkeypatch, name, blocks, cut, options
):
    monkeypatch.setattr(devices, "best_dtype", lambda _: torch.float32)
    torch.manual_seed(0)
    whole = timm.create_model(name, num_classes=0, **options).eval()
    pixels = Photos(tmp_path).pixels(keys)
    for norm in (each for each in whole.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.momentum = 1  # or an untrained network's signal fades below half precision
    with torch.no_grad():
        describing.describe(whole.train(), describing.normalized(pixels, whole))
    ours = tail.Tail(copy.deepcopy(whole.eval()), blocks, tmp_path, CPU).eval()
    assert ours.cut == cut
    ours.prepare(keys)
    if cut:
        monkeypatch.delattr(Photos, "pixels")  # no photo is needed again
        ours.prepare(keys)
    expected = describing.describe(whole, describing.normalized(pixels, whole))
    pair = ours(keys)[:, features.REGIONS], expected[:, features.REGIONS]
    assert (pair[0] - pair[1]).norm() < 0.02 * (pair[1] - pair[1].mean(0)).norm()
    direction = torch.randn(pair[0].shape)
    for tokens in pair:
        (tokens * direction).sum().backward()
    learning = [
        name for name, weight in ours.backbone.named_parameters() if weight.grad is not None
    ]
    slopes = [
        torch.cat([network.get_parameter(name).grad.flatten() for name in learning])
        for network in (ours.backbone, whole)
    ]
    assert torch.cosine_similarity(*slopes, 0) > 0.99


def test_other_weights_do_not_share_cached_maps(tmp_path, keys):
    for seed in range(2):
        torch.manual_seed(seed)
        tail.Tail(timm.create_model("test_resnet", num_classes=0).eval(), 1, tmp_path, CPU).prepare(
            keys
        )
    assert len(list((tmp_path / "maps").iterdir())) == 2


def test_only_the_last_block_moves_and_the_network_learns(tuned):
    (fit,) = tuned.fits
    assert {name[:9] for name in fit.trained.tuned_weights} == {"layer4.1."}
    frozen = fit.job.pictures.tokens[fit.job.test]
    assert 0.3 < np.corrcoef(frozen.ravel(), fit.trained.tuned_tokens.ravel())[0, 1] < 0.999
    assert point_scores(tuned.predict()["caen", 0], ["macro_auroc"])["macro_auroc"] > 0.75


def test_other_photos_meet_the_tuned_network_and_not_the_pretrained_one(tuned, few):
    (fit,), table = tuned.fits, tuned.predict()["caen", 0]
    own = fit.trained.probabilities(fit.trained.tuned_tokens)[0, 0]
    pretrained = fit.trained.probabilities(fit.job.pictures.tokens[fit.job.test])[0, 0]
    assert abs(own - pretrained).max() > 0.2
    pixels = few.photos.pixels(few.rows["photo"][table.index])
    np.testing.assert_allclose(tuned.probabilities(table.index, pixels), own, atol=0.05)
    again = tuned.predict_altered(table.index, {"plain": {}, "blurred": {"blur": 8}})
    plain, blurred = (abs(t.filter(like="p_") - table.filter(like="p_")) for t in again.values())
    assert plain.max(axis=None) < 0.05 < 0.2 < blurred.max(axis=None)


def test_experiments_share_a_fit_whatever_else_they_fit(few, monkeypatch):
    trained = []
    monkeypatch.setattr(tasks, "train", lambda job, _: trained.append(job) or train(job))
    first_fold = few.split(0, first_only=True)
    two_folds = few.folds.where(few.folds < 2, -1)  # whose pool of copies is another
    for folds in (first_fold, two_folds):
        fit_caen(few, RESNET, folds, CAEN, True, epochs=1, tuning=Tuning(1, 1))
    assert len(trained) == 2


def test_tuning_starts_from_the_trained_head(few):
    records, folds = {("real", 0): few.fields}, few.hold_out(0.2, 0)
    frozen, barely = (
        fit_token_fusion(few, RESNET, records, folds, epochs=60, tuning=t)
        for t in (None, Tuning(1, epochs=1, rate=1e-9, batch=100))
    )
    before, after = (f.predict()["real", 0].filter(like="p_").to_numpy() for f in (frozen, barely))
    assert before.std() > 0.1 and np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.95


def test_the_notebooks_tune_once_and_compare_the_parts_on_the_first_fold(tmp_path, small):
    tuning = {"tuned_blocks": 1, "tuned_epochs": 1}
    networks = {
        "seeds": 1,
        "rest_on_first_fold": True,
        "train_by_tone": False,
        "protocols": ["grouped"],
    }
    photos = {"degraded_per_cell": 2, "maps_per_cell": 1, "steps": {"blur": [0.0, 4.0]}}
    notebooks = {
        "07_cost_aware_training": tuning | networks,
        "08_robustness_saliency": tuning | photos,
    }
    study = small(public=True, folds=2, audited="caen", notebooks=notebooks)
    assert run(tmp_path, "reports", study) == 0
    # Two folds of the cost-aware and of the plain network, and one of each part.
    assert len(list((tmp_path / "build/cache/fits").rglob("output.pkl"))) == 2 + 2 + 3
    saved = pd.read_csv(tmp_path / "build/mine/predictions/caen.csv")
    for name, rows in {
        "cost_aware": saved,
        "cost_aware_first_fold": saved.query("fold == 0"),
    }.items():
        found = pick(
            results(tmp_path, "mine", name), model="caen", tone="all", metric="balanced_accuracy"
        )
        expected = balanced_accuracy_score(rows["label"], rows["predicted"])
        assert (found["estimate"], found["n_images"]) == (
            pytest.approx(expected, abs=1e-5),
            len(rows),
        )
    sizes = select(results(tmp_path, "mine", "cost_aware_ablation"), metric="accuracy")["n_images"]
    assert set(sizes) == {len(saved.query("fold == 0"))}


def test_changes_by_part_tone_and_split_follow_from_the_scores(built):
    def scores(name, keys, **wanted):
        return select(results(built, "demo", name), **wanted).set_index(keys)["estimate"]

    found = scores("cost_aware", ["model", "tone"], metric="cancer_sensitivity")
    by_part = scores("tone_gap_change_by_part", ["model", "tone"])
    assert len(by_part) == 9
    for (model, tone), change in by_part.items():
        moved = found[model] - found["resnet18"]
        expected = moved["V-VI"] - moved["I-II"] if tone == "gap" else moved[tone]
        assert change == pytest.approx(expected, abs=1e-5)
    mean_recall = {"metric": "balanced_accuracy"}
    on_dark = scores("tone_transfer", ["trained_on", "size"], tone="V-VI", **mean_recall)
    borrowed = scores("tone_transfer_change", "size")
    np.testing.assert_allclose(borrowed, on_dark["I-II"] - on_dark["V-VI"], atol=1e-5)
    by_image, grouped = (
        scores(name, "model", tone="all", **mean_recall)
        for name in ("cost_aware_paper_protocol", "cost_aware")
    )
    for model, change in scores("cost_aware_split", "model").items():
        assert change == pytest.approx(by_image[model] - grouped[model], abs=1e-5)
