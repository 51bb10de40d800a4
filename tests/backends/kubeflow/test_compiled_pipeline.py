"""What a cluster is given, read from the compiled YAML."""

import json
from dataclasses import dataclass

import pytest

from sparring.backends.kubeflow.dag import compile_pipeline
from sparring.common.errors import InputError
from sparring.loop.packing import MOST_PODS
from sparring.recipe.loading import builtin_recipes, load_recipe
from tests.support import ROOT
from tests.support.kubeflow import documents

CHEAP = ["ingest", "promote 1 of 2", "promote 2 of 2", "report"]


@dataclass
class Step:
    task: dict
    component: dict
    container: dict
    pod: dict
    siblings: dict

    @property
    def outputs(self):
        artifacts = self.component["outputDefinitions"]["artifacts"]
        return {name: kind["artifactType"]["schemaTitle"] for name, kind in artifacts.items()}

    @property
    def edges(self):
        """The step and output that each input artifact comes from, within one DAG."""
        return {
            name: (
                self.siblings[made["producerTask"]]["taskInfo"]["name"],
                made["outputArtifactKey"],
            )
            for name, source in self.task["inputs"]["artifacts"].items()
            if (made := source.get("taskOutputArtifact"))
        }


def compiled(*overrides, profile=None):
    path = profile and str(ROOT / f"k8s/profiles/{profile}.yaml")
    recipe = load_recipe(
        "go-small", ["generations=2", "cluster.pack=stage", *overrides], profile=path
    )
    return compile_pipeline(recipe, "gs://b/s")


def steps_of(package):
    """Every task that starts a pod, with its name in the UI."""
    spec, platform = documents(package)
    pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"] if platform else {}
    for owner in (spec["root"], *spec["components"].values()):
        tasks = owner.get("dag", {}).get("tasks", {})
        for task in tasks.values():
            component = spec["components"][task["componentRef"]["name"]]
            if label := component.get("executorLabel"):
                container = spec["deploymentSpec"]["executors"][label]["container"]
                step = Step(task, component, container, pods.get(label, {}), tasks)
                yield task["taskInfo"]["name"], step


@pytest.fixture(scope="module")
def on_gpus():
    package = compiled(
        "cluster.train.timeout_seconds=7200",
        "cluster.retry_policy=Always",
        "cluster.non_root=true",
        "collect.shards=2",
        "data.sources=gs://b/games",
        "cluster.pull_secrets=[registry]",
        "cluster.env.XLA_FLAGS=--flag",
        "cluster.secrets.WANDB_API_KEY={name: wandb, key: key}",
        profile="gke-gpu",
    )
    return dict(steps_of(package))


def test_steps_have_readable_names(on_gpus):
    numbered = [f"{stage} {n} of 2" for stage in ("train", "evaluate") for n in (1, 2)]
    assert sorted(on_gpus) == sorted([*CHEAP, *numbered, "collect shard"])


def test_one_shard_needs_no_loop():
    package = compiled("collect.shards=1")
    assert "for-loop" not in package
    assert dict(steps_of(package))["train 2 of 2"].edges["episodes"][0] == "collect 2 of 2"


@pytest.mark.parametrize(
    ("pack", "names"),
    [
        ("generation", ["generation 1 of 2", "generation 2 of 2"]),
        ("run", ["generations 1 to 2 of 2"]),
    ],
)
def test_packed_steps_have_the_train_steps_placement(pack, names):
    steps = dict(steps_of(compiled(f"cluster.pack={pack}", profile="gke-gpu")))
    assert sorted(steps) == [*names, "ingest", "report"]
    assert_cheap(steps["ingest"])
    assert steps[names[-1]].container["resources"]["resourceMemoryLimit"] == "24Gi"
    assert (["ingest", *names][-2], "head") in steps[names[-1]].edges.values()
    with pytest.raises(InputError, match=r"train\.hosts is 2"):
        compiled(f"cluster.pack={pack}", "train.hosts=2")


def test_a_packed_run_has_one_size_for_any_number_of_generations():
    sizes = [len(compiled("cluster.pack=run", f"generations={n}")) for n in (100, 1000)]
    assert sizes[1] - sizes[0] < 1000


def test_labels_annotations_and_volumes_reach_their_stage():
    volumes = "[{path: /a, claim: a}, {path: /b, config_map: b}, {path: /c, memory: 1Gi}]"
    own = f"{{volumes: {volumes}, annotations: {{note: a b}}, queue: night}}"
    steps = dict(steps_of(compiled("cluster.defaults.labels.team=rl", f"cluster.train={own}")))
    train, promote = steps["train 1 of 2"].pod, steps["promote 1 of 2"].pod
    common = {"team": "rl", "sparring/line": "go-small"}
    assert promote["podMetadata"]["labels"] == common | {"sparring/stage": "promote"}
    assert train["podMetadata"] == {
        "labels": common | {"sparring/stage": "train", "kueue.x-k8s.io/queue-name": "night"},
        "annotations": {"note": "a b", "sparring/line": "go-small"},
    }
    kinds = ("pvcMount", "configMapAsVolume", "emptyDirMounts")
    assert [train[kind][0]["mountPath"] for kind in kinds] == ["/a", "/b", "/c"]
    assert not promote.keys() & set(kinds)


