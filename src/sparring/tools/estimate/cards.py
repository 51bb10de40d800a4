"""The accelerators that an estimate can be made for, by their makers' published figures."""

from dataclasses import dataclass
from typing import Literal

from sparring.common.errors import InputError

SHARE_OF_OPERATIONS, SHARE_OF_BANDWIDTH = 0.6, 0.85
"""How much of its peak a chip is taken to sustain."""
KERNEL_SECONDS, COLLECTIVE_SECONDS = 3e-6, 20e-6
"""The least time that each takes."""
_NETWORK = 12.5  # GB/s between hosts of GPUs, which is 100 Gbit/s
_USABLE = {"gpu": 0.75, "tpu": 0.9}


@dataclass(frozen=True)
class Layout:
    """What XLA's GPU compiler must know of a chip."""

    capability: tuple[int, int]
    cores: int
    cache_mib: int
    shared_kib: int


_HOPPER = Layout((9, 0), 132, 50, 228)
_AMPERE = Layout((8, 0), 108, 40, 164)
_ADA = Layout((8, 9), 58, 48, 100)


@dataclass(frozen=True)
class Card:
    name: str
    kind: Literal["gpu", "tpu"]
    memory_gb: float
    bandwidth: float  # GB/s, to its memory
    link: float  # GB/s, to another chip
    tflops: float  # in bfloat16
    layout: Layout
    """A TPU has that of the GPU whose compiler stands in for its own."""
    labels: tuple[str, ...] = ()
    """Its other names in `cluster.STAGE.accelerator.type`, in lower case."""

    @property
    def usable_gb(self) -> float:
        """JAX takes three quarters of a GPU, and a TPU's runtime keeps a little for itself."""
        return self.memory_gb * _USABLE[self.kind]

    def operations_per_second(self, dtype: str) -> float:
        """A GPU multiplies float32 at half the rate, as TF32. A TPU rounds it to bfloat16."""
        halved = self.kind == "gpu" and dtype not in ("bf16", "f16")
        return SHARE_OF_OPERATIONS * self.tflops * 1e12 / (1 + halved)

    def link_bytes_per_second(self, hosts: int) -> float:
        return 1e9 * (min(self.link, _NETWORK) if self.kind == "gpu" and hosts > 1 else self.link)

    def target_config(self) -> str:
        """XLA's `GpuTargetConfigProto`, as text."""
        layout, (major, minor) = self.layout, self.layout.capability
        return f"""
            platform_name: "CUDA" device_description_str: "{self.name}"
            dnn_version_info {{major: 9 minor: 10}} runtime_version {{major: 12 minor: 9}}
            gpu_device_info {{
              cuda_compute_capability {{major: {major} minor: {minor}}}
              core_count: {layout.cores} fpus_per_core: 128 clock_rate_ghz: 1.98
              device_memory_size: {self.memory_gb * 1e9:.0f}
              memory_bandwidth: {self.bandwidth * 1e9:.0f} l2_cache_size: {layout.cache_mib << 20}
              threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
              registers_per_core_limit: 65536 registers_per_block_limit: 65536
              shared_memory_per_block: 49152 shared_memory_per_core: {layout.shared_kib << 10}
              shared_memory_per_block_optin: {layout.shared_kib - 1 << 10}
              block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
            }}"""


_H100_LABELS = ("nvidia-h100-80gb", "nvidia-h100-mega-80gb", "nvidia-h100-80gb-hbm3")
CARDS = (
    Card("nvidia-l4", "gpu", 23.6, 300, 16, 121, _ADA),
    Card("nvidia-a100", "gpu", 42.4, 1555, 300, 312, _AMPERE, ("nvidia-tesla-a100",)),
    Card("nvidia-a100-80gb", "gpu", 85, 2039, 300, 312, _AMPERE, ("nvidia-a100-sxm4-80gb",)),
    Card("nvidia-h100", "gpu", 85, 3350, 450, 989, _HOPPER, _H100_LABELS),
    Card("nvidia-h200", "gpu", 150, 4800, 450, 989, _HOPPER, ("nvidia-h200-141gb",)),
    Card("tpu-v5e", "tpu", 16, 819, 90, 197, _HOPPER, ("tpu-v5-lite-podslice",)),
    Card("tpu-v6e", "tpu", 32, 1640, 180, 918, _HOPPER, ("tpu-v6e-slice",)),
)


def find_card(name: str, where: str) -> Card:
    """`where` is the option or the key that gave the name."""
    for card in CARDS:
        if name.strip().lower() in (card.name, *card.labels):
            return card
    raise InputError(
        f"{where} is '{name}', which Sparring has no figures for. Give --accelerator the nearest "
        f"of: {', '.join(card.name for card in CARDS)}."
    )
