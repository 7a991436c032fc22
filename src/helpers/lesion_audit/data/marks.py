"""Things that get into a photo beside the lesion: pen marks, a ruler, hair and a dark frame."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

GENTIAN_VIOLET = (92, 48, 150)
INKED = 0.025, 0.032  # of the photo, before the edges bleed


class Stencil:
    """A mask with smooth edges. Lengths are shares of the photo's shorter side, from its centre."""

    def __init__(self, photo: Image.Image) -> None:
        self.size, short = photo.size, min(photo.size)
        self.half = np.array(photo.size) / short / 2
        self.unit = float(np.clip(2 * short, 448, 1024))
        self.mask = Image.new("L", tuple(np.ceil(2 * self.half * self.unit).astype(int)))
        self._draw = ImageDraw.Draw(self.mask)

    def _places(self, points: np.ndarray) -> list[float]:
        return ((points + self.half) * self.unit).ravel().tolist()

    def dots(self, centres: np.ndarray, radii: np.ndarray) -> None:
        for box in np.stack([centres - radii[:, None], centres + radii[:, None]], 1) + self.half:
            self._draw.ellipse((box * self.unit).ravel().tolist(), 255)

    def line(self, points: np.ndarray, width: float, shade: int = 255) -> None:
        self._draw.line(self._places(points), shade, max(round(width * self.unit), 1))

    def polygon(self, corners: np.ndarray) -> None:
        self._draw.polygon(self._places(corners), 255)

    def finished(self, softness: float) -> Image.Image:
        small = self.mask.resize(
            np.minimum(self.size, self.mask.size).tolist(), Image.Resampling.BOX
        )
        soft = small.filter(ImageFilter.GaussianBlur(softness * min(small.size)))
        return soft.resize(self.size, Image.Resampling.BILINEAR)


def _grain(
    size: tuple[int, int], cells: int, darkest: int, rng: np.random.Generator
) -> Image.Image:
    coarse = rng.integers(darkest, 256, (cells, cells), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR)


def _lit(photo: Image.Image, colour: Sequence[int], darkest: float) -> Image.Image:
    """A colour under the photo's own light and shade, so that it does not look pasted on."""
    shadow = tuple(round(darkest * part) for part in colour)
    return ImageOps.colorize(photo.convert("L"), shadow, tuple(colour), whitepoint=190)


def _turned(points: np.ndarray, angle: float) -> np.ndarray:
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def ink(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A surgeon's felt pen around the lesion: dots, dashes or an open ring."""
    stencil = Stencil(photo)
    area, radius = rng.uniform(*INKED) * 4 * stencil.half.prod(), rng.uniform(0.33, 0.41)
    styles = [(int(rng.integers(5, 9)), 0.18), (int(rng.integers(3, 6)), 0.42), (1, 0.55)]
    count, arc = styles[rng.integers(3)]
    along, start, phases = np.linspace(0, 1, 12 + 130 // count), rng.random(), rng.random(2) * 7
    # Of round-ended strokes that cover this area.
    length = 2 * np.pi * radius * arc / count
    nib = (np.sqrt(length**2 + np.pi * area / count) - length) / np.pi
    for stroke in range(count):
        angle = 2 * np.pi * (start + (stroke + rng.normal(0, 0.06) + arc * along) / count)
        reach = radius * (
            1 + 0.07 * np.sin(2 * angle + phases[0]) + 0.03 * np.sin(5 * angle + phases[1])
        )
        reach += rng.normal(0, 0.01) + rng.normal(0, 0.02) * (along - 0.5)
        pressure = 1.1 - 0.25 * along + 0.1 * np.sin(7 * along + rng.uniform(0, 7))
        stencil.dots(np.c_[reach * np.cos(angle), reach * np.sin(angle)], nib * pressure)
    # Ink creeps along the furrows of the skin, and lies thinner on its ridges.
    crept = ImageChops.multiply(stencil.finished(0.005), _grain(photo.size, 90, 150, rng))
    opacity = crept.point(lambda v: int(np.clip(1.7 * (v - 25), 0, 230)))
    opacity = ImageChops.multiply(opacity, _grain(photo.size, 14, 185, rng))
    return Image.composite(_lit(photo, GENTIAN_VIOLET, 0.3), photo, opacity)


def ruler(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A white millimetre scale, laid a little askew along one edge."""
    strip, ticks, side = Stencil(photo), Stencil(photo), rng.integers(4)
    angle = side * np.pi / 2 + rng.normal(0, 0.05)
    edge, end = strip.half[(side + 1) % 2] - rng.uniform(0.1, 0.14), 2 * strip.half.max()
    strip.polygon(_turned(np.array([[-end, edge], [end, edge], [end, end], [-end, end]]), angle))
    for number, x in enumerate(np.arange(rng.random() / 3 - end, end, rng.uniform(0.028, 0.04))):
        length = 0.085 if number % 10 == 0 else 0.062 if number % 5 == 0 else 0.04
        ticks.line(_turned(np.array([[x, edge], [x, edge + length]]), angle), 0.007)
    shadow = strip.finished(0.015).point(lambda v: v // 2)
    light = photo.resize((3, 3), Image.Resampling.BOX).resize(photo.size, Image.Resampling.BILINEAR)
    paper = _lit(light, (232, 228, 220), 0.6)
    paper.paste((38, 34, 36), mask=ticks.finished(0.0015))
    shaded = Image.composite(Image.new("RGB", photo.size), photo, shadow)
    return Image.composite(paper, shaded, strip.finished(0.002))


def hair(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Dark strands that lie roughly one way, curl, and thin towards the tip."""
    stencil, lie, steps = Stencil(photo), rng.uniform(0, 2 * np.pi), np.linspace(0, 1, 25)
    for _ in range(rng.integers(14, 24)):
        heading = (
            lie + rng.normal(0, 0.5) + rng.normal(0, 1) * steps + rng.normal(0, 0.7) * steps**2
        )
        strand = np.c_[np.cos(heading), np.sin(heading)].cumsum(0) * rng.uniform(0.014, 0.034)
        strand += rng.uniform(-stencil.half, stencil.half) - strand.mean(axis=0)
        width, shade = rng.uniform(0.004, 0.007), int(rng.integers(170, 245))
        for part, thinner in enumerate([1, 0.8, 0.5]):
            stencil.line(strand[8 * part : 8 * part + 9], width * thinner, shade)
    return Image.composite(_lit(photo, (46, 33, 27), 0.3), photo, stencil.finished(0.0015))


def frame(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The round, dark edge of a dermatoscope's tube."""
    lens = Stencil(photo)
    radius = rng.uniform(0.76, 0.86) * np.hypot(*lens.half)
    lens.dots(rng.normal(0, 0.01, (1, 2)), np.array([radius]))
    return Image.composite(photo, Image.new("RGB", photo.size, (7, 6, 7)), lens.finished(0.018))