@pytest.mark.parametrize(
    "setting",
    [
        "priority_class=low",
        "ephemeral_storage=1Gi",
        "volumes=[{path: /a, claim: a, read_only: true}]",
        "volumes=[{path: /a, claim: a}, {path: /b, config_map: a}]",
    ],
)
def test_what_kubeflow_cannot_express_is_refused_by_name(setting):
    with pytest.raises(InputError, match=f"cluster.train.{setting.partition('=')[0]}"):
        compiled(f"cluster.train.{setting}")


def test_artifacts_are_typed_and_their_edges_show_the_lineage(on_gpus):
    assert on_gpus["ingest"].outputs["data"] == "system.Dataset"
    assert on_gpus["collect shard"].outputs == {"episodes": "system.Dataset"}
    assert on_gpus["train 1 of 2"].outputs["checkpoint"] == "system.Model"
    assert on_gpus["evaluate 1 of 2"].outputs["verdict"] == "system.Metrics"
    assert on_gpus["promote 1 of 2"].outputs["champion"] == "system.Model"
    assert set(on_gpus["report"].outputs.values()) == {"system.HTML", "system.Markdown"}

    assert on_gpus["train 2 of 2"].edges == {
        "data": ("ingest", "data"),
        "parent": ("promote 1 of 2", "head"),
        "episodes": ("collect 2 of 2", "pipelinechannel--collect-2-episodes"),
    }
    assert on_gpus["evaluate 2 of 2"].edges["challenger"] == ("train 2 of 2", "checkpoint")
    assert on_gpus["promote 2 of 2"].edges["verdict"] == ("evaluate 2 of 2", "verdict")


def test_a_gpu_step_gets_its_resources_nodes_and_limits(on_gpus):
    train = on_gpus["train 2 of 2"]
    resources = train.container["resources"]
    assert train.container["image"] == "REGISTRY/sparring-cuda:0.2.0"
    assert resources["accelerator"]["resourceType"] == "nvidia.com/gpu"
    assert resources["accelerator"]["resourceCount"] == "1"
    assert (resources["resourceCpuRequest"], resources["resourceMemoryLimit"]) == ("6", "24Gi")
    assert train.pod["nodeSelector"]["labels"] == {
        "cloud.google.com/gke-accelerator": "nvidia-l4",
        "cloud.google.com/gke-spot": "true",
    }
    tolerated = [toleration["key"] for toleration in train.pod["tolerations"]]
    assert tolerated == ["nvidia.com/gpu", "cloud.google.com/gke-spot"]
    assert train.pod["activeDeadlineSeconds"] == "7200"
    retry = train.task["retryPolicy"]
    assert (retry["maxRetryCount"], retry["policy"]) == (5, "POLICY_ALWAYS")
    assert int(retry["backoffMaxDuration"].removesuffix("s")) > 6 * 7200


def assert_cheap(step):
    assert "accelerator" not in step.container["resources"]
    assert step.container["image"] == "REGISTRY/sparring-cpu:0.2.0"
    assert not step.pod.keys() & {"nodeSelector", "tolerations"}


@pytest.mark.parametrize("name", CHEAP)
def test_a_cheap_step_stays_off_the_accelerators(on_gpus, name):
    assert_cheap(on_gpus[name])


def test_every_step_gets_variables_and_secrets_and_knows_its_image(on_gpus):
    for step in on_gpus.values():
        variables = {variable["name"]: variable["value"] for variable in step.container["env"]}
        promised = variables.pop("SPARRING_ACCELERATOR", None)
        assert promised == ("gpu:1" if "accelerator" in step.container["resources"] else None)
        assert step.pod["securityContext"] == {"runAsNonRoot": True}
        assert variables == {"SPARRING_IMAGE": step.container["image"], "XLA_FLAGS": "--flag"}
        (secret,) = step.pod["secretAsEnv"]
        assert secret["secretName"] == "wandb"
        assert secret["keyToEnv"] == [{"secretKey": "key", "envVar": "WANDB_API_KEY"}]
        assert step.pod["imagePullSecret"][0]["secretName"] == "registry"


def test_a_pod_with_several_gpus_gets_shared_memory():
    steps = dict(steps_of(compiled("cluster.train.accelerator={kind: gpu, count: 4}")))
    (volume,) = steps["train 1 of 2"].pod["emptyDirMounts"]
    assert (volume["mountPath"], volume["medium"]) == ("/dev/shm", "Memory")
    assert "emptyDirMounts" not in steps["evaluate 1 of 2"].pod


def test_a_description_with_control_characters_compiles():
    assert "train 2 of 2" in dict(steps_of(compiled('description="a\\e[31m\\x7f"')))


