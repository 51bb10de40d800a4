"""promote, rollback, pin and history."""

import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from sparring.common.errors import CorruptError, InputError
from sparring.loop.run import provenance
from sparring.store.line import Line
from sparring.store.outcomes import record_failure
from sparring.store.records.checksummed_json import seal
from sparring.store.store import Store, manifest_key
from sparring.store.upkeep import history
from sparring.store.upkeep.inventory import take_inventory
from sparring.store.upkeep.prune import prune
from sparring.store.upkeep.rebuild import rebuild_registry
from tests.support import sparring, sparring_json
from tests.support.gcs import one_in_five
from tests.support.stored_lines import files, grow, plan_next, recipe_of, start


@pytest.fixture
def line(tmp_path):
    """Generations 1 and 3 were promoted; 2 and 4 were not."""
    return grow(start(tmp_path), "+-+-")


def test_the_commands_keep_who_when_and_why(line):
    options = {"env": {"SPARRING_STORE": line.store.uri, "SPARRING_USER": "nightly-bot"}}
    reason = "[bold]better[/bold] \x1b[2J 碁"
    promoted = sparring_json("promote", "line@2", "--reason", reason, **options)
    assert (promoted["champion"], promoted["head"]) == (2, 4)
    assert sparring_json("pin", "line", **options)["pinned"]
    assert "sparring unpin line" in sparring("rollback", "line", code=2, **options).stderr
    assert "Training goes on from line@4" in sparring("unpin", "line", **options).stdout
    assert sparring_json("rollback", "line", **options)["champion"] == 3

    events = sparring_json("history", "line", **options)["history"]
    assert [(event["action"], event["previous"], event["champion"]) for event in events[3:]] == [
        ("promote", 3, 2),
        ("pin", 2, 2),
        ("unpin", 2, 2),
        ("rollback", 2, 3),
    ]
    assert events[3] == promoted["event"]
    assert (events[3]["who"], events[3]["reason"]) == ("nightly-bot", reason)
    assert (datetime.now(UTC) - datetime.fromisoformat(events[3]["when"])).total_seconds() < 600
    text = sparring("history", "line", **options).stdout
    assert "3 -> 2" in text
    assert r"[bold]better[/bold] \x1b[2J 碁" in text


@pytest.mark.parametrize("command", ["lineage", "rollback", "verify", "prune"])
def test_an_unknown_line_is_bad_input(line, command):
    assert "it has: line" in sparring(command, "lime", "--store", line.store.uri, code=2).stderr


def test_the_commands_do_not_import_jax(line):
    code = (
        "import sys; from sparring.cli import app\n"
        "for command in ('lineage', 'history', 'promote', 'rollback', 'verify', 'prune'):\n"
        "    app([command, 'line'], standalone_mode=False)\n"
        "assert not {'jax', 'kfp'} & set(sys.modules)"
    )
    store = f"import os; os.environ['SPARRING_STORE'] = {line.store.uri!r}\n"
    subprocess.run([sys.executable, "-c", store + code], check=True)


def test_asking_for_what_is_so_changes_nothing(line):
    history.set_pinned(line, True, "")
    before = files(line)
    assert history.promote(line, 3, "")[1] is None
    assert history.set_pinned(line, True, "")[1] is None
    assert files(line) == before


def test_rollbacks_walk_back_through_the_succession(line):
    history.promote(line, 2, "")
    before = line.registry().history
    restored = [history.rollback(line, "", to)[0] for to in (None, None, 0)]
    assert [(each.champion, each.head) for each in restored] == [(3, 3), (1, 1), (0, 0)]
    assert line.registry().history[: len(before)] == before
    with pytest.raises(InputError, match="first champion"):
        history.rollback(line, "")


def test_only_a_rollback_that_names_it_goes_to_the_untrained_generation(tmp_path):
    line = grow(start(tmp_path), "-")
    with pytest.raises(InputError, match="line@0, is untrained"):
        history.rollback(line, "", head_only=True)
    before = grow(line, "+").registry()
    with pytest.raises(InputError, match=r"untrained generation 0.*--to 0"):
        history.rollback(line, "")
    assert line.registry() == before
    assert history.rollback(line, "", 0)[0].champions() == [0]


def test_a_fork_or_a_baseline_is_not_untrained(line):
    fork = grow(start(line.store.uri, "fork", parent=line.id(3, "train")), "+")
    ruled = grow(start(line.store.uri, "ruled"), "+")
    first = ruled.manifest(0, "train")
    baseline = first.model_copy(update={"summary": first.summary | {"baseline": "rules:order"}})
    ruled.store.objects.put(manifest_key(first.id), seal(baseline))
    assert [history.rollback(each, "")[0].champion for each in (fork, ruled)] == [0, 0]
    with pytest.raises(InputError, match="ruled@0, is untrained"):
        history.rollback(grow(ruled, "-"), "", head_only=True)


def test_a_fork_of_an_untrained_generation_is_untrained(line):
    def fork(name, origin, generation):
        return start(line.store.uri, name, parent=origin.id(generation, "train"))

    assert not fork("b", fork("a", line, 3), 0).is_untrained(0)
    with pytest.raises(InputError, match="untrained generation 0"):
        history.rollback(grow(fork("d", fork("c", line, 0), 0), "+"), "")


