"""What a column's name plainly says, however it is spelled."""

import re
from unicodedata import normalize

# These words say nothing.
FILLER = r"\b(patient|pt|years?|yrs?|approx|general|challenge|condition|has|is|of|in|\d)\b"
TONE = (
    r".*\b(fit[sz]\w*|tone|fst|mst|ita|monk|skin ?(photo ?)?(type|tone|colou?r)|complexion"
    r"|(ph|f)oto ?t[iy]p[eo]?|hauttyp)\b.*"
)
PARENT = r"(father|mother|parents?|[mp]aternal|parental)( s)?"
ANCESTRY = (
    r".*\b(race|racial|raca|raza|ethni\w*|etni\w*|ancestr\w*|descent|heritage|nationality"
    r"|hispanic|latin[oax]|caucasian|indigenous|country (birth|origin)|birth ?(country|place)"
    rf"|{PARENT} (background|origin)|(background|origin) {PARENT})\b.*"
)


def plain_words(name: str) -> str:
    unaccented = re.sub(r"[\u0300-\u036f]", "", normalize("NFKD", name))
    spaced = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z\d])", " ", unaccented).lower()
    return " ".join(re.sub(FILLER, "", spaced).split())


def names_tone(name: str) -> bool:
    return bool(re.fullmatch(TONE, plain_words(name)))


def names_ancestry(name: str) -> bool:
    return bool(re.fullmatch(ANCESTRY, plain_words(name)))
