"""A user's trained model: only ever called, and as seldom as can be."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lesion_audit.base.cache import ArrayStore, digest
from lesion_audit.base.errors import AuditError
from lesion_audit.base.progress import progress
from lesion_audit.base.words import count, series
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.imported import CANCER, OTHER
from lesion_audit.data.labels import declared_classes
from lesion_audit.data.photo_changes import CODE, changed
from lesion_audit.data.photos import original
from lesion_audit.data.records import Records, usual_values
from lesion_audit.models.calling import SCORE, Caller, ModelRaised
from lesion_audit.models.own_modules import folders
from lesion_audit.models.probe import probe

PROBED = 4  # rows
# A batch ends at either, so that memory grows with neither the photos' number nor their size.
PHOTOS_AT_ONCE, PIXELS_AT_ONCE = 16, 24_000_000
EMBEDDED_AT_ONCE = 512
ROWS_AT_ONCE = 100_000  # of all versions together
ROW, HOW = "(row)", "(how)"


def with_trained(cohort: Cohort, afresh: bool = False) -> Cohort:
    """The cohort once each trained model has been tried on a few rows.

    Where one only says cancer or not, the labels are reduced to match, and kept as `diagnosis`.
    """
    study, notes, found = cohort.study, [], {}
    if not study.spec.trained:
        return cohort
    if taken := set(study.spec.trained) & set(cohort.imported["model"]):
        raise AuditError(f"trained: '{min(taken)}' is the name of a model in the table too.")
    rows = cohort.rows.index[np.unique(np.linspace(0, len(cohort) - 1, PROBED).astype(int))]
    records = Records(cohort).spelled(cohort.answers.loc[rows].fillna(usual_values(cohort)))
    files = list(cohort.photo_files["path"][rows]) if "photo" in cohort.rows else []
    for name in study.spec.trained:
        kept = study.cache / "trained" / f"{digest(study.file, name)[:16]}.json"
        found[name] = probe(_caller(cohort, name), files, records, kept, afresh)
        if when := found[name]["unsteady"]:
            notes.append(
                f"The model {name} answers differently {when}, so another run would give other "
                "figures. A network may have been left in training mode."
            )
        fatal = [field for field in found[name]["fatal_blanks"] if cohort.fields[field].hasnans]
        if fatal:
            notes.append(
                f"The model {name} gives no answer if {series(fatal).replace(' and ', ' or ')} is "
                f"blank, as in {count(cohort.fields[fatal].isna().any(axis=1).sum(), 'rows')} "
                "here. Rows with no answer are left out of its figures."
            )
    cohort = replace(cohort, probes=found, notes=(*cohort.notes, *notes))
    if all(set(each["columns"]) == set(cohort.classes) for each in found.values()):
        return cohort
    return cohort if len(cohort.classes) == 2 else _two_sided(cohort)


def _two_sided(cohort: Cohort) -> Cohort:
    def sides(cancer: pd.Series) -> pd.Categorical:
        return pd.Categorical(np.where(cancer, CANCER, OTHER), [CANCER, OTHER])

    rows, imported = cohort.rows, cohort.imported
    rows = rows.assign(diagnosis=rows["label"].astype(str), label=sides(rows["cancer"]))
    if len(imported):
        scores = imported.filter([f"p_{name}" for name in cohort.malignant])
        called = sides(imported["predicted"].isin(cohort.malignant))
        imported = imported[["model"]].assign(predicted=called)
        if scores.size:
            imported[f"p_{CANCER}"] = scores.sum(axis=1)
            imported[f"p_{OTHER}"] = 1 - scores.sum(axis=1)
    return replace(cohort, rows=rows, imported=imported)


def _caller(cohort: Cohort, name: str) -> Caller:
    study, spec = cohort.study, cohort.study.spec.cohort
    held = sorted(set(cohort.rows.get("diagnosis", cohort.rows["label"])))
    classes = tuple(held), tuple(declared_classes(spec)), tuple(spec.malignant)
    return Caller(name, study.spec.trained[name], study.root, folders(study), *classes)


def answers_file(cohort: Cohort, name: str) -> Path:
    return cohort.study.cache / "trained" / f"{cohort.probes[name]['version'][:16]}.sqlite"


class TrainedModel:
    """Predicts like a `CrossFit`, but a row that the model cannot answer is left out of its table.

    So a table may be empty. `fatal_blanks` says which fields cannot be blank, and what happens:
    {"age": "raises ValueError"}. `unsteady` is empty unless its answers vary.

    blanked = page.trained["v2"].predict(hide(cohort.fields, ["age"]))
    """

    passes = 1  # for one photo

    def __init__(self, cohort: Cohort, name: str) -> None:
        found = cohort.probes[name]
        self.cohort, self.name, self.fields = cohort, name, cohort.fields
        self.spec = cohort.study.spec.trained[name]
        self.fatal_blanks: dict[str, str] = found["fatal_blanks"]
        self.unsteady: str = found["unsteady"]
        self._columns: list[str] = found["columns"]
        self._caller = replace(
            _caller(cohort, name), version=found["version"], modules=tuple(found["modules"])
        )
        self._store = ArrayStore(answers_file(cohort, name))
        self._records = Records(cohort)
        # Whether another version of the records costs no pass over the photos.
        self.cheap_records = bool(self.spec.embed) or "photo" not in cohort.rows

    def predict(self, fields: pd.DataFrame | None = None) -> pd.DataFrame:
        """Predictions in the order of `fields`, which may alter, drop or repeat rows."""
        if fields is None:
            return self._table(self._as_recorded)
        return self.predict_each({"": fields})[""]

    def predict_each(
        self, versions: Mapping[Any, pd.DataFrame], photos: Mapping[Any, str] = {}
    ) -> dict[Any, pd.DataFrame]:
        """`predict` for many versions, with each photo decoded once for them all.

        `photos` names the change to the photo in some of the versions, such as "ink".
        """
        names, recorded = list(self.fields), self._as_recorded
        if not versions:
            return {}
        index = np.concatenate([fields.index for fields in versions.values()])
        sizes = [len(fields) for fields in versions.values()]
        ends, answers = np.cumsum(sizes), recorded.loc[index].to_numpy(copy=True)
        hows = np.repeat(np.array([photos.get(key, "") for key in versions], object), sizes)
        fields = pd.concat([each[names] for each in versions.values()])
        # All the versions of a row fall in one part.
        parts = pd.factorize(index, sort=True)[0] * (len(index) // ROWS_AT_ONCE + 1)
        for places in pd.Series(parts).groupby(parts // len(set(index))).indices.values():
            altered = ~self._records.unchanged(part := fields.iloc[places])
            fatal = (altered & part.isna())[list(self.fatal_blanks)].any(axis=1).to_numpy()
            new = (altered.any(axis=1).to_numpy() | (hows[places] != "")) & ~fatal
            answers[places[fatal]] = np.nan
            answers[places[new]] = self._answers(part[new], hows[places[new]])
        return {
            key: self._table(pd.DataFrame(own, version.index, self._columns))
            for (key, version), own in zip(
                versions.items(), np.split(answers, ends[:-1]), strict=True
            )
        }

    @cached_property
    def _as_recorded(self) -> pd.DataFrame:
        answers = self._answers(self.fields, np.full(len(self.fields), "", object), recorded=True)
        return pd.DataFrame(answers, self.fields.index, self._columns)

    def _answers(
        self, fields: pd.DataFrame, hows: np.ndarray, recorded: bool = False
    ) -> np.ndarray:
        """Each different request is made once, and kept as soon as its photos are done."""
        if not len(fields):
            return np.empty((0, len(self._columns)))
        asked = self._records.spelled(fields).assign(**{ROW: fields.index, HOW: hows})
        marks = pd.util.hash_pandas_object(asked, index=False).to_numpy()
        _, first, place = np.unique(marks, return_index=True, return_inverse=True)
        order = np.argsort(fields.index[first], kind="stable")
        asked, marks = asked.iloc[first[order]].reset_index(drop=True), marks[first[order]]
        by_photo = pd.factorize(asked[ROW])[0] // PHOTOS_AT_ONCE
        if self.cheap_records:
            by_photo = np.arange(len(asked)) // EMBEDDED_AT_ONCE
        pictures = np.array(self._pictures(asked), object)
        chunks = {
            digest(list(asked), marks[some].tolist(), list(pictures[some])): some
            for some in asked.groupby(by_photo).indices.values()
        }
        new = self._store.missing(chunks)
        if new and self.spec.embed:
            self._embed(asked.iloc[np.concatenate([chunks[key] for key in new])])
        for (key,) in progress(new, f"batches for {self.name}", batch=1):
            self._store.write({key: self._answer_chunk(asked.iloc[chunks[key]], recorded)})
        return np.concatenate(list(self._store.read(chunks)))[np.argsort(order)][place]

    def _pictures(self, asked: pd.DataFrame) -> list[str]:
        """What each request's photo is known by: its file's content, and the change to it."""
        if "photo" not in self.cohort.rows:
            return [""] * len(asked)
        contents = self.cohort.photo_files["content"][asked[ROW]]
        return [
            f"{content}|{how}|{CODE}" if how else content
            for content, how in zip(contents, asked[HOW], strict=True)
        ]

    def _embed(self, asked: pd.DataFrame) -> None:
        asked = asked[[ROW, HOW]].drop_duplicates()
        asked = asked.set_axis(self._pictures(asked))
        asked = asked[~asked.index.duplicated()].loc[self._store.missing(asked.index)]
        for rows in progress(list(asked[ROW].unique()), f"photos for {self.name}", PHOTOS_AT_ONCE):
            for some, photos in self._batches(asked[asked[ROW].isin(rows)]):

                def embed(places: list[int], photos: list[Any] = photos) -> np.ndarray:
                    return self._caller.embed([photos[place].copy() for place in places])

                embedded = self._or_singly(embed, some, some[HOW] != "", np.empty(0))
                self._store.write(dict(zip(some.index, embedded, strict=True)))

    def _batches(self, asked: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, list[Any]]]:
        """The requests, which stand in order of row, a batch at a time with their photos."""
        batch, start, last = [], 0, None
        for end, (row, how) in enumerate(zip(asked[ROW], asked[HOW], strict=True), 1):
            if row != last:
                photo, last = original(self.cohort.photo_files["path"][row]), row
            batch.append(changed(photo, how, self.cohort.rows["photo"][row]))
            pixels = sum(each.width * each.height for each in batch)
            if len(batch) == PHOTOS_AT_ONCE or pixels >= PIXELS_AT_ONCE or end == len(asked):
                yield asked.iloc[start:end], batch
                batch, start = [], end

    def _answer_chunk(self, asked: pd.DataFrame, recorded: bool) -> np.ndarray:
        if not self.cheap_records:
            batches = self._batches(asked)
            return np.concatenate([self._predict(*batch, recorded) for batch in batches])
        if not self.spec.embed:
            return self._predict(asked, [None] * len(asked), recorded)
        pictures = self._pictures(asked)
        distinct = list(dict.fromkeys(pictures))
        embedded = dict(zip(distinct, self._store.read(distinct), strict=True))
        answers = np.full((len(asked), len(self._columns)), np.nan)
        if (usable := np.array([embedded[each].size > 0 for each in pictures])).any():
            rows = [embedded[each] for each in pictures if embedded[each].size]
            answers[usable] = self._predict(asked[usable], rows, recorded)
        return answers

    def _predict(self, asked: pd.DataFrame, photos: list[Any], recorded: bool) -> np.ndarray:
        records = asked.drop(columns=[ROW, HOW])

        def predict(places: list[int]) -> np.ndarray:
            # Copies, since a model may shrink a photo in place.
            given: Any = [
                None if photos[place] is None else photos[place].copy() for place in places
            ]
            answers = self._caller.predict(
                np.stack(given) if self.spec.embed else given, records.iloc[places]
            )
            if list(answers) != self._columns:
                raise AuditError(f"trained.{self.name} returns other columns for some rows.")
            return answers.to_numpy()

        excused = records[list(self.fatal_blanks)].isna().any(axis=1) | (not recorded)
        nothing = np.full(len(self._columns), np.nan)
        answers = np.stack(self._or_singly(predict, asked, excused, nothing))
        if len(failed := asked[ROW][np.isnan(answers).any(axis=1) & ~excused]):
            image = self.cohort.rows["image_id"][failed.iloc[0]]
            raise AuditError(f"trained.{self.name} returned NaN for the image {image}.")
        return answers

    def _or_singly(
        self,
        call: Callable[[list[int]], np.ndarray],
        asked: pd.DataFrame,
        excused: pd.Series,
        nothing: np.ndarray,
    ) -> list[np.ndarray]:
        """The batch's results. If the model raises, an `excused` row that is to blame has none."""
        try:
            return list(call(list(range(len(asked)))))
        except ModelRaised:
            if not excused.any():
                raise
        results = []
        for place, may_fail in enumerate(excused):
            try:
                results.append(call([place])[0])
            except ModelRaised:
                if not may_fail:
                    raise
                results.append(nothing)
        self._confirm_that_it_works()
        return results

    def _confirm_that_it_works(self) -> None:
        """Or a lost connection would be kept as a finding about the rows that met it."""
        first = self.cohort.answers[:1].fillna(usual_values(self.cohort))
        photos: Any = [None]
        if "photo" in self.cohort.rows:
            photos = [original(self.cohort.photo_files["path"].iloc[0])]
        given = self._caller.embed(photos) if self.spec.embed else photos
        self._caller.predict(given, self._records.spelled(first))

    def _table(self, answers: pd.DataFrame) -> pd.DataFrame:
        cohort, answers, threshold = self.cohort, answers.dropna(), self.spec.threshold
        table = cohort.rows.loc[answers.index, ["image_id", "patient_id", "label"]]
        p = answers.to_numpy()
        cancers = answers.columns.isin([SCORE, *cohort.study.spec.cohort.malignant])
        risk = p[:, cancers].sum(axis=1)
        if threshold is None and self._columns != [SCORE]:
            called = cancers[p.argmax(axis=1)]
        else:
            called = risk >= (0.5 if threshold is None else threshold)
        cancers = np.isin(cohort.classes, cohort.malignant)
        if set(self._columns) == set(cohort.classes):
            p = answers[cohort.classes].to_numpy()
        else:
            p = np.where(cancers, risk[:, None], 1 - risk[:, None])
        likeliest = np.where(cancers == called[:, None], p, -1).argmax(axis=1)
        table["predicted"] = pd.Categorical.from_codes(likeliest, dtype=table["label"].dtype)
        return table.assign(**{f"p_{name}": p[:, i] for i, name in enumerate(cohort.classes)})
