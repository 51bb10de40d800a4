"""Devices that are not there. Programs can be compiled for them, and nothing can run on them."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh

from sparring.common.errors import InputError, missing_extra
from sparring.learner.devices import DATA
from sparring.tools.estimate.cards import Card


def require_compiler() -> None:
    if sys.platform != "linux":
        raise InputError("XLA's GPU compiler exists only for Linux. Run `sparring estimate` there.")
    if not any(find_spec(f"jax_cuda{version}_plugin") for version in (12, 13)):
        raise missing_extra("`sparring estimate`", "estimate")


def absent_chips(card: Card, hosts: int, each: int) -> list[Any]:
    """These are GPUs even for a TPU, whose own library asks Google's metadata server on loading."""
    described = {"topology": f"1x{hosts}x{each}", "target_config": card.target_config()}
    return topologies.get_topology_desc("", "cuda", **described).devices


@contextmanager
def as_if_on(kind: str, chips: Sequence[Any], hosts: int = 1) -> Iterator[Mesh]:
    """Gives the first host's mesh, and has JAX say that it runs on these chips.

    Sparring and plug-ins ask JAX where they run, and would otherwise trace what suits a CPU.
    Arrays are still made on the CPU, which `jax.local_devices` goes on naming.
    """
    with mock.patch.multiple(
        jax,
        default_backend=lambda: kind,
        devices=lambda: list(chips),
        device_count=lambda: len(chips),
        process_count=lambda: hosts,
    ):
        yield Mesh(np.array(chips[: len(chips) // hosts]), (DATA,))
