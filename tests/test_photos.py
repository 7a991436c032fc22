import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from lesion_audit.base.errors import AuditError
from lesion_audit.data import photos
from lesion_audit.data.photos import AMBIGUOUS, MISSING, OTHER_FORMAT
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort
from lesion_audit.vision import describing, features

RESNET = "resnet18.a1_in1k"
GREY = Image.linear_gradient("L")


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


def ingested(folder, files, names):
    """The file that each name took, or its fault. Each file is a flat grey of its own."""
    for shade, name in enumerate(files):
        (folder / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), shade).save(folder / "photos" / name, "PNG")
    store = photos.Photos(folder / "cache")
    found = store.ingest(folder / "photos", names)
    return [row.fault or files[store.pixels([row.photo]).max()] for row in found.itertuples()]


@pytest.mark.parametrize(
    ("files", "taken"),
    [
        (["P1/a.jpg", "P2/a.jpg"], {"P2/a.jpg": "P2/a.jpg", "./p1\\A": "P1/a.jpg"}),
        (["P1/a.jpg", "P2/a.jpg"], {"a.jpg": AMBIGUOUS}),
        (["x/P1/a.jpg", "x/P2/a.jpg", "y/b.png"], {"P1/a": "x/P1/a.jpg", "b.jpg": "y/b.png"}),
        (["P1/a.jpg", "old/P1/a.jpg"], {"P1/a.jpg": "P1/a.jpg"}),
        # Never another folder's photo, nor a stray one.
        (["P2/a.jpg"], {"P1/a.jpg": MISSING}),
        (["P11/a.jpg"], {"1/a.jpg": MISSING}),
        (["P2/a.jpg"], {"a.jpg": MISSING, "P2/a.jpg": "P2/a.jpg"}),
        (["a.jpg"], {"P1/a.jpg": MISSING, "P2/a.jpg": MISSING}),
        (["a.jpg", "P1/b.jpg"], {"P1/a.jpg": MISSING}),
        (["a.jpg", "P2/b.jpg"], {"P1/a.jpg": MISSING, "P2/b.jpg": "P2/b.jpg"}),
        # Leading folders that are not here.
        (["P1/a.jpg", "P2/a.jpg"], {"C:\\x\\P1\\a.jpg": "P1/a.jpg", "/y/P2/a.jpg": "P2/a.jpg"}),
        (["a.jpg", "b.jpg"], {"mel/a.jpg": "a.jpg", "nv/b.jpg": "b.jpg"}),
        (["a.jpg", "P1/a.jpg"], {"photos/a.jpg": "a.jpg", "photos/P1/a.jpg": "P1/a.jpg"}),
        # One name in several formats.
        (["a.jpg", "a.png", "b.jpg", "b.png"], {"a.png": "a.png", "b": AMBIGUOUS}),
        (["jpeg/a.jpg", "a.dcm", "b.HEIC", "b.jpg"], {"a": "jpeg/a.jpg", "b.HEIC": "b.jpg"}),
        (["a.dcm.png", "b.json"], {"a.dcm": "a.dcm.png", "b": MISSING}),
        (["a.NEF", "b.xyz", "IM01"], dict.fromkeys(["a", "b.xyz", "IM01"], OTHER_FORMAT)),
    ],
)
def test_an_id_takes_its_own_photo_or_none(tmp_path, files, taken):
    assert ingested(tmp_path, files, list(taken)) == list(taken.values())


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    (tmp_path / "photos/z").mkdir(parents=True)
    (tmp_path / "photos/z/P1").symlink_to(tmp_path / "photos/all")
    (tmp_path / "photos/z/up").symlink_to(tmp_path / "photos")
    assert ingested(tmp_path, ["all/a.jpg"], ["z/P1/a.jpg"]) == ["all/a.jpg"]


def test_a_fault_is_explained_with_the_files_name_and_a_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "registered_extensions", dict)  # as without any optional decoder
    monkeypatch.setattr(photos, "MOST_PIXELS", 100)
    for name in ("a.dcm", "b.HEIC", "c.avif", "d.jpg", "e.png"):
        GREY.save(tmp_path / name, "PNG")
    (tmp_path / "d.jpg").write_text("not a photo")
    found = photos.Photos(tmp_path / "cache").ingest(tmp_path, list("abcde"))
    assert list(found["fault"]) == [OTHER_FORMAT] * 3 + [photos.UNREADABLE] * 2
    said = [
        "a.dcm.*DICOM.*Export",
        "b.HEIC.*install",
        "c.avif.*Pillow",
        "d.jpg.*damaged",
        "over 100",
    ]
    for pattern, detail in zip(said, found["detail"], strict=True):
        assert re.search(pattern, detail), detail


@pytest.mark.parametrize("store", ["files", "decoded", "pixels"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_any_store_that_is_lost_is_rebuilt(tmp_path, store, damage):
    files = ["a.png", "b.png"]
    ingested(tmp_path, files, files)
    damage(next((tmp_path / "cache/photos").glob(f"{store}*.sqlite")))
    assert ingested(tmp_path, files, files) == files


def test_features_match_timm_and_are_cached_by_content_and_weights(tmp_path, small, monkeypatch):
    small = partial(small, photo_side=224)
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
