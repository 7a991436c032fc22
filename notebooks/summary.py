# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Summary
#
# What a skin-lesion classifier depends on in this cohort, and whom it fails. Every sentence that
# states a result is computed. Brackets hold 95% intervals.

# %% tags=["parameters"]
study = "demo"

# %%
import pandas as pd

from helpers import show
from helpers.page import Page

page = Page(study, "summary", globals())

# %%
if not page.earlier:
    page.say("No page has been built yet. Run `make reports` first.")
for step in page.earlier:
    show.heading(step.record["title"], link=step.page)
    alt = {figure["name"]: figure["alt"] for figure in step.notes("figures")}
    for finding in step.notes("findings"):
        if name := finding["figure"]:
            page.finding(finding["text"])
            show.image((step.shared / "figures" / f"{name}.png").read_bytes(), alt[name])

# %% [markdown]
# ## Published figures beside ours

# %%
published = pd.DataFrame([row for step in page.earlier for row in step.notes("published")])
page.table(published, "Each source's own protocol, run here.", "published")
