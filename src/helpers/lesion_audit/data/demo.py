"""A seeded synthetic cohort with planted truths, so that tests know the right answers.

- `bleeds` is common in carcinoma and equally rare in every other class.
- `coin` is pure noise; so are the other fields, but for `age` and `diameter`.
- The questionnaire is blank for about half of the patients with no cancer, and for no other.
- `grew` is unknown at random, which must not be reported as a leak.
- `biopsied` follows from the diagnosis.
- Photos of skin types 5 and 6 show less of the lesion.
- The screening clinic sees mostly the easiest class. Its lesions look no different, but its photos
  carry a small scale bar in the middle of the bottom edge.
- A few photos appear twice under different patients, some with another diagnosis.
- A second, external cohort was taken with a bluer camera, and records only age and sex.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock
from PIL import Image

from lesion_audit.base.cache import file_digest, staged

SEED = 0
PATIENTS = 900
SIDE = 112
CLASSES = ["carcinoma", "keratosis", "melanoma", "nevus"]
CANCERS = ["carcinoma", "melanoma"]
QUESTIONNAIRE = ["smoker", "family_history", "diameter"]
DUPLICATES, CONFLICTS = 6, 3
CASE_MIX = {"referral": [0.36, 0.30, 0.22, 0.12], "screening": [0.10, 0.12, 0.08, 0.70]}
MARKED_CLINIC = "screening"
SKIN = [
    (246, 214, 196),
    (232, 192, 166),
    (212, 166, 130),
    (176, 126, 88),
    (128, 86, 58),
    (88, 58, 42),
]
# A class's usual redness, scale, ragged edge and mottling. Nevus stands furthest apart.
LOOKS = {
    "carcinoma": (0.85, 0.40, 0.50, 0.35),
    "keratosis": (0.55, 0.85, 0.50, 0.35),
    "melanoma": (0.25, 0.40, 0.85, 0.85),
    "nevus": (0.00, -0.20, -0.20, -0.20),
}
SPREAD = 0.17


def ensure(folder: Path) -> None:
    """Draw the cohort into `folder`, unless this very code already has."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    marker = file_digest(Path(__file__))
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / marker).exists():
            with staged(folder) as draft:
                write(draft)
                (draft / marker).touch()


def write(folder: Path, patients: int = PATIENTS) -> None:
    rng = np.random.default_rng(SEED)
    table = records(patients, rng)
    photos = folder / "photos"
    photos.mkdir(parents=True)
    _save_photos(table, photos)
    for original, copy in _duplicate_pairs(table):
        (photos / f"{copy}.jpg").write_bytes((photos / f"{original}.jpg").read_bytes())
    table.to_csv(folder / "cohort.csv", index=False)

    elsewhere = records(patients // 4, rng)[
        ["image", "patient", "diagnosis", "skin_type", "sex", "age"]
    ]
    elsewhere[["image", "patient"]] = "X" + elsewhere[["image", "patient"]]
    _save_photos(elsewhere, photos, cast=(0.8, 0.95, 1.1))
    elsewhere.to_csv(folder / "external.csv", index=False)


def _save_photos(table: pd.DataFrame, folder: Path, cast: tuple[float, ...] = (1, 1, 1)) -> None:
    for row in table.itertuples():
        pixels, _ = draw(row.diagnosis, row.skin_type, photo_rng(row.image))
        if getattr(row, "clinic", None) == MARKED_CLINIC:
            pixels = with_scale_bar(pixels)
        tinted = (pixels * np.array(cast)).clip(0, 255).astype(np.uint8)
        Image.fromarray(tinted).save(folder / f"{row.image}.jpg", quality=92)


def with_scale_bar(pixels: np.ndarray) -> np.ndarray:
    """Clear of the corners, and outside the central three quarters of the photo."""
    marked = pixels.copy()
    marked[-5, 46:67] = marked[-8:-5, 46:67:5] = 235
    return marked


def photo_rng(name: str) -> np.random.Generator:
    return np.random.default_rng([SEED, *name.encode()])


