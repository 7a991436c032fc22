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
from lesion_audit.stats.estimate_table import Estimates, worded


def answers(page: Page, question: str) -> list[dict[str, Any]]:
    """The findings that answer a question, worst first, each with the `link` to its place."""
    found = [
        finding | {"link": f"{step.page}#finding-{number}"}
        for step in page.earlier
        for number, finding in enumerate(step.notes("findings"), 1)
        if finding.get("answers") == question
    ]
    return sorted(found, key=lambda finding: -finding["harm"])


def shortlist(findings: list[dict[str, Any]], room: int, models: Collection[str]) -> list[Any]:
    """The first findings, and always the first that is about the audited `models`."""
    own = [finding for finding in findings if finding.get("about") in models][:1]
    return findings[:room] + [finding for finding in own if finding not in findings[:room]]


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
        for lead in leads[:3]:
            show.html(f"<p>{show.claimed(lead)}</p>")
        if main:
            saved = main["files"] | {"Method and code": f"{step.page}#figure-{main['name']}"}
            png = (step.shared / saved["PNG"]).read_bytes()
            show.figure(png, main["name"], main["title"], main["alt"], page.linked(saved))


def specificities(cohort: Cohort, table: pd.DataFrame) -> Estimates:
    """A model's specificity on all other lesions, then on the biopsied and the rest, if known."""
    subsets = {"all": pd.Series(True, cohort.rows.index)}
    if "biopsied" in cohort.rows:
        subsets |= {"biopsied": cohort.rows["biopsied"], "unbiopsied": ~cohort.rows["biopsied"]}
    found = cohort.bootstrap().evaluate(table, ["cancer_specificity"], by=subsets, empty=True)
    split = all(rate.defined for rate in found)
    return found.filter(lambda rate: split or rate is found.items[0])


def specificity(cohort: Cohort, table: pd.DataFrame) -> str:
    """In words, and never without its two halves where biopsies are known."""
    whole, *halves = specificities(cohort, table)
    if not halves:
        return f"{whole:.0%}"
    return (
        f"{words.share(whole.value)}, which mixes {halves[0]:.0%} on biopsied lesions with "
        f"{halves[1]:.0%} on the rest"
    )


def extremes(found: Estimates, template: str) -> str:
    """The range of some estimates, for a figure's alt text."""
    ranked = [worded(item, template) for item in found.largest()]
    if len(ranked) < 2:
        return words.series(ranked, "too few cases to say")
    return f"from {ranked[-1]} up to {ranked[0]}"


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
