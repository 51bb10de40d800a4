"""Wrote `frozen/`, which never changes, with the Python of the released commit 3032221:

    RELEASE/.venv/bin/python -m tests.released.freeze NEW_FOLDER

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
}
GAMES = "(;SZ[5]KM[7.5]RE[B+R];B[cc];W[bb];B[cb];W[bc])(;SZ[5]KM[7.5]RE[W+R];B[aa];W[cc];B[ee])"


def pack(name):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(FROZEN / f"{name}.tar.xz", "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=anonymous)


def freeze_line(method):
    """One generation, and a second that is planned but not begun, in the store of `memory`."""
    if method == "selfplay":
        Path("sources").mkdir()
        Path("sources/games.sgf").write_text(GAMES)
    recipe = cli_json("check", *LINES[method], "--smoke") | {"name": method}
    Path("recipe.yaml").write_text(json.dumps(recipe).replace(f"{Path.cwd()}/", ""))
    printed = {"run": cli_json("run", "recipe.yaml")}
    if method == "memory":
        from sparring.stages.begin import begin
        from sparring.stages.generation import open_generation

        open_generation(begin(sparring.load_recipe("recipe.yaml"), "store", "cut-short"), 0)
    pack(method)
    printed["actions"] = surface.actions(sparring.load_policy(f"{method}@1"))
    for command in surface.looking(method) + surface.USING * (method == "selfplay"):
        printed[" ".join(command)] = cli_json(*command)
    return printed


def main(folder):
    os.environ["SPARRING_USER"] = "tester"
    seen = {"lines": {}}
    for name in LINES:
        (folder / name).mkdir(parents=True)
        os.chdir(folder / name)
        seen["lines"][name] = freeze_line(name)
    (FROZEN / "seen.json.xz").write_bytes(lzma.compress(json.dumps(seen).encode()))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
