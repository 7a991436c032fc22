"""Which file an id in the table names."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from unicodedata import normalize

from lesion_audit.data.image_files import COMMON, OPTIONAL, SUFFIXES


def without_extension(name: str) -> str:
    """Only a photo's extension goes; other dots are part of the name."""
    start, dot, ending = name.rpartition(".")
    return without_extension(start) if dot + ending.lower() in SUFFIXES else name


def identity(name: str) -> str:
    """What spellings of one id share: `P1\\IMG_1.JPG` and `./p1/img_1` give `p1/img_1`."""
    path = posixpath.normpath(normalize("NFC", name).replace("\\", "/"))
    return without_extension(path).casefold()


def stem(name: str) -> str:
    return identity(name).rpartition("/")[2]


def find(folder: Path) -> dict[str, list[Path]]:
    """The photos at any depth by `stem`, those in a format that is not read among them."""
    return _by_stem(path for path in _files(folder) if path.suffix.lower() in SUFFIXES)


def _files(folder: Path) -> Iterator[Path]:
    """Hidden files are passed over, and so are links that lead back up."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        chain = [Path(parent), *Path(parent).parents] if folders else []
        above = {os.path.realpath(each) for each in chain}
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and os.path.realpath(Path(parent, name)) not in above
        )
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def _by_stem(paths: Iterable[Path]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in paths:
        found[stem(path.name)].append(path)
    return found


def _tails(path: str) -> list[str]:
    """`a/b/c` gives `a/b/c`, `b/c` and `c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class PhotoFolder:
    """Matches a table's ids, which are seen together: one id's file is no other's."""

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        self._ids = set(map(identity, names))
        self._ids_ending = Counter(tail for each in self._ids for tail in _tails(each))
        places = {path: identity(path.relative_to(folder).as_posix()) for path in _files(folder)}
        self.namesakes = _by_stem(places)
        folders = {part for place in places.values() for part in place.split("/")[:-1]}
        # The starts of ids after which they name real folders, so that no more may be dropped.
        self._mirrored = {
            each.removesuffix(tail)
            for each in self._ids
            for tail in _tails(each)[:-1]
            if tail.partition("/")[0] in folders
        }
        self._root = identity(f"{folder.absolute()}/_").removesuffix("_")
        self._at: dict[str, list[Path]] = defaultdict(list)
        self._ending: dict[str, list[Path]] = defaultdict(list)
        for path, place in places.items():
            self._at[place].append(path)
            for tail in [place] if place in self._ids else _tails(place):
                self._ending[tail].append(path)

    def files(self, name: str) -> list[Path]:
        """More than one where the name does not decide between them."""
        paths = [path for path in self._placed(identity(name)) if path.exists()]  # dead links
        paths = [p for p in paths if p.suffix.lower() in {*COMMON, *OPTIONAL}] or paths

        def rank(path: Path) -> tuple[bool, bool]:
            """Within a folder: a JPEG before its HEIC original, then the table's own extension."""
            return path.suffix.lower() in COMMON, name.lower().endswith(path.suffix.lower())

        best = {path.parent: rank(path) for path in sorted(paths, key=rank)}
        return [path for path in paths if rank(path) == best[path.parent]]

    def _placed(self, wanted: str) -> list[Path]:
        if "/" in wanted and wanted in self._at:
            return self._at[wanted]
        if wanted in self._ending:
            return self._ending[wanted]
        # The table's path may start above the folder, or on another machine.
        for tail in filter(self._at.__contains__, _tails(wanted)):
            dropped = wanted.removesuffix(tail)
            if f"/{self._root}".endswith(f"/{dropped}"):
                return self._at[tail]
            shorter = {dropped.removesuffix(rest) for rest in _tails(dropped)[:-1]}
            if self._ids_ending[tail] == 1 and not shorter & self._mirrored:
                return self._at[tail]
        return []
