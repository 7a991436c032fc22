"""Time and peak memory of the commands and notebooks, one interface at a time.

    [DATA=folder] python benchmarks/scale.py [commands] [lab] [audit] [tenfold]

`lab` reads the studies that `make reports` has built here. The rest start from an empty cache.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jupytext
import numpy as np
import pandas as pd
from common import COMMAND, DATA, timed
from nbclient import NotebookClient

from lesion_audit.data import demo
from lesion_audit.data.study import load_study
from lesion_audit.run.notebook_source import sources


def measure(root: Path, arguments: str) -> None:
    process = subprocess.Popen([COMMAND, *arguments.split()], cwd=root)
    seconds, (_, status, usage) = timed(lambda: os.wait4(process.pid, 0))
    assert status == 0
    print(f"{arguments}: {seconds:.1f} s, peak {usage.ru_maxrss / 1e6:.2f} GB", flush=True)


def commands(root: Path) -> None:
    demo.write(root)
    table = "--table cohort.csv --label diagnosis --malignant carcinoma,melanoma"
    new = f"new s.yaml {table} --images photos --image-id image"
    for arguments in ("--help", new, "check s.yaml", "reports demo", "reports demo", "init mine"):
        measure(root, arguments)


def lab(_: Path) -> None:
    """Each notebook in a fresh kernel, as JupyterLab's "Restart and Run All" runs it."""
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"
    for name in ("demo", "pad-ufes-20", "fitzpatrick17k"):
        study = load_study(name, Path.cwd(), DATA)
        for title, source in sources(study).items() if study.build.exists() else ():
            notebook = jupytext.read(source)
            given = {"study": name} | study.spec.notebooks.get(title, {})
            for cell in notebook.cells:
                if "parameters" in (tags := cell.metadata.get("tags", [])):
                    cell.source += "".join(f"\n{key} = {value!r}" for key, value in given.items())
                elif "needs-fields" in tags and not study.spec.cohort.fields:
                    cell.source = ""
            seconds, _ = timed(NotebookClient(notebook).execute)
            print(f"{name}, {title}: {seconds:.0f} s", flush=True)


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


PARTS = {part.__name__: part for part in (commands, lab, audit, tenfold)}
for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as folder:
        PARTS[name](Path(folder))
