"""A method without JAX that has every stage, for benchmarks whose subject is the loop.

Its weights are a hash of everything that training has read, so no wrong input goes unnoticed.
"""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks import faults
from sparring.arena.evidence import Contestant, Game
from sparring.arena.referees import MatchReferee
from sparring.common.seeds import Seed
from sparring.data.reader import Ingested, Reader
from sparring.data.sources import SourceFile
from sparring.experience.base import Experience, Shard
from sparring.methods.socket import BaseMethod, Job, Written
from sparring.recipe.schema import Recipe
from sparring.store.folders import FILES, listing_sha256
from sparring.store.records.checksummed_json import sha256
from sparring.store.records.manifests import Manifest
from sparring.store.store import Attempt, Store

SETTINGS = {
    "name": "tiny",
    "method": "tiny",
    "collect": {"shards": 3},
    "evaluate": {"gate": {"pairs": 20, "batch": 20}, "opponents": ["random"]},
}

if faults.VARIABLE in os.environ:  # A step's process gets here as it reads its first recipe.
    faults.install()


def install(folder: Path) -> None:
    """Makes the method known to this process, and to those that it starts."""
    (info := folder / "tiny-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: tiny\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[sparring.methods]\ntiny = {__name__}:TinyRecipe\n")
    sys.path.append(str(folder))
    paths = [str(folder), str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


class TinyRecipe(Recipe):
    implementation = "benchmarks.tiny:Tiny"
    reader = "benchmarks.tiny:TinyReader"
    runs_in_process = False

    @property
    def collects(self) -> bool:
        return True

    @property
    def replay_window(self) -> int:
        return 3


class TinyReader(Reader):
    def identity(self) -> str:
        return "tiny"

    def wants(self, name: str) -> bool:
        return True

    def ingest(self, files: Iterable[SourceFile], out: Attempt) -> Ingested:
        read = {file.name: file.read() for file in files}
        _write_episodes(out, b"".join(read.values()))
        return Ingested(dict.fromkeys(read, 1), steps=len(read))


class Tiny(BaseMethod[TinyRecipe]):
    def create_checkpoint(self, experience: Experience, seed: Seed, out: Attempt) -> Written:
        return Written(_write_checkpoint(out, 0, ""))

    def collect(self, params: Any, shard: Shard) -> dict[str, Any]:
        _write_episodes(shard.out, params["hash"].encode() + shard.seed.numpy().bytes(200))
        shard.progress(1, 1)
        return {"episodes": 1, "steps": 200}

    def train_checkpoint(self, job: Job) -> Written:
        store, data = job.experience.store, job.experience.datasets + job.experience.episodes
        parent, done = self.load_checkpoint(store, job.parent), job.parent.summary["updates"]
        read = b"".join(store.read(each, name) for each in data for name in each.blobs)
        elo = parent["elo"] + job.seed.numpy().normal(50, 200)
        rows = [{"update": done + n, "loss": 1 / (done + n)} for n in range(1, 11)]
        written = _write_checkpoint(job.out, elo, sha256(parent["hash"].encode() + read))
        return Written(written, done + len(rows), rows)

    def import_checkpoint(self, path: Path, out: Attempt) -> Written:
        return Written(_write_checkpoint(out, float(path.read_text()), ""))

    @classmethod
    def load_checkpoint(cls, store: Store, manifest: Manifest) -> Any:
        return {name: json.loads(store.read(manifest, FILES + name)) for name in ("elo", "hash")}

    def referee(self, experience: Experience) -> "EloReferee":
        return EloReferee()


class EloReferee(MatchReferee):
    def play(self, first: Contestant, second: Contestant, pairs: int, seed: Seed) -> list[Game]:
        lead = first.params["elo"] - (second.params["elo"] if second.params else 0)
        draws = seed.numpy().random(2 * pairs).tolist()
        return [Game(float(draw < 1 / (1 + 10 ** (-lead / 400))), str(draw), "") for draw in draws]


def _write_episodes(out: Attempt, data: bytes) -> None:
    out.write("chunks/00000", data)
    out.write("chunks.json", json.dumps([{"bytes": len(data)}]).encode())


def _write_checkpoint(out: Attempt, elo: float, digest: str) -> str:
    return listing_sha256(
        (name, out.write(FILES + name, json.dumps(value).encode()).sha256)
        for name, value in {"elo": elo, "hash": digest}.items()
    )
