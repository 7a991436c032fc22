"""Put the steps' results where people read them, all at once, among the user's own files."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from lesion_audit.base.cache import PACKAGE, digest, package_digest, tree_digest
from lesion_audit.base.errors import AuditError, listing
from lesion_audit.data.study import Study
from lesion_audit.report.steps import Step
from lesion_audit.run.ledger import Ledger

NEW, OLD = ".lesion-audit-new", ".lesion-audit-old"


def inputs(study: Study) -> set[Path]:
    cohort = study.spec.cohort
    tables = [study.folder / each for each in (cohort.table, *(j.table for j in cohort.join))]
    return {path.resolve() for path in (study.file, *tables, *study.weights.values())}


def publish(study: Study, steps: Sequence[Step], outdated: Sequence[str], ledger: Ledger) -> None:
    # A CSV cannot carry the banner that its page does.
    current = [step for step in steps if step.name not in outdated]
    full = any((step.private / "tables").is_dir() for step in current)
    looks = package_digest("run/render.py"), tree_digest(PACKAGE / "run/templates")
    state = digest([step.record for step in steps], outdated, looks)
    published = [path for path in ledger.files if path != ledger.audit_file]
    if state != ledger.state or not all(map(ledger.untouched, published)):
        from lesion_audit.run.render import render  # slow to import

        files = {study.reports / s.page: render(s, steps, outdated, study).encode() for s in steps}
        for step in current:
            files |= _contents(step.shared, study.reports)
            if full:
                files |= _contents(step.shared / "tables", study.build / "tables")
            for kind in ("predictions", "galleries", "tables"):
                files |= _contents(step.private / kind, study.build / kind)
        _replace(files, {*published, *ledger.recognised()}, inputs(study), ledger)
    ledger.state, ledger.source = state, ledger.source_of(study)
    ledger.save()
    if full:
        tables = (study.build / "tables").relative_to(study.root)
        print(f"  the report hides small groups; the full tables, not for sharing, are in {tables}")


def _contents(source: Path, target: Path) -> dict[Path, bytes]:
    files = filter(Path.is_file, source.glob("**/*"))
    return {target / file.relative_to(source): file.read_bytes() for file in files}


def _replace(
    files: Mapping[Path, bytes], ours: set[Path], read: Collection[Path], ledger: Ledger
) -> None:
    """Write `files` and withdraw the rest of `ours`, sparing whatever the study has `read`."""
    old = {path for path in ours if path.is_file() and path.resolve() not in read}
    if taken := [path for path in files if os.path.lexists(path) and path not in old]:
        raise AuditError(
            "This study would write over a file that it reads or did not make: "
            f"{listing(path.relative_to(ledger.root) for path in taken)}. "
            "Move it away, or give the study another name."
        )
    doubtful = [path for path in old if not ledger.untouched(path)]
    if any(path.read_bytes() != files.get(path) for path in doubtful):
        ledger.keep(doubtful, "replaced-report")
    hashes = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
    # Both old and new are entered first, so that they are known as ours even after a kill.
    for path in old | set(files):
        entered = ledger.files.setdefault(path, [])
        if path in hashes:
            entered.append(hashes[path])
    ledger.state = ""
    ledger.save()
    _swap(files, old, {path.parent for path in ours | set(files)})
    ledger.files = {path: h for path, h in ledger.files.items() if path == ledger.audit_file}
    ledger.files |= {path: [content] for path, content in hashes.items()}


def _swap(files: Mapping[Path, bytes], old: Collection[Path], folders: Collection[Path]) -> None:
    """Write everything aside, then rename; undo the renames if one fails or is interrupted."""

    def aside(path: Path, ending: str) -> Path:
        return path.with_name(f".{path.name}{ending}")

    def move_back(path: Path, origin: Path) -> None:
        if not origin.exists():
            path.replace(origin)

    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            aside(path, NEW).write_bytes(content)
        moves = [(path, aside(path, OLD)) for path in old]
        moves += [(aside(path, NEW), path) for path in files]
        with ExitStack() as undo:
            for origin, target in moves:
                undo.callback(move_back, target, origin)
                origin.replace(target)
            undo.pop_all()
    finally:
        for folder in sorted(folders, reverse=True):
            for leftover in [*folder.glob(f".*{NEW}"), *folder.glob(f".*{OLD}")]:
                leftover.unlink()
            with suppress(OSError):  # only an empty folder goes
                folder.rmdir()
