"""Try a trained model on a few rows in a process of its own, and see which files it rests on."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd

from lesion_audit.base.cache import digest, file_digest, read_record
from lesion_audit.base.errors import AuditError
from lesion_audit.data.photos import original
from lesion_audit.models.calling import Caller, ModelRaised
from lesion_audit.models.own_modules import LIBRARIES, imported

SAME = 1e-4  # two answers that differ by less are one, but for a GPU's rounding
SAME_ALONE = 0.02  # a batch of another size rounds differently, much so in half precision


def probe(
    caller: Caller, files: Sequence[Path], records: pd.DataFrame, kept: Path, afresh: bool
) -> dict[str, Any]:
    """What `_try` finds, and a `version` that changes whenever the model may have.

    Unless `afresh`, what is `kept` from last time stands while none of its files was touched.
    """
    given = digest(caller, files, records.to_dict("list"))
    last = read_record(kept, "given", "marks", "hashes", "answers", "version")
    if not afresh and last.get("given") == given and last["marks"] == _marks(last["marks"]):
        return last
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "found.json")
        done = subprocess.run(
            [sys.executable, "-P", "-B", "-m", __name__, result],
            input=pickle.dumps((caller, files, records)),
            capture_output=True,
        )
        found = read_record(result)
    if not found:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise AuditError(f"trained.{caller.name} stopped with status {done.returncode}. {said}")
    if "refusal" in found:
        raise AuditError(found["refusal"])
    marks = _marks(found.pop("files"))
    hashes = sorted(file_digest(Path(file)) for file in marks)
    found |= {"given": given, "marks": marks, "hashes": hashes}
    # The answers tell of a change that no file shows, such as a new version of a library.
    alike = all(last.get(key) == found[key] for key in ("hashes", "columns", "code")) and (
        found["unsteady"] or np.allclose(last["answers"], found["answers"], rtol=0, atol=SAME)
    )
    found["version"] = last["version"] if alike else digest(found["code"], hashes, found["answers"])
    kept.parent.mkdir(parents=True, exist_ok=True)
    kept.write_text(json.dumps(found))
    return found


def _marks(files: Sequence[str]) -> dict[str, list[int]]:
    stats = {file: Path(file).stat() for file in files if Path(file).is_file()}
    return {file: [s.st_size, s.st_mtime_ns, s.st_ctime_ns] for file, s in stats.items()}


class Watch:
    """The files that are read from here on.

    Python tells of those that it opens. ONNX Runtime and safetensors open theirs in compiled code,
    so any path counts too that the user's code passes on, or that a loading function is given.
    """

    def __init__(self) -> None:
        self.read: set[str] = set()
        self.written: set[str] = set()
        sys.addaudithook(self._audited)
        sys.settrace(self._called)

    def _audited(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "open":
            writes = details[2] & (os.O_WRONLY | os.O_RDWR)
            _add(self.written if writes else self.read, details[0])
        elif event == "os.rename":
            _add(self.written, details[1])

    def _called(self, frame: FrameType, *_: Any) -> None:
        name, package = frame.f_code.co_name, str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in sys.stdlib_module_names and name not in ("__str__", "__fspath__"):
            return  # to ask whether a file exists is not to read it
        source = frame.f_back.f_code.co_filename if frame.f_back else "<"
        if "load" in name or not source.startswith(("<", *LIBRARIES)):
            for value in list(frame.f_locals.values()):
                _add(self.read, value)

    def files(self, modules: Sequence[str]) -> list[str]:
        """Without installed code, the system's own files, and logs or caches that were written."""
        sys.settrace(None)
        kept = {
            file
            for file in self.read - self.written
            if not file.startswith(("/proc/", "/sys/", "/dev/"))
            and not file.endswith(".pyc")
            and not (file.startswith(LIBRARIES) and (file.endswith(".py") or "-info" in file))
        }
        return sorted(kept | {sys.modules[name].__file__ or "" for name in modules})


def _add(files: set[str], value: Any) -> None:
    if issubclass(type(value), str | Path):  # isinstance would wake a lazy module
        with suppress(OSError, ValueError):
            files.add(str(Path(value).absolute()))


def _try(caller: Caller, files: Sequence[Path], records: pd.DataFrame) -> dict[str, Any]:
    """The `answers` and their `columns`, whether they are `unsteady`, and its `fatal_blanks`."""
    before, watch = set(imported()), Watch()

    def photos(count: int) -> Any:
        batch = [original(file) for file in files[:count]] if files else [None] * count
        return caller.embed(batch) if caller.spec.embed else batch

    first = caller.predict(photos(len(records)), records)
    if first.isna().any(axis=None):
        raise AuditError(
            f"trained.{caller.name}: {caller.spec.predict} returned NaN for "
            f"{first.isna().any(axis=1).sum()} of {len(records)} rows that have no blank field."
        )
    again, alone = caller.predict(photos(len(records)), records), photos(1)
    unsteady = ""
    if not np.allclose(first, again, rtol=0, atol=SAME):
        unsteady = "each time that it is asked"
    elif not np.allclose(first[:1], caller.predict(alone, records[:1]), rtol=0, atol=SAME_ALONE):
        unsteady = "with other rows in the batch"
    fatal, pair = {}, photos(2)
    for name in records:
        blanked = records[:2].assign(**{name: records[name][:2].mask([True, False])})
        try:
            if (
                caller.predict([*pair] if isinstance(pair, list) else pair.copy(), blanked)
                .isna()
                .any(axis=None)
            ):
                fatal[name] = "returns NaN"
        except ModelRaised as error:
            fatal[name] = f"raises {error.kind}"
    code = [caller.spec.predict, caller.spec.embed]
    modules = [name for name in imported() if name not in before]
    named = [source.partition(":")[0] for source in code if source]
    return {
        "code": code,
        "columns": list(first),
        "answers": first.to_numpy().tolist(),
        "unsteady": unsteady,
        "fatal_blanks": fatal,
        "modules": modules,
        "files": [f for f in watch.files([*modules, *named]) if Path(f) not in files],
    }


if __name__ == "__main__":
    try:
        outcome = _try(*pickle.load(sys.stdin.buffer))
    except AuditError as refusal:
        outcome = {"refusal": str(refusal)}
    Path(sys.argv[1]).write_text(json.dumps(outcome))
