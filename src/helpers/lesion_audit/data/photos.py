"""Decode each photo once, and keep the pixels by the file's content."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, UnidentifiedImageError

from lesion_audit.base.cache import ArrayStore, code_digest, digest, file_digest, package_digest
from lesion_audit.base.errors import AuditError, listing
from lesion_audit.base.progress import progress
from lesion_audit.data.alterations import alter
from lesion_audit.data.image_files import UPRIGHT, read_image, why_not_read
from lesion_audit.data.photo_changes import CODE, changed
from lesion_audit.data.photo_names import PhotoFolder, find, identity, stem, without_extension

__all__ = [
    "FAULTS",
    "MOST_PIXELS",
    "SIDE",
    "Photos",
    "decode",
    "find",
    "identity",
    "original",
    "stem",
    "with_change",
    "without_extension",
]

MISSING, UNREADABLE, AMBIGUOUS, OTHER_FORMAT = FAULTS = (
    "photo not found",
    "photo unreadable",
    "photo name used by different files",
    "photo in a format that is not read",
)
SIDE = 224
MOST_PIXELS = 150_000_000


def decode(path: Path) -> tuple[np.ndarray, int]:
    """The whole frame, upright, as SIDE x SIDE x RGB; and the file's shorter side."""
    image, shorter = read_image(path, MOST_PIXELS, enough=2 * SIDE)
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3)), shorter


def original(path: Path) -> Image.Image:
    """Upright and at its own size, with the values that a user's `convert("RGB")` gives."""
    with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
        if file.mode.startswith(("I", "F")):  # convert() would clip these to white
            return read_image(path, MOST_PIXELS, enough=MOST_PIXELS)[0]
        image, turn = file.convert("RGB"), None
        with suppress(Exception):  # cameras write all manner of EXIF
            turn = UPRIGHT.get(file.getexif().get(ExifTags.Base.Orientation, 1))
    image.info.clear()  # or a model that reads the EXIF would turn it again
    return image if turn is None else image.transpose(turn)


def with_change(key: str, how: str) -> str:
    """The key of these photos after one of `photo_changes`, which comes before any alteration."""
    return "+".join(f"{photo}~{how}~{CODE}" for photo in key.split("+")) if how else key


DECODING = digest(SIDE, code_digest(decode), package_digest("data/image_files.py"))


