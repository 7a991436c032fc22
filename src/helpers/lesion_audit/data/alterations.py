"""Altered photos, for augmentation and for robustness tests.

A key such as `<photo>|blur=2,zoom=1.5` names one, so its features are cached like any other's.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter


def _rotated(image: Image.Image, degrees: float) -> Image.Image:
    """The corners are filled by reflection, so that no black wedge marks a photo as augmented."""
    pad = image.width // 4
    padded = Image.fromarray(np.pad(np.asarray(image), [(pad, pad), (pad, pad), (0, 0)], "reflect"))
    turned = padded.rotate(degrees, Image.Resampling.BICUBIC)
    return turned.crop((pad, pad, pad + image.width, pad + image.height))


def _zoomed(image: Image.Image, factor: float) -> Image.Image:
    margin = image.width * (1 - 1 / factor) / 2
    box = (margin, margin, image.width - margin, image.height - margin)
    return image.resize(image.size, Image.Resampling.BICUBIC, box)


def _without_corners(image: Image.Image, share: float) -> Image.Image:
    """Stamps and rulers sit in corners. Each is painted in the photo's median colour."""
    pixels, place = np.array(image), np.arange(image.width)
    edge = np.minimum(place, place[::-1]) < share * image.width
    pixels[np.ix_(edge, edge)] = np.median(pixels[::8, ::8], axis=(0, 1))
    return Image.fromarray(pixels)


CHANGES: dict[str, Callable[[Image.Image, float], Image.Image]] = {
    "rotation": _rotated,
    "zoom": _zoomed,
    "brightness": lambda image, factor: ImageEnhance.Brightness(image).enhance(factor),
    "contrast": lambda image, factor: ImageEnhance.Contrast(image).enhance(factor),
    "blur": lambda image, radius: image.filter(ImageFilter.GaussianBlur(radius)),
    "corners": _without_corners,
}


def altered(photo: str, **amounts: float) -> str:
    how = ",".join(f"{name}={amount:.3g}" for name, amount in amounts.items())
    return f"{photo}|{how}" if how else photo


def alter(pixels: np.ndarray, how: str) -> np.ndarray:
    if not how:
        return pixels
    image = Image.fromarray(pixels)
    for change in how.split(","):
        name, _, amount = change.partition("=")
        image = CHANGES[name](image, float(amount))
    return np.asarray(image)
