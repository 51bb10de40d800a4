import re
from pathlib import Path

import pytest

from sparring.common.errors import InputError
from sparring.recipe.changes import changed_keys
from sparring.recipe.loading import load_recipe, recipe_from_json


@pytest.fixture
def load(write):
    return lambda text="", *overrides, **options: load_recipe(
        write("r.yaml", f"method: toy\n{text}"), overrides, **options
    )


def test_a_partial_mapping_keeps_the_methods_defaults(load):
    recipe = load("train: {batch_size: 1e3}\nnetwork: {heads: 4, head: {scale: 2}, layers: [1, 2]}")
    assert (recipe.train.steps, recipe.train.batch_size) == (7, 1000)
    assert recipe.network.model_dump() == {
        "width": 16,
        "heads": 4,
        "head": {"units": 3, "scale": 2},
        "layers": (1, 2),
    }


def test_extends_merges_mappings_replaces_lists_and_never_passes_on_a_name(write, tmp_path):
    write(
        "team/base.yaml",
        "name: base\nmethod: toy\nstore: runs\ntrain: {steps: 1, batch_size: 2}\n"
        "data: {sources: [games, ../more, 'gs://bucket/a']}\nwandb: {tags: [a, b]}",
    )
    write("mine/child.yaml", "extends: ../team/base.yaml\ntrain: {steps: 3}\nwandb: {tags: [c]}")
    recipe = load_recipe("mine/child.yaml")
    assert (recipe.name, recipe.train.steps, recipe.train.batch_size) == ("child", 3, 2)
    assert recipe.wandb.tags == ["c"]
    assert recipe.store == f"{tmp_path}/team/runs"
    assert recipe.data.sources == [f"{tmp_path}/team/games", f"{tmp_path}/more", "gs://bucket/a"]


def test_file_names_that_are_no_line_names_still_get_lines_of_their_own(write):
    stems = ["囲碁", "将棋", "my recipe", "my-recipe", "my récipe", "_x"]
    names = [load_recipe(write(f"ü/{stem}.yaml", "method: toy")).name for stem in stems]
    assert len(set(names)) == len(stems)
    assert re.fullmatch("my-recipe-[0-9a-f]{6}", names[4])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": "extends: b.yaml", "b": "\nextends: ./a.yaml"}, r"b.yaml:2: .*cycle: a.yaml -> .*b"),
        ({"a": "extends: a.yaml"}, "a.yaml:1: .*cycle"),
        ({"a": "extends: bsae.yaml", "base": ""}, r"a.yaml:1: .*Did you mean base.yaml\?"),
        ({"a": "extends: [b, c]"}, "a.yaml:1: extends must be one recipe"),
        ({"a": "extends: b.yaml", "b": "method: toy\nsede: 1"}, r"b.yaml:2: sede .* seed\?"),
        ({"a": "\nextend: b.yaml"}, r"a.yaml:2: extend .*Did you mean extends\?"),
        ({"a": "seed: 1"}, "a.yaml: method is missing.* toy"),
        ({"a": "method: tyo"}, r"a.yaml:1: .*Did you mean toy\?"),
        ({"a": "method: [toy]"}, "a.yaml:1: method must name a method, not a list"),
        ({"a": "method: unfinished"}, "a.yaml:1: .*cannot be loaded.*no_such_module"),
        ({"a": "# nothing"}, "a.yaml:1: the file must be a mapping"),
        ({"a" * n: f"extends: {'a' * (n + 1)}.yaml" for n in range(1, 20)}, "limit of 16"),
    ],
)
def test_bad_chains_of_files(write, files, message):
    for stem, text in files.items():
        write(f"{stem}.yaml", text)
    with pytest.raises(InputError, match=message):
        load_recipe("a.yaml")


