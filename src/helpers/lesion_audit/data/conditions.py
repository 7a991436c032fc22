"""What a search for failures may say of a cohort's rows, and what a report has said already.

found = slices.search(predictions, conditions.of(cohort), cohort.malignant)
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd

from lesion_audit.base.privacy import FEWEST_PATIENTS, NOT_RECORDED
from lesion_audit.base.subtraction import Published
from lesion_audit.data import parsing
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.photo_properties import photo_properties

TAILS = [0.1, 0.25, 0.5]  # a number is cut at these shares, from below and from above
FEW_VALUES = 6  # a number with no more is taken value by value
MOST_VALUES = 50  # of one column, the commonest
Condition = tuple[str, np.ndarray]


def of(cohort: Cohort, more: pd.DataFrame | None = None) -> pd.DataFrame:
    """A column of yes and no for each group, answer, blank and property of the photo.

    conditions.of(cohort)  # "tone = V-VI", "age ≥ 70", "diameter is blank", ...

    `more` holds further columns under the cohort's index. Ids and unused columns are never read.
    """
    forms = {form: cohort.blank[names].all(axis=1) for form, names in cohort.blocks.items()}
    found = [*_gaps(forms), *conditions_in(cohort.subgroups), *conditions_in(cohort.answers)]
    found += [(f"{name} is recorded", c != NOT_RECORDED) for name, c in cohort.subgroups.items()]
    found += _gaps(cohort.blank)
    found += [(f"{name} is unknown", column) for name, column in cohort.unknown.items()]
    if "photos" in cohort.supports:
        found += conditions_in(photo_properties(cohort).add_prefix("photo "))
    if more is not None:
        found += conditions_in(more)
    named: dict[str, np.ndarray] = {}
    for name, holds in found:
        if FEWEST_PATIENTS <= holds.sum() < len(cohort):
            named.setdefault(name, holds)
    return pd.DataFrame(named, cohort.rows.index)


def _gaps(blanks: pd.DataFrame | dict[str, pd.Series]) -> Iterator[Condition]:
    for name, blank in blanks.items():
        yield from [(f"{name} is blank", blank), (f"{name} is filled in", ~blank)]


def conditions_in(columns: pd.DataFrame) -> Iterator[Condition]:
    for name, column in columns.items():
        if pd.api.types.is_float_dtype(column) and column.nunique() > FEW_VALUES:
            yield from _ranges(str(name), column.to_numpy())
            continue
        code, values = pd.factorize(column, sort=True)
        commonest = np.argsort(-np.bincount(code[code >= 0]), kind="stable")[:MOST_VALUES]
        for place in sorted(commonest):
            yield f"{name} = {_spelled(values[place])}", code == place


def _ranges(name: str, values: np.ndarray) -> Iterator[Condition]:
    """Cut at round numbers, which read well and are nobody's own value."""
    known = values[np.isfinite(values)]
    spread = np.ptp(np.quantile(known, [0.1, 0.9])) or np.ptp(known)
    digits = int(np.ceil(-np.log10(spread / 10)))
    for cut in np.quantile(known, TAILS).round(digits):
        yield f"{name} < {_spelled(cut)}", values < cut
    for cut in np.quantile(known, 1 - np.array(TAILS)).round(digits):
        yield f"{name} ≥ {_spelled(cut)}", values >= cut


def _spelled(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return f"{value:z.12g}" if isinstance(value, float) else str(value)


def look_alikes(features: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """Each row's `photo cluster`, by k-means on its features. No label or call is used.

    conditions.of(cohort, conditions.look_alikes(image_features(cohort), 8, seed=0))
    """
    from sklearn.cluster import KMeans  # slow to import
    from sklearn.decomposition import PCA

    scaled = ((features - features.mean()) / features.std().clip(1e-6)).to_numpy()
    reduced = PCA(min(32, *scaled.shape), random_state=seed).fit_transform(scaled)
    cluster = KMeans(min(count, len(reduced)), n_init=4, random_state=seed).fit_predict(reduced)
    return pd.DataFrame({"photo cluster": cluster + 1}, features.index)


def diagnoses_of(cohort: Cohort) -> pd.Series:
    """The finest diagnosis that the cohort has for each row."""
    label = cohort.rows.get("diagnosis", cohort.rows["label"]).astype(str)
    if finer := cohort.study.spec.cohort.finer_diagnosis:
        named = parsing.categories(cohort.others[finer])
        return named.where(named != "", label)
    return label


def published_groups(cohort: Cohort) -> Published:
    """The groups and the crossings of any two, each whole and by class, if they may be shown."""
    rows, tell = cohort.rows, cohort.privacy.tell
    quiet, sets = replace(cohort.privacy, tell=lambda _: None), []
    if tell:
        groups = cohort.subgroups.join(cohort.crossed(list(combinations(cohort.subgroups, 2))))
        attributes = [rows["cancer"], *(column for _, column in groups.items())]
        for columns in product(attributes, [rows["cancer"], rows["label"], diagnoses_of(cohort)]):
            if quiet.allows(rows["patient_id"], rows["cancer"], *columns):
                cell = rows.groupby(list(columns), observed=True).ngroup()
                sets += [cell == number for number in cell.unique()]
    distinct = {np.packbits(each).tobytes(): each for each in sets}
    return Published(rows, list(distinct.values()), tell)
