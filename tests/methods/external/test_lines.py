"""The contract with the user's commands, and the loop around them."""

import json
import subprocess

import pytest

import sparring
from sparring.backends.local.runner import _explain
from sparring.common.errors import InputError
from sparring.loop.generation import open_generation
from sparring.loop.stages.abandon import abandon_unfinished
from sparring.loop.stages.train import train
from sparring.reporting.page.details import Details
from sparring.reporting.page.render import render_report
from sparring.runtime.supervisor import StepError
from sparring.store.folders import FILES, files_of, unpack
from sparring.store.lineage import trace
from sparring.store.upkeep.history import rollback
from sparring.store.upkeep.prune import prune
from sparring.store.upkeep.repair import repair
from sparring.store.upkeep.verify import verify
from tests.support.counter import counter
from tests.support.loop import run_generations, start

TELL = """
seen = {k: v for k, v in os.environ.items() if k.startswith("SPARRING_")}
data = os.environ["SPARRING_DATA"]
paths = [os.path.join(top, name) for top, _, names in os.walk(data) for name in names]
seen["data"] = {os.path.relpath(path, data): open(path).read() for path in paths}
json.dump(seen, open(out + "/seen.json", "w"))
"""


def stored(line, generation, name="skill.json"):
    return json.loads(line.store.read(line.manifest(generation, "train"), FILES + name))


def verdict(line, generation):
    return line.manifest(generation, "evaluate").summary["verdict"]


def test_the_gate_pairs_seeds_and_floors_rollbacks_and_retention_work(project, store):
    line = run_generations(counter(project), store)
    # The seeds' noise is thirty times the gain, so only pairing can show it.
    assert verdict(line, 1)["estimate"] == pytest.approx(1)
    assert line.registry().champion == 1

    run_generations(counter(project, "evaluate.collapse=null", gain=-2), store)
    assert (stored(line, 2), line.registry().champion) == (-1, 1)
    run_generations(counter(project, "evaluate.floors=[{score: cost, at_most: 5}]", gain=9), store)
    assert "cost is 8, above 5" in verdict(line, 3)["reason"]

    rollback(line, "", 0)
    run_generations(counter(project, gain=3), store)
    assert (stored(line, 4), line.registry().champion) == (3, 4)
    deleted = prune(line, 1, apply=True).deletions
    assert {each.id for each in deleted} == {line.id(2, "train"), line.id(3, "train")}
    assert not verify(line).problems
    with pytest.raises(InputError, match="was pruned"):
        start(counter(project, "name=fork", "start_from=counter@2"), store)


def test_repair_rebuilds_a_folders_manifest_and_moves_off_a_lost_file(project, store):
    line = run_generations(counter(project), store, 2)
    (store / "lines/counter/000001/train.json").unlink()
    next(store.glob("lines/counter/000002/train/*/files/skill.json")).write_text("damaged")
    repair(line, None, apply=True)
    assert line.registry().champion == 1
    assert stored(run_generations(counter(project), store), 3) == 2


def test_a_checkpoint_is_any_folder_and_its_hash_is_that_of_sha256sum(project, store, tmp_path):
    more = """
os.makedirs(out + "/deep/er")
for name in ("deep/er/å b", ".hidden", "metrics.jsonl"):
    open(f"{out}/{name}", "w").write(name)
os.symlink("skill.json", out + "/latest")
"""
    line = run_generations(counter(project, train=more), store)
    manifest = line.manifest(1, "train")
    names = sorted(files_of(manifest))
    assert names == [".hidden", "deep/er/å b", "latest", "metrics.jsonl", "skill.json"]
    folder = unpack(line.store, manifest, tmp_path / "out")
    listing = subprocess.check_output(["sha256sum", *names], cwd=folder)
    digest = subprocess.check_output(["sha256sum"], input=listing)[:64].decode()
    assert digest == manifest.summary["params_sha256"]

    fork = start(counter(project, "name=fork", "start_from=counter@1"), store).line
    assert sorted(files_of(fork.manifest(0, "train"))) == names


