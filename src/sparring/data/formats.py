"""Formats of robots' episodes. Packages add theirs through the entry point `sparring.formats`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sparring.data.sources import SourceFile, list_source
from sparring.recipe.plugins import installed

Episode = dict[str, Any]
"""Columns of equal length, by name: arrays with a time axis, or sequences of texts or pictures."""


class Feature(NamedTuple):
    """The shape and type of one value in the steps of a dataset."""

    shape: tuple[int | None, ...]
    """Its shape in one step."""
    dtype: np.dtype[Any]
    """The type of its entries."""
    names: tuple[str, ...] = ()
    """The names of its entries, if the dataset gives them."""

    def __str__(self) -> str:
        return f"{self.dtype.name.replace('object', 'str')}{list(self.shape)}"


@dataclass(frozen=True)
class Part:
    """Episodes that are read together."""

    name: str
    """What messages call this part."""
    origin: list[Any]
    """JSON that changes whenever they do."""
    read: Callable[[], Iterator[Episode]]
    """Reads the episodes, one at a time."""


class Format(ABC):
    """One dataset of robot episodes. An entry point in `sparring.formats` names a subclass.

    Its module is imported for every source, so it should import its libraries late.
    """

    title: ClassVar[str]
    """For messages: what such a dataset is, and how it is known."""
    name: str
    """The dataset's name, as `data.mixture` and `data.features` refer to it."""
    folder: str
    """Where the dataset lies within its source."""
    splits: list[str]
    """The names of its splits, such as `train` and `val`."""

    @staticmethod
    @abstractmethod
    def wants(name: str) -> bool:
        """Whether a file may belong to such a dataset."""

    @classmethod
    @abstractmethod
    def find(cls, files: Mapping[str, SourceFile]) -> Sequence[Self]:
        """The datasets among a source's files, which are given by name."""

    @abstractmethod
    def features(self) -> dict[str, Feature]:
        """What a step holds."""

    @abstractmethod
    def parts(self, split: str, paths: Collection[str]) -> Iterable[Part]:
        """The episodes of a split, in parts. Only the features `paths` are read."""

    @abstractmethod
    def inspect(self) -> dict[str, Any]:
        """`format`, `name`, `version`, `features` and `splits`. Raises if anything is damaged."""


def formats() -> list[type[Format]]:
    return [entry.load() for entry in installed("sparring.formats")]


def find_datasets(source: str, exclude: str | None = None) -> list[Format]:
    known = formats()
    # Without a scratch folder, a bucket's file is on this disk only while it is read.
    listed = list_source(source, lambda name: any(k.wants(name) for k in known), exclude=exclude)
    files = {file.name: file for file in listed}
    return [dataset for kind in known for dataset in kind.find(files)]
