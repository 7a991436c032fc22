"""What the benchmarks share."""

import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lesion_audit.data.study import Study, load_study

Row = tuple[str, str, float, float]  # work, peer, the peer's seconds, ours
VIT = "vit_small_patch16_224.augreg_in21k_ft_in1k"
COMMAND = shutil.which("lesion-audit", path=Path(sys.executable).parent)
DATA = Path(os.environ["DATA"]).resolve() if os.environ.get("DATA") else None


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The best time of `repeats`, and the result."""
    best = float("inf")
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - started)
    return best, result


def study(root: Path) -> Study:
    return load_study("pad-ufes-20" if DATA else "demo", root, DATA)
