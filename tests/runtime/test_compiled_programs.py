import os
import random
import subprocess
import sys
import zipfile

from sparring.common.user_cache import compilation_cache
from sparring.runtime.compiled_programs import shared
from sparring.store.objects.uris import open_objects

KEY = "cache/line/train.zip"
PROGRAMS = {f"jit_{name}-cache": random.Random(name).randbytes(300) for name in "abc"}


def pod(tmp_path, adds=(), most=10_000):
    """What a pod finds in its folder."""
    folder = tmp_path / f"pod-{len(list(tmp_path.iterdir()))}"
    folder.mkdir()
    with shared(open_objects(str(tmp_path / "store")), KEY, folder, most):
        found = {path.name: path.read_bytes() for path in folder.iterdir()}
        for name in adds:
            (folder / name).write_bytes(PROGRAMS[name])
    return found


def test_jax_gives_a_program_the_same_name_in_any_pods_folder(tmp_path):
    def compiled(folder):
        command = [sys.executable, "-c", "import jax; jax.jit(jax.numpy.sin)(1.0)"]
        plain = {name: value for name, value in os.environ.items() if "CACHE" not in name}
        subprocess.run(command, env=plain | compilation_cache(folder), check=True)
        return [path.name for path in folder.glob("*-cache")]

    assert compiled(tmp_path / "one") == compiled(tmp_path / "other") != []


def test_the_oldest_programs_make_room(tmp_path):
    for name in PROGRAMS:
        pod(tmp_path, [name], most=800)
    assert pod(tmp_path) == {name: PROGRAMS[name] for name in ("jit_b-cache", "jit_c-cache")}


def test_another_image_starts_afresh(tmp_path, monkeypatch):
    pod(tmp_path, PROGRAMS)
    monkeypatch.setenv("SPARRING_IMAGE", "images.test/cpu:2")
    assert pod(tmp_path) == {}


def test_no_damage_yields_a_wrong_program_or_outlasts_a_pod(tmp_path):
    pod(tmp_path, PROGRAMS)
    path, draw = tmp_path / "store" / KEY, random.Random(0)
    whole = path.read_bytes()
    for place in draw.sample(range(len(whole)), 300):
        flipped = (
            whole[:place] + bytes([whole[place] ^ 1 << draw.randrange(8)]) + whole[place + 1 :]
        )
        path.write_bytes(whole[:place] if place % 4 == 0 else flipped)
        assert pod(tmp_path, PROGRAMS).items() <= PROGRAMS.items()
    assert pod(tmp_path) == PROGRAMS


def test_an_entry_cannot_name_another_folder(tmp_path):
    pod(tmp_path, PROGRAMS)
    with zipfile.ZipFile(tmp_path / "store" / KEY, "a") as archive:
        archive.writestr("../outside-cache", b"x")
    assert pod(tmp_path) == PROGRAMS
    assert not (tmp_path / "outside-cache").exists()
