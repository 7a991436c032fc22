"""What a study has written and whose report it is, so that nothing else is ever replaced."""

import base64
import html
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote

from lesion_audit.base.cache import file_digest, read_record
from lesion_audit.base.errors import AuditError
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.study import Study, shipped


class Ledger:
    """Kept in `build/<study>/published`, since it names local files."""

    def __init__(self, root: Path, name: str) -> None:
        self.root, self.build, self.reports = root, root / "build" / name, root / "reports" / name
        self.audit_file = self.build / f"{name}.yaml"
        saved = read_record(self.build / "published", "state", "source", "files")
        self.state: str = saved.get("state", "")
        # The study file that the report was made from, or an audit's table: see `_spellings`.
        self.source: list[str] = saved.get("source", [])
        # The hashes that we left each file with; none if it is ours but may have been edited.
        self.files: dict[Path, list[str]] = {
            root / path: hashes for path, hashes in saved.get("files", {}).items()
        }
        if not saved:  # from a clone or version 0.1, or damaged: go by what is there
            for file in self.build.glob("steps/*/private/*/*"):
                self.files[self.build / file.parent.name / file.name] = []
            if any(self.build.glob("steps/*/private/tables")):
                for file in self.build.glob("steps/*/shared/tables/*"):
                    self.files[self.build / "tables" / file.name] = []
            if (table := self.audited_table()) and self._by_audit():
                self.source = self._spellings(table)

    def save(self) -> None:
        files = {path.relative_to(self.root).as_posix(): h for path, h in self.files.items()}
        content = {"state": self.state, "source": self.source, "files": files}
        draft = self.build / ".published.new"
        draft.write_text(json.dumps(content, indent=1))
        draft.replace(self.build / "published")

    def untouched(self, path: Path) -> bool:
        """Whether the file is just as this study wrote it."""
        return path.is_file() and file_digest(path) in self.files.get(path, [])

    def keep(self, paths: Iterable[Path], label: str) -> None:
        """Copy what is about to be replaced to a new folder under `build/<study>/`."""
        names = (label if n == 1 else f"{label}-{n}" for n in itertools.count(1))
        kept = next(self.build / name for name in names if not os.path.lexists(self.build / name))
        for path in paths:
            shared = path.is_relative_to(self.reports)  # both have a tables/
            copy = kept / path.relative_to(self.reports if shared else self.root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)
        place = kept.relative_to(self.root)
        print(f"  what was edited, damaged or made elsewhere is kept in {place}")

    def audited_table(self) -> Path | None:
        """The table of the study file that `audit` left here, if it is one of those."""
        study = read_record(self.audit_file, "predictions", "cohort")
        table = study.get("cohort", {}).get("table")
        return self.build / table if table else None

    def source_of(self, study: Study) -> list[str]:
        if self._is_audit(study):
            return self._spellings(study.folder / study.spec.cohort.table)
        if study.file.parent == shipped("params").resolve():  # a copy from `init` takes over
            return self._spellings(self.root / "params" / study.file.name)
        return self._spellings(study.file)

    def _by_audit(self) -> bool:
        return "<dd>Predictions from " in _own_page(self.reports / "index.html")

    def _is_audit(self, study: Study) -> bool:
        return bool(study.spec.predictions) and study.file == self.audit_file.resolve()

    def _spellings(self, file: Path) -> list[str]:
        """One of these stays the same when the project moves, with the file or without it."""
        file = file.resolve()
        if file.anchor != self.root.anchor:
            return [str(file)]
        return [os.path.relpath(file, self.root), str(file)]

    def refuse_another_report(self, cohort: Cohort) -> None:
        """A report is renewed only from the file or the very cohort that it was made from."""
        study, index = cohort.study, self.reports / "index.html"
        page = _own_page(index)
        if not page or f"Hash {cohort.digest[:12]}." in page:
            return
        if self.source:
            other = set(self.source).isdisjoint(self.source_of(study))
        else:  # all that is known is whether an audit made it
            other = self._is_audit(study) or (self._by_audit() and not study.spec.predictions)
        if other:
            folder = self.reports.relative_to(self.root)
            origin = f", from {self.source[0]}" if self.source else ""
            rename = f"Rename {study.file.name}"
            advice = "Give this one another name with --name" if self._is_audit(study) else rename
            raise AuditError(
                f"{folder} holds another report{origin}. {advice}, or move {folder} away."
            )

    def recognised(self) -> Iterator[Path]:
        """Our pages in the report, whoever made them, and the tables and figures that they show."""
        pages = {path: _own_page(path) for path in self.reports.glob("*.html")}
        yield from (path for path, page in pages.items() if page)
        text = "".join(pages.values())
        for file in [*self.reports.glob("tables/**/*"), *self.reports.glob("figures/*")]:
            # A table as its page words it has two files, and the page may link only the LaTeX.
            linked = file.with_suffix(".tex") if file.match("shown/*.csv") else file
            if f'<a href="{quote(linked.relative_to(self.reports).as_posix())}"' in text:
                yield file
        # Version 0.1 linked no figure.
        shown = set(re.findall(r'src="data:image/png;base64,([^"\s]+)', text))
        for picture in filter(Path.is_file, self.reports.glob("figures/*.png")):
            pdf = picture.with_suffix(".pdf")  # which a user's copy of the picture lacks
            if pdf.is_file() and base64.b64encode(picture.read_bytes()).decode() in shown:
                yield from (picture, pdf)


def _own_page(path: Path) -> str:
    """The text of a page that we wrote under this very name, or else nothing."""
    text = html.unescape(path.read_text("utf-8", "replace")) if path.is_file() else ""
    link = re.search(r'<a [^>]*aria-current="page"[^>]*>', text)
    ours = '<nav aria-label="Pages">' in text and link and f'href="{path.name}"' in link[0]
    return text if ours else ""
