"""Load a timm backbone whole, or say why it cannot be used."""

import hashlib
import re
from contextlib import ExitStack
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import timm
import torch
from huggingface_hub import errors as hub
from torch.nn.modules.module import register_module_module_registration_hook

from lesion_audit.base.errors import AuditError, listing, suggestion
from lesion_audit.data.photos import SIDE
from lesion_audit.data.study import Study
from lesion_audit.vision.describing import GRID, is_transformer, last_features, normalized
from lesion_audit.vision.devices import chosen_device

ON_HUB, IN_FOLDER = ("hf-hub:", "hf_hub:"), "local-dir:"
HEADS = {"head", "head_dist", "fc", "classifier", "aux_head", "AuxLogits"}
TRANSFORMERS = ["vision_transformer", "vision_transformer_hybrid", "deit", "eva", "vitamin"]
_LOADING = Lock()


def short_name(name: str) -> str:
    """A backbone's name for tables and files.

    short_name("resnet18.a1_in1k"), short_name("hf-hub:org/x")  # 'resnet18', 'org_x'
    """
    if name.startswith(ON_HUB):
        return re.sub(r"[^\w-]", "_", name.partition(":")[2])
    if name.startswith(IN_FOLDER):
        return re.sub(r"[^\w-]", "_", Path(name.removeprefix(IN_FOLDER)).name)
    return name.partition(".")[0]


def check(name: str, file: Path | None = None, side: int = SIDE) -> None:
    """Refuse what is known to fail without a download: the device, the name, the file."""
    chosen_device()
    _check_names(name, file)
    if name.startswith(ON_HUB):
        return
    if file or name.startswith(IN_FOLDER):
        load_backbone(name, file, side)
    else:
        _check_design(name, _options(name), side)


def load_backbone(name: str, file: Path | None = None, side: int = SIDE) -> Any:
    """A pretrained network without its classifier, from the hub or from a local `file`.

    One that takes photos of any size is shown them at `side` pixels.

    network = load_backbone("resnet18.a1_in1k")
    """
    _check_names(name, file)
    options = _options(name)
    try:
        network = _pretrained(name, file, options)
    except Exception as error:  # the hub's client and the readers of weights raise many kinds
        _check_design(name, options, side)
        raise _not_loaded(name, file, error) from error
    _check_design(name, options, side, _shrunk(network, side))
    return network


def of_study(study: Study, name: str) -> Any:
    """With the study's own weights, if it names any, and at its `photo_side`."""
    return load_backbone(name, study.weights.get(name), study.spec.photo_side)


def _shrunk(network: Any, side: int) -> Any:
    """The network, set to have `normalized` bring its photos down to `side` if it can take that."""
    config = network.pretrained_cfg
    fixed = is_transformer(network) or config.get("fixed_input_size")
    if not fixed and config.get("min_input_size", [0])[-1] <= side < SIDE:
        config.update(fixed_input_size=True, input_size=(3, side, side))
        network.register_buffer("photo_side", torch.tensor(side))  # so caches tell sides apart
    return network


def _check_names(name: str, file: Path | None) -> None:
    if file and not file.is_file():
        raise AuditError(f"The weights of {name} are not at {file}. Correct `weights`.")
    if name.startswith((*ON_HUB, IN_FOLDER)):
        return
    published, architecture = timm.list_pretrained(), name.partition(".")[0]
    if not timm.is_model(name):
        raise AuditError(f"timm has no model '{name}'. {suggestion(name, published)}")
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        tagged = [each for each in published if each.startswith(f"{architecture}.")]
        hint = suggestion(name, tagged)
        raise AuditError(f"timm has no weights named '{name}'. {hint}") from None
    if config and not config.has_weights and not file:
        raise AuditError(
            f"timm has no pretrained weights for {name}. Choose another backbone, or name a file "
            f"of your own under `weights` in the study file."
        )


def _options(name: str) -> dict[str, Any]:
    """Vision transformers are rebuilt for our photos; `normalized` resizes photos for the rest."""
    try:
        published: Any = timm.create_model(name) if ":" in name else None
    except Exception as error:
        raise _not_loaded(name, None, error) from error
    design = name if published is None else published.pretrained_cfg["architecture"]
    resized = timm.models.is_model_in_modules(design, TRANSFORMERS)
    return {"num_classes": 0, "img_size": SIDE} if resized else {"num_classes": 0}