def test_train_is_told_its_place_and_its_data_by_name(project, store, tmp_path):
    (logs := tmp_path / "logs" / "may").mkdir(parents=True)
    (logs / "a.csv").write_text("same")
    (logs / "b.csv").write_text("same")
    recipe = counter(project, f"data.sources={logs.parent}", "params.net.width=3", train=TELL)
    line = run_generations(recipe, store)
    first = stored(line, 1, "seen.json")
    assert json.loads(first["SPARRING_PARAMS"])["net"] == {"width": 3}
    assert first["data"] == {"may/a.csv": "same", "may/b.csv": "same"}

    (logs / "b.csv").rename(logs / "c.csv")
    (tmp_path / "notes.txt").write_text("n")
    sources = f"data.sources=[{logs}, {tmp_path / 'notes.txt'}]"
    run_generations(counter(project, sources, train=TELL), store)
    second = stored(line, 2, "seen.json")
    assert second["data"] == {"may/a.csv": "same", "may/c.csv": "same", "notes.txt": "n"}
    assert [each["SPARRING_GENERATION"] for each in (first, second)] == ["1", "2"]
    assert first["SPARRING_SEED"] != second["SPARRING_SEED"]
    newer, older, _ = trace(line, 2).checkpoints
    assert set() != set(newer["datasets"]) != set(older["datasets"])


def test_metrics_are_charted_however_the_file_is_written(project, store, capsys):
    text = '\ufeff{"loss": 4, "speed": null}\r\n\r\n {"loss": 2e0, "done": true}'
    text += '\n{"phase": "end"}\n{"cut": 1'
    code = f"open(os.environ['SPARRING_METRICS'], 'wb').write({text.encode()})"
    line = run_generations(counter(project, train=code), store)
    assert "'phase' in line 4 is not a number" in capsys.readouterr().err
    series = Details(line).series()
    assert {name: [point.y for point in each] for name, each in series.items()} == {
        "loss": [4, 2],
        "done": [1],
    }
    assert line.manifest(1, "promote").summary["losses"] == {"loss": 2}
    assert "external" in render_report(line)


def test_an_unfinished_generation_keeps_its_code_until_it_is_abandoned(project, store, capsys):
    script = project.with_name("train.py")
    line = open_generation(start(counter(project), store), 0).line
    script.write_text(script.read_text().replace('+ params["gain"]', "+ 100"))
    run = start(counter(project), store)
    assert "sparring abandon counter" in capsys.readouterr().err
    train(open_generation(run, 0))
    assert stored(line, 1) == 1

    failure = {"step": "evaluate", "generation": 1, "cause": "No.", "code": 1, "final": False}
    assert "sparring abandon counter" in str(_explain(StepError(failure), line, store))
    abandon_unfinished(line, "edited")
    assert "sparring abandon" not in str(_explain(StepError(failure), line, store))
    run_generations(counter(project), store)
    assert stored(line, 2) == 100
    new, old = trace(line, 2).checkpoints
    assert new["changed"] == {"code": [old["code"], new["code"]]}


def test_the_learners_keys_and_tools_are_refused(project, store):
    with pytest.raises(InputError, match=r"train\.learning_rate is not a setting"):
        counter(project, "train.learning_rate=0.1")
    with pytest.raises(InputError, match="name a program"):
        counter(project, "train.command=[]")
    start(counter(project), store)
    with pytest.raises(InputError, match="sparring export counter"):
        sparring.load_policy("counter", store)


def test_train_gets_hidden_files_and_second_links_but_no_credentials(project, store, tmp_path):
    key = "-----BEGIN PRIVATE KEY-----\nQUJDREVGR0hJSktM\n-----END PRIVATE KEY-----\n"
    kept = {"data/a.zarr/.zarray": "{}", "data/.meta/b": "b", "shards/c": "c"}
    private = {f"data/{name}": key for name in (".git/config", ".env", "a.zarr/._0", "deploy")}
    for name, text in (kept | private).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name, target in {"latest": "../shards", "train": "../shards", "loop": "."}.items():
        (tmp_path / "data" / name).symlink_to(target)
    line = run_generations(counter(project, f"data.sources={tmp_path / 'data'}", train=TELL), store)
    seen = stored(line, 1, "seen.json")["data"]
    assert seen == {"a.zarr/.zarray": "{}", ".meta/b": "b", "latest/c": "c", "train/c": "c"}
    assert not [
        path for path in store.rglob("*") if path.is_file() and b"QUJD" in path.read_bytes()
    ]


def test_a_null_loss_is_left_out(project, store):
    text = '{"loss": null, "return": 0.1}\n{"loss": 0.4}\n'
    code = f"open(os.environ['SPARRING_METRICS'], 'w').write({text!r})"
    line = run_generations(counter(project, train=code), store)
    assert [point.y for point in Details(line).series()["loss"]] == [0.4]
    assert line.registry().champion == 1
