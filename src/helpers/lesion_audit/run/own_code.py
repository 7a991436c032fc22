"""The user's own modules: where they are found, and which of them a result depends on."""

import ast
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lesion_audit.base.cache import file_digest
from lesion_audit.data.study import Study
from lesion_audit.models.own_modules import folders, imported


def reachable(study: Study, notebook: Path) -> list[str]:
    """Hashes of the local modules that the notebook or the study's models may import.

    Read from their source, since a run need not reach every import, or may do so in a worker.
    """
    search = folders(study)
    called = [f for each in study.spec.trained.values() for f in (each.predict, each.embed) if f]
    models = (path.partition(":")[0] for path in [*study.spec.models.values(), *called])
    waiting = [*_imports(notebook, search), *_files(models, search)]
    found = set()
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += _imports(file, search)
    return sorted(file_digest(file) for file in found)


def _imports(file: Path, search: Sequence[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # the run will say so, if it gets there
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from _files([alias.name for alias in node.names], search)
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            package = file.parents[node.level - 1 : node.level]
            yield from _files(names, package if node.level else search)


def _files(modules: Iterable[str], search: Sequence[Path]) -> Iterator[Path]:
    """Each module's file, and those of the packages above it."""
    for module in modules:
        for place in search:
            for part in module.strip(".").split("."):
                place /= part
                yield from filter(Path.is_file, [Path(f"{place}.py"), place / "__init__.py"])


def list_imported(target: str) -> None:
    """In a kernel: write down what it imported, installed libraries apart.

    This finds what the source does not show, such as imports by way of a changed `sys.path`.
    """
    own = {str(file.resolve()) for file in imported().values() if file.suffix == ".py"}
    Path(target).write_text(json.dumps(sorted(own)))


def hashes(files: Iterable[str], root: Path) -> dict[str, str]:
    """Of the files that exist, by their path from `root` where they lie under it."""
    paths = filter(Path.is_file, (root / file for file in files))
    return {
        str(path.relative_to(root) if path.is_relative_to(root) else path): file_digest(path)
        for path in paths
    }
