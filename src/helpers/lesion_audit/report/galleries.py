"""Photos of the lesions that a model gets wrong. They are private: no gallery is ever published.

galleries.mistakes(cohort, predictions)  # in JupyterLab, this shows itself
"""

import base64
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from PIL import Image

from lesion_audit.base import words
from lesion_audit.base.errors import AuditError
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.conditions import diagnoses_of
from lesion_audit.report import show
from lesion_audit.report.steps import RUN_VARIABLE
from lesion_audit.stats import comparison
from lesion_audit.stats.estimate import Estimate

if TYPE_CHECKING:
    from lesion_audit.report.page import Page

MOST_CANCERS = 12  # kinds of cancer that get a section each
STYLE = """
.lesions { display: flex; flex-wrap: wrap; gap: 16px }
.lesions figure { margin: 0; width: 224px; font: 14px/1.35 system-ui, sans-serif }
.lesions figcaption { overflow-wrap: anywhere }
.lesions small { opacity: .75 }
"""
Tables = Mapping[str, pd.DataFrame]
Section = tuple[str, pd.Index, Sequence[str]]  # title, rows in order, the models to quote


@dataclass(frozen=True)
class Gallery:
    title: str
    body: str  # HTML

    def _ipython_display_(self) -> None:
        # Captions hold ids, which `share_images` does not cover.
        if RUN_VARIABLE not in os.environ:
            show.html(f"<style>{STYLE}</style>{self.body}", private=True)

    def keep(self, page: "Page", name: str) -> None:
        """Write it under build/, and in JupyterLab show it too."""
        (folder := page.step.private / "galleries").mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.html").write_text(
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(self.title)}'
            '</title><meta name="viewport" content="width=device-width, initial-scale=1">'
            f"<style>body {{ font-family: system-ui, sans-serif; margin: 2em }}{STYLE}</style>"
            f"<h1>{escape(self.title)}</h1><p>Private: this page shows patients' photos and ids."
            f"</p>{self.body}</html>",
            "utf-8",
        )
        if RUN_VARIABLE in os.environ:
            place = f"build/{page.study.name}/galleries/{name}.html"
            page.say(f"The study's owner has the photos in {place}.")
        self._ipython_display_()


def mistakes(
    cohort: Cohort,
    predictions: Tables | None = None,
    slices: Iterable[Estimate] = (),
    most: int = 12,
) -> Gallery:
    """Each model's most confident misses of each cancer, its false alarms, and each slice's errors.

    Without `predictions`, those that came with the cohort's table.
    """
    tables = cohort.imported_predictions if predictions is None else predictions
    if not tables:
        raise AuditError("Give the predictions, as {'name': table}.")
    diagnosis, found = cohort.rows.get("diagnosis", cohort.rows["label"]), list(slices)

    def sections() -> Iterator[Section]:
        for model, table in tables.items():
            cancer, risk = cohort.rows["cancer"].loc[table.index], _risk(cohort, table)
            wrong = table["predicted"].isin(cohort.malignant) != cancer
            errors = risk.where(cancer, -risk)[wrong].sort_values(kind="stable").index
            missed = diagnosis.loc[errors[cancer.loc[errors]]].astype(str)
            for name in missed.value_counts().index[:MOST_CANCERS]:
                yield f"{model} misses {name}", missed.index[missed == name], [model]
            yield f"{model} raises a false alarm", errors[~cancer.loc[errors]], [model]
            for item in (item for item in found if item["model"] == model):
                kind = "misses" if item["metric"] == "cancer_sensitivity" else "false alarms"
                title = (
                    f"{model}: {kind} where {words.conditions(item['conditions'])} "
                    f"({item['verdict']})"
                )
                yield title, errors[errors.isin(item["rows"])], [model]

    return _gallery("The most confident mistakes", cohort, tables, sections(), most)


def disagreements(
    cohort: Cohort, predictions: Tables, pairs: Iterable[comparison.Pair], most: int = 24
) -> Gallery:
    """For each pair of models, the cancers that one finds and the other misses."""

    def sections() -> Iterator[Section]:
        for finds, misses in (way for pair in pairs for way in (pair, pair[::-1])):
            right = comparison.who_is_right(predictions, (finds, misses), cohort.malignant)
            rows = right.index[right["cancer"] & right["model"] & ~right["versus"]]
            risk = _risk(cohort, predictions[misses]).reindex(rows).sort_values(kind="stable")
            yield f"Cancers that {finds} finds and {misses} misses", risk.index, [finds, misses]

    return _gallery("Where the models disagree", cohort, predictions, sections(), most)


def _risk(cohort: Cohort, table: pd.DataFrame) -> pd.Series:
    """NaN, for calls with no score."""
    return table.reindex(columns=[f"p_{name}" for name in cohort.malignant]).sum(
        axis=1, min_count=1
    )


def _gallery(
    title: str, cohort: Cohort, tables: Tables, sections: Iterable[Section], most: int
) -> Gallery:
    if "photos" not in cohort.supports:
        raise AuditError("A gallery needs photos: give --images, or cohort.photos in a study file.")
    diagnosis, parts = diagnoses_of(cohort), []
    risks = {model: _risk(cohort, table) for model, table in tables.items()}

    def caption(row: int, models: Sequence[str]) -> str:
        lines = [f"<b>Labelled {escape(diagnosis[row])}</b>"]
        if "biopsied" in cohort.rows:
            lines[0] += ", biopsied" if cohort.rows.loc[row, "biopsied"] else ", not biopsied"
        for model in (model for model in models if row in tables[model].index):
            score = "" if np.isnan(risk := risks[model][row]) else f", cancer score {risk:.3g}"
            lines.append(escape(f"{model}: {tables[model].loc[row, 'predicted']}{score}"))
        about = [f"{name} {group}" for name, group in cohort.subgroups.loc[row].items()]
        about.append(cohort.rows.loc[row, "image_id"])
        return "<br>".join([*lines, f"<small>{escape('; '.join(about))}</small>"])

    for heading, rows, models in sections:
        shown = rows[:most]
        extent = f"; these are the first {len(shown)}" if len(rows) > most else ""
        parts.append(
            f"<h2>{escape(heading)}</h2><p>{words.count(len(rows), 'images')}{extent}.</p>"
        )
        if len(shown):
            pixels = cohort.photos.pixels(cohort.rows["photo"].loc[shown])
            figures = map(_figure, pixels, (caption(row, models) for row in shown))
            parts.append(f'<div class="lesions">{"".join(figures)}</div>')
    return Gallery(title, "\n".join(parts))


def _figure(pixels: np.ndarray, caption: str) -> str:
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=88)
    address = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    return (
        f'<figure><img src="{address}" alt="A lesion"><figcaption>{caption}</figcaption></figure>'
    )
