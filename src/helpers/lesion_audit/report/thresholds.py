"""How each of a user's own models turns its scores into calls."""

import pandas as pd

from lesion_audit.base import words
from lesion_audit.data.cohort import Cohort
from lesion_audit.models.calling import SCORE


def thresholds_of(cohort: Cohort) -> pd.DataFrame:
    """For each model that is called from a score up: the `threshold`, and how it was `chosen`.

    page.table(thresholds_of(cohort), "Each model's threshold.", "thresholds")
    """
    spec = cohort.study.spec
    lines = []
    for name, own in spec.trained.items():
        if own.threshold is not None:
            lines.append((name, own.threshold, "given"))
        elif cohort.probes.get(name, {}).get("columns") == [SCORE]:
            lines.append((name, 0.5, "by default"))
    if given := spec.predictions:
        chosen = "by default" if given.threshold is None else "given"
        if given.target_sensitivity:
            chosen = f"to find {words.setting(given.target_sensitivity)} of cancers"
        for model, own in cohort.imported.groupby("model", sort=False):
            rows = cohort.rows.loc[own.index]
            # A threshold that was set on a few cancers is the score of one of them.
            hidden = given.target_sensitivity and not cohort.privacy.allows(
                rows["patient_id"], rows["cancer"]
            )
            if "threshold" in own and not hidden:
                lines.append((str(model), own["threshold"].iloc[0], chosen))
    table = pd.DataFrame(lines, columns=["model", "threshold", "chosen"])
    return table.dropna().reset_index(drop=True)
