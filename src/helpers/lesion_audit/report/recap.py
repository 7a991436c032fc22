"""What the summary repeats from the other pages.

recap.main_findings(page)
"""

from itertools import groupby

from lesion_audit.report import show
from lesion_audit.report.page import Page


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


def link_to(page: Page, tables: list[str]) -> show.Link | None:
    """A link to the page that saved the first of these tables that any did."""
    for table in tables:
        for step in page.earlier:
            if (step.shared / "tables" / f"{table}.csv").exists():
                return show.Link(step.page, step.record["title"].partition(":")[0])
    return None
