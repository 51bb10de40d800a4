"""The user's own code: a folder that is stored once, by its hash."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal, TypeVar

from sparring.common.errors import CorruptError
from sparring.common.redaction import protect
from sparring.recipe.code import STORED, is_stored
from sparring.recipe.schema import Recipe
from sparring.store.code_folder import Files, Selection, select
from sparring.store.folders import listing_sha256
from sparring.store.objects import MissingError
from sparring.store.records.checksummed_json import sha256
from sparring.store.store import Store

R = TypeVar("R", bound=Recipe)
Holder = Literal["run", "compile", "submit", "schedule", "manifest"]
Digests = dict[str, str]
"""The hash of each file, by its entry in the listing that names a copy."""

ARCHIVES = "code/"
HOLDS = "holds/"
"""`holds/LINE/HOLDER/HASH` says that a copy is wanted, though no generation may name it yet."""

_REMOVED = ".removed.json"
"""The digests of the files that were taken out of an archive. No stored file's name is hidden."""


def code_key(code: str) -> str:
    return f"{ARCHIVES}{code.removeprefix(STORED)}.zip"


def stored_codes(store: Store) -> list[str]:
    """Every copy in the store, by the name that recipes give it."""
    keys = (info.key for info in store.objects.list(ARCHIVES))
    names = (STORED + key.removeprefix(ARCHIVES).removesuffix(".zip") for key in keys)
    return [name for name in names if is_stored(name)]


def select_code(recipe: Recipe, store_uri: str) -> Selection | None:
    """What would be stored of the recipe's folder now, if its `code` is a folder."""
    if recipe.code is None or is_stored(recipe.code):
        return None
    protect(recipe.to_json())
    return select(Path(recipe.code), [store_uri, *recipe.all_sources], recipe.cluster.env)


def with_stored_code(
    recipe: R, store: Store, holder: Holder = "run", tell: Callable[[str], None] | None = None
) -> R:
    """Stores the folder as it is now. The recipe that is returned names that copy.

    `tell` hears what is stored and what is left out.
    """
    if recipe.code is None:
        return recipe
    selection = select_code(recipe, store.uri)
    code = _name(_digests(selection.files)) if selection else recipe.code
    if selection and tell:
        for text in selection.told():
            tell(text)
    if selection or holder != "run":  # First, so that no prune deletes the copy that is found here.
        store.objects.put(f"{HOLDS}{recipe.name}/{holder}/{code.removeprefix(STORED)}", b"")
    try:
        read_code(store, code)
    except CorruptError:  # It is new, or damaged, and then this mends it.
        if not selection:
            raise
        store.objects.put(code_key(code), _zipped(selection.files))
    return recipe.model_copy(update={"code": code})


def read_code(store: Store, code: str) -> Files:
    return _read(store, code)[0]


def remove_files(store: Store, code: str, names: Collection[str]) -> None:
    """Takes files out of a copy. Their digests stay, so it keeps its name and its checksum."""
    files, removed = _read(store, code)
    removed |= _digests({name: files.pop(name) for name in names if name in files})
    files[_REMOVED] = (json.dumps(removed).encode(), False)
    store.objects.put(code_key(code), _zipped(files))


def unpack_code(store: Store, code: str, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, (data, executable) in read_code(store, code).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        (folder / name).chmod(0o755 if executable else 0o644)


def _read(store: Store, code: str) -> tuple[Files, Digests]:
    location = store.objects.location(code_key(code))
    fix = "Restore it, run or submit the same code again, or give it up with `sparring repair`."
    try:
        with zipfile.ZipFile(io.BytesIO(store.objects.read(code_key(code))[0])) as archive:
            files = {
                entry.filename: (archive.read(entry), bool(entry.external_attr >> 16 & 0o100))
                for entry in archive.infolist()
            }
        removed: Digests = json.loads(files.pop(_REMOVED, (b"{}",))[0])
    except MissingError as error:
        raise CorruptError(
            f"{location}, the recipe's code, is missing, or was pruned. {fix}"
        ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise CorruptError(f"{location} is damaged: {error}. {fix}") from error
    leads_out = any({"", ".."} & set(name.split("/")) for name in files)
    if leads_out or _name(removed | _digests(files)) != code:
        raise CorruptError(f"{location} does not match its checksum. {fix}")
    return files, removed


def _digests(files: Files) -> Digests:
    return {
        name + " (executable)" * executable: sha256(data)
        for name, (data, executable) in files.items()
    }


def _name(digests: Digests) -> str:
    return STORED + listing_sha256(digests.items())


def _zipped(files: Files) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, (data, executable) in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if executable else 0o100644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
