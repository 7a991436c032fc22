"""Folds that keep a patient, and every copy of a photo, on one side."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lesion_audit.base.errors import AuditError

TRAINING, VALIDATION = -1, -2  # in place of a fold's number, for rows that are never tested


def components(first: ArrayLike, second: ArrayLike, rows: int) -> np.ndarray:
    """A number for each row, shared by those that a chain of the pairs connects."""
    graph = coo_array((np.ones(np.size(first)), (first, second)), shape=(rows, rows))
    return connected_components(graph, directed=False)[1].astype(int)


def linked_groups(keys: pd.DataFrame) -> np.ndarray:
    """Number the rows so that two which share any key, even through others, share a number."""
    row = pd.Series(np.arange(len(keys)), keys.index)
    firsts = [row.groupby(keys[name]).transform("first") for name in keys]
    return components(np.tile(row, len(firsts)), np.concatenate(firsts), len(keys))


def stratified_folds(rows: pd.DataFrame, groups: pd.Series, folds: int, seed: int) -> pd.Series:
    """Each class's groups are lined up by a hash of their images' ids, and cut into equal runs.

    So a group that is split, joined or added moves only itself and the few at the cuts.
    """
    labels = rows["label"].cat.codes
    hashes = pd.util.hash_pandas_object(f"{seed} " + rows["image_id"].astype(str), index=False)
    rarity = labels.map(labels.value_counts().sort_index().rank(method="first"))
    each = pd.DataFrame({"rarest": rarity, "hash": hashes}).groupby(groups).min()
    each["hash"] = pd.util.hash_array(each["hash"].to_numpy())  # or large groups would come first
    by_class = each.sort_values("hash").groupby("rarest")["hash"]
    if by_class.size().max() < folds:
        raise AuditError(f"{len(each)} patients are too few for {folds} folds.")
    run = by_class.cumcount() * folds // by_class.transform("size")
    # Turned by class, or the first fold would get every class's spare group.
    return groups.map((run + each["rarest"].astype(int)) % folds).rename("fold")


def held_out(labels: pd.Series, share: float, seed: int) -> pd.Series:
    """Rows drawn at random: a `share` to test on (fold 0), as many to validate on, and the rest."""
    from sklearn.model_selection import train_test_split

    codes, rest = labels.cat.codes.to_numpy(), np.arange(len(labels))
    fold, size = (
        np.full(len(labels), TRAINING),
        max(round(share * len(labels)), len(labels.cat.categories)),
    )
    for number in (0, VALIDATION):
        strata = codes[rest] if np.unique_counts(codes[rest]).counts.min() > 1 else None
        rest, part = train_test_split(rest, test_size=size, stratify=strata, random_state=seed)
        fold[part] = number
    return pd.Series(fold, labels.index, name="fold")


def tested(folds: pd.Series) -> list[int]:
    return sorted(folds[folds >= 0].unique().tolist())