class Photos:
    """Decoded photos in the cache. A photo's key is the hash of its decoded pixels."""

    def __init__(self, cache: Path) -> None:
        self.cache = cache
        self._files = ArrayStore(cache / "photos" / "files.sqlite")
        self._decoded = ArrayStore(cache / "photos" / f"decoded-{DECODING[:16]}.sqlite")
        self._pixels = ArrayStore(cache / "photos" / "pixels.sqlite")

    def pixels(self, keys: Iterable[str]) -> np.ndarray:
        """A key may pool a lesion's photos, `a+b`, which gives the first; or alter one, `a|how`."""

        def prepared(pixels: np.ndarray, name: str, how: str) -> np.ndarray:
            if "~" in name:  # see `with_change`
                photo, change, _ = name.split("~")
                pixels = np.asarray(changed(Image.fromarray(pixels), change, photo))
            return alter(pixels, how)

        parts = [key.partition("|") for key in keys]
        names, hows = [part[0].partition("+")[0] for part in parts], [part[2] for part in parts]
        plain = self._pixels.read(name.partition("~")[0] for name in names)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.stack(list(pool.map(prepared, list(plain), names, hows)))

    def ingest(self, folder: Path, names: Sequence[str]) -> pd.DataFrame:
        """For each name: its `photo` key and shorter `side`, or a `fault` and its `detail`.

        A fault may be published. Its detail names files, so it is for the terminal only.
        """
        index = PhotoFolder(folder, names)
        candidates = [index.files(name) for name in names]
        content = self._contents([p for paths in candidates for p in paths if not why_not_read(p)])
        decoded, causes = self._decode_new({key: path for path, key in content.items()})

        def row(name: str, paths: list[Path]) -> tuple[str, int, str, str]:
            if not paths:
                elsewhere = [p for p in index.namesakes.get(stem(name), [])[:4] if p.exists()]
                advice = f"{name} is not there, and {shown(elsewhere)} may be another's photo. "
                advice += "Write each photo's own path in the table."
                return "", 0, MISSING, advice if elsewhere else ""
            if len({content.get(path, "") for path in paths}) > 1:
                advice = "Write the folder and the extension in the table, or remove the others."
                return "", 0, AMBIGUOUS, f"{name} could be any of {shown(paths)}. {advice}"
            if paths[0] not in content:
                return "", 0, OTHER_FORMAT, f"{shown(paths[:1])} {why_not_read(paths[0])}"
            if cause := causes.get(content[paths[0]]):
                advice = "Replace it with an ordinary JPEG or PNG."
                return "", 0, UNREADABLE, f"{shown(paths[:1])} is there, but {cause}. {advice}"
            return *decoded[content[paths[0]]], "", ""

        def shown(paths: list[Path]) -> str:
            more = ", ..." if len(paths) > 3 else ""
            return listing(path.relative_to(folder).as_posix() for path in paths[:3]) + more

        columns = ["photo", "side", "fault", "detail"]
        return pd.DataFrame(map(row, names, candidates), columns=columns)

    def files(self, folder: Path, names: Sequence[str], photos: Sequence[str]) -> pd.DataFrame:
        """For names that were ingested as these photos: each one's `path` and `content` hash."""
        index = PhotoFolder(folder, names)
        candidates = [[p for p in index.files(name) if not why_not_read(p)] for name in names]
        content = self._contents([path for paths in candidates for path in paths])
        decoded, _ = self._decode_new({key: path for path, key in content.items()})
        photo_of = {path: decoded[key][0] for path, key in content.items() if key in decoded}
        found = [
            next((path for path in paths if photo_of.get(path) == photo.partition("+")[0]), None)
            for paths, photo in zip(candidates, photos, strict=True)
        ]
        if None in found:
            raise AuditError("The photos changed during the run. Run it again.")
        return pd.DataFrame(
            [(path, content[path]) for path in found if path], columns=["path", "content"]
        )

    def _contents(self, paths: list[Path]) -> dict[Path, str]:
        """Each file's hash, read again only when the file system says that it was touched."""
        stats = ((path, path.stat()) for path in paths)
        marks = {digest(p, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino): p for p, s in stats}
        new = self._files.missing(marks)
        with ThreadPoolExecutor() as pool:
            hashes = pool.map(lambda mark: np.array(file_digest(marks[mark])), new)
            self._files.write(dict(zip(new, hashes, strict=True)))
        return dict(zip(marks.values(), map(str, self._files.read(marks)), strict=True))

    def _decode_new(
        self, files: dict[str, Path]
    ) -> tuple[dict[str, tuple[str, int]], dict[str, str]]:
        """By content: the key and side of each photo, and the cause of each failure."""
        unseen = set(self._decoded.missing(files))
        seen = [key for key in files if key not in unseen]
        stored = zip(seen, self._decoded.read(seen), strict=True)
        decoded = {key: (str(photo), int(side)) for key, (photo, side) in stored}
        lost = set(self._pixels.missing(photo for photo, _ in decoded.values()))
        new = [key for key in files if key in unseen or decoded[key][0] in lost]
        causes = {}
        # Pillow releases the GIL. It warns of odd EXIF and of sizes that we allow.
        with ThreadPoolExecutor(os.cpu_count()) as pool, warnings.catch_warnings(action="ignore"):
            for batch in progress(new, "decoding photos", batch=256):
                pixels, results = {}, pool.map(_try_decode, [files[key] for key in batch])
                for key, result in zip(batch, results, strict=True):
                    if isinstance(result, str):
                        causes[key] = result
                    else:
                        photo, pixels[photo], side = result
                        decoded[key] = photo, side
                self._pixels.write(pixels)
                self._decoded.write({k: np.array(decoded[k]) for k in batch if k not in causes})
        return decoded, causes


def _try_decode(path: Path) -> tuple[str, np.ndarray, int] | str:
    """A photo's key, pixels and shorter side, or why there are none."""
    try:
        pixels, side = decode(path)
    except UnidentifiedImageError:
        return "is damaged or in a format that is not read"
    except Image.DecompressionBombError:
        return f"cannot be read: it has over {MOST_PIXELS:,} pixels"
    except Exception as error:  # each of Pillow's decoders fails in its own way
        return f"cannot be read: {str(error).strip().rstrip('.') or type(error).__name__}"
    return hashlib.sha256(pixels.tobytes()).hexdigest(), pixels, side
