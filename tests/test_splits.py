import numpy as np
import pandas as pd
import pytest

from lesion_audit.data.splits import stratified_folds


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    group = rng.integers(2000, size=4000)
    label = rng.choice(list("abcd"), 2000, p=[0.6, 0.3, 0.085, 0.015])[group]
    ids = [f"i{number}" for number in range(4000)]
    return pd.DataFrame({"image_id": ids, "label": pd.Categorical(label), "group": group})


def test_groups_stay_whole_and_each_class_is_spread_evenly(rows):
    folds = stratified_folds(rows, rows["group"], 5, 0)
    assert folds.groupby(rows["group"]).nunique().max() == 1
    sizes = rows.groupby(["label", folds])["group"].nunique().unstack()
    assert (sizes.max(axis=1) - sizes.min(axis=1)).max() <= 1
    assert (folds == stratified_folds(rows, rows["group"], 5, 1)).mean() == pytest.approx(
        0.2, abs=0.04
    )
    assert stratified_folds(rows[::-1], rows["group"][::-1], 5, 0).sort_index().equals(folds)


def test_a_few_changed_links_move_only_a_few_rows(rows):
    relinked = rows["group"].copy()
    relinked[:20], relinked[20:40] = np.arange(5000, 5020), rows["group"][40:60].to_numpy()
    moved = stratified_folds(rows, rows["group"], 5, 0) != stratified_folds(rows, relinked, 5, 0)
    assert 0 < moved.mean() < 0.03
