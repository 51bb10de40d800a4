"""Lines that grow in milliseconds: the real plans and decisions, around made-up blobs."""

from functools import cache
from pathlib import Path

from sparring.loop.generation import Generation, open_generation, write_plan
from sparring.loop.run import Run, provenance
from sparring.loop.stages.promote import promote
from sparring.recipe.loading import load_recipe
from sparring.store.generations import first_decision
from sparring.store.line import Line
from sparring.store.outcomes import REPORT_BLOB, outcome_id
from sparring.store.records.checksummed_json import sha256
from sparring.store.records.manifests import timestamp
from sparring.store.records.plan import Plan
from sparring.store.records.registry import Event, Registry
from sparring.store.store import Store

WINDOW = 2


@cache
def recipe_of(name, *overrides):
    fixed = [f"name={name}", f"train.window={WINDOW}", "collect.shards=2"]
    return load_recipe("go-small", [*fixed, *overrides])


def start(store, name="line", parent=None):
    """A line with its generation 0."""
    line = Line(Store.open(str(store)), name)
    run = Run("run-0", line.store.uri, recipe_of(name), 0, [])
    plan = Plan(
        parent=parent,
        champion=None,
        collector=None,
        datasets=[],
        replay=[],
        rollbacks=0,
        changed={},
    )
    write_plan(line, 0, run, plan)
    train(Generation(line, 0, run.id))
    event = Event(action="start", champion=0, previous=None, who="run", when=timestamp(), reason="")
    decision = first_decision(run.id)
    line.start(Registry(revision=0, champion=0, head=0, decision=decision, history=[event]))
    return line


def grow(line, verdicts, *overrides, datasets=(), finite=True):
    """Adds a generation, in a run of its own, for each `+` (it passes the gate) and `-`."""
    for verdict in verdicts:
        work = plan_next(line, *overrides, datasets=datasets)
        for shard in range(2):
            out = line.store.attempt(line.shard_id(work.number, shard))
            out.write("games.npz", f"games {work.number} {shard}".encode())
            work.commit(out, "collect", [work.plan.collector], {"episodes": 5, "steps": 50})
        train(work, finite)
        out = work.attempt("evaluate")
        out.write("match-0.sgf", b"(;SZ[5])")
        result = {"passed": verdict == "+", "reason": f"the gate said {verdict}"}
        work.commit(out, "evaluate", [work.id("train")], {"scores": {}, "verdict": result})
        promote(work)
        out = line.store.attempt(outcome_id(line, work.run_id))
        out.write(REPORT_BLOB, b"<p>report</p>")
        out.commit(provenance(work.recipe, work.run_id), "report", None, [], {"state": "succeeded"})
    return line


def plan_next(line, *overrides, datasets=()):
    number = line.registry().latest + 1
    recipe = recipe_of(line.name, *overrides)
    return open_generation(Run(f"run-{number}", line.store.uri, recipe, number, list(datasets)), 0)


def train(work, finite=True):
    out, params = work.attempt("train"), f"{work.id('train')} weights".encode()
    out.write("params.safetensors", params)
    out.write("state/d/arrays.json", params * 2)
    out.write("metrics.jsonl", b"{}\n")
    summary = {"params_sha256": sha256(params), "finite": finite, "losses": {}}
    shards = [shard.id for shard in work.experience.episodes] if work.plan.replay else []
    inputs = [*filter(None, [work.plan.parent]), *work.plan.datasets, *shards]
    return work.commit(out, "train", inputs, summary | {"replay_size": 0, "updates": 0})


def add_dataset(line, name):
    out = line.store.attempt(f"{line.name}/datasets/{name}")
    out.write("games.npz", name.encode())
    out.write("files.json", b"{}")
    origin = provenance(recipe_of(line.name), "run-ingest")
    return out.commit(origin, "ingest", None, [], {"episodes": 30, "files": 3}).id


def files(line):
    """Every file of a line in a folder, with its content."""
    folder = Path(line.store.uri, "lines", line.name)
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}
