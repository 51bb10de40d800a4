"""The user's own code: a folder that is stored once, by its hash."""

import io
import os
import zipfile
import zlib
from functools import cache
from pathlib import Path
from typing import TypeVar

from sparring.errors import CorruptError, InputError
from sparring.recipe.code import STORED, is_stored
from sparring.recipe.schema import Recipe
from sparring.store.folders import listing_sha256, walk
from sparring.store.objects import MissingError
from sparring.store.records.checksummed_json import sha256
from sparring.store.store import LINES, Store

R = TypeVar("R", bound=Recipe)
Files = dict[str, tuple[bytes, bool]]
"""By relative name: the content, and whether it is executable."""

MOST_BYTES = 50_000_000
MOST_FILES = 10_000


def code_key(code: str) -> str:
    return f"code/{code.removeprefix(STORED)}.zip"


def with_stored_code(recipe: R, store: Store) -> R:
    """Stores the folder as it is now. The recipe that is returned names that copy."""
    if recipe.code is None:
        return recipe
    if is_stored(recipe.code):
        read_code(store, recipe.code)
        return recipe
    files = _gather(Path(recipe.code), [store.uri, *recipe.data.sources])
    code = _name(files)
    try:
        read_code(store, code)
    except CorruptError:  # It is new, or damaged, and then this mends it.
        store.objects.put(code_key(code), _zipped(files))
    return recipe.model_copy(update={"code": code})


def read_code(store: Store, code: str) -> Files:
    location = store.objects.location(code_key(code))
    fix = "Restore it, run or submit the same code again, or give it up with `sparring repair`."
    try:
        with zipfile.ZipFile(io.BytesIO(store.objects.read(code_key(code))[0])) as archive:
            files = {
                entry.filename: (archive.read(entry), bool(entry.external_attr >> 16 & 0o100))
                for entry in archive.infolist()
            }
    except MissingError as error:
        raise CorruptError(f"{location}, the recipe's code, is missing. {fix}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise CorruptError(f"{location} is damaged: {error}. {fix}") from error
    if _name(files) != code or any({"", ".."} & set(name.split("/")) for name in files):
        raise CorruptError(f"{location} does not match its checksum. {fix}")
    return files


def unpack_code(store: Store, code: str, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, (data, executable) in read_code(store, code).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        (folder / name).chmod(0o755 if executable else 0o644)


def _name(files: Files) -> str:
    return STORED + listing_sha256(
        (name + " (executable)" * executable, sha256(data))
        for name, (data, executable) in files.items()
    )


def _zipped(files: Files) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, (data, executable) in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if executable else 0o100644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _gather(root: Path, elsewhere: list[str]) -> Files:
    from pathspec import GitIgnoreSpec

    apart = {os.path.realpath(path) for path in elsewhere}
    if os.path.realpath(root) in apart:
        raise InputError(f"code: {root} is the store or a data source too. Give each its folder.")

    @cache
    def ignores(folder: Path) -> GitIgnoreSpec:
        file = folder / ".gitignore"
        text = file.read_text("utf-8-sig", "surrogateescape") if file.is_file() else ""
        try:
            return GitIgnoreSpec.from_lines(text.splitlines())
        except ValueError as error:
            raise InputError(f"code: {file} cannot be read: {error}.") from error

    def skips(path: Path) -> bool:
        if path.name.startswith(".") or path.name == "__pycache__":
            return True
        relative, is_folder = path.relative_to(root), path.is_dir()
        for above in relative.parents:  # The nearest .gitignore that has a say decides.
            name = f"{relative.relative_to(above)}{'/' * is_folder}"
            if (ignored := ignores(root / above).check_file(name).include) is not None:
                if ignored:
                    return True
                break
        return os.path.realpath(path) in apart or (is_folder and _is_generated(path))

    try:
        sizes: dict[Path, int] = {}
        total = 0
        for path in walk(root, skips):
            sizes[path] = path.stat().st_size
            total += sizes[path]
            if total > MOST_BYTES or len(sizes) > MOST_FILES:
                raise _too_large(root, sizes)
        return {
            path.relative_to(root).as_posix(): (path.read_bytes(), _is_executable(path))
            for path in sizes
        }
    except OSError as error:
        raise InputError(
            f"code: {error.filename} cannot be read: {error.strerror}. Mend that, or list it in "
            f"{root / '.gitignore'}."
        ) from error


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)


def _is_generated(folder: Path) -> bool:
    """A virtual environment, or any store."""
    marks = ("pyvenv.cfg", "conda-meta", f"{LINES}*/000000/plan.json", f"{LINES}*/outcomes")
    return any(any(folder.glob(mark)) for mark in marks)


def _too_large(root: Path, sizes: dict[Path, int]) -> InputError:
    shares: dict[str, float] = {}
    for path, size in sizes.items():
        top = path.relative_to(root).parts[0]
        shares[top] = shares.get(top, 0) + size / MOST_BYTES + 1 / MOST_FILES
    return InputError(
        f"code: {root} has more than {MOST_BYTES // 10**6} MB or {MOST_FILES:,} files, most of it "
        f"in {max(shares, key=shares.__getitem__)}. List what is not code in its .gitignore, or "
        "set `code` to a smaller folder, or to null if the code is installed."
    )
