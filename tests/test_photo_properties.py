import numpy as np
import pytest
from PIL import Image, ImageStat
from scipy import ndimage

from lesion_audit import load_cohort
from lesion_audit.data.photo_properties import photo_properties
from lesion_audit.data.photos import Photos


def test_properties_agree_with_pillow_and_scipy_and_are_measured_once(small, monkeypatch):
    monkeypatch.chdir((study := small()).parent)
    cohort = load_cohort(study)
    found = photo_properties(cohort)
    some = cohort.rows.iloc[[0, 130, -1]]
    for row, pixels in zip(some.index, cohort.photos.pixels(some["photo"]), strict=True):
        image = Image.fromarray(pixels)
        grey, (red, green, _) = np.asarray(image.convert("F")), ImageStat.Stat(image).mean
        expected = {
            "exposure": grey.mean(),
            "contrast": grey.std(),
            "sharpness": ndimage.laplace(grey)[1:-1, 1:-1].std(),
            "saturation": (pixels.max(axis=2) - pixels.min(axis=2)).mean(),
            "redness": red - green,
            "size": some.loc[row, "side"],
        }
        assert found.loc[row].to_dict() == pytest.approx(expected, rel=1e-3)
    monkeypatch.delattr(Photos, "pixels")
    assert photo_properties(cohort).equals(found)