@pytest.mark.parametrize("source", ["", ".", "nothing.yaml", "a\0b", "x" * 5000, "~nobody/x", "/"])
def test_a_source_that_is_no_file(source):
    with pytest.raises(InputError, match=r"neither a file nor a built-in|Cannot read"):
        load_recipe(source)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  step: 1", ":3: train.step is not a setting. Did you mean train.steps?"),
        ("train:\n  lr: 1", ":3: train.lr is not a setting. Did you mean train.learning_rate?"),
        ("batch_size: 1", ":2: batch_size is not a setting. Did you mean train.batch_size?"),
        ("train.steps: 1", ":2: train.steps is not a setting. In a file, train.steps is written"),
        ("network:\n  zzz: 1", ":3: network.zzz is not a setting. The keys here are: width, heads"),
        ("seed: 1.5", ":2: seed must be a whole number, not 1.5."),
        ("seed: true", ":2: seed must be a whole number, not true."),
        ("seed: '1'", ":2: seed must be a whole number, not '1'."),
        ("seed: 1e30", ":2: seed must be a whole number, not 1e30."),
        ("seed: -1", ":2: seed must be greater than or equal to 0, not -1."),
        ("name: 12", ":2: name must be text, not 12. Put it in quotes."),
        ("name: ../x", ":2: name must be up to 100 letters, digits"),
        ("train:", ":2: train must be a mapping, not empty. Give it a value"),
        ("train: {profile: yes}", "train.profile must be true or false, not 'yes'. Write true."),
        ("train: {learning_rate: .nan}", "train.learning_rate must be a finite number, not .nan."),
        ("collect: {player: champ}", "not 'champ'. Did you mean champion?"),
        ("cpu_devices: all", ":2: cpu_devices must be a whole number or 'auto', not 'all'."),
        ("cpu_devices: 0", ":2: cpu_devices must be greater than 0 or 'auto', not 0."),
        ("optimiser: 3", ":2: optimiser must be a mapping or 'plain', not 3."),
        ("optimiser:\n  kind: adam\n  beta: 2", ":4: optimiser.beta must be less than 1, not 2."),
        ("optimiser:\n  kind: sgd\n  momentun: 1", ":4: optimiser.momentun is not a setting. Did"),
        ("optimiser:\n  kind: sgdd", ":3: optimiser.kind must be 'adam' or 'sgd', not 'sgdd'. Did"),
        ("tagged:\n  kind: sgdd", ":3: tagged.kind must be 'adam' or 'sgd', not 'sgdd'. Did you"),
        ("tagged: {beta: 0}", ":2: tagged.kind is missing. Set it to 'adam' or 'sgd'."),
        ("tagged:\n  kind: adam\n  beta: x", ":4: tagged.beta must be a number, not 'x'."),
        ("network:\n  width: 9\n  heads: 4", ":4: network.heads: 4 does not divide the width 9."),
        ("network:\n  width: 9", ":2: network.heads: 2 does not divide the width 9."),
        ("network:\n  layers:\n  - 1\n  - 0", ":5: network.layers[1]: a layer cannot be empty."),
        ("wandb:\n  tags:\n  - a\n  - {}", ":5: wandb.tags[1] must be text, not a mapping."),
        ("labels:\n  a.b/c: 1", ":3: labels.a.b/c must be text, not 1."),
        ("store: ''", ":2: store must be a path, not ''."),
    ],
)
def test_a_fault_is_one_line_with_file_line_key_and_way_out(load, text, message):
    with pytest.raises(InputError) as caught:
        load(text)
    (line,) = str(caught.value).splitlines()
    assert "r.yaml:" in line
    assert message in line


def test_all_faults_are_listed_at_once(load):
    with pytest.raises(InputError, match=r"(?s):2: seed.*\n.*:3: generations"):
        load("seed: x\ngenerations: 0")


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("train.learning_rate=1e-4", "train.learning_rate", 1e-4),
        ("train.steps=1.0e3", "train.steps", 1000),
        ("train={batch_size: 5}", "train.batch_size", 5),
        ("train.profile=true", "train.profile", True),
        ("name=123", "name", "123"),
        ("name=1.50", "name", "1.50"),
        ("name=null", "name", "null"),
        ("description=a: b # c=[d", "description", "a: b # c=[d"),
        ("description='it''s'", "description", "it's"),
        ("start_from=null", "start_from", None),
        ("start_from=", "start_from", None),
        ("cpu_devices=auto", "cpu_devices", "auto"),
        ("cpu_devices=2", "cpu_devices", 2),
        ("wandb.tags=[1, no]", "wandb.tags", ["1", "no"]),
        ("wandb.tags=a: b", "wandb.tags", ["a: b"]),
        ("network.layers=4", "network.layers", [4]),
        ("labels.cloud.google.com/pool=true", "labels.cloud.google.com/pool", "true"),
        ('pools."a.b".units=2', "pools.a.b", {"units": 2, "scale": 1}),
    ],
)
def test_an_override_changes_its_key_alone(load, override, key, value):
    before, after = load("start_from: x"), load("start_from: x", override)
    changes = changed_keys(before.to_json(), after.to_json())
    assert {name: change[1] for name, change in changes.items()} == {key: value}
    assert recipe_from_json(before.to_json(), [override]) == after


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.steps", "not an override. Write KEY=VALUE"),
        ("train..steps=1", "not an override"),
        ("=1", "not an override"),
        ("trian.steps=1", "override trian.steps: trian is not a setting. Did you mean train?"),
        ("train.steps=many", "override train.steps: train.steps must be a whole number"),
        ("train.steps=", "train.steps must be a whole number, not empty"),
        ("train.steps=[1", "override train.steps: this is not valid YAML"),
        ("seed.x=1", "override seed.x: seed must be a whole number, not a mapping"),
        ("network.heads=3", "override network.heads: network.heads: 3 does not divide"),
        ("wandb.tags.0=a", "wandb.tags is a list. Set all of it"),
        ("extends=x", "only a file can extend"),
        ("method=x", "override method: method must name a method"),
        ("description=\udcff", "override description: this is not UTF-8"),
    ],
)
def test_bad_overrides(load, override, message):
    stored = load().to_json()
    for attempt in (lambda: load("", override), lambda: recipe_from_json(stored, [override])):
        with pytest.raises(InputError, match=re.escape(message)):
            attempt()


