"""Where networks run, and in what precision."""

import ctypes
import os
import platform
from pathlib import Path

import torch

from lesion_audit.base.errors import AuditError
from lesion_audit.base.hardware import DEVICE_VARIABLE, FP32_VARIABLE


def chosen_device(name: str | None = None) -> torch.device:
    """The device of that name, or else the user's choice, or else the fastest here."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cuda", *(f"cuda:{number}" for number in range(gpus))] if gpus else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = name or os.environ.get(DEVICE_VARIABLE) or present[0]
    if name not in present:
        raise AuditError(
            f"PyTorch {torch.__version__} finds no device '{name}' on this machine. "
            f"Set --device (or {DEVICE_VARIABLE}) to one of: {', '.join(present)}."
        )
    return torch.device(name)


def best_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has it; emulated, it is slower than fp32."""
    if os.environ.get(FP32_VARIABLE) == "1":
        return torch.float32
    if device.type == "cuda":
        with torch.cuda.device(device):
            native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        flags = Path("/proc/cpuinfo")
        native = device.type == "cpu" and flags.exists() and b"avx512_bf16" in flags.read_bytes()
    return torch.bfloat16 if native else torch.float32


def label(device: torch.device, dtype: torch.dtype) -> str:
    return f"{device.type}, {str(dtype).removeprefix('torch.')}"


def keep_freed_memory() -> None:
    """glibc otherwise hands each large tensor back to the system, at up to half the speed."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
