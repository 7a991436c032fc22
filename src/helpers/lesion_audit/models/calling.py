"""Import a user's trained model, call it, and refuse an answer that cannot be read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lesion_audit.base.errors import AuditError, listing, suggestion
from lesion_audit.data.parsing import canonical
from lesion_audit.data.schema import Trained
from lesion_audit.models import own_modules

SCORE = "(cancer score)"  # the one column of a model that names no classes


class ModelRaised(AuditError):
    """The message is for the terminal, since it may quote a record. The `kind` may be published."""

    def __init__(self, source: str, error: BaseException) -> None:
        self.kind = type(error).__name__
        super().__init__(f"{source} raised {self.kind}: {error}")


@dataclass(frozen=True)
class Caller:
    name: str
    spec: Trained
    root: Path
    folders: tuple[Path, ...]  # where its module may be
    classes: tuple[str, ...]  # those that rows have
    declared: tuple[str, ...]  # and any that the study file lists
    malignant: tuple[str, ...]
    version: str = ""  # a new one imports the `modules` afresh
    modules: tuple[str, ...] = ()

    def embed(self, photos: list[Any]) -> np.ndarray:
        assert self.spec.embed
        given = self._call(self.spec.embed, photos)
        rows = self._array(self.spec.embed, given, None)
        if rows.shape[:1] != (len(photos),) or rows.dtype.kind not in "biuf":
            self._refuse(
                f"an array of {rows.dtype} in shape {rows.shape} for {len(photos)} photos. Return "
                "an array of numbers with a row for each.",
                self.spec.embed,
            )
        return rows

    def predict(self, photos: Any, records: pd.DataFrame) -> pd.DataFrame:
        """A column for each class, or the one column `SCORE`. NaN is left to the caller."""
        given = self._call(self.spec.predict, photos, records.reset_index(drop=True).copy())
        values, count = self._array(self.spec.predict, given, float), len(records)
        by_class = isinstance(given, pd.DataFrame) and given.shape[1] > 1
        shapes = [(count,), (count, 1), ()] if count == 1 else [(count,), (count, 1)]
        if len(values) != count if by_class else values.shape not in shapes:
            self._refuse(
                f"shape {values.shape} for {count} rows. Return one cancer score for each row, or "
                "a DataFrame with a column named for each class."
            )
        if (abs(values - 0.5) > 0.5 + 1e-6).any():
            self._refuse(
                f"values from {np.nanmin(values):.3g} to {np.nanmax(values):.3g}, which look like "
                "logits. Return probabilities, from 0 to 1: apply sigmoid or softmax."
            )
        if by_class:
            return pd.DataFrame(values, columns=self._classes(given.columns)).sort_index(axis=1)
        benign = [canonical(name) for name in self.classes if name not in self.malignant]
        column = given.columns[0] if isinstance(given, pd.DataFrame) else None
        if isinstance(column, str) and canonical(column) in benign:
            self._refuse(f"the one column '{column}', which is not a cancer.")
        return pd.DataFrame({SCORE: values.reshape(count)})

    def _classes(self, columns: Sequence[Any]) -> list[str]:
        known = {canonical(name): name for name in (*self.declared, *self.classes)}
        for column in map(str, columns):
            if canonical(column) not in known:
                self._refuse(
                    f"the unknown class '{column}'. {suggestion(column, known.values())} If no row "
                    "has that class, list every class under cohort.classes."
                )
        names = [known[canonical(str(column))] for column in columns]
        if absent := [name for name in self.classes if name not in names]:
            self._refuse(f"no column for {listing(absent)}. Add it, or return one cancer score.")
        if len(set(names)) < len(names):
            self._refuse(f"two columns for one class, among {listing(columns)}.")
        return names

    def _array(self, source: str, given: Any, kind: type | None) -> np.ndarray:
        try:
            return np.asarray(given, kind)
        except (TypeError, ValueError, RuntimeError) as error:  # the last is a tensor's
            self._refuse(f"a {type(given).__name__} that is no array of numbers: {error}", source)
            raise

    def _refuse(self, what: str, source: str = "") -> None:
        raise AuditError(f"trained.{self.name}: {source or self.spec.predict} returned {what}")

    def _call(self, source: str, *inputs: Any) -> Any:
        function = _functions(self)[source]
        with own_modules.at_home(self.root):
            try:
                return function(*inputs)
            except MemoryError:  # no fault of these rows
                raise
            except Exception as error:  # the user's code may raise anything
                raise ModelRaised(f"trained.{self.name}: {source}", error) from error


@cache
def _functions(caller: Caller) -> dict[str, Callable[..., Any]]:
    own_modules.forget(caller.modules)  # a kernel may hold them from before the weights changed
    return {
        source: own_modules.load(f"trained.{caller.name}", source, caller.folders, caller.root)
        for source in filter(None, [caller.spec.predict, caller.spec.embed])
    }
