"""Find photos by stem, decode each once, and keep the pixels by the file's content."""

import hashlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from lesion_audit.base.cache import ArrayStore, code_digest, digest, file_digest
from lesion_audit.base.progress import progress
from lesion_audit.data.alterations import alter

MISSING, UNREADABLE, AMBIGUOUS = FAULTS = (
    "photo not found",
    "photo unreadable",
    "photo name used by different files",
)
SIDE = 224
MOST_PIXELS = 150_000_000
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}


def without_extension(name: str) -> str:
    """Only a photo's extension goes; other dots are part of the name."""
    start, dot, ending = name.rpartition(".")
    return start if dot + ending.lower() in SUFFIXES else name


def identity(name: str) -> str:
    """What spellings of one id share: `P1\\IMG_1.JPG` and `./p1/img_1` give `p1/img_1`."""
    path = posixpath.normpath(normalize("NFC", name).replace("\\", "/"))
    return without_extension(path).casefold()


def stem(name: str) -> str:
    return without_extension(normalize("NFC", name).replace("\\", "/").rpartition("/")[2])


def find(folder: Path) -> dict[str, list[Path]]:
    """The photos at any depth, by stem in lower case. Hidden files are passed over."""
    found = defaultdict(list)
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and os.path.realpath(Path(parent, name)) not in visited
        )
        for name in sorted(files):
            if not name.startswith(".") and Path(name).suffix.lower() in SUFFIXES:
                found[stem(name).casefold()].append(Path(parent, name))
    return found


def decode(path: Path) -> tuple[np.ndarray, int]:
    """The whole frame, upright, as SIDE x SIDE x RGB; and the file's shorter side."""
    with Image.open(path) as file:
        shorter = min(file.size)
        if file.width * file.height > MOST_PIXELS:
            raise ValueError(f"over {MOST_PIXELS:,} pixels")
        file.draft(None, (2 * SIDE, 2 * SIDE))  # JPEG can decode at a fraction of its size
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    opaque = image.mode == "RGBA" and image.getchannel("A").getextrema() == (255, 255)
    if image.has_transparency_data and not opaque:
        # What is transparent was cut out on purpose, so it must not show through.
        image = image.convert("RGBA").convert("RGBa")
        image = Image.merge("RGB", _shrink(image).split()[:3])
    else:
        image = _shrink(image.convert("RGB"))
    return np.asarray(image), shorter


def _shrink(image: Image.Image) -> Image.Image:
    return image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3)


DECODING = digest(SIDE, code_digest(decode, _shrink))


class Photos:
    """Decoded photos in the cache. A photo's key is the hash of its decoded pixels."""

    def __init__(self, cache: Path) -> None:
        self.cache = cache
        self._files = ArrayStore(cache / "photos" / "files.sqlite")
        self._decoded = ArrayStore(cache / "photos" / f"decoded-{DECODING[:16]}.sqlite")
        self._pixels = ArrayStore(cache / "photos" / "pixels.sqlite")

    def pixels(self, keys: Iterable[str]) -> np.ndarray:
        """A key may pool a lesion's photos, `a+b`, which gives the first; or alter one, `a|how`."""
        parts = [key.partition("|") for key in keys]
        plain = self._pixels.read(photo.partition("+")[0] for photo, _, _ in parts)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.stack(list(pool.map(alter, list(plain), [how for _, _, how in parts])))

    def ingest(self, folder: Path, names: Sequence[str]) -> pd.DataFrame:
        """For each name: its `photo` key and shorter `side`, or a `fault`."""
        found = find(folder)
        listed = (found.get(stem(name).casefold(), []) for name in names)
        candidates = [[path for path in paths if path.exists()] for paths in listed]  # dead links
        content = self._contents([path for paths in candidates for path in paths])
        rows = self._decode_new({key: path for path, key in content.items()})

        def row(paths: list[Path]) -> tuple[str, int, str]:
            if len(different := {content[path] for path in paths}) == 1:
                return rows[different.pop()]
            return "", 0, AMBIGUOUS if paths else MISSING

        return pd.DataFrame(map(row, candidates), columns=["photo", "side", "fault"])

    def _contents(self, paths: list[Path]) -> dict[Path, str]:
        """Each file's hash, read again only when the file system says that it was touched."""
        stats = ((path, path.stat()) for path in paths)
        marks = {digest(p, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino): p for p, s in stats}
        new = self._files.missing(marks)
        with ThreadPoolExecutor() as pool:
            hashes = pool.map(lambda mark: np.array(file_digest(marks[mark])), new)
            self._files.write(dict(zip(new, hashes, strict=True)))
        return dict(zip(marks.values(), map(str, self._files.read(marks)), strict=True))

    def _decode_new(self, files: dict[str, Path]) -> dict[str, tuple[str, int, str]]:
        new = self._decoded.missing(files)
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # Pillow releases the GIL
            for batch in progress(new, "decoding photos", batch=256):
                results = zip(batch, pool.map(_try_decode, [files[k] for k in batch]), strict=True)
                good = {key: result for key, result in results if result}
                self._pixels.write({photo: pixels for photo, pixels, _ in good.values()})
                self._decoded.write({key: np.array([r[0], r[2]]) for key, r in good.items()})
        bad = dict.fromkeys(self._decoded.missing(files), ("", 0, UNREADABLE))
        keys = [key for key in files if key not in bad]
        stored = zip(keys, self._decoded.read(keys), strict=True)
        return bad | {key: (str(photo), int(side), "") for key, (photo, side) in stored}


def _try_decode(path: Path) -> tuple[str, np.ndarray, int] | None:
    try:
        pixels, side = decode(path)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    return hashlib.sha256(pixels.tobytes()).hexdigest(), pixels, side
