"""Import what a study file names as `module:attribute`, from that study's folders."""

import importlib
import inspect
import os
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from lesion_audit.base.cache import PACKAGE
from lesion_audit.base.errors import AuditError
from lesion_audit.data.study import Study

LIBRARIES = tuple(
    f"{Path(str(folder)).resolve()}{os.sep}"
    for folder in [PACKAGE, Path(os.__file__).parent, *site.getsitepackages(), site.USER_SITE]
)
_searched: list[Path] = []  # for the last study
_added: list[str] = []  # those of them that were not on `sys.path`


def folders(study: Study) -> tuple[Path, ...]:
    """Beside the notebooks first, as in JupyterLab."""
    return study.root / "notebooks", study.file.parent, study.root


def load(setting: str, source: str, search: Sequence[Path], root: Path) -> Any:
    """What `source` names, or a refusal that begins with the study file's `setting`."""
    if list(search) != _searched:
        _turn_to(search)
    importlib.invalidate_caches()
    module, _, attribute = source.partition(":")
    with at_home(root):
        try:
            return getattr(importlib.import_module(module), attribute)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise AuditError(f"{setting}: cannot import {source} ({cause}).") from error


@contextmanager
def at_home(root: Path) -> Iterator[None]:
    """A model runs in `root`, so that it finds its weights as it does in the user's script."""
    with chdir(root), redirect_stdout(sys.stderr):  # pages leave out stderr
        yield


def forget(modules: Iterable[str]) -> None:
    for name in modules:
        sys.modules.pop(name, None)


def imported() -> dict[str, Path]:
    """The file of each module in this process, installed libraries apart."""
    # Asked for an attribute in the usual way, a lazy module would load.
    specs = {n: inspect.getattr_static(m, "__spec__", None) for n, m in list(sys.modules.items())}
    return {
        name: Path(spec.origin)
        for name, spec in specs.items()
        if getattr(spec, "has_location", False)
        and not spec.origin.startswith(LIBRARIES)  # most are, and resolving is slow
        and not str(Path(spec.origin).resolve()).startswith(LIBRARIES)
    }


def _turn_to(search: Sequence[Path]) -> None:
    """The last study may have had modules of the same names, which Python would hand out again."""
    packages = {
        package
        for name, file in imported().items()
        for folder in _searched
        for package in [name.partition(".")[0]]
        if file == folder / f"{package}.py" or file.is_relative_to(folder / package)
    }
    forget([name for name in sys.modules if name.partition(".")[0] in packages])
    sys.path[:] = [folder for folder in sys.path if folder not in _added]
    _searched[:] = search
    _added[:] = [folder for folder in dict.fromkeys(map(str, search)) if folder not in sys.path]
    sys.path += _added  # last, so that a file such as select.py shadows nothing
