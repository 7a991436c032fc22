"""From photo files to features, with an empty cache and with loading the network on both sides."""

import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import timm
import torch
from common import DATA, VIT, Row, study, timed
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from lesion_audit.data import photos
from lesion_audit.data.study import Study
from lesion_audit.load import load_cohort
from lesion_audit.vision import backbones, devices, features

BACKBONES = [VIT, "resnet18.a1_in1k"]
PLAIN = "timm fp32 `DataLoader` loop"


class Files(Dataset):
    def __init__(self, paths: list[Path], backbone: str) -> None:
        config = timm.models.get_pretrained_cfg(backbone)
        resize = transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC)
        steps = [resize, transforms.ToTensor(), transforms.Normalize(config.mean, config.std)]
        self.paths, self.transform = paths, transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def loop(network: Callable, paths: list[Path], backbone: str) -> np.ndarray:
    loader = DataLoader(Files(paths, backbone), batch_size=32, num_workers=2)
    with torch.inference_mode():
        return np.concatenate([network(batch) for batch in loader])


def plain(paths: list[Path], backbone: str) -> np.ndarray:
    return loop(timm.create_model(backbone, pretrained=True, num_classes=0).eval(), paths, backbone)


def onnx(paths: list[Path], backbone: str, model: Path) -> np.ndarray:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return loop(lambda batch: session.run(None, {"x": batch.numpy()})[0], paths, backbone)


def export(backbone: str, model: Path) -> None:
    network = timm.create_model(backbone, pretrained=True, num_classes=0).eval()
    with warnings.catch_warnings(action="ignore"):
        options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
        torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), model, **options)


def ours(paths: list[Path], backbone: str, base: Study) -> np.ndarray:
    with tempfile.TemporaryDirectory() as root:
        empty = replace(base, root=Path(root))
        keys = photos.Photos(empty.cache).ingest(paths[0].parent, [p.name for p in paths])["photo"]
        return features.tokens(empty, keys, backbone, features.FINAL_LAYER)[:, 0]


def small_files(base: Study) -> list[Path]:
    names = load_cohort(base).rows["image_id"]
    found = photos.find(base.folder)
    return [found[photos.stem(name)][0] for name in names]


def full_size_files(small: list[Path], folder: Path, count: int, phone: bool = False) -> list[Path]:
    """Published photos where they are at hand, each copy made distinct so that none is skipped.

    For a `phone`, they are enlarged to 12 megapixels and saved as JPEG.
    """
    originals = sorted((DATA / "pad-ufes-20-originals").glob("*.png")) if DATA else []
    images = [Image.open(p) for p in originals] or [
        Image.open(p).resize((1000, 1000)) for p in small[:6]
    ]
    if phone:
        images = [image.convert("RGB").resize((4000, 3000)) for image in images]
    folder.mkdir()
    for number in range(count):
        image = images[number % len(images)].copy()
        corner = 0, 0, image.width // 50 + 1, image.height // 50 + 1
        image.paste(f"rgb({number * 255 // count}, 128, 128)", corner)
        image.save(folder / f"{number}.{'jpg' if phone else 'png'}", compress_level=3, quality=92)
    return sorted(folder.iterdir())


def rows(root: Path) -> Iterator[Row]:
    base = study(root)
    small = small_files(base)[:640]
    sets = {
        "small JPEGs": small,
        "full-size PNGs": full_size_files(small, root / "large", 240),
        "12-megapixel JPEGs": full_size_files(small, root / "phone", 128, phone=True),
    }
    # The peers go first: our side tunes this process's allocator, which they would inherit.
    peers = {}
    for backbone in BACKBONES:
        export(backbone, model := root / "model.onnx")
        works = {PLAIN: plain, "ONNX Runtime fp32": partial(onnx, model=model)}
        for kind, paths in sets.items():
            peers[backbone, kind] = {
                n: timed(partial(w, paths, backbone)) for n, w in works.items()
            }

    def compared(backbone: str, kind: str, names: Iterable[str], note: str = "") -> Iterator[Row]:
        seconds, found = timed(partial(ours, sets[kind], backbone, base))
        for peer in names:
            theirs, expected = peers[backbone, kind][peer]
            alike = torch.cosine_similarity(torch.tensor(found).float(), torch.tensor(expected))
            assert alike.median() > 0.995, alike.median()
            work = f"{len(sets[kind])} {kind}, `{backbones.short_name(backbone)}`{note}"
            yield work, peer, theirs, seconds

    for (backbone, kind), names in peers.items():
        yield from compared(backbone, kind, names)
    with patch.object(devices, "best_dtype", return_value=torch.float32):
        for backbone, kind in product(BACKBONES, list(sets)[:2]):
            yield from compared(backbone, kind, [PLAIN], ", bf16 off")
