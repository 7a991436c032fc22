import numpy as np
import pytest
import timm
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from safetensors.torch import save_file

from lesion_audit.base.errors import AuditError
from lesion_audit.base.hardware import DEVICE_VARIABLE, LOG_VARIABLE
from lesion_audit.data.photos import Photos
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort
from lesion_audit.vision import backbones, describing, devices, features, tail
from lesion_audit.vision.networks import Caen
from lesion_audit.vision.saliency import Explainer
from lesion_audit.vision.training import Job, Pictures, Schedule, Trained, Tuning, train

RESNET = "resnet18.a1_in1k"
VIT, DINO = "vit_small_patch16_224.augreg_in21k_ft_in1k", "vit_small_patch14_dinov2.lvd142m"
CPU = torch.device("cpu")


def weights_file(folder, name, without=None, **options):
    torch.manual_seed(0)
    weights = timm.create_model(name, **options).state_dict()
    weights.pop(without, None)
    save_file(weights, folder / "model.safetensors")
    return folder / "model.safetensors"


def marked_corner():
    """A grey photo, and the same with noise in its top right corner."""
    pixels = np.full((2, 224, 224, 3), 128, np.uint8)
    pixels[1, :60, -60:] = np.random.default_rng(0).integers(256, size=(60, 60, 3))
    return pixels


@pytest.mark.parametrize(
    ("name", "summaries"),
    [
        ("test_vit", 9),
        ("test_vit3", 9),  # no class token and pooled by attention, like SigLIP
        ("vit_wee_patch16_reg1_gap_256", 9),
        ("vit_small_patch16_dinov3", 9),
        ("eva02_tiny_patch14_224", 9),
        ("caformer_s18", 1),
        ("swinv2_tiny_window8_256", 1),
        ("pit_ti_224", 1),
        ("crossvit_9_240", 1),
        ("convit_tiny", 1),
        ("efficientvit_m0", 1),
        ("test_convnext", 1),
        ("inception_next_atto", 1),
        ("efficientvit_b0", 1),
        ("mobilenetv3_small_050", 1),
    ],
)
def test_each_family_gives_spatial_regions_and_saliency(tmp_path, name, summaries):
    network = backbones.load_backbone(name, weights_file(tmp_path, name))
    pixels = marked_corner()
    plain = torch.tensor(describing.frozen_tokens(network, pixels)).float()
    assert plain.shape[1] == summaries + 9
    assert (plain[0] - plain[1])[features.REGIONS].norm(dim=1).argmax() == 2

    width = plain.shape[2]
    head = Caen([0], width, [0.5, 0.5], [True], [False])
    trained = Trained(head, torch.zeros(width), torch.ones(width), None)
    explainer = Explainer(network, trained)
    expected = trained.probabilities(plain[1:, features.REGIONS])[0, 0]
    np.testing.assert_allclose(explainer.probabilities(pixels[1:]), expected, atol=1e-3)
    assert explainer.maps(pixels[1:], np.array([1])).std() > 0

    network = backbones.load_backbone(name, tmp_path / "model.safetensors")
    tail.unfreeze(network, 1)
    assert not next(network.parameters()).requires_grad
    assert describing.last_features(network, describing.normalized(pixels, network))[
        1
    ].requires_grad
    describing.for_inference(network, CPU, devices.best_dtype(CPU))
    quick = torch.tensor(describing.frozen_tokens(network, pixels[1:])).float()
    assert torch.cosine_similarity(plain[1:], quick, dim=-1).min() > 0.995


@pytest.mark.parametrize("name", ["poolformerv2_s12", "efficientvit_m0"])  # GroupNorm; cached bias
def test_other_families_can_be_fine_tuned(tmp_path, name):
    Image.fromarray(marked_corner()[1]).save(tmp_path / "a.png")
    store, file = Photos(tmp_path), weights_file(tmp_path, name)
    keys = list(store.ingest(tmp_path, ["a"])["photo"]) * 2
    network = backbones.load_backbone(name, file)
    frozen = describing.frozen_tokens(network, store.pixels(keys))[:, features.REGIONS]
    head, rows = Caen([0], frozen.shape[2], [0.5, 0.5], [True], [False]), np.arange(2)
    pictures = Pictures(frozen, keys, tmp_path, name, file)
    job = Job(head, pictures, rows * 0, rows, rows, schedule=Schedule(2), tuning=Tuning(1, 2, 0.01))
    assert abs(train(job).tuned_tokens.numpy() - frozen).max() > 0.1 * frozen.std(dtype=float)


@pytest.mark.parametrize("side", [3, 4, 7, 14, 16])
def test_regions_are_the_windows_of_adaptive_pooling(side):
    feature_map = torch.randn(2, 5, side, side)
    expected = torch.nn.functional.adaptive_avg_pool2d(feature_map, 3).flatten(2).mT
    torch.testing.assert_close(describing.grid_tokens(feature_map), expected)


@pytest.mark.parametrize(("name", "classes"), [(RESNET, 7), (VIT, 1000), (DINO, 0)])
def test_a_local_file_is_loaded_whole_with_or_without_a_classifier(tmp_path, name, classes):
    file = weights_file(tmp_path, name, num_classes=classes)
    stored, loaded = timm.models.load_state_dict(str(file)), backbones.load_backbone(name, file)
    for key, value in loaded.state_dict().items():
        assert key == "pos_embed" or torch.equal(value, stored[key])  # DINOv2's is resized


