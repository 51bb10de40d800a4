"""Writes `frozen/COMMIT/`, which then never changes, with the Python of that released commit:

    RELEASE/.venv/bin/python -m tests.released.freeze COMMIT NEW_FOLDER

The stores name NEW_FOLDER, so choose a neutral one.
"""

import json
import lzma
import os
import shutil
import sys
import tarfile
from pathlib import Path

import sparring
from tests.released import surface
from tests.released.surface import FROZEN, cli_json

LINES = {
    "selfplay": ["go-small", "data.sources=sources", "train.window=3"],
    "goal": ["goal-tabletop", "model.encoder=[0]", "model.hidden=[16]", "data.image_size=16"],
    "memory": ["memory-tmaze", "collect.episodes=2", "model.width=8"],
    "metagradient": ["meta-chain"],
    "plasticity": ["plasticity-online", "model.width=8"],
    "ppo": ["project/recipe.yaml"],
    "external": ["project/recipe.yaml"],
}
GAMES = "(;SZ[5]KM[7.5]RE[B+R];B[cc];W[bb];B[cb];W[bc])(;SZ[5]KM[7.5]RE[W+R];B[aa];W[cc];B[ee])"


def pack(archive):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(Path().iterdir()):
            tar.add(path, filter=anonymous)


def freeze_line(method, frozen):
    """One generation, and a second that is planned but not begun, in the store of `memory`."""
    if method == "selfplay":
        Path("sources").mkdir()
        Path("sources/games.sgf").write_text(GAMES)
    if method in ("ppo", "external"):
        cli_json("init", "project", "--template", method)
    recipe = cli_json("check", *LINES[method], "--smoke") | {"name": method}
    Path("recipe.yaml").write_text(json.dumps(recipe).replace(f"{Path.cwd()}/", ""))
    printed = {"run": cli_json("run", "recipe.yaml")}
    if method == "memory":
        from sparring.loop.generation import open_generation
        from sparring.loop.stages.ingest import begin

        open_generation(begin(sparring.load_recipe("recipe.yaml"), "store", "cut-short"), 0)
    for cache in list(Path().rglob("__pycache__")):
        shutil.rmtree(cache)
    pack(frozen / f"{method}.tar.xz")
    if method != "external":
        printed["actions"] = surface.actions(sparring.load_policy(f"{method}@1"))
    for command in surface.looking(method) + surface.USING * (method == "selfplay"):
        printed[" ".join(command)] = cli_json(*command)
    return printed


def main(commit, folder):
    os.environ["SPARRING_USER"] = "tester"
    seen = {"lines": {}}
    for name in LINES:
        (folder / name).mkdir(parents=True)
        os.chdir(folder / name)
        seen["lines"][name] = freeze_line(name, FROZEN / commit)
    (FROZEN / commit / "seen.json.xz").write_bytes(lzma.compress(json.dumps(seen).encode()))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
