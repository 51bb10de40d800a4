"""Archives give all of their members or none, within bounds."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile

import pytest

from sparring.data import archives
from sparring.data.archives import ArchiveError, unpack
from sparring.data.sources import LocalFile
from sparring.games.go.sgf.files import inspect_sgf

GAME = b"(;SZ[9];B[ee];W[cc])"
MEMBERS = {"a.sgf": GAME, "碁/b.SGF": GAME + random.Random(0).randbytes(3000)}
CLUTTER = {"README": b"hello", "__MACOSX/._a.sgf": b"\0\5", "notes.txt.gz": b"?"}


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(f"./{name}")
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


PACKERS = {
    "zip": zipped,
    "tar": tarred,
    "tgz": lambda members: gzip.compress(tarred(members)),
    "tar.bz2": lambda members: bz2.compress(tarred(members)),
    "tar.xz": lambda members: lzma.compress(tarred(members)),
}


def members_of(tmp_path, data):
    path = tmp_path / "packed"
    path.write_bytes(data)
    return (
        (name.removeprefix(f"{path}/"), content)
        for name, content in unpack(LocalFile(path), (".sgf",))
    )


@pytest.mark.parametrize("kind", PACKERS)
def test_members_are_found_by_content_and_clutter_is_not(tmp_path, kind):
    assert dict(members_of(tmp_path, PACKERS[kind](MEMBERS | CLUTTER))) == MEMBERS


def test_archives_nest(tmp_path):
    inner = {"year.zip": zipped({"a.sgf.gz": gzip.compress(GAME)})}
    assert dict(members_of(tmp_path, PACKERS["tgz"](inner))) == {"year.zip/a.sgf.gz": GAME}


@pytest.mark.parametrize("kind", PACKERS)
def test_a_cut_archive_gives_no_member(tmp_path, kind):
    data = PACKERS[kind](MEMBERS)
    cuts = (1024, 1100, 2000) if kind == "tar" else (len(data) // 2, len(data) - 5)
    for cut in cuts:  # 1024 is the end of a tar's first member
        with pytest.raises(ArchiveError, match="damaged"):
            next(members_of(tmp_path, data[:cut]))


@pytest.mark.parametrize("kind", PACKERS)
def test_a_flipped_bit_gives_no_member(tmp_path, kind):
    data = bytearray(PACKERS[kind](MEMBERS))
    data[1030] ^= 1  # a plain tar has checksums on its headers alone, and this is its second
    with pytest.raises(ArchiveError, match="damaged"):
        next(members_of(tmp_path, data))


def test_bombs_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "FREE_BYTES", 1 << 16)
    zeros = bytes(1 << 21)
    for bomb in (bz2.compress(zeros), zipped({"a.sgf": zeros}), PACKERS["tgz"]({"x.bin": zeros})):
        with pytest.raises(ArchiveError, match="times its size"):
            next(members_of(tmp_path, bomb))
    deep = GAME
    for _ in range(10):
        deep = gzip.compress(deep)
    with pytest.raises(ArchiveError, match="layers deep"):
        next(members_of(tmp_path, deep))
    monkeypatch.setattr(archives, "LARGEST_FILE", 1 << 20)
    with pytest.raises(ArchiveError, match="over 1 MiB"):
        next(members_of(tmp_path, zeros))


def test_an_archive_that_cannot_be_read_is_skipped_by_name(tmp_path):
    (tmp_path / "good.sgf.xz").write_bytes(lzma.compress(GAME))
    (tmp_path / "half.zip").write_bytes(zipped(MEMBERS)[:500])
    (tmp_path / "other.7z").write_bytes(b"7z\xbc\xaf\x27\x1c")
    (tmp_path / "photos.zip").write_bytes(zipped(CLUTTER))
    found = inspect_sgf(str(tmp_path))
    assert found["games"] == 1
    assert [(each["file"].split("/")[-1], each["reason"][:13]) for each in found["skipped"]] == [
        ("half.zip", "it is damaged"),
        ("other.7z", "7z archives a"),
        ("photos.zip", "the archive h"),
    ]
