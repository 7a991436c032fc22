"""Frozen features of what surrounds the lesion."""

import numpy as np
import pandas as pd

from lesion_audit.base import hardware
from lesion_audit.base.cache import ArrayStore, code_digest, digest
from lesion_audit.base.errors import AuditError
from lesion_audit.base.progress import progress
from lesion_audit.data.cohort import Cohort
from lesion_audit.vision import backbones, describing, devices
from lesion_audit.vision.features import SUMMARIES
from lesion_audit.vision.recipe import FEATURE_CODE


def cover(pixels: np.ndarray) -> np.ndarray:
    """Square photos with the central three quarters of each side painted grey."""
    covered, margin = pixels.copy(), pixels.shape[1] // 8
    covered[:, margin:-margin, margin:-margin] = 128
    return covered


def covered_features(cohort: Cohort, backbone: str) -> pd.DataFrame:
    """As `image_features`, with the central three quarters of each side painted grey.

    scores = image_scores(cohort, covered_features(cohort, "resnet18.a1_in1k"))
    """
    device = devices.chosen_device()
    dtype = devices.best_dtype(device)
    network = backbones.of_study(cohort.study, backbone)
    config = [network.pretrained_cfg[key] for key in ("architecture", "mean", "std")]
    code = FEATURE_CODE, code_digest(cover)
    key = digest(backbones.weights_digest(network), config, code, device.type, dtype)
    store = ArrayStore(cohort.study.cache / "features" / f"covered-{config[0]}-{key[:16]}.sqlite")
    if new := store.missing(cohort.rows["photo"]):
        describing.for_inference(network, device, dtype)
        devices.keep_freed_memory()
        for keys in progress(new, "features with the lesion covered", batch=128):
            described = describing.frozen_tokens(network, cover(cohort.photos.pixels(keys)))
            if not np.isfinite(described).all():
                raise AuditError(f"{backbone} gives undefined features. Check its weights.")
            store.write(dict(zip(keys, described[:, SUMMARIES], strict=True)))
    hardware.record(devices.label(device, dtype))
    features = np.stack([each.ravel() for each in store.read(cohort.rows["photo"])])
    return pd.DataFrame(features, cohort.rows.index, dtype=np.float32).add_prefix("image:0:")
