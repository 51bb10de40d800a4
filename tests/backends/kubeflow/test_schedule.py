import itertools
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.kubeflow import Fault

OLD, NEW = "0 0 2 * * *", "0 30 3 * * *"


@pytest.fixture
def schedule(cli, server):
    return lambda *more, code=0: cli("schedule", *more, "--host", server.url, code=code)


@pytest.fixture
def create(schedule, recipe):
    return lambda cron, *more, code=0: schedule("create", *recipe, "--cron", cron, *more, code=code)


def test_a_schedule_arrives_with_seconds_and_neither_overlaps_nor_catches_up(create, server):
    answer = create("0 2 * * *", "--json").json

    (stored,) = server.stored["recurringruns"]
    assert stored["trigger"] == {"cron_schedule": {"cron": "0 0 2 * * *"}}
    assert (stored["max_concurrency"], stored["no_catchup"]) == ("1", True)
    assert stored["pipeline_version_reference"]["pipeline_version_id"] in server.packages
    assert server.stored["runs"] == []
    first, second, third = map(datetime.fromisoformat, answer["next"])
    assert f"{first:%H:%M %Z}" == "02:00 UTC"
    assert timedelta(minutes=-1) < first - datetime.now(UTC) <= timedelta(days=1)
    assert third - second == second - first == timedelta(days=1)
    assert create("0 2 * * *").out.count("02:00 UTC") == 3


def test_repeating_keeps_or_replaces_but_never_doubles(create, server):
    first = create("0 2 * * *", "--json").json
    again = create("0 2 * * *", "--json").json
    assert (first["outcome"], again["outcome"]) == ("created", "unchanged")
    assert again["id"] == first["id"]
    for change in (["30 3 * * *"], ["30 3 * * *", "train.steps=7"]):
        assert create(*change, "--json").json["outcome"] == "replaced"
        assert len(server.stored["recurringruns"]) == 1
    assert server.active() == [NEW]
    deletions = [query for request, query in server.requests if request.startswith("DELETE")]
    assert deletions == [{"propagation_policy": "ORPHAN"}] * 2


def test_a_line_is_found_on_a_later_page_and_others_are_left_alone(create, schedule, server):
    trigger = {"cron_schedule": {"cron": "@every 1h"}}
    for name in ("nightly", "sparring-go-small", "Clone of sparring-go-small", "weekly"):
        server.add("recurringruns", display_name=name, status="ENABLED", trigger=trigger)
    create("0 2 * * *", "name=other")
    create("0 2 * * *")
    create("30 3 * * *")
    assert server.active() == ["@every 1h"] * 4 + [OLD, NEW]
    rows = schedule("list", "--json").json
    assert [(row["line"], row["cron"]) for row in rows] == [
        ("go-small", "30 3 * * *"),
        ("other", "0 2 * * *"),
    ]
    assert schedule("list", "--store", "gs://b/elsewhere", "--json").json == []


def test_a_line_of_the_same_name_in_another_store_is_not_replaced(create, server):
    create("0 2 * * *")
    assert "schedule delete go-small" in create("30 3 * * *", "--store", "gs://b/test", code=2).err
    assert server.active() == [OLD]


def test_pause_resume_and_delete(create, schedule, server):
    create("0 2 * * *")
    (row,) = schedule("pause", "go-small", "--json").json
    assert (row["state"], row["next"], server.active()) == ("paused", [], [])
    assert "paused" in schedule("list").out
    schedule("resume", "go-small")
    assert server.active() == [OLD]
    assert "Did you mean go-small?" in schedule("delete", "go-smal", code=2).err
    schedule("delete", "go-small", "--store", "gs://b/elsewhere", code=2)
    schedule("delete", "go-small")
    assert server.stored["recurringruns"] == []
    assert "No line is scheduled" in schedule("list").out


def test_a_profile_gives_host_and_namespace_to_every_verb(cli, server, recipe, tmp_path):
    server.namespaces = {"team", "other"}
    profile = tmp_path / "profile.yaml"
    profile.write_text(f"host: {server.url}\nnamespace: team\n")
    cli("schedule", "create", *recipe, "--cron", "@daily", "--profile", profile)
    assert len(cli("schedule", "list", "--profile", profile, "--json").json) == 1
    assert (
        cli("schedule", "list", "--profile", profile, "--namespace", "other", "--json").json == []
    )


def test_a_bad_expression_leaves_the_old_schedule(create, server):
    create("0 2 * * *")
    create("0 25 * * *", code=2)
    assert server.active() == [OLD]


CALLS = {
    "create": "POST recurringruns",
    "delete old": "DELETE recurringruns/{old}",
    "pause old": "POST recurringruns/{old}:disable",
    "delete new": "DELETE recurringruns/(?!{old}).*",
}


@pytest.mark.parametrize(("status", "applied"), [(403, False), (500, False), (None, True)])
@pytest.mark.parametrize(
    "broken",
    [names for size in (1, 2, 3) for names in itertools.combinations(CALLS, size)],
    ids="+".join,
)
def test_a_replacement_that_fails_half_way_leaves_exactly_one(
    create, server, broken, status, applied
):
    old = create("0 2 * * *", "--json").json["id"]
    server.faults = [Fault(CALLS[name].format(old=old), status, applied) for name in broken]
    stuck = "create" in broken or {"delete old", "pause old"} <= set(broken)
    fails = stuck and not applied

    create("30 3 * * *", code=int(fails))
    assert server.active() == [OLD if fails else NEW]

    server.faults = []
    create("30 3 * * *")
    assert server.active() == [NEW]
    assert len(server.stored["recurringruns"]) == 1


def test_a_server_that_dies_in_mid_replacement_is_reported_and_repaired(create, server):
    create("0 2 * * *")
    server.faults = [Fault("(GET|POST|DELETE) recurringruns.*", 503, after=3)]
    assert "two active schedules; repeating" in create("30 3 * * *", code=1).err
    assert server.active() == [OLD, NEW]
    server.faults = []
    create("30 3 * * *")
    assert server.active() == [NEW]


def test_resume_wakes_only_the_schedule_that_replaced_a_leftover(create, schedule, server):
    create("0 2 * * *")
    server.faults = [Fault("DELETE .*", 403)]
    assert "paused instead" in create("30 3 * * *").err
    schedule("pause", "go-small")
    schedule("resume", "go-small")
    assert server.active() == [NEW]
