"""Simple measures of each photo as a whole, which need no network."""

import numpy as np
import pandas as pd

from lesion_audit.base.cache import ArrayStore, code_digest, digest
from lesion_audit.base.errors import AuditError
from lesion_audit.base.progress import progress
from lesion_audit.data.cohort import Cohort

MEASURED = ["exposure", "contrast", "sharpness", "saturation", "redness"]
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def photo_properties(cohort: Cohort) -> pd.DataFrame:
    """Each row's `exposure`, `contrast`, `sharpness`, `saturation`, `redness` and `size`.

    darkest = photo_properties(cohort)["exposure"].nsmallest(10)

    `size` is the file's shorter side in pixels. The rest are of the 224 px copy, on a scale of 0
    to 255: the mean and the spread of its brightness, the spread of that brightness's Laplacian,
    the mean gap between the strongest and weakest of red, green and blue, and red less green.
    """
    if "photo" not in cohort.rows:
        raise AuditError("This study has no photos. Skip the cells tagged needs-photos.")
    photos, keys = cohort.photos, list(cohort.rows["photo"])
    store = ArrayStore(cohort.study.cache / "photo-properties.sqlite")
    entry = digest(keys, code_digest(_measure))
    if store.missing([entry]):
        batches = progress(keys, "measuring photos", batch=128)
        store.write({entry: np.array([_measure(p) for b in batches for p in photos.pixels(b)])})
    measured = pd.DataFrame(next(store.read([entry])), cohort.rows.index, MEASURED)
    return measured.assign(size=cohort.rows["side"].astype(float))


def _measure(pixels: np.ndarray) -> list[float]:
    red, green, blue = planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
    grey = LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    edges, saturation = around - 4 * grey[1:-1, 1:-1], np.ptp(planes, axis=0)
    measures = grey.mean(), grey.std(), edges.std(), saturation.mean(), (red - green).mean()
    return list(map(float, measures))
