"""The folder that holds one notebook's results."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lesion_audit.base.cache import digest, file_digest, read_record, tree_digest
from lesion_audit.data.study import Study

# Tells a notebook where it is being run, so that no local path enters its parameters.
RUN_VARIABLE = "LESION_AUDIT_RUN"
PARTS = {"shared", "private", "executed.ipynb", "notes.json", "record.json"}


@dataclass(frozen=True)
class Step:
    folder: Path

    @classmethod
    def of(cls, study: Study, notebook: str) -> Self:
        return cls(study.build / "steps" / notebook)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def page(self) -> str:
        return "index.html" if self.name == "summary" else f"{self.name}.html"

    @property
    def shared(self) -> Path:
        """Aggregates, copied into reports/."""
        return self.folder / "shared"

    @property
    def private(self) -> Path:
        """Rows and photos, which never leave build/."""
        return self.folder / "private"

    @property
    def executed(self) -> Path:
        return self.folder / "executed.ipynb"

    @property
    def record(self) -> dict[str, Any]:
        """The stamp, title and provenance of the finished run; empty if there is none."""
        return read_record(self.folder / "record.json", "stamp", "title", "provenance", "results")

    @property
    def intact(self) -> bool:
        """Whether a run finished here, and nothing that it left has changed since."""
        record = self.record
        if record.get("results") != self.results_digest() or not self.executed.is_file():
            return False
        if "executed" not in record:  # version 0.1 kept no hash of it
            return bool(read_record(self.executed, "cells"))
        return record["executed"] == file_digest(self.executed)

    def files_to_keep(self) -> list[Path]:
        """What a new run could not make again: all of a step that was touched, or else strays."""
        files = [path for path in self.folder.glob("**/*") if path.is_file()]
        if not self.intact:
            return files
        return [path for path in files if path.relative_to(self.folder).parts[0] not in PARTS]

    def finish(self, record: dict[str, Any]) -> None:
        hashes = {"results": self.results_digest(), "executed": file_digest(self.executed)}
        self._write("record.json", record | hashes)

    def results_digest(self) -> str:
        return digest(tree_digest(self.shared), tree_digest(self.private), self._notes())

    def notes(self, kind: str) -> list[dict[str, Any]]:
        return self._notes().get(kind, [])

    def note(self, kind: str, entry: dict[str, Any]) -> None:
        self._write("notes.json", self._notes() | {kind: [*self.notes(kind), entry]})

    def _notes(self) -> dict[str, Any]:
        return read_record(self.folder / "notes.json")

    def _write(self, name: str, content: dict[str, Any]) -> None:
        (self.folder / name).write_text(json.dumps(content, indent=1))
