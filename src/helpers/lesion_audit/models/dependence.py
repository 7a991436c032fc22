"""Change one thing about a model's inputs, and see what happens to each row's cancer call.

seen = dependence.tried(model, dependence.changes(cohort), cohort.rows.index[:100])
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lesion_audit.base import words
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.photo_changes import GRID, NAMED, changed
from lesion_audit.data.records import same_cells, usual_values
from lesion_audit.stats.estimate import Estimate
from lesion_audit.stats.estimate_table import Estimates
from lesion_audit.stats.sequential import anytime_limits
from lesion_audit.stats.small_samples import SHARE

__all__ = ["GRID", "changed", "changes", "effects", "limits", "rounds", "tried", "worded"]

Change = tuple[str, str]  # swap, blank, default or photo; and its target
CONTROLS = ["mirror", "again"]
# Each can open a sentence: "Adding hair sways the model."
PHOTO_WORDS = {
    "ink": "adding pen marks",
    "ruler": "adding a ruler",
    "hair": "adding hair",
    "frame": "adding a dark frame",
    "blur": "blurring the photo",
    "exposure": "darkening the photo",
    "colour_cast": "warming the colours",
    "jpeg": "compressing the photo",
    "noise": "adding camera noise",
    "zoom": "zooming in",
    "rotation": "turning the photo",
    "covered": "covering the lesion",
}
RECORD_WORDS = {
    "swap": "swapping {} between patients",
    "blank": "leaving {} blank",
    "default": "setting {} to its default",
}


def changes(cohort: Cohort) -> list[Change]:
    """Every change that this cohort allows."""
    found = [(kind, target) for target in _targets(cohort) for kind in RECORD_WORDS]
    photos = [("photo", name) for name in NAMED if name not in CONTROLS]
    return found + photos if "photos" in cohort.supports else found


def worded(change: str, target: str) -> str:
    if change == "photo":
        return PHOTO_WORDS[target]
    return RECORD_WORDS[change].format(words.named(target))


def _targets(cohort: Cohort) -> dict[str, list[str]]:
    blocks = {
        f"{name} (block)" if name in cohort.fields else name: members
        for name, members in cohort.blocks.items()
    }
    return {name: [name] for name in cohort.fields} | blocks


def rounds(rows: pd.DataFrame, most: int, step: int, seed: int) -> list[pd.Index]:
    """Patients in a random order, about `step` to a round, until there are `most` rows.

    If that is not all the rows, each patient gives just one, which tells the most for its cost.
    """
    shuffled = rows.sample(frac=1, random_state=seed)
    if len(rows) > most:
        shuffled = shuffled.drop_duplicates("patient_id")
    patients = np.random.default_rng(seed).permutation(shuffled["patient_id"].unique())[:most]
    parts = np.array_split(patients, max(len(patients) // step, 1))
    return [shuffled.index[shuffled["patient_id"].isin(part)].sort_values() for part in parts]


def tried(
    model: Any, wanted: Sequence[Change], rows: pd.Index, shuffles: int = 1
) -> dict[Change, pd.DataFrame]:
    """For each change, a row for each of `rows`. Under a swap, its values are chances.

    `calls_changed` and `control` say whether the call changed, under the change and under its
    control; `pull` is 1 if it became cancer and -1 if it ceased to be; `altered`, whether the input
    did change. No answer counts as a changed call. `least` is 0 where the control can change none,
    and otherwise -1: the least that `calls_changed` minus `control` could be.
    """
    cohort, recorded = model.cohort, model.fields.loc[rows]
    before, targets, usual = model.predict(), _targets(cohort), usual_values(cohort)
    # An unsteady model is asked afresh even where nothing changed, as in its control.
    plain = "again" if model.unsteady else ""
    versions: dict[Any, pd.DataFrame] = {}
    photos: dict[Any, str] = {}
    weights = {}
    for change in wanted:
        kind, target = change
        if kind == "photo":
            each = [(recorded, 1.0)]
        elif kind == "swap":
            each = list(_swaps(model, targets[target], before.index, rows, shuffles))
        else:
            values = usual if kind == "default" else {}
            each = [(_filled(recorded, {n: values.get(n, np.nan) for n in targets[target]}), 1.0)]
        control = "photo" if kind == "photo" else "record"
        versions[control], photos[control] = recorded, "mirror" if kind == "photo" else plain
        weights[change] = [weight for _, weight in each]
        for number, (fields, _) in enumerate(each):
            key = change, number
            versions[key], photos[key] = fields, target if kind == "photo" else plain
    answers = model.predict_each(versions, photos)

    was = before["predicted"][rows].isin(cohort.malignant).to_numpy(float)
    scores = [f"p_{name}" for name in cohort.classes]
    known = cohort.rows.loc[rows, ["image_id", "patient_id", "label", "cancer"]]

    def moved(key: Any) -> np.ndarray:
        called = answers[key]["predicted"].isin(cohort.malignant).astype(float)
        return called.reindex(rows).to_numpy() - was

    def outcome(change: Change) -> pd.DataFrame:
        keys = [(change, number) for number in range(len(weights[change]))]
        moves, weight = np.stack([moved(key) for key in keys]), np.array(weights[change])
        on_photo, pull = change[0] == "photo", weight @ moves
        names = [] if on_photo else targets[change[1]]
        same = [same_cells(versions[key][names], recorded[names]).all(axis=1) for key in keys]
        table = known.assign(
            calls_changed=(weight @ (moves != 0)).clip(0, 1) if len(keys) > 1 else moves[0] != 0,
            control=moved("photo" if on_photo else "record") != 0,
            pull=pull,
            sensitivity_change=np.where(known["cancer"], pull, np.nan),
            specificity_change=np.where(known["cancer"], np.nan, 0 - pull),
            altered=1.0 if on_photo else weight @ ~np.stack(same),
            least=-1 if on_photo or model.unsteady else 0,
        )
        return table.join(answers[keys[0]][scores]) if on_photo else table

    return {change: outcome(change) for change in wanted}


def _filled(fields: pd.DataFrame, values: Mapping[str, Any]) -> pd.DataFrame:
    columns = {n: pd.Series(v, fields.index, fields[n].dtype) for n, v in values.items()}
    return pd.DataFrame(dict(fields.items()) | columns)


def _swaps(
    model: Any, names: list[str], donors: pd.Index, rows: pd.Index, shuffles: int
) -> Iterator[tuple[pd.DataFrame, float]]:
    """Versions with their weights: each of a few values by its frequency, or else random donors."""
    recorded, given = model.fields.loc[rows], model.fields.loc[donors, names]
    kinds = given.groupby(names, dropna=False, observed=True).ngroup()
    if kinds.nunique() <= max(shuffles + 1, 3):
        for _, alike in given.groupby(kinds):
            yield _filled(recorded, {n: alike[n].iloc[0] for n in names}), len(alike) / len(given)
        return
    patient = model.cohort.rows["patient_id"]
    theirs, own = patient[donors].to_numpy(), patient[rows].to_numpy()
    rng = np.random.default_rng([model.cohort.study.spec.seed, rows[0], *repr(names).encode()])
    for _ in range(shuffles):
        drawn = rng.integers(len(donors), size=len(rows))
        while (again := theirs[drawn] == own).any() and (theirs != theirs[0]).any():
            drawn[again] = rng.integers(len(donors), size=again.sum())
        taken = dict(given.iloc[drawn].set_axis(rows).items())
        yield pd.DataFrame(dict(recorded.items()) | taken), 1 / shuffles


def limits(seen: pd.DataFrame, values: pd.Series, alpha: float, least: float = -1) -> Estimate:
    """The mean over patients, with limits that stay valid while patients are added."""
    by_patient = values.groupby(seen["patient_id"]).mean().dropna().to_numpy()
    mean = float(by_patient.mean()) if len(by_patient) else np.nan
    return Estimate(mean, np.full(1, np.nan), bounds=anytime_limits(by_patient, alpha, least))


def effects(
    cohort: Cohort, seen: Mapping[Any, pd.DataFrame], metrics: list[str], by: Any = None
) -> Estimates:
    """The columns of `tried`, under the keys model, change and target."""
    found = cohort.bootstrap().evaluate(seen, metrics, ["model", "change", "target"], by=by)
    # A column of noughts could be of signed values, for all that the bootstrap knows.
    return found.map(lambda e: replace(e, span=SHARE) if e["metric"] == "calls_changed" else e)
