"""A line in production whose traffic is made up, under the real log, registry and monitor."""

import numpy as np

from sparring.common import clock
from sparring.loop.generation import Generation, open_generation, write_plan
from sparring.loop.monitor.watching import monitor
from sparring.loop.run import Run
from sparring.loop.stages.promote import promote
from sparring.methods.socket import SPACES_BLOB
from sparring.recipe.loading import load_recipe
from sparring.store.decisions.in_force import put_in_force
from sparring.store.decisions.writer import Writer
from sparring.store.generations import first_decision, read_rows
from sparring.store.line import Line
from sparring.store.records.manifests import timestamp
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Event, Registry
from sparring.store.store import Store

SPACES = (
    b'{"interface": {"observation": {"kind": "Box", "shape": [2], "low": 0, "high": [1, "inf"]}}}'
)


class Shop:
    def __init__(self, store, share=0.3, **settings):
        production = {"reward": {"wait": "1m"}, "canary": {"share": share}}
        self.settings = {"name": "shop", "method": "ppo", "env": {"name": "cartpole"}}
        self.settings |= {"production": production} | settings
        self.line, self.random = Line(Store.open(str(store)), "shop"), np.random.default_rng(0)
        self.pays = {0: 0.5}
        nothing = dict.fromkeys(["parent", "champion", "collector"])
        plan = Plan(**nothing, datasets=[], replay=[], rollbacks=0, changed={})
        write_plan(self.line, 0, self.run(0), plan)
        _train(Generation(self.line, 0, "run-0"), baseline="rules:today")
        event = Event(
            action="start", champion=0, previous=None, who="", when=timestamp(), reason=""
        )
        first = {"decision": first_decision("run-0"), "history": [event]}
        self.line.start(Registry(revision=0, champion=0, head=0, **first))

    def run(self, number):
        return Run(f"run-{number}", self.line.store.uri, load_recipe(self.settings), number, [])

    def challenge(self, pays=0.5, **verdict):
        """A night's challenger, which by default the gate cannot judge."""
        run = self.run(self.line.registry().latest + 1)
        put_in_force(self.line, run.recipe, self.line.registry())
        _train(work := open_generation(run, 0))
        verdict = {"passed": False, "unjudged": True, "reason": "the gate spoke"} | verdict
        work.commit(work.attempt("evaluate"), "evaluate", [], {"scores": {}, "verdict": verdict})
        promote(work)
        self.pays[work.number] = pays

    def serve(self, count, hours=1, shift=0.0, lose=()):
        """Single decisions, in a burst each hour. The generations in `lose` get no rewards."""
        registry, writer = self.line.registry(), Writer(self.line, 60)
        canary, routed = registry.canary, {}
        if canary:
            routed = {"canary": canary.generation, "share": canary.share}
        for _ in range(hours):
            tried = self.random.random(count) < routed.get("share", 0)
            served = np.where(tried, routed.get("canary", 0), registry.champion)
            for part in np.split(served, np.flatnonzero(np.diff(served)) + 1):
                seen = {"observation": self.random.random((len(part), 2), np.float32) + shift}
                ids = writer.decide(seen, 0 * part, np.ones(len(part)), int(part[0]), **routed)
                paid = self.random.random(len(part)) < self.pays[part[0]]
                if part[0] not in lose:
                    writer.reward([(i, float(r), True) for i, r in zip(ids, paid, strict=True)])
            clock.set_to(clock.now() + 3600)
        writer.close()
        return self

    def monitor(self):
        return monitor(self.line)

    def alarms(self):
        return [alarm["kind"] for alarm in self.monitor()["alarms"]]

    def states(self):
        return [row.state for row in read_rows(self.line, self.line.registry())][1:]


def _train(work, **more):
    out = work.attempt("train")
    out.write("params.safetensors", b"weights")
    out.write("state/d/arrays.json", b"state")
    out.write(SPACES_BLOB, SPACES)
    summary = {"params_sha256": f"{work.number:064x}", "finite": True, "losses": {}}
    work.commit(out, "train", [], summary | {"replay_size": 0, "updates": 0} | more)