def test_a_section_chosen_by_name_has_that_choices_keys(load):
    maze = "world: {name: maze, length: 1e1, limit: 20}"
    assert load(maze, "world.limit=1e2").world.model_dump() == {
        "name": "maze",
        "length": 10,
        "limit": 100,
    }
    with pytest.raises(InputError, match=r"Did you mean world.length\?"):
        load(maze, "world.lenght=1")
    with pytest.raises(InputError, match=r"override world.name: .*no such world"):
        load(maze, "world.name=x")


@pytest.mark.parametrize("smoke", [False, True])
def test_another_choice_inherits_nothing_from_the_one_before(load, smoke):
    text = "world: {name: maze, length: 10, limit: 20}\ntagged: {kind: adam, beta: 0}"
    recipe = load(text, "world.id=007", "world.name=gym", "tagged.kind=sgd", smoke=smoke)
    assert recipe.world.model_dump() == {"name": "gym", "id": "007", "limit": 99}
    assert recipe.tagged.model_dump() == {"kind": "sgd", "momentum": 0}


def test_paths_in_overrides_start_from_the_working_directory(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    recipe = load_recipe(
        write("deep/r.yaml", "method: toy"), ["data.sources=[2024, ~/a]", "store=s"]
    )
    assert recipe.data.sources == [f"{tmp_path}/2024", "/home/me/a"]
    assert recipe.store == f"{tmp_path}/s"


def test_stored_recipes_touch_no_file_and_keep_their_hash(load):
    recipe = load("network: {layers: [1]}\noptimiser: {kind: sgd}")
    assert recipe_from_json(recipe.to_json()).sha256() == recipe.sha256()
    changed = recipe_from_json(recipe.to_json(), ["cluster.profile=gone.yaml", "store=~/s"])
    assert (changed.cluster.profile, changed.store) == ("gone.yaml", "~/s")


def test_a_profile_lies_under_the_recipes_own_keys(write):
    write("team/p.yaml", "namespace: team\nexperiment: shared")
    write("q.yaml", "cluster: {namespace: other}")
    path = write("team/r.yaml", "method: toy\ncluster: {profile: p.yaml, experiment: mine}")
    cluster = load_recipe(path).cluster
    assert (cluster.namespace, cluster.experiment) == ("team", "mine")
    cluster = load_recipe(path, ["cluster.profile=gone.yaml"], profile="q.yaml").cluster
    assert (cluster.namespace, cluster.profile) == ("other", str(Path("q.yaml").absolute()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nnamespce: a", r"p.yaml:2: cluster.namespce .* cluster.namespace\?"),
        ("profile: p.yaml", "p.yaml:1: a profile cannot name another"),
        (None, "r.yaml:2: cluster.profile names no file"),
    ],
)
def test_bad_profiles(load, write, text, message):
    if text:
        write("p.yaml", text)
    with pytest.raises(InputError, match=message):
        load("cluster: {profile: p.yaml}")


def test_a_profile_does_not_hide_a_bad_cluster_section(load, write):
    write("p.yaml", "namespace: a")
    with pytest.raises(InputError, match=r"r\.yaml:2: cluster must be a mapping"):
        load("cluster: gke", profile="p.yaml")


def test_smoke_shrinks_the_recipe_but_overrides_win_except_for_the_line(load):
    recipe = load("generations: 9\ntrain: {steps: 999}", "name=x", "generations=2", smoke=True)
    assert (recipe.name, recipe.generations, recipe.train.steps) == ("x-smoke", 2, 4)


def test_changed_keys():
    before = {"a": {"b": 1, "c": [1], "d": {"e": 1}}, "gone": 1, "same": {"x": 1}}
    after = {"a": {"b": 2, "c": [1, 2], "d": None}, "new": 1, "same": {"x": 1.0}}
    assert changed_keys(before, after) == {
        "a.b": [1, 2],
        "a.c": [[1], [1, 2]],
        "a.d": [{"e": 1}, None],
        "gone": [1, None],
        "new": [None, 1],
    }
