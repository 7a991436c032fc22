"""One image file in, an upright 8-bit sRGB picture out."""

import io
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms

with suppress(ImportError):
    from pillow_heif import register_heif_opener

    register_heif_opener()

COMMON = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
# Read where a decoder is installed, and never read; each with its name and a remedy.
HEIC = "HEIC", 'Install the extra with pip install ".[heic]", or convert it to JPEG.'
OPTIONAL = dict.fromkeys([".heic", ".heif", ".hif"], HEIC) | {
    ".avif": ("AVIF", "This build of Pillow lacks it: install PyPI's, or convert it to JPEG.")
}
NEVER = {
    suffix: (kind, "Export it as JPEG or PNG under the same name.")
    for kind, suffixes in {
        "DICOM": ".dcm .dicom",
        "camera raw": ".raw .dng .cr2 .cr3 .crw .nef .nrw .arw .orf .rw2 .raf .pef .srw",
        "JPEG 2000": ".jp2 .j2k",
        "JPEG XL": ".jxl",
        "Netpbm": ".ppm .pgm .pnm",
        "Photoshop": ".psd",
        "PDF": ".pdf",
        "whole-slide": ".svs .ndpi",
    }.items()
    for suffix in suffixes.split()
}
SUFFIXES = {*COMMON, *OPTIONAL, *NEVER}
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def why_not_read(path: Path) -> str:
    """Empty for a file in a format that is read here."""
    suffix = path.suffix.lower()
    if suffix in COMMON or (suffix in OPTIONAL and suffix in Image.registered_extensions()):
        return ""
    unknown = "unknown", "Export it as JPEG or PNG, with that extension."
    kind, remedy = (OPTIONAL | NEVER).get(suffix, unknown)
    return f"is there, but its format ({kind}) is not read. {remedy}"


def read_image(path: Path, most_pixels: int, enough: int) -> tuple[Image.Image, int]:
    """The picture, perhaps reduced but not below `enough` px; and the file's shorter side."""
    with Image.open(path) as file:
        shorter, profile = min(file.size), file.info.get("icc_profile")
        if file.width * file.height > most_pixels:
            raise ValueError(f"it has over {most_pixels:,} pixels")
        file.draft(None, (enough, enough))  # JPEG can decode at a fraction of its size
        image = _in_srgb(_in_8_bits(file, path), profile)
        turn = None
        # Cameras write all manner of EXIF, and `exif_transpose` fails as it writes that back.
        with suppress(Exception):
            turn = UPRIGHT.get(file.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn), shorter


def _in_8_bits(file: Any, path: Path) -> Image.Image:
    deep_colour = file.mode in ("RGB", "RGBA") and any(";16" in str(t[3]) for t in file.tile)
    file.load()
    if file.mode.startswith(("I", "F")):  # convert() would clip these to white
        return Image.fromarray(_scaled(np.asarray(file)))
    if deep_colour and file.format in ("PNG", "TIFF"):
        pixels = np.array(file)  # Pillow keeps only the high bytes
        if pixels[..., :3].max() < 64:
            whole = pixels[..., :3].astype(np.uint16) << 8 | _low_bytes(path)[..., :3]
            pixels[..., :3] = _scaled(whole)
            return Image.fromarray(pixels)
    return file


def _low_bytes(path: Path) -> np.ndarray:
    """Of a 16-bit colour image: what Pillow keeps when told the opposite byte order."""

    def swapped(layout: Any) -> Any:
        if isinstance(layout, tuple):
            return swapped(layout[0]), *layout[1:]
        return layout[:-1] + ("L" if layout.endswith("B") else "B")

    with Image.open(path) as file:
        file.tile = [tile._replace(args=swapped(tile.args)) for tile in file.tile]
        return np.asarray(file)


def _scaled(values: np.ndarray) -> np.ndarray:
    """Sensors put 10 to 14 bits in 16-bit files, so white is the least depth that holds them."""
    low, high = values.min(), values.max()
    whites = [2**bits for bits in (8, 10, 12, 14, 16) if high < 2**bits]
    if values.dtype.kind == "f" and high < 2:  # 0 to 1, with what resampling overshoots
        whites = [1]
    if not whites or low < -whites[0] / 10:
        raise ValueError(f"its values run from {low:g} to {high:g}, which is no range of light")
    return (values * np.float32(256 / whites[0])).clip(0, 255).astype(np.uint8)


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    rgba = image.convert("RGBA") if image.has_transparency_data else None
    space = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if profile and (transform := _transform(profile, space)):
        image = transform.apply(image.convert(space))
    else:
        image = (rgba or image).convert("RGB")
    if rgba is None:
        return image
    # What is transparent was cut out on purpose, so it must not show through.
    image.putalpha(rgba.getchannel("A"))
    return Image.merge("RGB", image.convert("RGBa").split()[:3])


@lru_cache(32)
def _transform(profile: bytes, space: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB but for rounding, or that no viewer could apply either."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), space, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    cube = np.mgrid[32:256:32, 32:256:32, 32:256:32].reshape(3, 1, -1).T.astype(np.uint8)
    colours = Image.fromarray(cube).convert(space)
    moved = np.asarray(transform.apply(colours), int) - np.asarray(colours.convert("RGB"))
    return transform if abs(moved).max() > 2 else None
