"""A DataFrame of predictions as a cohort, read by the code that reads `audit`'s file."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_type_hints

import pandas as pd

from lesion_audit.base.errors import AuditError, listing, require
from lesion_audit.data import advice
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.joined_table import JoinedTable
from lesion_audit.data.loading import cohort_of_sheet
from lesion_audit.data.schema import CohortSpec
from lesion_audit.data.study import Study, validated
from lesion_audit.run.table_options import TableOptions, block_of, fields_block, predictions_block

NAME = "The frame"


def cohort_of_frame(frame: pd.DataFrame, **options: Any) -> Cohort:
    """The cohort that `audit` would read from this table, with its options as arguments.

    cohort = cohort_of_frame(frame, label="dx", malignant=["mel"], score="risk", by="tone")
    """
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise AuditError("Give a pandas DataFrame with a row for each image.")
    asked, cells = _options(options), _as_text(frame)
    columns = list(cells)

    def place(row: int) -> str:
        plain = frame.index.equals(pd.RangeIndex(len(frame)))
        return f"row {row}" if plain else f"row {frame.index[row]}, at position {row}"

    def open_sheet(spec: CohortSpec, predictions: Iterable[str] = ()) -> JoinedTable:
        needed = [*spec.columns, *predictions]
        require(dict.fromkeys(needed), columns, "column")
        if twice := {name for name in needed if columns.count(name) > 1}:
            raise AuditError(f"{NAME} has more than one column named {listing(sorted(twice))}.")
        return JoinedTable(NAME, cells.loc[:, ~cells.columns.duplicated()].copy(), place)

    with advice.asked_by("python"):
        block, sheet = block_of(asked, {"table": NAME}, columns, open_sheet)
        given = {
            "title": "Predictions",
            "notebooks": {},
            "cohort": block | fields_block(asked, sheet),
        }
        spec = validated(Path(), given | {"predictions": predictions_block(asked, sheet)})
        assert spec.predictions
        study = Study(Path("frame.yaml"), spec, Path.cwd(), None)
        return cohort_of_sheet(study, open_sheet(spec.cohort, spec.predictions.columns))


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Each cell as `to_csv` would write it. A named index counts as a column."""
    columns = list(frame.items())
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    columns += [(name, frame.index.get_level_values(name)) for name in dict.fromkeys(levels)]
    texts = pd.DataFrame(
        {
            number: [_text(cell) for cell in column.array]
            for number, (_, column) in enumerate(columns)
        },
        dtype=object,
    )
    return texts.set_axis([_text(name) for name, _ in columns], axis=1)


def _text(value: object) -> str:
    return "" if pd.isna(value) is True else str(value).strip()


def _texts(value: Any) -> list[str]:
    return [_text(each) for each in (value if pd.api.types.is_list_like(value) else [value])]


def _options(given: dict[str, Any]) -> TableOptions:
    """Python's values as the texts that a command line would hold."""
    kinds = get_type_hints(TableOptions)
    require(given, kinds, "option")
    read: dict[str, Any] = {"label": []}
    for key, value in given.items():
        if value is None:
            continue
        if key == "recode":
            read[key] = {
                name: {old: _text(new) for old, new in _mapping(key, changes).items()}
                for name, changes in _mapping(key, value).items()
            }
        elif key == "threshold" and isinstance(value, Mapping):
            read[key] = [f"{model}={number}" for model, number in value.items()]
        elif kinds[key] == dict[str, list[str]]:
            read[key] = {name: _texts(each) for name, each in _mapping(key, value).items()}
        else:
            read[key] = _texts(value) if kinds[key] == list[str] else _text(value)
    return TableOptions(**read)


def _mapping(key: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise AuditError(f"`{key}=` takes a dict, with an entry for each column.")
    return {_text(name): each for name, each in value.items()}
