"""What a notebook holds on to: its study, its cohort, and a place for each kind of result."""

import json
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lesion_audit.base import words
from lesion_audit.base.errors import AuditError, require
from lesion_audit.base.privacy import FEWEST_PATIENTS, merger_note
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.study import available, load_study
from lesion_audit.data.table_files import read_csv, write_csv
from lesion_audit.load import load_cohort, load_external, open_study
from lesion_audit.models.trained import TrainedModel, with_trained
from lesion_audit.report import files, names, parameters, show
from lesion_audit.report.steps import RUN_VARIABLE, Step
from lesion_audit.stats.bootstrap import stacked
from lesion_audit.stats.drawing import STYLE
from lesion_audit.stats.estimate import WITHHELD, Estimate
from lesion_audit.stats.estimate_table import Estimates, worded
from lesion_audit.vision.features import changed_features

KEYS = ["image_id", "patient_id", "label", "predicted"]
FEW_UNSCORED = (
    "A few patients whom some model did not score are left out for every model. The study's owner "
    "has the tables with them."
)
RARE_CLASS = (
    "A class has under five patients, so results by class, balanced accuracy among them, are "
    "withheld. To show them, merge that class with another under cohort.recode in the study file."
)


class Page:
    """A notebook's results: under `lesion-audit reports` for the report, otherwise for scratch.

    page = Page(study, "05_subgroup_breakdown", globals())
    page.finding(f"The cohort has {len(page.cohort):,} images.")
    """

    def __init__(self, study: str, notebook: str, values: Mapping[str, Any]) -> None:
        plt.rcParams.update(STYLE)
        self._run = json.loads(os.environ.get(RUN_VARIABLE, "{}"))
        self.notebook = notebook
        self._mergers: dict[str, str] = {}
        self._shown: dict[str, list[str]] = {}  # the tables' contents, by their files' stem
        if run := self._run:
            data = run["data"] and Path(run["data"])
            self.study = load_study(run["file"], Path(run["root"]), data, run["scheduler"])
            self.step = Step(Path(run["step"]))
            self.earlier = [Step(Path(folder)) for folder in run["earlier"]]
        else:
            self._open_in_lab(study, notebook, values)
        self.spec = self.study.spec
        names.use(self.spec)

    def _open_in_lab(self, study: str, notebook: str, values: Mapping[str, Any]) -> None:
        self.study = open_study(study)
        if source := available("notebooks", "*.py", self.study.root).get(notebook):
            parameters.check(source, values, self.study.spec)
        self.step = Step(self.study.build / "scratch" / notebook)
        shutil.rmtree(self.step.folder, ignore_errors=True)
        self.step.folder.mkdir(parents=True)
        listed = list(self.study.spec.notebooks)
        before = listed[: listed.index(notebook)] if notebook in listed else listed
        self.earlier = [step for name in before if (step := Step.of(self.study, name)).record]
        show.html(f"<style>{show.STYLE.read_text('utf-8')}</style>")
        if self.study.spec.synthetic:
            show.text("Synthetic data: these results describe no real patient.")
        for name, value in self.study.spec.notebooks.get(notebook, {}).items():
            if (here := values.get(name)) != value:
                show.text(f"The study file sets {name} = {value!r}; this notebook has {here!r}.")

    # What the notebook reads

    @cached_property
    def cohort(self) -> Cohort:
        cohort = with_trained(load_cohort(self.study))
        if self._run and self._run["inputs"] != cohort.inputs_digest:
            raise AuditError("The study file or the data changed during the run. Run it again.")
        names.use(self.spec, cohort)
        return self._as_published(cohort)

    @cached_property
    def external(self) -> Cohort:
        """The second cohort, with our labels, fields and definition of cancer."""
        return self._as_published(load_external(self.cohort))

    @cached_property
    def trained(self) -> dict[str, TrainedModel]:
        """The study file's `trained` models, which can be asked about altered records."""
        return {name: TrainedModel(self.cohort, name) for name in self.spec.trained}

    @cached_property
    def callable_models(self) -> dict[str, Any]:
        """The audited model, or each trained one, ready to be shown changed records and photos."""
        models = self.spec.callable_models
        if set(models) <= set(self.spec.trained):
            return {name: self.trained[name] for name in models}
        from lesion_audit.models.refitted import RefittedModel  # brings scikit-learn

        # `kernel` and `image` are one model, under the name that its notebook gave it.
        made = {note["name"] for note in self.notes("models")}
        name = self.audited([n for n in models if n != "kernel" or n in made] or models)
        if "photos" not in self.cohort.supports or name == "metadata":
            return {name: RefittedModel(self.cohort, name, None)}
        return {name: RefittedModel(self.cohort, name, partial(changed_features, self.cohort))}

    def _as_published(self, cohort: Cohort) -> Cohort:
        """The privacy rule is applied here, before anything is computed. The owner sees all."""
        if not self._run or self._run.get("full"):
            return cohort
        shared = self._scored_by_all(cohort).for_sharing(self._withhold)
        for attribute, small in shared.privacy.untested.items():
            merged = set(shared.subgroups[attribute]) - set(cohort.subgroups[attribute])
            self._mergers |= dict.fromkeys(merged, merger_note(attribute, small))
        if len(cohort.classes) > 2 and not shared.may_show(shared.rows["label"]):
            self._withhold(RARE_CLASS)
        return shared

    def _scored_by_all(self, cohort: Cohort) -> Cohort:
        """Without the few rows that a model lacks, which two models' counts would give away."""
        rows, lacking = cohort.rows, pd.Series(False, cohort.rows.index)
        for _, own in cohort.imported.groupby("model"):
            absent = ~rows.index.isin(own.index)
            if 0 < rows["patient_id"][absent].nunique() < FEWEST_PATIENTS:
                lacking |= absent
        if cohort.study.spec.public or not lacking.any():
            return cohort
        self._withhold(FEW_UNSCORED)
        return cohort.subset(~lacking)

    def _withhold(self, text: str) -> None:
        if {"text": text} not in self.step.notes("withheld"):
            self.step.note("withheld", {"text": text})

    def notes(self, kind: str) -> list[dict[str, Any]]:
        """What the earlier notebooks noted, such as their `findings` or `models`."""
        return [note for step in self.earlier for note in step.notes(kind)]

    def predictions(self, every_draw: bool = False) -> dict[str, pd.DataFrame]:
        """By model, under the cohort's index: trained, imported or an earlier notebook's.

        With `every_draw`, a model that was fitted on several draws of the folds has each row once
        for each, under a column `draw`.
        """
        tables = {name: model.predict() for name, model in self.trained.items()}
        for name, table in tables.items():
            write_csv(table, self.step.private / "predictions" / f"{name}.csv")
        tables, rows = tables | self.cohort.imported_predictions, self.cohort.rows
        for step in self.earlier:
            for model in step.notes("models"):
                if not self._run and model["rows"] != self.cohort.rows_digest:
                    raise AuditError("The last build is of another cohort. Run `make reports`.")
                folder = "draws" if every_draw and model.get("draws", 1) > 1 else ""
                table = read_csv(
                    step.private / "predictions" / folder / f"{model['name']}.csv", KEYS
                )
                place = pd.Index(rows["image_id"]).get_indexer(table["image_id"])
                kinds = dict.fromkeys(["label", "predicted"], rows["label"].dtype)
                tables[model["name"]] = table.astype(kinds).set_axis(rows.index[place])
        if not tables:
            raise AuditError(
                "No earlier notebook has made predictions. List one, or run `make reports`."
            )
        return tables

    def audited(self, models: Sequence[str], strict: bool = False) -> str:
        """The model to judge: the study file's choice, its first trained one, or else the safest.

        Unless `strict`, a choice that this page does not have gives way to the safest.
        """
        named = self.spec.audited
        if strict and named:
            require([named], models, "model to audit named")
        preferred = [named or "", *self.spec.trained, "guarded_fusion", "kernel", "image", *models]
        return next(model for model in preferred if model in models)

    def published(self, kind: str, first: str, second: str) -> Callable[[Estimate], float | None]:
        """Looks up an estimate's published figure, by two of its keys, for `Estimates.annotate`."""

        def spelled(key: Any) -> str:
            return f"{key:g}" if isinstance(key, float) else str(key).removesuffix(".0")

        table = self.spec.published.figures.get(kind, {})
        figures = {(spelled(a), spelled(b)): value for a in table for b, value in table[a].items()}
        return lambda item: figures.get((spelled(item[first]), spelled(item[second])))

    # What it shows and saves

    source = staticmethod(show.source)

    def say(self, text: str) -> None:
        if WITHHELD not in text:
            show.text(text)

    def introduce(self, text: str) -> None:
        """What a reader must know first; the page puts it above the findings."""
        self.step.note("introduction", {"text": words.sentences(text)})

    def finding(
        self,
        text: str,
        figure: str | None = None,
        lead: bool = False,
        repeat_in: Literal["cautions", "caveats"] | None = None,
        answers: Literal["release", "depends", "fails"] | None = None,
        harm: float = 0,
        about: str | None = None,
    ) -> None:
        """State a result here and at the top of the page, first if it is a `lead`.

        Its first sentence is the claim. The summary opens with those that `answers` one of its
        questions, the greatest `harm` first: the share of cancers, or of calls, shown to be at
        stake. It favours those `about` an audited model. It repeats the other leads with their
        figure, and the `caveats` under its limits. Later pages repeat the `cautions`. A finding
        that quotes a withheld figure is left out.
        """
        if WITHHELD in text:
            return
        text = words.sentences(text)
        note = {"text": text, "figure": figure, "lead": lead, "answers": answers, "about": about}
        self.step.note("findings", note | {"harm": float(np.nan_to_num(harm))})
        if repeat_in:
            self.step.note(repeat_in, {"text": text})
        show.html(f'<p class="finding">{show.claimed(text)}</p>')

    def verdict(self, model: str, verdict: str) -> None:
        """Record what the release rule says of a model, for the terminal and `--strict`."""
        self.step.note("release", {"model": model, "verdict": verdict})

    def table(
        self, table: pd.DataFrame, caption: str, name: str | None = None, summary: bool = False
    ) -> None:
        """Show a table; with a name, save it too. A named index is shown and saved."""
        flat = table.reset_index() if any(table.index.names) else table
        if name:
            self.save(flat, name)
        if summary:
            self.step.note("tables", {"caption": caption, "rows": flat.to_dict("records")})
        caption, shown = words.sentences(caption), show.as_text(flat)
        if flat.empty:
            return show.text(f"{caption} Nothing to list.")
        stem = f"tables/shown/{self._stem(name or caption, shown)}"
        files.save_table(shown, caption, self.step.shared / stem)
        saved = {"CSV": f"tables/{name}.csv" if name else f"{stem}.csv", "LaTeX": f"{stem}.tex"}
        show.table(shown, caption, self.linked(saved))

    def _stem(self, title: str, shown: pd.DataFrame) -> str:
        """A file name from a table's first words, numbered if another table has them too."""
        first_words = re.findall(r"[a-z0-9]+", title.lower())[:5]
        stem = "-".join([self.notebook, *first_words])[:100]
        if (content := shown.to_csv()) not in (seen := self._shown.setdefault(stem, [])):
            seen.append(content)
        return f"{stem}.{place + 1}" if (place := seen.index(content)) else stem

    def linked(self, saved: dict[str, str]) -> dict[str, str]:
        """The files to link to. JupyterLab has no report for the links to lead into."""
        return saved if self._run else {}

    def save(self, results: Estimates | pd.DataFrame, name: str) -> None:
        """Save aggregates in the shared report."""
        table = results.table if isinstance(results, Estimates) else results
        write_csv(table.round(6), path := self.step.shared / "tables" / f"{name}.csv")
        for merged, note in self._mergers.items():
            if merged.replace('"', '""') in path.read_text("utf-8"):
                self._withhold(note)

    def figure(
        self, drawn: Figure | Axes, name: str, title: str, alt: str, table: str | None = None
    ) -> None:
        """Show and save a figure. `alt` gives its result, and `table` has its numbers, if the
        saved table of that `name` does not."""
        if self._run.get("full"):  # only its tables are kept
            return plt.close("all")
        files.save_figure(drawn, self.step.shared / "figures" / name)
        saved = {"PDF": f"figures/{name}.pdf", "PNG": f"figures/{name}.png"}
        if table or (self.step.shared / "tables" / f"{name}.csv").exists():
            saved["CSV"] = f"tables/{table or name}.csv"
        alt = title if WITHHELD in alt else alt
        note = {"name": name, "title": words.sentences(title), "alt": words.sentences(alt)}
        self.step.note("figures", note | {"files": saved})
        png = (self.step.shared / saved["PNG"]).read_bytes()
        show.figure(png, **note, files=self.linked(saved))

    def gallery(self, drawn: Figure, name: str, title: str, alt: str) -> None:
        """A figure with patients' photos: kept under build/, and in the page only if shared."""
        title = words.sentences(title)
        show.photos(files.save_photos(drawn, title, self.step.private / "galleries" / name), alt)

    def beside_published(
        self,
        source: str,
        protocols: Mapping[str, Estimates],
        figure: str,
        caption: str,
        style: str = ".3f",
    ) -> None:
        """Show estimates annotated with `published` beside it, and pass them to the summary.

        The first protocol's are "ours". `figure` is the template that names each line.
        """
        lines: dict[str, dict[str, Any]] = {}
        for place, (protocol, found) in enumerate(protocols.items()):
            for item in found:
                notes = {name: item[name] for name in found.notes}
                theirs, verdict = notes.pop("published"), notes.pop("verdict", None)
                ours = format(item, style) + (f": {verdict}" if verdict else "")
                line = lines.setdefault(worded(item, figure), {})
                line["published"] = "–" if theirs is None else words.number(theirs, style)
                line |= {f"protocol: {protocol}" if place else "ours": ours} | notes
                if not place and theirs is not None:
                    shown = {
                        "figure": worded(item, figure),
                        "published": line["published"],
                        "ours": ours,
                    }
                    self.step.note("published", {"source": source} | shown)
        table = pd.DataFrame.from_dict(lines, orient="index").fillna("–").rename_axis("figure")
        self.table(table.loc[:, (table != "–").any()], caption)

    def save_predictions(self, *draws: Mapping[str, pd.DataFrame]) -> None:
        """Keep predictions under build/: by model, for each draw of the folds.

        Those that an earlier notebook saved stay as they are.
        """
        saved, folder = (
            {note["name"] for note in self.notes("models")} | set(self.spec.trained),
            self.step.private / "predictions",
        )
        for model in (name for name in draws[0] if name not in saved):
            note = {"name": model, "rows": self.cohort.rows_digest, "draws": len(draws)}
            self.step.note("models", note)
            write_csv(draws[0][model], folder / f"{model}.csv")
            if len(draws) > 1:
                write_csv(stacked(draws)[model], folder / "draws" / f"{model}.csv")

    def save_external_predictions(self, tables: Mapping[str, pd.DataFrame]) -> None:
        for model, table in tables.items():
            write_csv(table, self.step.private / "predictions" / "external" / f"{model}.csv")
