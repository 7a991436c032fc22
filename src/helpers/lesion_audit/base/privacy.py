"""Keep small groups of patients out of shared reports."""

import pandas as pd

FEWEST_PATIENTS = 5


def pool_rare(levels: pd.Series, patients: pd.Series, most: int = 12) -> pd.Series:
    """Merge the rarest levels until `most` are left and each has FEWEST_PATIENTS.

    Merging rather than hiding them means that subtracting from a total reveals nothing.
    """
    sizes = patients.groupby(levels, observed=True).nunique()
    rarest = list(sizes.sort_values(kind="stable").index)
    if len(rarest) <= most and sizes.min() >= FEWEST_PATIENTS:
        return levels.astype(pd.CategoricalDtype(sizes.index.astype(object)))
    count = max(int((sizes < FEWEST_PATIENTS).sum()), len(rarest) - most + 1)
    while count < len(rarest) and patients[levels.isin(rarest[:count])].nunique() < FEWEST_PATIENTS:
        count += 1
    is_merged = sizes.index.isin(rarest[:count])
    merged, kept = list(sizes.index[is_merged]), list(sizes.index[~is_merged])
    name = " or ".join(map(str, merged)) if count <= 3 else f"{count} rarer values"
    pooled = levels.astype(object).mask(levels.isin(merged), name)
    return pooled.astype(pd.CategoricalDtype(list(dict.fromkeys([*kept, name]))))


def masked_count(patients: int) -> str:
    return f"<{FEWEST_PATIENTS}" if 0 < patients < FEWEST_PATIENTS else f"{patients:,}"


def without_small_counts(table: pd.DataFrame) -> pd.DataFrame:
    """Small counts left empty: beside a class and a group, a count of one is a diagnosis."""
    if "n_patients" not in table:
        return table
    few = table["n_patients"].between(1, FEWEST_PATIENTS - 1)
    if "estimate" in table:  # the counts of a withheld estimate may be the rest of a small one
        few |= table["estimate"].isna() & (table["n_patients"] > 0)
    counts = table.filter(["n_images", "n_patients"])
    return table.assign(**{name: count.astype("Int64").mask(few) for name, count in counts.items()})
