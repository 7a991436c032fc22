"""A cohort's records as its table spells them, which is what a trained model expects."""

import numpy as np
import pandas as pd

from lesion_audit.data import parsing
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.loading import field_cells


class Records:
    def __init__(self, cohort: Cohort) -> None:
        self.fields, self.recorded, self._spellings = cohort.fields, cohort.fields.copy(), {}
        cells = field_cells(cohort)
        for name in self.fields.select_dtypes("category"):
            text = cells[name].where(self.fields[name].notna())
            numerals = text.dropna().str.fullmatch(parsing.NUMBER).all()
            self.recorded[name] = parsing.numbers(text.fillna("")) if numerals else text
            by_level = self.recorded[name].groupby(self.fields[name], observed=True)
            self._spellings[name] = {level: each.mode()[0] for level, each in by_level}

    def unchanged(self, fields: pd.DataFrame) -> pd.DataFrame:
        """Which cells of this version of the fields are as recorded."""
        return same_cells(fields, self.fields.loc[fields.index])

    def spelled(self, fields: pd.DataFrame) -> pd.DataFrame:
        """A cell that was changed takes the commonest spelling of its new value."""
        records, unchanged = self.recorded.loc[fields.index].copy(), self.unchanged(fields)
        for name in fields.columns[~unchanged.all()]:
            new = fields[name].astype(object)
            if spelling := self._spellings.get(name):
                new = new.replace(spelling) if new.notna().any() else new
            values = np.where(unchanged[name], records[name].to_numpy(object), new)
            records[name] = pd.array(values, records[name].dtype)
        return records


def same_cells(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Of two frames with the same rows. A blank equals a blank."""
    same = {
        name: (column.to_numpy() == second[name].to_numpy())
        | (column.isna().to_numpy() & second[name].isna().to_numpy())
        for name, column in first.items()
    }
    return pd.DataFrame(same, first.index, dtype=bool)


def usual_values(cohort: Cohort) -> dict[str, object]:
    """What a form would be filled with by default: each field's median or commonest answer."""
    return {
        name: column.mode().iloc[0] if column.dtype == "category" else column.median()
        for name, column in cohort.answers.items()
        if column.notna().any()
    }
