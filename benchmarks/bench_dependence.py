"""Notebook 10: what its swaps cost beside scikit-learn's, its passes and memory, and what it finds.

    DATA=folder python benchmarks/bench_dependence.py [detection] [footprint] [example]

These print tables of their own. `rows` gives the timings to run.py, in CPU seconds.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import joblib
import jupytext
import numpy as np
import pandas as pd
import psutil
import timm
import torch
from common import COMMAND, DATA, Row
from PIL import Image
from planted_models import Plants
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from lesion_audit import load_cohort
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.records import Records
from lesion_audit.data.study import load_study, shipped
from lesion_audit.models.trained import TrainedModel, with_trained
from lesion_audit.vision.features import image_features

BASE = "pad-ufes-20" if DATA else "demo"
RESNET = f"extends: {BASE}\nexternal: null\nbackbones: [resnet18.a1_in1k]\nviews: [{{}}]\n"
AUDIT = "notebooks: {05_subgroup_breakdown: , 10_model_dependence: }\n"
PEER_PHOTOS = 16
NETWORK = """
import joblib, numpy as np, timm, torch

network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
half = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
network.to(half, memory_format=torch.channels_last)
mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
encode, on_photo, on_record = joblib.load("head.joblib")


def embed(photos):
    with open("photos.log", "a") as log:
        print(len(photos), file=log)
    pixels = torch.from_numpy(np.stack([photo.resize((224, 224)) for photo in photos]))
    with torch.inference_mode():
        return network(((pixels / 255 - mean) / std).permute(0, 3, 1, 2).to(half)).float().numpy()


def head(embedded, records):
    odds = on_photo[0] + embedded @ on_photo[1:] + encode.transform(records) @ on_record
    return 1 / (1 + np.exp(-odds))


def predict(photos, records):
    return head(embed(photos), records)
"""
CHEAP = """
import numpy as np


def embed(photos):
    with open("photos.log", "a") as log:
        print(len(photos), file=log)
    return np.stack([np.ravel(photo.resize((16, 16))) for photo in photos]).astype(np.float32)


def head(embedded, records):
    return (embedded.mean(axis=1) / 255 + records["f0"].fillna(0.5)) / 2
"""


def notebook_10(cohort: Cohort, model: Any, only: Callable[[Any], bool] = bool) -> dict[str, Any]:
    """The notebook's own cells, as far as its verdicts, for `only` some of the changes."""
    page = SimpleNamespace(cohort=cohort, callable_models={"m": model}, spec=cohort.study.spec)
    page.audited, page.say = (lambda _: "m"), (lambda _: None)
    names: dict[str, Any] = {}
    for cell in jupytext.read(shipped("notebooks") / "10_model_dependence.py").cells:
        if cell.cell_type == "code" and "verdicts" not in names:
            exec(cell.source, names)
            names["Page"] = lambda *_: page
            if "alpha" in names:  # which stays that of all the changes
                names["changes"] = list(filter(only, names["changes"]))
    return names


def cpu_seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    started, result = sum(os.times()[:4]), work()
    return sum(os.times()[:4]) - started, result


def photos_seen(root: Path) -> int:
    count = sum(map(int, (root / "photos.log").read_text().split()))
    (root / "photos.log").write_text("")
    return count


def write_network(root: Path) -> tuple[Cohort, pd.DataFrame]:
    """ResNet-18 with a logistic head on photo and record, fitted to half of the patients."""
    (root / "base.yaml").write_text(RESNET)
    cohort = load_cohort(load_study("base.yaml", root, DATA))
    records, features = Records(cohort).recorded, image_features(cohort).to_numpy()
    encode = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    ).fit(records)
    train, inputs = cohort.rows["group"] % 2 == 0, np.c_[features, encode.transform(records)]
    fit = LogisticRegression(C=0.1, max_iter=2000).fit(inputs[train], cohort.rows["cancer"][train])
    on_photo, on_record = np.split(fit.coef_[0], [features.shape[1]])
    joblib.dump((encode, np.r_[fit.intercept_, on_photo], on_record), root / "head.joblib")
    (root / "network.py").write_text(NETWORK)
    for name, how in [
        ("split", "network:head, embed: network:embed"),
        ("whole", "network:predict"),
    ]:
        (root / f"{name}.yaml").write_text(f"{RESNET}{AUDIT}trained: {{m: {{predict: {how}}}}}\n")
    return cohort, records


