"""What one page repeats from another.

recap.main_figures(page)
"""

from collections.abc import Sequence
from html import escape

import pandas as pd

from lesion_audit.data.cohort import Cohort
from lesion_audit.report import show
from lesion_audit.report.page import Page
from lesion_audit.stats.estimate_table import Estimates

Claim = tuple[str, str]  # its words, and the address of its evidence


def leads(page: Page, notebooks: Sequence[str], release: bool = False) -> list[Claim]:
    """These notebooks' lead findings, in that order: those on the `release` rule, or the others."""
    on_release = {note["text"] for note in page.notes("release findings")}
    steps = {step.name: step for step in page.earlier}
    return [
        (finding["text"], f"{steps[name].page}#finding-{number}")
        for name in notebooks
        if name in steps
        for number, finding in enumerate(steps[name].notes("findings"), 1)
        if finding["lead"] and (finding["text"] in on_release) == release
    ]


def answer(question: str, claims: Sequence[Claim]) -> None:
    """A question with its answers, each linked to its evidence. With none, nothing is shown."""
    items = [
        f'<li>{escape(text)} <a href="{escape(link)}">Evidence</a></li>' for text, link in claims
    ]
    if items:
        answers = f"<h2>{escape(question)}</h2><ul>{''.join(items)}</ul>"
        show.html(f'<section class="findings">{answers}</section>')


def main_figures(page: Page) -> None:
    """Under a link to each page, its main figure, with its findings that are not leads."""
    for step in page.earlier:
        alt = {figure["name"]: figure["alt"] for figure in step.notes("figures")}
        drawn = [finding for finding in step.notes("findings") if finding["figure"] in alt]
        if not drawn:
            continue
        figure = max(drawn, key=lambda finding: finding["lead"])["figure"]
        show.heading(step.record["title"], link=step.page)
        for finding in drawn:
            if finding["figure"] == figure and not finding["lead"]:
                page.say(finding["text"])
        show.image((step.shared / "figures" / f"{figure}.png").read_bytes(), alt[figure])
        for caution in step.notes("cautions"):
            page.say(caution["text"])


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