@pytest.mark.parametrize(
    ("to", "succession"), [(1, [0, 1]), (2, [0, 1, 2]), (5, [0, 1, 3, 5]), (6, [0, 1, 3, 5, 6])]
)
def test_a_rollback_goes_to_any_named_generation(line, to, succession):
    registry, _ = history.rollback(grow(line, "+--"), "", to)
    assert (registry.champion, registry.head, registry.champions()) == (to, to, succession)
    assert history.rollback(line, "", to)[1] is None
    assert plan_next(line).plan.parent == line.id(to, "train")


def test_moving_the_head_leaves_a_pinned_champion_and_those_that_wait(line):
    history.set_pinned(line, True, "")
    grow(line, "+-")
    plan_next(line)
    options = {"env": {"SPARRING_STORE": line.store.uri}}
    moved = sparring_json("rollback", "line", "--head-only", **options)
    assert (moved["champion"], moved["head"], moved["event"]["head"]) == (3, 3, 3)
    registry = grow(line, "+").registry()  # It finishes the generation that was under way.
    assert (registry.head, registry.waiting, registry.champions()) == (3, [5], [0, 1, 3])
    assert history.rollback(line, "", 2, head_only=True)[0].champion == 3
    plan = plan_next(line).plan
    assert (plan.parent, plan.champion, plan.replay) == (line.id(2, "train"), 3, [2, 8])
    with pytest.raises(InputError, match="was pinned"):
        history.rollback(line, "", 2)


def test_promoting_an_older_generation_gives_the_command_that_moves_the_head(line):
    options = {"env": {"SPARRING_STORE": line.store.uri}}
    advice = sparring("promote", "line@2", **options).stdout.partition("run: sparring ")[2]
    moved = sparring_json(*advice.split(), **options)
    assert (moved["champion"], moved["head"]) == (2, 2)


@pytest.mark.parametrize("seed", range(4))
def test_a_rebuilt_registry_agrees_after_any_rollbacks(line, seed, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    rng = random.Random(seed)
    for _ in range(5):
        to = rng.randint(0, line.registry().latest)
        history.rollback(line, "", to, head_only=rng.random() < 0.5)
        grow(line, rng.choice("+-"))
    true = line.registry()
    line.store.objects.delete(line.copy_key)
    rebuilt = rebuild_registry(line, take_inventory(line).manifests)
    assert (rebuilt.champion, rebuilt.head) == (true.champion, true.head)
    assert (rebuilt.champions(), rebuilt.rollbacks()) == (true.champions(), true.rollbacks())


def test_after_a_rollback_the_abandoned_generations_leave_ancestry_and_replay(line):
    history.rollback(line, "")
    plan = plan_next(line).plan
    assert (plan.parent, plan.champion, plan.replay) == ("line/000001/train", 1, [1, 5])


def test_a_pinned_champion_stays_while_training_goes_on(line):
    history.set_pinned(line, True, "release 2")
    with pytest.raises(InputError, match=r"line@3 was pinned by .+@.+ \(release 2\)"):
        history.promote(line, 4, "")
    assert (grow(line, "+").registry().champion, line.registry().head) == (3, 5)
    history.set_pinned(line, False, "")
    assert grow(line, "+").registry().champion == 6


def test_a_checkpoint_that_cannot_serve_is_refused(line):
    grow(line, "-", finite=False)
    prune(line, 2, apply=True)
    for path in files(line):
        if path.match("00000[14]/train/*/state/d/*"):
            path.write_bytes(b"rot")
    before = line.registry()
    with pytest.raises(InputError, match="line@2 was pruned"):
        history.promote(line, 2, "")
    with pytest.raises(InputError, match="line@2 was pruned"):
        history.rollback(line, "", 2, head_only=True)
    with pytest.raises(InputError, match="no generation 6"):
        history.rollback(line, "", 6)
    with pytest.raises(InputError, match="not finite"):
        history.promote(line, 5, "")
    with pytest.raises(CorruptError, match="000004/train"):
        history.promote(line, 4, "")
    with pytest.raises(CorruptError, match="000001/train"):
        history.rollback(line, "")
    assert line.registry() == before


def test_a_reason_that_is_not_utf8_stays_printable(line):
    assert history.promote(line, 2, "caf\udce9")[1].reason == "caf\ufffd"


def test_eight_writers_promoting_at_once_lose_no_entry(uri, request):
    line = grow(start(uri), "-" * 8)
    if uri.startswith("gs://"):
        request.getfixturevalue("gcs").fault = one_in_five(seed=1)
    together = threading.Barrier(8)

    def promote(number):
        own = Line(Store.open(uri), "line")
        own.registry()  # It connects first, so that the writes do collide.
        together.wait()
        return history.promote(own, number, "")[1].model_dump()

    with ThreadPoolExecutor(8) as pool:
        told = list(pool.map(promote, range(1, 9)))

    events = line.registry().history
    assert sorted((e.model_dump() for e in events[1:]), key=lambda e: e["champion"]) == told
    assert [event.previous for event in events[1:]] == [event.champion for event in events[:-1]]


def test_no_command_passes_an_escape_code_on_to_the_terminal(tmp_path):
    line = grow(start(tmp_path), "+")
    history.set_pinned(line, True, "\x1b[2J")
    record_failure(line, provenance(recipe_of("line"), "run"), "train", "\x1b]0;x\x07disk full")
    assert r"(\x1b[2J)" in sparring("rollback", "line", "--store", tmp_path, code=2).stderr
    said = sparring("status", "line", "--store", tmp_path).stdout
    assert ("disk full" in said, "\x1b" in said) == (True, False)
