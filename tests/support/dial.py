"""Lines whose checkpoints are one number, a strength, under the real evaluate and promote."""

import json
import math
import uuid
from typing import Literal

import numpy as np
import safetensors.numpy

from sparring.common.errors import SparringError
from sparring.loop.generation import Generation, open_generation, write_plan
from sparring.loop.run import Run
from sparring.loop.stages.evaluate import evaluate
from sparring.loop.stages.promote import promote
from sparring.methods.base import Method
from sparring.recipe.loading import recipe_from_json
from sparring.recipe.schema import Recipe
from sparring.reporting.page import replays
from sparring.store.generations import first_decision
from sparring.store.records.manifests import timestamp
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Event, Registry
from tests.support.referees import EloReferee, ErrorReferee, NoisyReferee

MOVES = [12, 7, 25, 11]


class Board(EloReferee):
    def play(self, first, second, pairs, seed):
        if second.name.startswith("gtp:"):
            raise SparringError("The engine exited with status 3.")
        return super().play(first, second, pairs, seed)

    def illustrate(self, player, record):
        stones, plies = np.zeros(26, int), []
        for index, move in enumerate(MOVES):
            colour, chances = (-1) ** index, 0.7 * np.eye(26)[move] + 0.3 * np.eye(26)[17]
            plies.append(replays.Ply(stones[:25].copy(), colour, move, chances, 0.25))
            stones[move] = colour
        return replays.board_game(5, plies, stones[:25], black=player.name, white="x", result="B+1")


class Corridor(NoisyReferee):
    def illustrate(self, agent, seed):
        frame = seed.numpy().random((4, 6, 3))
        text = agent.recipe.description
        steps = [replays.Step(frame, "left", 1.0), replays.Step(text, text, 0.5)]
        return replays.episode(steps, caption=text)


class DialRecipe(Recipe):
    implementation = "tests.support.dial:DialMethod"

    judge: Literal["match", "episode", "metric"] = "match"


class DialMethod(Method):
    referees_built = 0
    initial_state = trainer = policy = None

    def referee(self, experience):
        DialMethod.referees_built += 1
        return {"match": Board, "episode": Corridor, "metric": ErrorReferee}[self.recipe.judge]()


def install(folder, monkeypatch):
    """Makes the method known to this process. Reading a line's store does not need it."""
    info = folder / "dial-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: dial\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[sparring.methods]\ndial = {__name__}:DialRecipe\n")
    monkeypatch.syspath_prepend(folder)


class Dial:
    run_id = None
    """Of the generations to come. Otherwise each has a run of its own."""

    def __init__(self, store, first=0.0, **settings):
        self.store, self.settings = str(store), {"name": "dial", "method": "dial"} | settings
        run = self._run(0)
        self.line = run.line
        nothing = dict.fromkeys(["parent", "champion", "collector"])
        write_plan(
            self.line, 0, run, Plan(**nothing, datasets=[], replay=[], rollbacks=0, changed={})
        )
        _save(Generation(self.line, 0, run.id), first)
        event = Event(
            action="start", champion=0, previous=None, who="a run", when=timestamp(), reason="new"
        )
        decision = first_decision(run.id)
        self.line.start(
            Registry(revision=0, champion=0, head=0, decision=decision, history=[event])
        )

    def train(self, strength):
        """The next generation, up to its checkpoint."""
        work = open_generation(self._run(self.line.registry().latest + 1), 0)
        _save(work, strength)
        return work

    def grow(self, *strengths):
        for strength in strengths:
            work = self.train(strength)
            evaluate(work)
            promote(work)
        return self.line

    def _run(self, first):
        return Run(
            self.run_id or uuid.uuid4().hex[:8],
            self.store,
            recipe_from_json(self.settings),
            first,
            [],
        )


def _save(work, strength):
    out, number = work.attempt("train"), work.number
    out.write("params.safetensors", safetensors.numpy.save({"strength": np.array(float(strength))}))
    rows = [
        {"update": update, "generation": number, "loss": 3 / math.log(update + 2)}
        | {"entropy": 1.0, "hyper/discount": 1 - 1 / (update + 2), "time/update": 0.01}
        for update in range(max(100 * (number - 1), 0), 100 * number)
    ]
    out.write("metrics.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())
    summary = {"params_sha256": f"{number:064x}", "finite": math.isfinite(strength), "losses": {}}
    work.commit(out, "train", [], summary | {"updates": 100 * number, "replay_size": 0})
