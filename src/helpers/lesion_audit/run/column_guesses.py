"""What a table's columns appear to be, judged by their names and their values."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from lesion_audit.data import parsing
from lesion_audit.data.column_names import TONE, plain_words
from lesion_audit.data.schema import MOST_LEVELS, Kind

# A name must match whole, so that age_at_death and biopsy_site do not.
LENGTH = r"(size|length|width|diam)"
MEANINGS = {
    "age": r"(age|idade|edad|alter|eta|leeftijd)( group| band| range)?",
    "sex": r"(sex|gender|sexo|sexe|sesso|geschlecht|geslacht)( at birth)?",
    "site": r"(anatom\w*|body|lesion) (site|location|region|part)|body parts .+",
    "place": r"site|location|region|lo[ck]ali[sz]a\w+",  # of the body, or of a hospital
    "size": rf"(lesion |clin\w* )?((long |max )?diametr?[eo]r?( [mc]m)?|{LENGTH}( \w+ diam)? [mc]m)"
    rf"|(lesion|clin\w*) {LENGTH}",
    "symptom": r"(lesion |symptoms? )?(itch|bleed|hurt|pain|burn|grew|grow|chang|darken|elevat)"
    r"(e?s|y|ed?|ing|ion|ful)?|symptoms?( increasing size| bothersome appearance)?"
    r"|(textures? )?(raised|flat|rough|fluid filled)( or \w+)?",
    "race": r"race|ethnicity",
    "tone": TONE,
    "id": r".*\b(u?u?id|mrn|name|no|nr|num|number|code|record|subject|participant)\b.*",
}
INPUTS = ["age", "sex", "site", "size", "symptom"]
BODY = (
    r"(?i)head|neck|face|scalp|nose|\bear|\blip|cheek|trunk|torso|chest|back|abdom|arm\b|hand|"
    r"\bleg|thigh|foot|feet|limb|extremit|acral|palm|sole|genital|buttock|shoulder"
)


class PatientColumn(NamedTuple):
    name: str
    evidence: str
    certain: bool


def meanings(table: pd.DataFrame) -> dict[str, str]:
    """A key of MEANINGS for each column that plainly has one."""
    words = {name: plain_words(name) for name in table}
    # A word that starts most names, sex's among them, is the data set's own, as in midas_gender.
    starts = Counter(text.partition(" ")[0] for text in words.values())
    prefixes = {m[1] for w in words.values() if (m := re.fullmatch(r"(\w+) (sex|gender)", w))}
    prefixes = {word for word in prefixes if starts[word] > max(len(words) / 2, 2)}
    found = {}
    for name, text in words.items():
        first, _, rest = text.partition(" ")
        plain = rest if first in prefixes else text
        meaning = next((m for m, pattern in MEANINGS.items() if re.fullmatch(pattern, plain)), "")
        if meaning == "place":
            meaning = "site" if _filled(table[name]).str.contains(BODY).mean() > 0.5 else ""
        if meaning:
            found[name] = meaning
    return found


def _filled(column: pd.Series) -> pd.Series:
    return column[column != ""]


def kind(column: pd.Series, meaning: str = "") -> Kind:
    if parsing.is_boolean(column):
        return "boolean"
    # What is not a number among numbers is then refused by name, not taken as a category.
    numeric = _filled(column).str.fullmatch(parsing.NUMBER).mean()
    if meaning in ("age", "size"):
        return "number" if numeric > 0.1 else "category"
    return "number" if numeric > 0.5 and _filled(column).nunique() > 7 else "category"


def is_tick_box(column: pd.Series) -> bool:
    """Whether it holds only yes or nothing."""
    held = {parsing.BOOLEANS.get(text, text) for text in parsing.canonicals(column).unique()}
    return held == {"True", ""}


def objection(column: pd.Series, kind: Kind, label: pd.Series, cancer: pd.Series) -> str | None:
    """Why the column should not be an input, whatever its name."""
    column = parsing.canonicals(column)
    filled = _filled(column)
    if is_tick_box(column):
        return "it is a tick box, yes or empty; name it with --fields to read empty as no"
    if filled.nunique() < 2:
        return "it never varies"
    if kind == "category" and filled.nunique() > min(MOST_LEVELS, max(len(filled) / 2, 10)):
        return "it looks like free text, a date or an id"
    for truth in (cancer, label):
        commonest = truth[filled.index].mode()[0]
        share, usual = (truth[filled.index] == commonest).mean(), (truth == commonest).mean()
        if share > 0.98 and usual < 0.9 and usual ** len(filled) < 1e-4:
            return "it is filled in for one kind of diagnosis only"
    if kind == "number" and filled.nunique() > 20:
        values = pd.to_numeric(column.str.replace(",", "."), errors="coerce")
        column = pd.qcut(values, 20, labels=False, duplicates="drop").fillna(-1)
    if _settles(column, cancer) or _settles(column, label):
        return "it gives the label away"
    return None


def _settles(column: pd.Series, label: pd.Series) -> bool:
    """Whether some class can be read off the column almost perfectly."""
    counts = label.groupby(column).value_counts().unstack(fill_value=0)
    counts = counts.loc[:, counts.sum() >= 20]
    if counts.shape[1] < 2:
        return False
    own = counts / counts.sum()
    rest = counts.rsub(counts.sum(axis=1), axis=0)
    return bool((own - rest / rest.sum()).clip(lower=0).sum().max() >= 0.9)


def patient_columns(
    table: pd.DataFrame, meaning: dict[str, str], candidates: Iterable[str], lesions: pd.Series
) -> list[PatientColumn]:
    """Columns that repeat as a patient's id would: the certain first, and of those the widest."""
    table = table.apply(parsing.canonicals)
    sexes = [n for n in table if meaning.get(n) == "sex" or _holds_sexes(table[n])]
    ages = [n for n in table if meaning.get(n) == "age"]
    ages = ages or [n for n in table if n not in meaning and _holds_ages(table[n])]
    found = []
    for name in candidates:
        ids = _filled(table[name])
        if meaning.get(name, "id") != "id" or not 10 <= ids.nunique() < len(ids):
            continue
        # The photos of one lesion are kept together already, and are no sign of a patient.
        again = pd.concat([ids, lesions[ids.index]], axis=1).duplicated() & (
            lesions[ids.index] != ""
        )
        if (visits := ids[~again]).is_unique:
            continue
        steady = {n: _steadiness(table[n], visits) for n in [*sexes, *ages] if n != name}
        known = {n: share for n, share in steady.items() if share is not None}
        if any(known.get(n, 1) < 0.5 for n in sexes):
            continue
        constant = [n for n, share in known.items() if share > 0.9]
        evidence = f"it repeats ({len(ids):,} rows, {ids.nunique():,} values)"
        if constant:
            evidence += f" with the same {' and '.join(constant)}"
        many = ids.nunique() > len(ids) / 10 and not ids.str.fullmatch(r"-?\d*[.,]\d+").any()
        likely = many and name not in ages and max(known.values(), default=1) > 0.3
        if constant or likely or name in meaning:
            years = ids.str.fullmatch(r"19\d\d|20[0-2]\d").all()  # of birth, which fix the age
            certain = bool(constant) and len(ids) > len(table) / 2 and not years
            found.append((not certain, ids.nunique(), PatientColumn(name, evidence, certain)))
    return [each[-1] for each in sorted(found, key=lambda each: each[:2])]


def _holds_sexes(column: pd.Series) -> bool:
    """Two values with the initials of male and female, in most European languages."""
    initials = {text[0] for text in _filled(column).unique()}
    return _filled(column).nunique() == 2 and initials in [{"m", other} for other in "fwhkvzž"]


def _holds_ages(column: pd.Series) -> bool:
    years = pd.to_numeric(_filled(column), errors="coerce")
    return years.nunique() >= 8 and years.between(0, 110).all() and 20 <= years.median() <= 85


def _steadiness(column: pd.Series, ids: pd.Series) -> float | None:
    """1 if it never changes within an id, and 0 if as often as chance. None if too few repeat."""
    values = _filled(column[ids.index])
    ids = ids[values.index]
    repeats = ids.duplicated()
    chance = (values.value_counts(normalize=True) ** 2).sum()
    if chance ** repeats.sum() > 1e-4:
        return None
    same = (values == values.groupby(ids).transform("first"))[repeats].mean()
    return (same - chance) / (1 - chance)
