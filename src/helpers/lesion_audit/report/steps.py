"""The folder that holds one notebook's results."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lesion_audit.base.cache import digest, tree_digest
from lesion_audit.data.study import Study

# Tells a notebook where it is being run, so that no local path enters its parameters.
RUN_VARIABLE = "LESION_AUDIT_RUN"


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
        return self._read("record.json")

    def finish(self, record: dict[str, Any]) -> None:
        self._write("record.json", record | {"results": self.results_digest()})

    def results_digest(self) -> str:
        return digest(tree_digest(self.shared), tree_digest(self.private), self._read("notes.json"))

    def notes(self, kind: str) -> list[dict[str, Any]]:
        return self._read("notes.json").get(kind, [])

    def note(self, kind: str, entry: dict[str, Any]) -> None:
        self._write("notes.json", self._read("notes.json") | {kind: [*self.notes(kind), entry]})

    def _read(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        return json.loads(path.read_bytes()) if path.exists() else {}

    def _write(self, name: str, content: dict[str, Any]) -> None:
        (self.folder / name).write_text(json.dumps(content, indent=1))