def test_the_step_that_starts_a_tpu_slice_holds_no_chip():
    whole_slice = "cluster.train.accelerator.topology=4x4"
    steps = dict(steps_of(compiled(whole_slice, "train.hosts=4", profile="gke-tpu")))
    assert_cheap(steps["train 1 of 2"])
    assert steps["train 1 of 2"].task["retryPolicy"]["maxRetryCount"] == 5
    collect = next(step for name, step in steps.items() if name.startswith("collect"))
    assert collect.container["resources"]["accelerator"]["resourceType"] == "google.com/tpu"
    assert collect.pod["nodeSelector"]["labels"]["cloud.google.com/gke-tpu-topology"] == "2x2"
    with pytest.raises(InputError, match=r"Set train\.hosts=4"):
        compiled(whole_slice, profile="gke-tpu")


def test_the_run_id_is_a_whole_placeholder_and_no_macro_is_used():
    package = compiled()
    for name in ("ingest", "report"):
        run_id = dict(steps_of(package))[name].task["inputs"]["parameters"]["run_id"]
        assert run_id == {"runtimeValue": {"constant": "{{$.pipeline_job_uuid}}"}}
    assert "[[" not in package


def largest_of_each_shape():
    recipes = sorted(map(load_recipe, builtin_recipes()), key=lambda each: each.generations)
    shapes = {
        (r.collects and r.collect.shards, r.ingests, r.train.hosts, r.cluster.pack): r
        for r in recipes
    }
    return [recipe.name for recipe in shapes.values()]


@pytest.mark.parametrize("name", largest_of_each_shape())
def test_a_built_in_recipe_fits_kfps_limits_and_caches_nothing(name):
    recipe = load_recipe(name)
    package = compile_pipeline(recipe, "gs://b/s")
    assert len(package.encode()) < 700_000
    parameters = documents(package)[0]["root"]["inputDefinitions"]["parameters"]
    assert parameters.keys() == {"store", "seed", "overrides"}
    assert len(json.dumps(parameters)) < 10_000
    steps = list(steps_of(package))
    assert len(steps) >= 2
    assert not any(step.task["cachingOptions"].get("enableCache") for _, step in steps)


def test_too_many_generations_are_refused_with_the_advice_to_schedule():
    with pytest.raises(InputError, match=r"generations=1000 .* schedule"):
        compiled("generations=1000", "cluster.train.cpu=4")


@pytest.mark.parametrize("pack", ["auto", "stage", "generation", "run"])
def test_a_hundred_generations_are_accepted_and_each_of_the_last_has_an_artifact(pack, capsys):
    steps = dict(steps_of(compiled("generations=100", f"cluster.pack={pack}")))
    del steps["report"]
    shown = {name for step in steps.values() for name in step.outputs if "generation" in name}
    assert shown == {f"generation_{n}" for n in range(51 if pack == "run" else 1, 101)}
    assert ("share pods" in capsys.readouterr().err) == (pack in ("stage", "generation"))


@pytest.mark.slow
@pytest.mark.parametrize("pack", ["stage", "generation"])
def test_the_largest_run_that_keeps_its_layout_fits(pack):
    overrides = [f"cluster.pack={pack}", "data.sources=gs://b/games"]
    generations = (MOST_PODS["kubeflow"] - 1) // (4 if pack == "stage" else 1)
    package = compiled(f"generations={generations}", *overrides, profile="gke-gpu")
    assert len(list(steps_of(package))) > MOST_PODS["kubeflow"] - 4


def test_a_shared_pod_leaves_time_outs_to_its_steps_and_has_each_generations_retries():
    limits = ["cluster.train.timeout_seconds=60", "cluster.collect.retries=3"]
    step = dict(steps_of(compiled("cluster.pack=auto", *limits)))["generations 1 to 2 of 2"]
    assert "activeDeadlineSeconds" not in step.pod
    retry = step.task["retryPolicy"]
    assert (retry["maxRetryCount"], retry["backoffFactor"]) == (6, 1)


def test_shards_count_towards_the_size_although_they_add_no_yaml():
    compiled()
    with pytest.raises(InputError, match="Workflow of 1 MiB"):
        compiled("collect.shards=100", "cluster.pack=auto")


def test_a_pipeline_made_too_large_by_its_settings_is_refused_with_a_number_that_fits():
    bulky = f"cluster.env.FLAGS={'x' * 30_000}"
    with pytest.raises(InputError, match="schedule") as refusal:
        compiled(bulky, "generations=6")
    advised = str(refusal.value).split("at most ")[1].partition(",")[0]
    assert len(compiled(bulky, f"generations={advised}").encode()) < 700_000


def test_users_text_is_hidden_from_argo_and_the_kubelet():
    recipe = load_recipe("go-small", ["cluster.env.NOTE='{{workflow.name}} $(HOME)'"])
    spec = documents(compile_pipeline(recipe, "gs://bucket/store"))[0]
    for executor in spec["deploymentSpec"]["executors"].values():
        env = {each["name"]: each.get("value", "") for each in executor["container"]["env"]}
        assert next(iter(env.items())) == ("SPARRING_EMPTY", "")
        assert env["NOTE"] == "{$(SPARRING_EMPTY){workflow.name}} $$(HOME)"
    with pytest.raises(InputError, match="would expand"):
        compile_pipeline(recipe, "gs://bucket/{{workflow.name}}")
