"""Time and peak memory of the commands on large synthetic inputs, from an empty cache.

python benchmarks/scale.py [audit] [tenfold]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import COMMAND, timed

from helpers import demo


def measure(root: Path, arguments: str) -> None:
    process = subprocess.Popen([COMMAND, *arguments.split()], cwd=root)
    seconds, (_, status, usage) = timed(lambda: os.wait4(process.pid, 0))
    assert status == 0
    print(f"{arguments}: {seconds:.1f} s, peak {usage.ru_maxrss / 1e6:.2f} GB", flush=True)


def audit(root: Path, rows: int = 200_000) -> None:
    rng = np.random.default_rng(0)
    cancer = rng.random(rows) < 0.2
    risk = 1 / (1 + np.exp(1.5 - 2 * cancer - rng.normal(size=rows)))
    groups = {"tone": rng.integers(1, 7, rows), "sex": rng.choice(["f", "m"], rows)}
    pd.DataFrame({"cancer": cancer, "risk": risk} | groups).to_csv(root / "p.csv", index=False)
    measure(root, "audit p.csv --label cancer --score risk --by tone,sex")


def tenfold(root: Path) -> None:
    """Every notebook on the demo's generator, at ten times the images of PAD-UFES-20."""
    demo.write(root, patients=15_320)
    (root / "other.yaml").write_text("extends: demo\nsynthetic: false")
    (root / "s.yaml").write_text("extends: other.yaml\nexternal: {study: other.yaml}")
    for arguments in ("check s.yaml", "reports s.yaml", "reports s.yaml"):
        measure(root, arguments)


for part in sys.argv[1:] or ["audit", "tenfold"]:
    with tempfile.TemporaryDirectory() as folder:
        {"audit": audit, "tenfold": tenfold}[part](Path(folder))
