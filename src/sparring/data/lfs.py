"""A clone made without Git LFS has a few lines of text in place of each large file."""

from sparring.common.errors import InputError
from sparring.data.sources import SourceFile

POINTER = "a Git LFS pointer, not the file that it stands for. Run `git lfs pull` in its repository"
_START = b"version https://git-lfs.github.com/spec/"
_LARGEST = 1024


def is_pointer(head: bytes) -> bool:
    """`head` is a file's content, or at least its first line."""
    return head.startswith(_START)


def refuse_pointer(file: SourceFile) -> None:
    if file.size <= _LARGEST and is_pointer(file.read()):
        raise InputError(f"{file.name} is {POINTER}.")