def rows(root: Path) -> Iterator[Row]:
    cohort, records = write_network(root)
    paths, estimator = cohort.photo_files["path"], DummyClassifier()  # the scoring calls the model

    def agreement(scores: Callable[[pd.DataFrame], np.ndarray], some: pd.DataFrame) -> pd.Series:
        calls = scores(some) >= 0.5
        found = permutation_importance(
            estimator,
            some,
            calls,
            scoring=lambda _, shuffled, calls: ((scores(shuffled) >= 0.5) == calls).mean(),
            n_repeats=5,
            random_state=0,
        )
        return pd.Series(found.importances_mean, some.columns)

    with chdir(root):
        network = runpy.run_path("network.py")

        def opened(some: pd.Index) -> list[Image.Image]:
            return [Image.open(path).convert("RGB") for path in paths[some]]

        part, _ = cpu_seconds(
            lambda: agreement(
                lambda r: network["predict"](opened(r.index), r), records[:PEER_PHOTOS]
            )
        )
    # The peer's ranking on every row, which the same features give without its 106 passes.
    features = image_features(cohort).to_numpy()
    theirs = agreement(lambda shuffled: network["head"](features, shuffled), records)
    theirs = theirs.sort_values(ascending=False)
    for name, label in [("split", "with `embed`"), ("whole", "without `embed`")]:

        def swaps(name: str = name) -> dict[str, Any]:
            tried = with_trained(load_cohort(load_study(f"{name}.yaml", root, DATA)))
            only = [("swap", field) for field in records]
            return notebook_10(tried, TrainedModel(tried, "m"), only.__contains__)["seen"]

        photos_seen(root)
        seconds, seen = cpu_seconds(swaps)
        ours = pd.Series({key[2]: t["calls_changed"].mean() for key, t in seen.items()})
        ours = ours.sort_values(ascending=False)
        print(theirs[:8].round(4).to_dict(), ours[:8].round(4).to_dict(), file=sys.stderr)
        yield (
            f"Swaps of {records.shape[1]} fields {label}, CPU time: "
            f"{photos_seen(root) / len(cohort):.1f} passes, and "
            f"{len(ours.index[:5].intersection(theirs.index[:5]))} of the peer's top five",
            f"`permutation_importance`, 5 repeats (scaled from {PEER_PHOTOS} photos)",
            part * len(cohort) / PEER_PHOTOS,
            seconds,
        )


def peak_gigabytes(root: Path, study: str) -> float:
    """Of the command and its kernels together."""
    command = [COMMAND, "reports", study, *(["--data", DATA] if DATA else [])]
    peak, process = 0, psutil.Popen(command, cwd=root, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.1)
    assert process.returncode == 0
    return peak / 1e9


def write_synthetic(root: Path, count: int, size: tuple[int, int]) -> None:
    rng = np.random.default_rng(0)
    (root / "photos").mkdir(parents=True)
    for number in range(count):
        coarse = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8))
        coarse.resize(size).save(root / "photos" / f"{number}.jpg")
    fields = {f"f{n}": rng.random(count) for n in range(3)}
    fields |= {f"f{n}": rng.choice(["yes", "no", ""], count) for n in range(3, 21)}
    pd.DataFrame(fields | {"dx": np.arange(count) % 2}).to_csv(root / "t.csv", index_label="id")
    kinds = {name: "number" if n < 3 else "boolean" for n, name in enumerate(fields)}
    (root / "cheap.py").write_text(CHEAP)
    (root / "s.yaml").write_text(
        f"title: s\npublic: true\n{AUDIT}"
        "trained: {m: {predict: cheap:head, embed: cheap:embed}}\n"
        "cohort: {table: t.csv, label: dx, malignant: 1, photos: photos, image_id: id, "
        f"fields: {kinds}}}"
    )


def footprint(root: Path) -> None:
    print("| Notebooks 05 and 10, with `embed` | Photos | Passes | Peak, GB |\n|---|--:|--:|--:|")

    def measure(label: str, folder: Path, study: str, count: int) -> None:
        peak, passes = peak_gigabytes(folder, study), photos_seen(folder) / count
        print(f"| {label} | {count:,} | {passes:.1f} | {peak:.2f} |", flush=True)

    measure(f"ResNet-18 on {BASE}", root, "split.yaml", len(write_network(root)[0]))
    for count, size in [(2_298, (64, 64)), (22_980, (64, 64)), (12, (4000, 3000))]:
        write_synthetic(folder := root / f"synthetic-{count}", count, size)
        measure(f"A cheap model, synthetic, {size[0]} by {size[1]} px", folder, "s.yaml", count)