@pytest.mark.parametrize(
    ("name", "theirs", "without"),
    [
        (RESNET, "test_vit", None),
        (RESNET, "resnet34", None),  # has every layer of ResNet-18, in the same shape
        (RESNET, "resnet18", "layer4.1.bn2.running_var"),
        ("vit_tiny_patch16_224", "test_vit", None),
        (VIT, "vit_small_patch32_224", None),
    ],
)
def test_the_weights_of_another_network_are_refused(tmp_path, name, theirs, without):
    with pytest.raises(AuditError, match="does not hold the weights"):
        backbones.check(name, weights_file(tmp_path, theirs, without))


def test_a_file_that_is_absent_or_no_weights_is_refused(tmp_path):
    with pytest.raises(AuditError, match="are not at"):
        backbones.check(RESNET, tmp_path / "own.pth")
    (tmp_path / "own.pth").write_text("<html>Sign in</html>")
    with pytest.raises(AuditError, match="does not hold the weights"):
        backbones.check(RESNET, tmp_path / "own.pth")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("resnet81", "no model 'resnet81'. Did you mean"),
        ("resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        (next(n for n in timm.list_models() if not timm.is_model_pretrained(n)), "no pretrained"),
        ("local-dir:/no/such/folder", "full path of a folder"),
    ],
)
def test_a_name_is_refused_for_the_true_reason(name, reason):
    with pytest.raises(AuditError, match=reason):
        backbones.check(name)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [({}, None), ({"in_chans": 1}, "colour photos"), ({"patch_size": 112}, "no spatial map")],
)
def test_a_model_in_the_hubs_format_works_or_is_refused(tmp_path, arguments, reason):
    network = timm.create_model("test_vit", **arguments)
    timm.models.save_for_hf(network, tmp_path, model_args=arguments, safe_serialization=True)
    if reason:
        with pytest.raises(AuditError, match=reason):
            backbones.check(f"local-dir:{tmp_path}")
    else:
        loaded = backbones.load_backbone(f"local-dir:{tmp_path}")
        assert torch.equal(loaded.cls_token, network.cls_token)


def test_a_smaller_side_is_the_network_on_shrunken_photos_and_is_cached_apart(tmp_path, small):
    files = [small(f"s{side}", photo_side=side) for side in (112, 224)]
    cohorts = [load_cohort(load_study(str(file), tmp_path)) for file in files]
    keys = list(cohorts[0].rows["photo"][:4])
    found = [features.tokens(c.study, keys, RESNET, features.SUMMARIES)[:, 0] for c in cohorts]
    network = timm.create_model(RESNET, pretrained=True, num_classes=0).eval()
    whole = describing.normalized(cohorts[0].photos.pixels(keys), network)
    with torch.no_grad():
        expected = [network(torch.nn.functional.avg_pool2d(whole, 2)), network(whole)]
    errors = np.array([[np.linalg.norm(f - e.numpy()) for e in expected] for f in found])
    assert (5 * errors.diagonal() < errors[::-1].diagonal()).all()


def test_a_side_leaves_a_transformer_alone_and_is_refused_if_too_small_for_a_map(tmp_path):
    file = weights_file(tmp_path, "test_vit")
    digests = {
        backbones.weights_digest(backbones.load_backbone("test_vit", file, side))
        for side in (112, 224)
    }
    assert len(digests) == 1
    with pytest.raises(AuditError, match="larger photo_side"):
        backbones.check("inception_v3", side=112)


def test_a_hub_name_gives_the_same_network():
    by_name, by_hub = map(backbones.load_backbone, [RESNET, f"hf-hub:timm/{RESNET}"])
    assert backbones.weights_digest(by_name) == backbones.weights_digest(by_hub)
    assert backbones.short_name(RESNET) == "resnet18"
    assert backbones.short_name("hf-hub:org/skin-v1.5") == "org_skin-v1_5"


@pytest.mark.parametrize("name", [RESNET, f"hf-hub:timm/{RESNET}"])
def test_weights_that_cannot_be_fetched_give_advice(monkeypatch, name):
    def offline(*_, **__):
        raise LocalEntryNotFoundError("no route")

    monkeypatch.setattr("timm.models._hub.hf_hub_download", offline)
    backbones.check(name)
    with pytest.raises(AuditError, match=r"Check the connection.*name a local"):
        backbones.load_backbone(name)


@pytest.mark.parametrize("name", ["cuda:99", "gpu"])
def test_a_device_that_is_not_here_is_refused(monkeypatch, name):
    monkeypatch.setenv(DEVICE_VARIABLE, name)
    with pytest.raises(AuditError, match=f"no device '{name}'.*cpu"):
        backbones.check(RESNET)


def test_cached_features_name_their_hardware_and_convert_no_network(tmp_path, small, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(DEVICE_VARIABLE, "cpu")
    monkeypatch.setattr(devices, "best_dtype", lambda _: torch.float32)
    cohort = load_cohort(small()).sample(1, 0)
    first = features.image_features(cohort, RESNET)
    monkeypatch.setenv(LOG_VARIABLE, str(tmp_path / "log"))
    monkeypatch.delattr(describing, "for_inference")
    assert features.image_features(cohort, RESNET).equals(first)
    assert (tmp_path / "log").read_text() == "cpu, float32\n"