def records(patients: int, rng: np.random.Generator) -> pd.DataFrame:
    people = pd.DataFrame(
        {
            "patient": [f"P{number:05d}" for number in range(patients)],
            "clinic": rng.choice(list(CASE_MIX), patients, p=[0.7, 0.3]),
            "sex": rng.choice(["female", "male"], patients),
            "skin_type": rng.choice(
                np.arange(1, 7), patients, p=[0.2, 0.2, 0.19, 0.19, 0.11, 0.11]
            ),
            "smoker": rng.random(patients) < 0.25,
            "family_history": rng.random(patients) < 0.4,
            "diagnosis": "",
        }
    )
    for clinic, mix in CASE_MIX.items():
        seen = people["clinic"] == clinic
        people.loc[seen, "diagnosis"] = rng.choice(CLASSES, seen.sum(), p=mix)
    usual_age = np.where(people["diagnosis"] == "nevus", 48, 60)
    people["age"] = rng.normal(usual_age, 14).clip(18, 95).astype(int)
    people["biopsied"] = people["diagnosis"].isin(CANCERS) | (rng.random(patients) < 0.2)
    skipped_form = ~people["biopsied"] & (rng.random(patients) < 0.65)

    visits = people.index.repeat(rng.choice([1, 2, 3], patients, p=[0.6, 0.3, 0.1]))
    table = people.loc[visits].reset_index(drop=True)
    rows = len(table)
    table.insert(0, "image", [f"S{number:06d}" for number in range(rows)])
    table["site"] = rng.choice(["face", "trunk", "arm", "leg"], rows)
    table["bleeds"] = rng.random(rows) < np.where(table["diagnosis"] == "carcinoma", 0.8, 0.08)
    table["grew"] = rng.choice(["True", "False", "UNK"], rows, p=[0.4, 0.5, 0.1])
    table["coin"] = rng.choice(["heads", "tails"], rows)
    usual_size = np.where(table["diagnosis"] == "melanoma", 2.3, 2.0)
    table["diameter"] = rng.lognormal(usual_size, 0.4).round(1)
    table[QUESTIONNAIRE] = table[QUESTIONNAIRE].astype(object)
    table.loc[skipped_form[visits].to_numpy(), QUESTIONNAIRE] = None
    return table


def _duplicate_pairs(table: pd.DataFrame) -> list[tuple[str, str]]:
    firsts = table[table["skin_type"] == 2].drop_duplicates("patient")
    nevi, keratoses = (
        list(firsts["image"][firsts["diagnosis"] == n]) for n in ("nevus", "keratosis")
    )
    copies = keratoses[:CONFLICTS] + nevi[DUPLICATES:]
    return list(zip(nevi[:DUPLICATES], copies, strict=False))


def draw(diagnosis: str, skin_type: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A lesion-like photo, and the mask of the lesion in it."""
    look = np.array(LOOKS[diagnosis])
    if skin_type >= 5:  # the planted harder group: every class drifts towards a nevus
        look = 0.22 * look + 0.78 * np.array(LOOKS["nevus"]) + 0.15
    redness, scale, ragged, mottle = rng.normal(look, SPREAD).clip(0, 1.2)

    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j] - rng.uniform(-0.35, 0.35, (2, 1, 1))
    angle = np.arctan2(y, x)
    wobble = sum(np.sin(k * angle + rng.uniform(0, 7)) / k**0.5 for k in (3, 5, 8, 13))
    edge = rng.uniform(0.32, 0.48) * (1 + 0.2 * ragged * wobble)
    inside = ((edge - np.hypot(x, y)) / 0.05 + 0.5).clip(0, 1)[..., None]

    skin = np.array(SKIN[skin_type - 1]) * rng.uniform(0.92, 1.05) * (1 + 0.025 * _texture(5, rng))
    tint = (1 - redness) * np.array([0.52, 0.40, 0.36]) + redness * np.array([0.95, 0.45, 0.5])
    lesion = skin * tint * (1 + 0.4 * mottle * _texture(14, rng))
    lesion = lesion + 75 * scale * (_texture(56, rng) - 0.3).clip(0, 1.5)
    photo = skin + inside * (lesion - skin) + rng.normal(0, 2.5, (SIDE, SIDE, 1))
    return photo.clip(0, 255).astype(np.uint8), inside[..., 0] > 0.5


def _texture(cells: int, rng: np.random.Generator) -> np.ndarray:
    coarse = Image.fromarray(rng.normal(size=(cells, cells)).astype(np.float32))
    return np.asarray(coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC))[..., None]
