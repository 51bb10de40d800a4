"""What a process can know of, and ask of, this machine's accelerators before JAX is imported."""

import os
from pathlib import Path
from typing import Literal

Kind = Literal["gpu", "tpu"]

EQUAL_BITS = "--xla_gpu_deterministic_ops=true"
"""It replaces atomic sums, and picks kernels without timing them."""

_ROOT = Path("/")
_NVIDIA = ("dev/nvidia[0-9]*", "usr/lib/wsl/lib/libcuda.so*")
_GOOGLE = "0x1ae0"
# Google's network cards have the same vendor, so the model counts too.
_TPUS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}


def present() -> Kind | None:
    """The kind of accelerator that this machine has and that the user has not hidden."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not hidden and any(any(_ROOT.glob(pattern)) for pattern in _NVIDIA):
        return "gpu"
    for vendor in _ROOT.glob("sys/bus/pci/devices/*/vendor"):
        if _read(vendor) == _GOOGLE and _read(vendor.with_name("device")) in _TPUS:
            return "tpu"
    return None


def meant_for_jax() -> Kind | None:
    """As `present`, unless the user has told JAX to compute on the CPU."""
    return None if os.environ.get("JAX_PLATFORMS", "").startswith("cpu") else present()


def ask_for_equal_bits() -> None:
    """XLA reads its flags once, at a process's first computation. Children inherit them."""
    if EQUAL_BITS not in (flags := os.environ.get("XLA_FLAGS", "")).split():
        os.environ["XLA_FLAGS"] = f"{flags} {EQUAL_BITS}".strip()


def take_memory_as_needed() -> None:
    """By default JAX takes three quarters of a GPU at once, which leaves no room for a run."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _read(path: Path) -> str:
    return path.read_text().strip()
