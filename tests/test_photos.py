import numpy as np
import pytest
import timm
import torch
from PIL import Image

from lesion_audit.base.errors import AuditError
from lesion_audit.data import photos
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort
from lesion_audit.vision import describing, features

RESNET = "resnet18.a1_in1k"
RAMP = np.add.outer(np.arange(90), np.arange(120)).astype(np.uint8)
GREY = Image.fromarray(RAMP)


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    GREY.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=95)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("palette.gif", lambda path: GREY.convert("P").save(path)),
        ("alpha.PNG", lambda path: GREY.convert("RGBA").save(path)),
        ("cmyk.jpg", lambda path: GREY.convert("CMYK").save(path, quality=95)),
        ("deep.tiff", lambda path: Image.fromarray(RAMP.astype(np.uint16) * 257).save(path)),
        ("deep.png", lambda path: Image.fromarray(RAMP.astype(np.uint16) * 257).save(path)),
        ("turned.JPEG", rotated),
        ("web.webp", lambda path: GREY.save(path, quality=95)),
    ],
)
def test_every_kind_of_file_decodes_to_the_same_picture(tmp_path, name, save):
    GREY.convert("RGB").save(tmp_path / "plain.bmp")
    save(tmp_path / name)
    difference = (
        photos.decode(tmp_path / name)[0].astype(int) - photos.decode(tmp_path / "plain.bmp")[0]
    )
    assert abs(difference).mean() < 1.5


def load(study):
    return load_cohort(load_study(str(study), study.parent))


def test_photos_are_found_at_any_depth_past_a_macs_litter(tmp_path, small):
    before = load(small()).digest
    for folder in ("a/b", "__MACOSX"):
        (tmp_path / "photos" / folder).mkdir(parents=True)
    (tmp_path / "photos/S000001.jpg").rename(tmp_path / "photos/a/b/S000001.JPG")
    for litter in ("__MACOSX/S000002.jpg", "._S000002.jpg"):
        (tmp_path / "photos" / litter).write_text("not a photo")
    assert load(small()).digest == before


def test_bad_photos_stop_the_run_unless_allowed(tmp_path, small):
    folder = tmp_path / "photos"
    (folder / "S000001.jpg").unlink()
    (folder / "S000001.jpg").symlink_to(folder / "gone")
    (folder / "S000002.jpg").write_bytes((folder / "S000002.jpg").read_bytes()[:900])
    GREY.save(folder / "S000003.png")
    with pytest.raises(AuditError, match=r"(?s)S000003.*not found.*S000001.*unreadable.*S000002"):
        load(small())
    reasons = load(small(cohort={"allow_missing_photos": True})).excluded["reason"]
    assert sorted(reasons) == [
        "photo name used by different files",
        "photo not found",
        "photo unreadable",
    ]


def test_too_many_pixels_are_refused_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "MOST_PIXELS", 100)
    GREY.save(tmp_path / "a.png")
    with pytest.raises(ValueError, match="pixels"):
        photos.decode(tmp_path / "a.png")


def test_features_match_timm_and_are_cached_by_content_and_weights(tmp_path, small, monkeypatch):
    cohort = load(small()).sample(2, 0)
    network = timm.create_model(RESNET, pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(network) | {"crop_pct": 1.0}
    files = [Image.open(tmp_path / "photos" / f"{name}.jpg") for name in cohort.rows["image_id"]]
    with torch.no_grad():
        expected = network(torch.stack([timm.data.create_transform(**config)(f) for f in files]))
    ours = features.image_features(cohort, RESNET).to_numpy()
    assert torch.cosine_similarity(expected, torch.tensor(ours)).min() > 0.995

    described, describe = [], describing.describe
    monkeypatch.setattr(
        describing, "describe", lambda n, b: described.append(len(b)) or describe(n, b)
    )
    GREY.save(tmp_path / "photos" / f"{cohort.rows['image_id'].iloc[0]}.jpg")
    features.image_features(load(small()).subset(cohort.rows.index), RESNET)
    assert described == [1]
    network.conv1.weight.data *= 0.5
    torch.save(network.state_dict(), tmp_path / "own.pth")
    own = load(small(weights={RESNET: "own.pth"})).subset(cohort.rows.index)
    assert not np.allclose(features.image_features(own, RESNET)[1:], ours[1:], atol=0.01)


def test_a_lesions_photos_can_be_one_case(tmp_path, small):
    images = load(small())
    lesions = load(small(cohort={"lesion_id": "patient", "one_case_a_lesion": True}))
    assert len(lesions) == 150
    first = images.subset(images.rows["patient_id"] == images.rows["patient_id"].mode()[0])
    pooled = lesions.subset(lesions.rows["patient_id"].isin(first.rows["patient_id"]))
    expected = features.image_features(first, RESNET).mean()
    np.testing.assert_allclose(features.image_features(pooled, RESNET).iloc[0], expected, atol=0.01)


def test_a_crop_is_kept_with_its_original(tmp_path, small):
    original = Image.effect_mandelbrot((200, 200), (-2, -1.5, 1, 1.5), 50)
    original.save(tmp_path / "photos/S000000.jpg")
    original.crop((4, 4, 198, 198)).save(tmp_path / "photos/S000100.jpg")
    near = {"patient_id": None, "near_duplicates": {"backbone": RESNET, "threshold": 0.9}}
    plain = load(small(cohort={"patient_id": None}))
    linked = load(small(cohort=near)).rows["patient_id"]
    assert plain.rows["patient_id"][0] != plain.rows["patient_id"][100]
    assert list(linked.index[linked == linked[0]]) == [0, 100]
