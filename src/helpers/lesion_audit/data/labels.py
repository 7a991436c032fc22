"""Read each row's class, and refuse a label that may be a gap or a misspelt cancer."""

import re
from difflib import SequenceMatcher

import pandas as pd

from lesion_audit.base.errors import AuditError, listing, refuse, suggestion
from lesion_audit.data import advice, parsing
from lesion_audit.data.schema import CohortSpec

MOST_CLASSES = 200
UNSETTLED = {"indeterminate", "uncertain", "unsure", "pending", "tbd", "unlabeled", "unlabelled"}
UNSETTLED |= {"inconclusive", "undetermined", "undiagnosed"}


def read_label(table: pd.DataFrame, spec: CohortSpec) -> pd.Series:
    """One spelling for each class, and "" for no diagnosis."""
    if isinstance(spec.label, str):
        read = table[spec.label].mask(parsing.among(table[spec.label], spec.unknown), "")
        if parsing.is_boolean(read):  # one spelling for yes and one for no
            read = parsing.one_spelling(read, [*spec.malignant, *spec.classes])
    else:
        read = _one_hot(table[spec.label], spec.unmarked)
    read = parsing.categories(read, [*spec.malignant, *spec.classes])
    if spec.classes:
        stray = read[~read.isin(["", *spec.classes])]
        parsing.refuse_cells(stray, f"not among {advice.setting('classes')}")
    return read


def _one_hot(columns: pd.DataFrame, unmarked: str | None) -> pd.Series:
    answers, first = columns.apply(parsing.booleans), columns.iloc[:, 0]
    marked = answers == "True"
    parsing.refuse_cells(first[marked.sum(axis=1) > 1], "the row has several labels")
    # Where others are filled with noughts, an empty row is plainly a gap.
    gap = (answers == "").all(axis=1) & (answers == "False").any(axis=None)
    if unmarked is None:
        parsing.refuse_cells(
            first[~marked.any(axis=1) & ~gap],
            f"none of {listing(columns)} is marked",
            f"Name the class of such rows, as in {advice.setting('unmarked', 'other')}, "
            f"or leave them out with {advice.setting('unmarked', '')}.",
        )
    read = marked.idxmax(axis=1).astype(object).where(marked.any(axis=1), unmarked or "")
    return read.mask(gap, "").rename(first.name)


def declared_classes(spec: CohortSpec) -> list[str]:
    """The classes that are known to exist, whether or not a row has them."""
    if spec.classes or isinstance(spec.label, str):
        return list(spec.classes)
    preferred = {parsing.canonical(name): name for name in spec.malignant}
    return [preferred.get(parsing.canonical(name), name) for name in spec.label]


def cancers(label: pd.Series, spec: CohortSpec) -> pd.Series:
    """Which rows are cancer. Every other label counts as not cancer, so each must plainly be."""
    held, declared = sorted(set(label) - {""}), declared_classes(spec)
    if len(held) > MOST_CLASSES:
        raise AuditError(f"The label has {len(held)} classes, and must have 2 to {MOST_CLASSES}.")
    refuse(
        [
            f"{advice.setting('malignant')} names '{name}', which no row has. "
            + suggestion(name, held)
            for name in spec.malignant
            if name not in held and name not in declared
        ]
    )
    rest = [name for name in held if name not in [*spec.malignant, *declared, spec.unmarked]]
    if gaps := [name for name in rest if _may_be_a_gap(name, rest)]:
        parsing.refuse_cells(
            label[label.isin(gaps)],
            f"may mean that there is no diagnosis: {listing(map(repr, gaps))}",
            f"Leave such rows out with {advice.excluding(label.name, gaps)}, or count them as "
            f"not cancer with {advice.recoding(label.name, dict.fromkeys(gaps, 'other'))}.",
        )
    if meant := {
        name: c for name in rest for c in spec.malignant if _misspells(name, c) or _names(name, c)
    }:
        parsing.refuse_cells(
            label[label.isin(list(meant))],
            f"spelled nearly like {listing(dict.fromkeys(meant.values()))}, or named after it",
            f"If that is meant, give {advice.recoding(label.name, meant)}; if it is not cancer, "
            f"list every class with {advice.setting('classes', held)}.",
        )
    return label.isin(spec.malignant)


def _may_be_a_gap(name: str, not_cancer: list[str]) -> bool:
    if name in ("-1", "-") and len(not_cancer) == 1:  # the other side of 1, or of +
        return False
    return name == "-1" or parsing.is_gap(name) or parsing.letters(name) in UNSETTLED


def _names(name: str, cancer: str) -> bool:
    """As "melanoma in situ" does, and "not melanoma" does not."""
    ours, theirs = (" ".join(re.findall(r"[^\W\d_]+", text.casefold())) for text in (name, cancer))
    denied = re.search(rf"\b(no|non|not|pre) {re.escape(theirs)}\b", ours)
    return len(theirs) > 2 and ours != theirs and f" {theirs} " in f" {ours} " and not denied


def _misspells(name: str, cancer: str) -> bool:
    """The same but for punctuation, two swapped letters, or one letter of a long word."""
    ours, theirs = parsing.letters(name), parsing.letters(cancer)
    if not any(map(str.isalpha, ours)):
        return False
    if ours == theirs or (ours.isalpha() and len(ours) > 2 and sorted(ours) == sorted(theirs)):
        return True
    differing = set(name.casefold().split()) ^ set(cancer.casefold().split())
    if not all(len(word) > 4 and parsing.letters(word).isalpha() for word in differing):
        return False  # grade 2 is no slip for grade 3
    alike = sum(run.size for run in SequenceMatcher(None, ours, theirs).get_matching_blocks())
    return max(len(ours), len(theirs)) - alike == 1
