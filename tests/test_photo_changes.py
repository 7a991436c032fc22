"""The changes that notebook 10 makes to photos, and the limits by which it judges them."""

import numpy as np
import pytest
from PIL import Image

from lesion_audit.data.photo_changes import NAMED, changed
from lesion_audit.data.photos import original
from lesion_audit.stats.sequential import anytime_limits


def skin(size, colour=(214, 168, 140)):
    grain = np.random.default_rng(0).normal(0, 4, (*size[::-1], 3))
    return Image.fromarray((grain + colour).astype(np.uint8))


@pytest.mark.parametrize("size", [(9, 7), (224, 224), (300, 700), (1200, 900)])
def test_every_change_alters_a_copy_of_the_same_size_and_repeats(size):
    photo = skin(size)
    pixels = photo.tobytes()
    for how in [*NAMED, "corners=0.3", "cell=24", "contrast=0.5"]:
        first, second = (changed(photo, how, "key") for _ in range(2))
        assert (first.size, first.mode, first.tobytes()) == (size, "RGB", second.tobytes())
        assert (first.tobytes() == pixels) == (how == "again") or min(size) < 10
    assert photo.tobytes() == pixels


@pytest.mark.parametrize("size", [(112, 112), (224, 224), (640, 480)])
@pytest.mark.parametrize("colour", [(240, 210, 190), (110, 72, 50)])
def test_ink_is_violet_and_covers_two_to_five_percent(size, colour):
    photo, masks = skin(size, colour), set()
    for key in map(str, range(10)):
        inked = np.asarray(changed(photo, "ink", key), int)
        marked = abs(inked - np.asarray(photo)).max(axis=2) > 20
        red, green, blue = np.median(inked[marked], axis=0)
        assert 0.02 <= marked.mean() <= 0.05 and min(red, blue) > green
        masks.add(marked.tobytes())
    assert len(masks) == 10


def test_a_trained_model_gets_the_photo_upright_and_whole(tmp_path):
    photo, exif = skin((1500, 1000)), Image.Exif()
    exif[0x0112] = 6
    photo.save(tmp_path / "turned.jpg", exif=exif)
    stored = np.asarray(Image.open(tmp_path / "turned.jpg"))
    upright = original(tmp_path / "turned.jpg")
    assert np.array_equal(upright, np.rot90(stored, -1)) and not upright.getexif()


def test_the_limits_hold_however_often_they_are_looked_at():
    rng, errs = np.random.default_rng(0), []
    for _ in range(200):
        values = rng.choice([-1.0, 0, 1], 400, p=[0.04, 0.9, 0.06])
        errs.append(any(anytime_limits(values[:n], 0.1)[0] > 0.02 for n in range(50, 401, 50)))
    assert np.mean(errs) <= 0.1
    assert anytime_limits(np.resize([0, 0, 0, 0, 1.0], 200), 0.001)[0] > 0.02
    # With no event, they can be no narrower than the exact binomial limit, nor much wider.
    exact = 1 - 0.001 ** (1 / 200)
    assert exact < anytime_limits(np.zeros(200), 0.001, least=0)[1] < 1.4 * exact
