"""What a notebook holds on to: its study, its cohort, and a place for each kind of result."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lesion_audit.base.errors import AuditError, require
from lesion_audit.base.privacy import without_small_counts
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.study import load_study
from lesion_audit.data.table_files import read_csv, write_csv
from lesion_audit.load import load_cohort
from lesion_audit.report import plots, show
from lesion_audit.report.steps import RUN_VARIABLE, Step
from lesion_audit.stats.bootstrap import Bootstrap

KEYS = ["image_id", "patient_id", "label", "predicted", "model", "class", "attribute", "group"]


class Page:
    """Under `lesion-audit reports` results go to the build; in JupyterLab, to a scratch folder."""

    def __init__(self, study: str, notebook: str, parameters: Mapping[str, Any]) -> None:
        plots.use_style()
        self._expected_inputs = None
        if run := os.environ.get(RUN_VARIABLE):
            given = json.loads(run)
            data = given["data"] and Path(given["data"])
            self.study = load_study(given["file"], Path(given["root"]), data, given["scheduler"])
            self._expected_inputs = given["inputs"]
            self.step = Step(Path(given["step"]))
            self.earlier = [Step(Path(folder)) for folder in given["earlier"]]
        else:
            self._open_in_lab(study, notebook, parameters)
        self.spec = self.study.spec

    def _open_in_lab(self, study: str, notebook: str, parameters: Mapping[str, Any]) -> None:
        root = Path.cwd().parent if Path.cwd().name == "notebooks" else Path.cwd()
        data = os.environ.get("DATA")
        self.study = load_study(study, root, root / data if data else None)
        self.step = Step(self.study.build / "scratch" / notebook)
        shutil.rmtree(self.step.folder, ignore_errors=True)
        self.step.folder.mkdir(parents=True)
        listed = list(self.study.spec.notebooks)
        before = listed[: listed.index(notebook)] if notebook in listed else listed
        self.earlier = [step for name in before if (step := Step.of(self.study, name)).record]
        if self.study.spec.synthetic:
            show.text("Synthetic data: these results describe no real patient.")
        for name, value in self.study.spec.notebooks.get(notebook, {}).items():
            if parameters.get(name) != value:
                here = parameters.get(name)
                show.text(f"The study file sets {name} = {value!r}; this notebook has {here!r}.")

    @cached_property
    def cohort(self) -> Cohort:
        cohort = load_cohort(self.study)
        if self._expected_inputs not in (None, cohort.inputs_digest):
            raise AuditError("The study file or the data changed during the run. Run it again.")
        return cohort

    def bootstrap(self, cohort: Cohort | None = None) -> Bootstrap:
        cohort = self.cohort if cohort is None else cohort
        patients = cohort.rows["patient_id"]
        return Bootstrap(patients, self.cohort.malignant, self.cohort.resamples, self.spec.seed)

    say = staticmethod(show.text)
    source = staticmethod(show.source)

    def introduce(self, text: str) -> None:
        """What a reader must know first; the page puts it above the findings."""
        self.step.note("introduction", {"text": text})

    def finding(self, text: str, figure: str | None = None, lead: bool = False) -> None:
        """State a result here and at the top of the page, first if it is the `lead`.

        The summary repeats leads, and findings that name their figure.
        """
        self.step.note("findings", {"text": text, "figure": figure, "lead": lead})
        show.text(text, "finding")

    def caution(self, text: str) -> None:
        """A finding that later pages must repeat wherever they show ordinary fusion."""
        self.step.note("cautions", {"text": text})
        self.finding(text)

    def caveat(self, text: str) -> None:
        """A finding that the summary lists among the study's limits."""
        self.step.note("caveats", {"text": text})
        self.finding(text)

    def repeat_cautions(self) -> None:
        for step in self.earlier:
            for caution in step.notes("cautions"):
                show.text(caution["text"])

    def table(
        self, table: pd.DataFrame, caption: str, name: str | None = None, summary: bool = False
    ) -> None:
        """Show a table; with a name, save it too. A named index is shown and saved."""
        flat = table.reset_index() if any(table.index.names) else table
        if name:
            self.save(flat, name)
        if summary:
            self.step.note("tables", {"caption": caption, "rows": flat.to_dict("records")})
        show.table(flat, caption)

    def save(self, table: pd.DataFrame, name: str) -> None:
        """Save aggregates in the shared report."""
        write_csv(without_small_counts(table).round(6), self.step.shared / "tables" / f"{name}.csv")

    def figure(self, drawn: Figure | Axes, name: str, title: str, alt: str) -> None:
        png = show.save_figure(drawn, title, self.step.shared / "figures" / name)
        self.step.note("figures", {"name": name, "alt": alt})
        show.image(png, alt)

    def gallery(self, drawn: Figure, name: str, title: str, alt: str) -> None:
        """A figure with patients' photos: kept under build/, and in the page only if shared."""
        png = show.save_figure(drawn, title, self.step.private / "galleries" / name, photos=True)
        show.image(png, alt, private=True)

    def beside_published(self, table: pd.DataFrame, source: str, caption: str) -> None:
        """Show columns `figure, published, ours` and any others, and pass them to the summary."""
        given = table["published"] != "–"
        for row in table.loc[given, ["figure", "published", "ours"]].to_dict("records"):
            self.step.note("published", {"source": source} | row)
        show.table(table if given.any() else table.drop(columns="published"), caption)

    def save_predictions(self, tables: Mapping[str, pd.DataFrame]) -> None:
        for model, table in tables.items():
            self.step.note("models", {"name": model, "rows": self.cohort.rows_digest})
            write_csv(table, self.step.private / "predictions" / f"{model}.csv")

    def predictions(self) -> dict[str, pd.DataFrame]:
        """By model, under the cohort's index: those the table came with, and earlier notebooks'."""
        cohort, rows = self.cohort, self.cohort.rows
        tables = {
            model: rows[["image_id", "patient_id", "label"]]
            .assign(fold=cohort.folds)
            .join(own.drop(columns="model"), how="inner")
            for model, own in cohort.imported.groupby("model", sort=False)
        }
        for step in self.earlier:
            for model in step.notes("models"):
                if model["rows"] != cohort.rows_digest:
                    raise AuditError("The last build is of another cohort. Run `make reports`.")
                table = read_csv(step.private / "predictions" / f"{model['name']}.csv", KEYS)
                place = pd.Index(rows["image_id"]).get_indexer(table["image_id"])
                kinds = dict.fromkeys(["label", "predicted"], rows["label"].dtype)
                tables[model["name"]] = table.astype(kinds).set_axis(rows.index[place])
        if not tables:
            raise AuditError(
                "No earlier notebook has made predictions. List one, or run `make reports`."
            )
        return tables

    def audited(self, models: Sequence[str], strict: bool = False) -> str:
        """The model to judge: the study file's choice, or else the safest that there is.

        Unless `strict`, a choice that this page does not have gives way to the safest.
        """
        named = self.spec.audited
        if strict and named:
            require([named], models, "model to audit named")
        return next(
            m for m in [named or "", "guarded_fusion", "kernel", "image", *models] if m in models
        )