def detection(root: Path) -> None:
    if not DATA:
        return print("Detection is measured on real photos, so it needs DATA.")
    (root / "base.yaml").write_text(RESNET)
    plants = Plants(load_cohort(load_study("base.yaml", root, DATA)))
    print(
        "| Model | Fault | Calls changed | Verdict | Direction | False alarms |\n"
        "|---|---|--:|---|---|--:|"
    )
    named, pulled, alarmed, marks = [], [], [], []
    for model in plants.models():
        found = notebook_10(plants.tested, model)
        depends = [place[1:] for place in found["depended_on"]]
        ways = {
            place[1:]: found["direction"](
                seen, depends if place[1:] in depends else found["changes"]
            )
            for place, seen in found["seen"].items()
        }
        # The page also names an inconclusive change that pulls the calls one way.
        nudges = [
            place[1:]
            for place, verdict in found["verdicts"].items()
            if verdict == "inconclusive" and ways[place[1:]].endswith("cancer")
        ]
        alarms, shown = sum(map(model.ignores, depends + nudges)), "none | | |"
        if model.fault:
            seen = found["seen"][place := ("m", *model.fault)]
            named.append(model.fault in depends)
            pulled.append(model.fault in nudges)
            shown = f"{' '.join(model.fault)} | {seen['calls_changed'].mean():.0%} | "
            shown += f"{found['verdicts'][place]} | {ways[model.fault]}"
        else:
            alarmed.append(alarms > 0)
            marks += [target for kind, target in depends if kind == "photo"]
        print(f"| {model.about} | {shown} | {alarms} |", flush=True)
    print(f"\nFaults named: {sum(named)} of {len(named)}, and {sum(pulled)} more by their pull.")
    print(f"Clean reports with a false alarm: {sum(alarmed)} of {len(alarmed)}.")
    print(f"Clean models that a photo change moves: {pd.Series(marks).value_counts().to_dict()}")


def example(root: Path) -> None:
    """Train the checkpoint of docs/your-model.md, and run that page's commands on it."""
    if not DATA:
        return print("The example is of real photos, so it needs DATA.")
    guide = (Path(__file__).parents[1] / "docs/your-model.md").read_text("utf-8")
    code, commands = re.findall(r"(?s)```\w+\n(.*?)```", guide.partition("A worked example")[2])[:2]
    (root / "fusion.py").write_text(code)
    (root / "images").symlink_to(DATA / BASE / "images")
    (root / "base.yaml").write_text(RESNET)
    cohort = load_cohort(load_study("base.yaml", root, DATA))
    train, table = (
        cohort.rows["group"] % 2 == 0,
        pd.read_csv(DATA / BASE / "metadata.csv", dtype=str),
    )
    table[table["img_id"].isin(cohort.rows["image_id"][~train])].to_csv(
        root / "test.csv", index=False
    )
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).state_dict()
    with chdir(root):
        torch.save({"network": network, "last": torch.nn.Linear(516, 1).state_dict()}, "fusion.pt")
        encoded = runpy.run_path("fusion.py")["encode"](Records(cohort).recorded)
        inputs = np.c_[image_features(cohort), encoded]
        fit = LogisticRegression(C=0.1, max_iter=2000).fit(
            inputs[train], cohort.rows["cancer"][train]
        )
        last = {"weight": torch.tensor(fit.coef_), "bias": torch.tensor(fit.intercept_)}
        torch.save({"network": network, "last": last}, "fusion.pt")
        for line in commands.replace("\\\n", "").splitlines():
            subprocess.run([COMMAND, *shlex.split(line)[1:]], check=True)
    found = pd.read_csv(root / "reports/example/tables/dependence.csv").fillna({"direction": ""})
    wide = found.pivot(
        index=["change", "target", "verdict", "direction"], columns="metric", values="estimate"
    )
    print(wide.sort_values("calls_changed", ascending=False).round(2).to_string())


def main(names: Sequence[str] = ()) -> None:
    parts = {"detection": detection, "footprint": footprint, "example": example}
    for name in names or parts:
        with tempfile.TemporaryDirectory() as root:
            parts[name](Path(root))


if __name__ == "__main__":
    main(sys.argv[1:])
