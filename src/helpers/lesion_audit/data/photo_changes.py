"""What happens to photos in a clinic, for a photo of any size and shape."""

import io
import math
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageChops, ImageOps

from lesion_audit.base.cache import package_digest
from lesion_audit.data import marks
from lesion_audit.data.alterations import CHANGES

CODE = package_digest("data/photo_changes.py", "data/marks.py", "data/alterations.py")[:12]
USUAL_SIDE = 224  # blur, noise and JPEG are as coarse as on a photo of this size
GRID = 5  # of `cell`


def _zoomed(photo: Image.Image, factor: float) -> Image.Image:
    x, y = (side * (1 - 1 / factor) / 2 for side in photo.size)
    box = x, y, photo.width - x, photo.height - y
    return photo.resize(photo.size, Image.Resampling.BICUBIC, box)


def _rotated(photo: Image.Image, degrees: float) -> Image.Image:
    """The corners are filled by reflection, since black wedges would be a change of their own."""
    x, y = (math.ceil((math.hypot(*photo.size) - side) / 2) + 2 for side in photo.size)
    padded = Image.fromarray(np.pad(np.asarray(photo), [(y, y), (x, x), (0, 0)], "reflect"))
    turned = padded.rotate(degrees, Image.Resampling.BICUBIC)
    return turned.crop((x, y, x + photo.width, y + photo.height))


def _skin(photo: Image.Image) -> tuple[int, ...]:
    """The median colour of the photo's margin."""
    small = np.asarray(photo.resize((16, 16), Image.Resampling.NEAREST))
    margin = np.pad(np.zeros((12, 12), bool), 2, constant_values=True)
    return tuple(np.median(small[margin], axis=0).astype(int).tolist())


def _painted(photo: Image.Image, corners: list[tuple[float, float]], share: float) -> Image.Image:
    painted, skin = photo.copy(), _skin(photo)
    for x, y in corners:
        box = np.array([x, y, x + share, y + share]) * np.tile(photo.size, 2)
        painted.paste(skin, tuple(box.round().astype(int).tolist()))
    return painted


def _covered(photo: Image.Image) -> Image.Image:
    """Lesions are not outlined, so the central three quarters of each side stand for one."""
    patch = marks.Stencil(photo)
    patch.polygon(0.75 * patch.half * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]))
    return Image.composite(Image.new("RGB", photo.size, _skin(photo)), photo, patch.finished(0.015))


def _compressed(photo: Image.Image) -> Image.Image:
    """As a messaging app would send it: shrunk, and saved at a low quality."""
    sent = photo.reduce(max(min(photo.size) // (2 * USUAL_SIDE), 1))
    sent.save(file := io.BytesIO(), "JPEG", quality=30)
    return Image.open(file).convert("RGB").resize(photo.size, Image.Resampling.BICUBIC)


def _noisy(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Noise in single pixels of a large photo would vanish when a model shrinks it."""
    width, height = (
        max(side * USUAL_SIDE // max(min(photo.size), USUAL_SIDE), 1) for side in photo.size
    )
    noise = (128.5 + 8 * rng.standard_normal((height, width, 3), np.float32)).astype(np.uint8)
    grain = Image.fromarray(noise).resize(photo.size, Image.Resampling.NEAREST)
    return ImageChops.add(photo, grain, offset=-128)


def _warmed(photo: Image.Image) -> Image.Image:
    return photo.point([min(round(v * gain), 255) for gain in (1.08, 1, 0.82) for v in range(256)])


# These take an amount, as in "blur=2".
GRADED: dict[str, Callable[[Image.Image, float], Image.Image]] = {
    "brightness": CHANGES["brightness"],
    "contrast": CHANGES["contrast"],
    "blur": lambda photo, radius: CHANGES["blur"](photo, radius * min(photo.size) / USUAL_SIDE),
    "zoom": _zoomed,
    "rotation": _rotated,
    "corners": lambda photo, s: _painted(
        photo, [(x, y) for x in (0, 1 - s) for y in (0, 1 - s)], s
    ),
    "cell": lambda photo, n: _painted(photo, [(n % GRID / GRID, n // GRID / GRID)], 1 / GRID),
}
NAMED: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "ink": marks.ink,
    "ruler": marks.ruler,
    "hair": marks.hair,
    "frame": marks.frame,
    "blur": lambda photo, _: GRADED["blur"](photo, 1.5),
    "exposure": lambda photo, _: GRADED["brightness"](photo, 0.7),
    "colour_cast": lambda photo, _: _warmed(photo),
    "jpeg": lambda photo, _: _compressed(photo),
    "noise": _noisy,
    "zoom": lambda photo, _: _zoomed(photo, 1.3),
    "rotation": lambda photo, rng: _rotated(photo, rng.choice([-1, 1]) * rng.uniform(15, 45)),
    "covered": lambda photo, _: _covered(photo),
    # The controls.
    "mirror": lambda photo, _: ImageOps.mirror(photo),
    "again": lambda photo, _: photo,
}


def changed(photo: Image.Image, how: str, key: str) -> Image.Image:
    """The photo with a change such as "ink" or "blur=2". Its `key` seeds whatever is random."""
    name, _, amount = how.partition("=")
    if amount:
        return GRADED[name](photo, float(amount))
    return (
        NAMED[name](photo, np.random.default_rng(list(f"{key[:12]}{how}".encode())))
        if how
        else photo
    )
