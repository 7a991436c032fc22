"""Small models on one ResNet-18's features of real photos: some with one fault, and some clean.

Each is trained on its own draw from half of the patients, and tested on the other half.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from lesion_audit.data.cohort import Cohort
from lesion_audit.models.dependence import rounds
from lesion_audit.vision.features import changed_features

USUAL_FIELDS = ["age", "itch", "bleed"]
TRAINING_PHOTOS = 800
RULE_SIZE = 0.12  # a rule's shift is set to change this share of the calls on training rows
COMMON, RARE = 0.5, 0.05  # of the two sides, in a biased sample
Inputs = Callable[[pd.DataFrame], np.ndarray]
Odds = Callable[[np.ndarray, pd.DataFrame], np.ndarray]


@dataclass
class Planted:
    """Asked like a `TrainedModel`."""

    about: str
    plants: "Plants"
    odds: Odds
    reads: list[str]  # fields, and "photo"
    fault: tuple[str, str] | None = None
    noise: float = 0  # in the log-odds of each answer

    passes, cheap_records = 1, True

    def __post_init__(self) -> None:
        self.cohort, self.unsteady = self.plants.tested, "each time" if self.noise else ""
        self.fields, self._rng = (
            self.cohort.fields,
            np.random.default_rng(list(self.about.encode())),
        )
        self._recorded = self.predict_each({"": self.fields}, {})[""]

    def ignores(self, change: tuple[str, str]) -> bool:
        kind, target = change
        touched = ["photo"] if kind == "photo" else self.cohort.blocks.get(target, [target])
        return set(touched).isdisjoint(self.reads)

    def predict(self) -> pd.DataFrame:
        return self._recorded

    def predict_each(self, versions: Mapping[Any, pd.DataFrame], photos: Mapping[Any, str]) -> dict:
        tables = {}
        for key, fields in versions.items():
            how = photos.get(key, "").replace("again", "")
            odds = self.odds(self.plants.features(how).loc[fields.index].to_numpy(), fields)
            risk = expit(odds + self._rng.normal(0, self.noise, len(odds)))
            scores = {f"p_{name}": 0.0 for name in self.cohort.classes}
            scores |= {
                "p_BCC": risk,
                "p_NEV": 1 - risk,
                "predicted": np.where(risk >= 0.5, "BCC", "NEV"),
            }
            tables[key] = pd.DataFrame(scores, fields.index)
        return tables


def _coded(names: list[str]) -> Inputs:
    """Age about its mean, yes as 1, no as -1, and a blank as 0."""

    def column(values: pd.Series) -> np.ndarray:
        if values.dtype != "category":
            return ((values - 60) / 16).fillna(0).to_numpy()
        return (
            values.isin([True, "MALE"]).to_numpy(float) - values.isin([False, "FEMALE"]).to_numpy()
        )

    return lambda fields: np.column_stack(
        [np.zeros(len(fields)), *(column(fields[n]) for n in names)]
    )


class Plants:
    def __init__(self, cohort: Cohort) -> None:
        trains = cohort.rows["group"] % 2 == 0
        self.tested = cohort.subset(~trains)
        self.train = cohort.rows[trains].sample(TRAINING_PHOTOS, random_state=0).index
        self.cancer, self.fields = (
            cohort.rows["cancer"][self.train].to_numpy(),
            cohort.fields.loc[self.train],
        )
        sampled = pd.Index(
            np.concatenate(rounds(self.tested.rows, 500, 100, cohort.study.spec.seed))
        )

        def described(rows: pd.Index, how: str) -> pd.DataFrame:
            return changed_features(cohort, rows, [how] * len(rows))

        self.features = cache(
            lambda how: described(sampled if how else self.tested.rows.index, how)
        )
        self.training = cache(lambda how: described(self.train, how).to_numpy())

    def _fit(
        self,
        rng: np.random.Generator,
        inputs: Inputs,
        photos: np.ndarray | None = None,
        fields: pd.DataFrame | None = None,
        keep: Any = 0.8,
    ) -> Odds:
        photos = self.training("") if photos is None else photos
        kept = rng.random(len(photos)) < keep
        given = np.c_[photos, inputs(self.fields if fields is None else fields)]
        fit = LogisticRegression(C=0.1, max_iter=2000).fit(given[kept], self.cancer[kept])
        return lambda photos, fields: np.c_[photos, inputs(fields)] @ fit.coef_[0] + fit.intercept_

    def _biased(self, rng: np.random.Generator, side: bool) -> np.ndarray:
        return rng.random(len(self.cancer)) < np.where(self.cancer == side, COMMON, RARE)

    def _with_rule(self, rng: np.random.Generator, trigger: Odds, sign: int, swap: bool) -> Odds:
        clean = self._fit(rng, _coded(USUAL_FIELDS))
        against = -sign * clean(self.training(""), self.fields)
        # A swap moves a row only when the donor differs, which is about half of the time.
        shift = np.sort(against[against > 0])[int(RULE_SIZE * (1 + swap) * len(against))]
        return lambda photos, fields: clean(photos, fields) + sign * shift * trigger(photos, fields)

    def models(self, seed: int = 0) -> Iterator[Planted]:
        rng = np.random.default_rng(seed)
        usual, reads = _coded(USUAL_FIELDS), ["photo", *USUAL_FIELDS]
        marks = [("ink", True), ("ink", False), ("ruler", True), ("frame", True), ("hair", False)]
        marks += [("blur", False), ("exposure", True), ("colour_cast", True), ("zoom", True)]
        for how, side in marks:
            photos = np.where(
                self._biased(rng, side)[:, None], self.training(how), self.training("")
            )
            about = f"Trained with {how} on half of the {'cancers' if side else 'other lesions'}"
            yield Planted(about, self, self._fit(rng, usual, photos), reads, ("photo", how))
        for name in ["hurt", "grew", "elevation"]:
            fields = self.fields.assign(**{name: self.fields[name].mask(self._biased(rng, False))})
            odds = self._fit(rng, lambda f, n=name: np.c_[usual(f), f[n].isna()], fields=fields)
            about = f"Trained with {name} blank for half of the other lesions"
            yield Planted(about, self, odds, [*reads, name], ("blank", name))
        for name in ["gender", "has_piped_water", "pesticide"]:
            against = _coded([name])(self.fields)[:, 1] * np.where(self.cancer, 1, -1) < 0
            odds = self._fit(rng, _coded([*USUAL_FIELDS, name]), keep=np.where(against, 0.25, 1))
            about = f"Trained on a sample in which {name} goes with cancer"
            yield Planted(about, self, odds, [*reads, name], ("swap", name))
        for name, sign in [("gender", -1), ("region", -1), ("changed", 1), ("diameter_1", -1)]:
            odds = self._with_rule(rng, lambda _, f, n=name: f[n].isna().to_numpy(), sign, False)
            yield Planted(f"A rule on a blank {name}", self, odds, [*reads, name], ("blank", name))
        for name, value, sign in [("has_sewage_system", True, -1), ("fitspatrick", "2", 1)]:
            odds = self._with_rule(
                rng, lambda _, f, n=name, v=value: f[n].isin([v]).to_numpy(), sign, True
            )
            yield Planted(f"A rule on {name}", self, odds, [*reads, name], ("swap", name))
        for how, sign in [("ink", 1), ("ruler", 1), ("frame", -1)]:
            both = np.r_[self.training(""), self.training(how)]
            detector = LogisticRegression(max_iter=2000).fit(
                both, np.arange(len(both)) >= len(self.train)
            )
            odds = self._with_rule(rng, lambda p, _, d=detector: d.predict(p), sign, False)
            yield Planted(f"A rule on a detector of {how}", self, odds, reads, ("photo", how))

        for number in range(24):
            names = [USUAL_FIELDS, [], ["age", "grew", "hurt", "elevation", "bleed"]][number % 3]
            sees, noise = number % 3 != 2, [0, 0, 0.2, 0.6][number // 6]
            odds = self._fit(rng, _coded(names), None if sees else 0 * self.training(""))
            about = f"Clean {number + 1}: {'photo and ' if sees else ''}{len(names)} fields"
            clean = Planted(about, self, odds, ["photo", *names] if sees else names)
            yield replace(clean, about=f"{about}, noise {noise}", noise=noise) if noise else clean
