"""What one page repeats from another.

recap.answer("Whom does it fail?", recap.answers(page, "fails")[:3])
"""

from collections.abc import Collection, Mapping, Sequence
from html import escape
from typing import Any
from urllib.parse import quote

import pandas as pd

from lesion_audit.base import words
from lesion_audit.data.cohort import Cohort
from lesion_audit.report import show
from lesion_audit.report.page import Page
from lesion_audit.stats.estimate_table import Estimates


def answers(page: Page, question: str) -> list[dict[str, Any]]:
    """The findings that answer a question, worst first, each with the `link` to its place."""
    found = [
        finding | {"link": f"{step.page}#finding-{number}"}
        for step in page.earlier
        for number, finding in enumerate(step.notes("findings"), 1)
        if finding.get("answers") == question
    ]
    return sorted(found, key=lambda finding: -finding["harm"])


def answer(question: str, findings: Sequence[Mapping[str, Any]]) -> None:
    """A question with its answers, each linked to its evidence."""
    items = []
    for finding in findings:
        link = (
            f' <a href="{quote(finding["link"], "/#")}">Evidence</a>' if "link" in finding else ""
        )
        items.append(f"<li>{show.claimed(words.sentences(finding['text']))}{link}</li>")
    answers = f"<h2>{escape(question)}</h2><ul>{''.join(items)}</ul>"
    show.html(f'<section class="findings">{answers}</section>')


def main_figures(page: Page, said: Collection[str]) -> None:
    """Under a link to each page, its lead findings that were not `said` yet, and its figure."""
    for step in page.earlier:
        figures = {figure["name"]: figure for figure in step.notes("figures")}
        ranked = sorted(step.notes("findings"), key=lambda finding: not finding["lead"])
        leads = [f["text"] for f in ranked if f["lead"] and f["text"] not in said]
        main = next((figures[f["figure"]] for f in ranked if f["figure"] in figures), None)
        if not (leads or main):
            continue
        show.html(f'<h3><a href="{quote(step.page)}">{escape(step.record["title"])}</a></h3>')
        for lead in leads[:2]:
            show.html(f"<p>{show.claimed(lead)}</p>")
        if main:
            saved = main["files"] | {"Method and code": f"{step.page}#figure-{main['name']}"}
            png = (step.shared / saved["PNG"]).read_bytes()
            show.figure(png, main["name"], main["title"], main["alt"], page.linked(saved))


def specificity(cohort: Cohort, table: pd.DataFrame) -> str:
    """A model's specificity in words, never without its two halves where biopsies are known."""
    subsets = {"all": pd.Series(True, cohort.rows.index)}
    if "biopsied" in cohort.rows:
        subsets |= {"biopsied": cohort.rows["biopsied"], "unbiopsied": ~cohort.rows["biopsied"]}
    whole, *halves = cohort.bootstrap().evaluate(
        table, ["cancer_specificity"], by=subsets, empty=True
    )
    if not (halves and all(half.defined for half in halves)):
        return f"{whole:.0%}"
    return (
        f"{whole:.0%}, which mixes {halves[0]:.0%} on biopsied lesions with {halves[1]:.0%} on "
        "the rest"
    )


def with_plain_limits(corrected: Estimates) -> Estimates:
    """For a table that holds a primary comparison, whose interval is not corrected."""
    return corrected.annotate(plain_low=lambda e: e.limits()[0], plain_high=lambda e: e.limits()[1])


def link_to(page: Page, tables: list[str]) -> show.Link | None:
    """A link to the page that saved the first of these tables that any did."""
    for table in tables:
        for step in page.earlier:
            if (step.shared / "tables" / f"{table}.csv").exists():
                return show.Link(step.page, step.record["title"].partition(":")[0])
    return None
