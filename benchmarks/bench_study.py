"""A whole study through the command, against what a plain pass and plain fine-tuning cost."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import timm
import torch
from bench_photos import plain, small_files
from common import COMMAND, DATA, VIT, Row, study, timed

from lesion_audit.base.cache import tree_digest
from lesion_audit.load import load_cohort
from lesion_audit.run.notebook_source import defaults, sources


def fine_tuning_seconds_an_image() -> float:
    network = timm.create_model(VIT, pretrained=True, num_classes=6)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    batch, labels = torch.randn(32, 3, 224, 224), torch.arange(32) % 6

    def step() -> None:
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            loss = torch.nn.functional.cross_entropy(network(batch), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return timed(step, 4)[0] / len(batch)


def rows(root: Path) -> Iterator[Row]:
    base = study(root / "peer")
    names = [name for name in base.spec.notebooks if name < "07"]
    (root / "s.yaml").write_text(f"extends: {base.name}\nnotebooks: {{{': , '.join(names)}: }}")
    command = [COMMAND, "reports", "s.yaml"]
    command += ["--data", DATA] if DATA else []

    def run() -> str:
        return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout

    cold, said = timed(run)
    report = tree_digest(root / "reports")
    warm, _ = timed(run, 3)
    assert tree_digest(root / "reports") == report
    one_pass, _ = timed(lambda: plain(small_files(base), VIT))
    work = f"{base.spec.title}, notebooks 01 to 06 and the summary"
    yield f"{work}, empty cache", "one plain fp32 ViT-S pass", one_pass, cold
    yield f"{work}, nothing changed", "that cold run", cold, warm

    name = "02_feature_randomization"
    settings = defaults(sources(base)[name]) | base.spec.notebooks[name]
    arms = pd.read_csv(root / "reports/s/tables/randomization.csv")["arm"].nunique()
    passes = arms * settings["seeds"] * settings["epochs"] * (base.spec.folds - 1)
    scaled = passes * load_cohort(base).complete.sum() * fine_tuning_seconds_an_image()
    seconds = float(re.search(rf"{name}: done in (\d+)", said)[1])
    yield (
        f"Notebook 02, {arms} arms, features included",
        "fine-tuning each (scaled from timed steps)",
        scaled,
        seconds,
    )
