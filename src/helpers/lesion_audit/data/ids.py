"""Read the columns of ids, which say what is counted once and what is resampled together."""

import re

import pandas as pd

from lesion_audit.base.errors import listing
from lesion_audit.data import advice, parsing
from lesion_audit.data.labels import read_label
from lesion_audit.data.photos import identity
from lesion_audit.data.schema import CohortSpec

IMAGE_COLUMN = r"(?i)(image|img|photo|isic|\w*file|path|md5)[ _.-]?(id|name|path|file|hash)?"
MOST_KINDS = 12  # a column with more different values may be an id


def read_ids(table: pd.DataFrame, role: str, spec: CohortSpec) -> pd.Series:
    """The ids of one role. Only a lesion's may be blank."""
    column = table[getattr(spec, role)]
    counts = column.value_counts()
    said = parsing.among(counts.index.to_series(), spec.unknown)
    if role == "lesion_id":
        column, counts = column.mask(column.isin(counts.index[said]), ""), counts[~said]
        lacking = _fillers(counts.drop("", errors="ignore"))
        remedy = f"Blank it with {advice.recoding(column.name, dict.fromkeys(lacking, ''))}."
    else:
        lacking = list(dict.fromkeys([*counts.index[said], *_fillers(counts)]))
        remedy = (
            "Fill in the ids, or leave these rows out with "
            f"{advice.excluding(column.name, lacking)}."
        )
    if names := [name for name in lacking if name]:
        own = {name: f"id-{number}" for number, name in enumerate(names, 1)}
        filled, cancer = column.isin(names), read_label(table, spec).isin(spec.malignant)
        parsing.refuse_cells(
            column[filled],
            f"{listing(names)} holds {filled.sum():,} of {len(column):,} rows and "
            f"{cancer[filled].sum():,} of {cancer.sum():,} cancers, and is probably a filler for "
            "'no id'",
            f"{remedy} If it is a real id, rename it with {advice.recoding(column.name, own)}.",
        )
    parsing.refuse_cells(column[column.isin(lacking)], "an id is missing", remedy)
    parsing.refuse_cells(
        column[column.str.fullmatch(r"\d[.,]\d+E\+[1-9]\d")], "a spreadsheet has rounded this id"
    )
    if role == "image_id":
        return column.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    return parsing.categories(column)


def _fillers(counts: pd.Series) -> list[str]:
    """The values that stand for no id. `counts` has each value's rows, commonest first."""
    found = [name for name in counts.index if parsing.is_gap(name)]
    negative = [name for name in counts.index if name.startswith("-") and name not in found]
    if len(negative) == 1:  # hashes may be negative, but then many are
        found += negative
    # 0, 999 and ANON can be real, so they must also hold far more rows than anyone else.
    rest = counts.drop(found)
    if len(rest) > MOST_KINDS and rest.iloc[0] >= max(10, 3 * rest.iloc[1]):
        digits = [re.sub(r"\D", "", parsing.canonical(name)) for name in rest.index[:2]]
        if digits[1] and re.fullmatch(r"0*|9{2,}", digits[0]):
            found.append(rest.index[0])
    return found


def image_keys(column: pd.Series) -> pd.Series:
    """What the spellings of one image's id share."""
    return parsing.each_value(column, lambda name: name and parsing.canonical(identity(name)))


def refuse_repeated_images(images: pd.Series, within: pd.DataFrame, remedy: str) -> None:
    """An image may come again only where `within`, such as the model, differs."""
    again = pd.concat([image_keys(images), within], axis=1, ignore_index=True).duplicated()
    parsing.refuse_cells(
        images[again & (images != "")], "an image is listed more than once", remedy
    )


def looks_like_ids(column: pd.Series) -> bool:
    return column[column != ""].nunique() > MOST_KINDS