def _check_design(name: str, options: dict[str, Any], side: int, network: Any = None) -> None:
    """Pass a blank photo through the network, or through an untrained one of its design."""
    advice = "Choose another backbone" + (", or a larger photo_side." if side < SIDE else ".")
    try:
        if network is None:
            network = _shrunk(timm.create_model(name, **options).eval(), side)
        with torch.no_grad():
            blank = normalized(np.zeros((1, SIDE, SIDE, 3), np.uint8), network)
            cells = last_features(network, blank)[1].shape[-1]
    except Exception as error:
        raise AuditError(
            f"{name} cannot take colour photos of {side} px ({_cause(error)}). {advice}"
        ) from error
    if cells < GRID:
        raise AuditError(
            f"{name} ends in no spatial map of at least {GRID} x {GRID}, which the audit needs for "
            f"the regions of a photo. {advice}"
        )
    forget_cached_biases(network)


def forget_cached_biases(network: Any) -> None:
    """LeViT and others keep their attention biases from the last pass, until told to train."""
    network.train().eval()


def _pretrained(name: str, file: Path | None, options: dict[str, Any]) -> Any:
    """timm leaves at random whatever a file lacks, and does not say; torch's hooks do."""
    overlay = (
        {"file": str(file), "source": "", "custom_load": file.suffix == ".npz"} if file else {}
    )
    outcomes: dict[torch.nn.Module, Any] = {}
    with _LOADING, ExitStack() as hooks:

        def watch(module: torch.nn.Module, *_: object) -> None:
            hooks.enter_context(module.register_load_state_dict_post_hook(outcomes.__setitem__))

        hooks.enter_context(register_module_module_registration_hook(watch))
        network = timm.create_model(name, True, pretrained_cfg_overlay=overlay, **options)
    if network in outcomes:  # the reader of .npz files fails by itself
        missing, unexpected = outcomes[network]
        held = network.state_dict()  # InceptionNeXt keeps a classifier of no classes
        if missing := [key for key in missing if held[key].numel()]:
            raise ValueError(f"it lacks {listing(missing, 3)}")
        if file:
            _check_same_network(network, file, unexpected)
    return network.eval()


def _check_same_network(network: Any, file: Path, unexpected: list[str]) -> None:
    """A deeper network's file has every layer that is needed, and timm resizes other patches."""
    classifiers, first_layers = (
        np.atleast_1d(network.pretrained_cfg.get(key) or []) for key in ("classifier", "first_conv")
    )
    heads = HEADS | {layer.partition(".")[0] for layer in classifiers}
    if extra := [key for key in unexpected if key.partition(".")[0] not in heads]:
        raise ValueError(f"it also holds {listing(extra, 3)}")
    theirs, ours = timm.models.load_state_dict(str(file)), network.state_dict()
    for key in {f"{layer}.weight" for layer in first_layers} & theirs.keys() & ours.keys():
        if theirs[key].numel() != ours[key].numel():
            raise ValueError(f"its {key} is of another size")


def _not_loaded(name: str, file: Path | None, error: Exception) -> AuditError:
    if file:
        return AuditError(
            f"{file} does not hold the weights of {name} ({_cause(error)}). Under `weights`, name "
            f"the model.safetensors from that model's page on huggingface.co."
        )
    if name.startswith(IN_FOLDER):
        advice = "Give the full path of a folder with a timm model's config.json and weights."
    elif isinstance(error, hub.GatedRepoError):
        advice = "Its authors restrict it: ask for access on huggingface.co, then set HF_TOKEN."
    elif isinstance(error, hub.RepositoryNotFoundError | hub.RevisionNotFoundError):
        advice = "huggingface.co has no such model, or it is private and needs HF_TOKEN."
    elif isinstance(error, OSError) or not isinstance(error, _WRONG_CONTENT):
        local = f"name a local copy of it as {IN_FOLDER}/path/to/folder"
        if not name.startswith(ON_HUB):
            local = "name a local file under `weights` in the study file"
        advice = f"Check the connection to huggingface.co, or {local}."
    else:
        advice = f"What is published there does not load in timm {timm.__version__} at {SIDE} px."
    return AuditError(f"Could not load {name} ({_cause(error)}). {advice}")


_WRONG_CONTENT = (hub.EntryNotFoundError, KeyError, ValueError, RuntimeError, TypeError)


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split())
    text = text if len(text) <= 200 else f"{text[:200]}..."
    return text if type(error) is ValueError else f"{type(error).__name__}: {text}"


def weights_digest(network: torch.nn.Module) -> str:
    hashed = hashlib.sha256()
    for tensor in network.state_dict().values():
        hashed.update(tensor.contiguous().numpy().data)
    return hashed.hexdigest()
