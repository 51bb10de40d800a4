"""Harms each object of a line, and pairs of them, and checks what one `repair --yes` leaves.

python -m benchmarks.damage [--pairs 100] [--seed 0] [KIND]...
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import sparring
from benchmarks import tiny
from benchmarks.rig import Memory, using
from sparring.common.errors import SparringError
from sparring.common.user_cache import compilation_cache
from sparring.loop.agents import load_reference
from sparring.loop.repair import repair_line
from sparring.recipe.loading import load_recipe, recipe_from_json
from sparring.recipe.schema import Recipe
from sparring.store.generations import read_rows
from sparring.store.line import Line
from sparring.store.store import DAMAGED, Store
from sparring.store.upkeep import history
from sparring.store.upkeep.prune import prune
from sparring.store.upkeep.verify import verify

KINDS = ("tiny", "unfinished", "external", "selfplay", "onpolicy", "goal")
HARMS = ("flip", "cut", "empty", "delete")
Harms = dict[str, str]
"""By key."""

_TRAIN = """cd "$SPARRING_OUTPUT"; echo "$SPARRING_SEED" > seed
cat "$SPARRING_DATA"/* ${SPARRING_PARENT:+"$SPARRING_PARENT"/*} | cksum > weights
"""
_SCORE = """IFS=,
for seed in $SPARRING_SEEDS; do echo '{"return": 1}'; done > "$SPARRING_SCORES"
"""


def recipe_of(kind: str, folder: Path) -> Recipe:
    """Every challenger passes, so that the line's story is the same for each kind."""
    (data := folder / "data").mkdir(parents=True)
    always, sources = "evaluate.gate.kind=always", f"data.sources={data}"
    if kind in ("tiny", "unfinished"):
        return recipe_from_json(tiny.SETTINGS, [always, sources, "collect.shards=2"])
    if kind == "external":
        (code := folder / "code").mkdir()
        (code / "train.sh").write_text(_TRAIN)
        (code / "score.sh").write_text(_SCORE)
        commands = {
            "train": {"command": ["sh", "train.sh"]},
            "evaluate": {"command": ["sh", "score.sh"]},
        }
        settings = {"name": kind, "method": kind, "code": str(code)} | commands
        (folder / "recipe.yaml").write_text(json.dumps(settings))
        return load_recipe(str(folder / "recipe.yaml"), [always, sources])
    if kind == "selfplay":
        return load_recipe("go-small", [always, sources, "evaluate.past_champions=1"], smoke=True)
    return load_recipe(
        {"onpolicy": "meta-chain", "goal": "goal-tabletop"}[kind], [always], smoke=True
    )


class Subject:
    """A line with a past: new data, a rollback, an approval, a prune and a pin.

    Its champion is generation 3, and its head, generation 4, waits.
    """

    def __init__(self, kind: str, folder: Path) -> None:
        self.recipe, self.objects = recipe_of(kind, folder), Memory()
        line = self.line(self.objects)
        manual = self.recipe.promotion.model_copy(update={"approval": "manual"})
        for number in range(1, 5):
            size = getattr(getattr(self.recipe, "env", None), "size", 0)
            game = f"(;SZ[{size}]KM[{number}]RE[B+R];B[bb];W[];B[cc])"
            (folder / "data" / f"{number}.sgf").write_text(game)
            self.night(self.objects)
            if number == 2:
                history.rollback(line, "")
                self.recipe = self.recipe.model_copy(update={"promotion": manual})
            elif number == 3:
                history.approve(line, None, "")
        prune(line, 1, apply=True)
        history.set_pinned(line, True, "")
        if kind == "unfinished":
            stop = mock.patch.object(tiny.Tiny, "referee", side_effect=SparringError("stopped"))
            with stop, suppress(SparringError):
                self.night(self.objects)
        self.registry, self.rows = line.registry(), self._rows(line)
        self.champion = self.served(self.objects)
        self.next_weights = self.night(Memory(self.objects))

    def line(self, objects: Memory) -> Line:
        return Line(Store(objects), self.recipe.name)

    def night(self, objects: Memory) -> str:
        with using(objects):
            return sparring.run(self.recipe, objects.uri)["generations"][-1]["params_sha256"]

    def served(self, objects: Memory) -> str:
        """The champion's name, once its weights have been read."""
        checkpoint = load_reference(store := Store(objects), self.recipe.name)
        for name in checkpoint.manifest.blobs:
            if name.startswith("files/"):
                store.read(checkpoint.manifest, name)
        return checkpoint.name

    def harmed(self, harms: Harms, draw: random.Random) -> Memory:
        objects = Memory(self.objects)
        for key, harm in harms.items():
            data = bytearray(objects.data[key] or b"\0")
            place = draw.randrange(len(data))
            data[place] ^= 1 << draw.randrange(8)
            if harm == "delete":
                objects.delete(key)
            else:
                objects.put(key, bytes(data[: {"flip": None, "cut": place, "empty": 0}[harm]]))
        return objects

    def check_unattended(self, objects: Memory, harms: Harms) -> str:
        """Two nights without repair. Only what training needs may stop them, and then says how."""
        for _ in range(2):
            try:
                weights = self.night(objects)
                break
            except SparringError as error:
                cause = str(error)
        else:
            assert "sparring repair" in cause, cause
            assert any(map(self._is_needed, harms)), cause
            return "stopped"
        assert self.line(objects).registry().champion == self.registry.champion
        assert weights == self.next_weights
        return "went on"

    def check_repair(self, objects: Memory, harms: Harms, *, train: bool = True) -> str:
        """Raises `AssertionError` if more is lost than the harmed objects alone held."""
        before, single = dict(objects.data), len(harms) == 1
        champion_harmed = any("/000003/train" in key for key in harms)
        both_registries = sum("/registry" in key for key in harms) == 2
        if not (champion_harmed or both_registries):
            assert self.served(objects) == self.champion
        shown = repair_line(self.line(objects), apply=False) if train else None
        assert objects.data == before
        done = repair_line(line := self.line(objects), apply=True)
        assert shown is None or [each.action for each in done] == [each.action for each in shown]
        assert verify(self.line(objects)).problems == {}

        aside = {data for key, data in objects.data.items() if key.startswith(DAMAGED)}
        for key, data in before.items():
            whole_registry = "/registry" in key and key not in harms
            assert objects.data.get(key) == data or data in aside or whole_registry, key
        registry, lost = line.registry(), [key for key in harms if self._is_irreplaceable(key)]
        if single:
            assert self._rows(line) == self.rows or lost
        if not (both_registries or (champion_harmed and (lost or not single))):
            assert self.served(objects) == self.champion
            assert (registry.history, registry.pinned) == (self.registry.history, True)
        else:
            self.served(objects)
        if train:
            weights = self.night(objects)
            assert weights == self.next_weights or lost or not single
            assert verify(self.line(objects)).problems == {}
            if weights != self.next_weights:
                return "trains on, with other bits"
        return "trains the same bits" if train else "verifies and serves"

    def _is_irreplaceable(self, key: str) -> bool:
        """The replay, a folder's files, and the head's training state, have no second copy."""
        in_use = any(part in key for part in ("/000003/train/", "/000004/train/"))
        return "/collect-" in key or (in_use and ("/files/" in key or "/state/" in key))

    def _is_needed(self, key: str) -> bool:
        parts = ("/000003/train", "/000003/collect-", "/000004/", "/000005/", "/registry")
        return any(part in key for part in parts)

    def _rows(self, line: Line) -> list[dict[str, Any]]:
        fields = {"generation", "state", "reason", "params_sha256", "parent", "scores", "updates"}
        return [row.model_dump(include=fields) for row in read_rows(line, line.registry())]


def trials(subject: Subject, pairs: int, draw: random.Random) -> Iterator[tuple[Harms, bool]]:
    """Each with whether it ends in training: for an object, one of its four harms does."""
    keys = sorted(subject.objects.data)
    for key in keys:
        trained = draw.choice(HARMS)
        yield from (({key: harm}, harm == trained) for harm in HARMS)
    for _ in range(pairs):
        yield {key: draw.choice(HARMS) for key in draw.sample(keys, 2)}, True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    options, failures = parser.parse_args(), 0
    with tempfile.TemporaryDirectory(prefix="sparring-damage-") as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        os.environ.update(compilation_cache() | dict(os.environ))
        tiny.install(Path(folder))
        for kind in options.kinds or KINDS:
            subject, draw = Subject(kind, Path(folder, kind)), random.Random(options.seed)
            results: Counter[str] = Counter()
            for harms, train in trials(subject, options.pairs, draw):
                what = "one object" if len(harms) == 1 else "a pair"
                try:
                    result = subject.check_repair(subject.harmed(harms, draw), harms, train=train)
                    if train and len(harms) == 1 and not subject.recipe.runs_in_process:
                        alone = subject.check_unattended(subject.harmed(harms, draw), harms)
                        results[f"{what}, unrepaired: {alone}"] += 1
                except Exception:  # noqa: BLE001 (it is counted, and the other trials go on)
                    print(f"{kind} {harms}\n{traceback.format_exc(-2, False)}", file=sys.stderr)
                    result, failures = "FAILED", failures + 1
                results[f"{what}, repaired: {result}"] += 1
            print(f"{kind}: {len(subject.objects.data)} objects; {time.process_time():.0f} CPU s")
            print("".join(f"{n:7} {text}\n" for text, n in sorted(results.items())), flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
