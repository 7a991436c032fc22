"""Content hashes, and ways to save that an interruption cannot corrupt."""

import ast
import hashlib
import inspect
import io
import json
import shutil
import sqlite3
import textwrap
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

PACKAGE = Path(__file__).parents[1]
# Not a lock or a full disk. Our statements are fixed, so a plain error means a garbled schema.
DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR}
Result = TypeVar("Result")


def digest(*parts: object) -> str:
    """Hash values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def code_digest(*definitions: Any) -> str:
    """Hash what functions or modules do, so that editing one retires what it cached."""
    return digest([_logic(textwrap.dedent(inspect.getsource(each))) for each in definitions])


def package_digest(*patterns: str, without: Iterable[str] = ()) -> str:
    """`code_digest` of the package's files that match, without importing them."""
    matches = {path for pattern in patterns for path in PACKAGE.glob(pattern)}
    files = sorted(matches - {PACKAGE / name for name in without})
    return digest([_logic(path.read_text("utf-8")) for path in files])


@cache
def _logic(source: str) -> str:
    """Source without its comments, docstrings and layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            del node.body[0]
    return ast.dump(tree)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tree_digest(folder: Path, pattern: str = "**/*") -> str:
    files = sorted(path for path in folder.glob(pattern) if path.is_file())
    return digest([(path.relative_to(folder).as_posix(), file_digest(path)) for path in files])


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `target` only if the block succeeds.

    The caller holds a lock on the target.
    """
    target = target.resolve()  # a link stays a link
    new, old = (target.with_name(f".{target.name}.{suffix}") for suffix in ("new", "old"))
    if old.exists() and not target.exists():  # killed between the two renames below
        old.rename(target)
    for leftover in (new, old):
        shutil.rmtree(leftover, ignore_errors=True)
    new.mkdir(parents=True)
    try:
        yield new
        if target.exists():
            target.rename(old)
        new.rename(target)
    finally:
        shutil.rmtree(new, ignore_errors=True)
    shutil.rmtree(old, ignore_errors=True)


def read_record(path: Path, *keys: str) -> dict[str, Any]:
    """A JSON object of ours with these keys; empty if the file is absent or damaged."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.keys() >= set(keys) else {}


class DamagedCache(sqlite3.DatabaseError):
    """Stored arrays were lost while in use. Doing the work again rebuilds them."""


def rebuilding(work: Callable[[], Result]) -> Result:
    """Do `work`, and start it again once for each store that turns out to be damaged."""
    met = set()
    while True:
        try:
            return work()
        except DamagedCache as damage:
            if str(damage) in met:
                raise
            met.add(str(damage))


class ArrayStore:
    """Arrays by key in one SQLite file, which makes writes atomic and safe to share.

    A damaged file is started afresh. If that loses arrays that the caller was counting on,
    it raises `DamagedCache`.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._relied_on = False

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=120)) as database, database:
                database.text_factory = bytes  # a damaged key need not be text
                database.execute(
                    "CREATE TABLE IF NOT EXISTS arrays (key TEXT PRIMARY KEY, npy BLOB)"
                )
                yield database
        except (sqlite3.DatabaseError, ValueError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code not in DAMAGE and not isinstance(error, ValueError):
                raise
            self.path.unlink(missing_ok=True)
            raise DamagedCache(f"{self.path} was damaged. Run this again to rebuild it.") from error

    def _afresh_if_damaged(self, work: Callable[[], Result]) -> Result:
        result = work() if self._relied_on else rebuilding(work)
        self._relied_on = True
        return result

    def missing(self, keys: Iterable[str]) -> list[str]:
        def scan() -> set[bytes]:
            with self._open() as database:
                return {key for (key,) in database.execute("SELECT key FROM arrays")}

        stored = self._afresh_if_damaged(scan)
        return [key for key in dict.fromkeys(keys) if key.encode() not in stored]

    def read(self, keys: Iterable[str]) -> Iterator[np.ndarray]:
        query, wanted = "SELECT CAST(npy AS BLOB) FROM arrays WHERE key = ?", list(keys)
        with self._open() as database:
            for key in wanted:
                if not (row := database.execute(query, [key]).fetchone()):
                    raise ValueError("a stored array is gone")
                yield _unpacked(key, row[0] or b"")

    def write(self, arrays: Mapping[str, np.ndarray]) -> None:
        rows = [(key, _packed(key, array)) for key, array in arrays.items()]

        def insert() -> None:
            with self._open() as database:
                database.executemany("REPLACE INTO arrays VALUES (?, ?)", rows)

        self._afresh_if_damaged(insert)


def _packed(key: str, array: np.ndarray) -> bytes:
    np.save(npy := io.BytesIO(), array)
    return _checksum(key, npy.getvalue()) + npy.getvalue()


def _unpacked(key: str, blob: bytes) -> np.ndarray:
    if not blob.startswith(np.lib.format.MAGIC_PREFIX):  # version 0.1 stored no checksum
        checksum, blob = blob[:4], blob[4:]
        if checksum != _checksum(key, blob):
            raise ValueError("a stored array has changed")
    return np.load(io.BytesIO(blob))


def _checksum(key: str, npy: bytes) -> bytes:
    """SQLite notices damage to its own structure, but not to what it holds."""
    return zlib.crc32(npy, zlib.crc32(key.encode())).to_bytes(4)
