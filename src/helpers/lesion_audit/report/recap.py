"""What one page repeats from another.

recap.main_findings(page)
"""

from itertools import groupby

import pandas as pd

from lesion_audit.data.cohort import Cohort
from lesion_audit.report import show
from lesion_audit.report.page import Page
from lesion_audit.stats.estimate_table import Estimates


def main_findings(page: Page) -> None:
    """Under a link to each page, the findings that name a figure, then that figure."""
    for step in page.earlier:
        alt = {figure["name"]: figure["alt"] for figure in step.notes("figures")}
        main = [finding for finding in step.notes("findings") if finding["figure"]]
        if main:
            show.heading(step.record["title"], link=step.page)
        for figure, findings in groupby(main, lambda finding: finding["figure"]):
            for finding in findings:
                if finding["lead"]:  # only these go to the top of the page
                    page.finding(finding["text"])
                else:
                    show.text(finding["text"], "finding")
            if figure in alt:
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
