"""Which device the user asked for, and a log of what ran, so that neither side imports torch."""

import os
from pathlib import Path

DEVICE_VARIABLE = "LESION_AUDIT_DEVICE"
FP32_VARIABLE = "LESION_AUDIT_FP32"
LOG_VARIABLE = "LESION_AUDIT_HARDWARE_LOG"


def record(hardware: str) -> None:
    """Tell the runner, if there is one, what a result was computed on, such as "cpu, bfloat16"."""
    if path := os.environ.get(LOG_VARIABLE):
        with Path(path).open("a", encoding="utf-8") as log:
            print(hardware, file=log)
