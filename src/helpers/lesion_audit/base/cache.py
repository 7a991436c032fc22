"""Content hashes, and ways to save that an interruption cannot corrupt."""

import ast
import hashlib
import inspect
import io
import json
import shutil
import sqlite3
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

PACKAGE = Path(__file__).parents[1]


def digest(*parts: object) -> str:
    """Hash values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def code_digest(*definitions: Any) -> str:
    """Hash what functions or modules do, so that editing one retires what it cached."""
    return digest([_logic(textwrap.dedent(inspect.getsource(each))) for each in definitions])


def package_digest(*patterns: str) -> str:
    """`code_digest` of the package's files that match, without importing them."""
    files = sorted(path for pattern in patterns for path in PACKAGE.glob(pattern))
    return digest([_logic(path.read_text("utf-8")) for path in files])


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


class ArrayStore:
    """Arrays by key in one SQLite file, which makes writes atomic and safe to share."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=120)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS arrays (key TEXT PRIMARY KEY, npy BLOB)")
            yield database

    def missing(self, keys: Iterable[str]) -> list[str]:
        with self._open() as database:
            stored = {key for (key,) in database.execute("SELECT key FROM arrays")}
        return [key for key in dict.fromkeys(keys) if key not in stored]

    def read(self, keys: Iterable[str]) -> Iterator[np.ndarray]:
        query = "SELECT npy FROM arrays WHERE key = ?"
        with self._open() as database:
            for key in keys:
                yield np.load(io.BytesIO(database.execute(query, [key]).fetchone()[0]))

    def write(self, arrays: Mapping[str, np.ndarray]) -> None:
        with self._open() as database:
            for key, array in arrays.items():
                np.save(npy := io.BytesIO(), array)
                database.execute("REPLACE INTO arrays VALUES (?, ?)", (key, npy.getvalue()))
