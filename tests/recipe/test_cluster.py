import pytest

from sparring.common.errors import InputError
from sparring.recipe.loading import load_recipe, recipe_from_json
from tests.support import ROOT

TPU = "kind: tpu, type: tpu-v5-lite-podslice"


def cluster(*settings):
    return load_recipe("go-small", [f"cluster.{setting}" for setting in settings]).cluster


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.cpu=lots", "train.cpu: expected a positive number of cores"),
        ("train.cpu=0", "train.cpu: expected a positive"),
        ("train.cpu=0.0001", "train.cpu: expected a positive"),
        ("train.memory=16", "train.memory: expected an amount with its unit"),
        ("train.memory=16GB", "such as 16Gi"),
        ("train.memory=512m", "such as 16Gi"),
        ("image=Images/CPU", "image: expected an image"),
        ("image=https://images.test/cpu", "image: expected an image"),
        ("image=images.test/cpu@sha256:abc", "image: expected an image"),
        ("service_account=My_Account", "lower-case"),
        ("host=ftp://localhost", "expected an address"),
        ("host=http://localhost:port", "host"),
        ("train.node_selector={a b: c}", "a label's key"),
        ("train.node_selector={pool: a/b}", "at most 63"),
        ("env={1X: y}", "a variable's name"),
        ("env.SPARRING_IMAGE=x", "set from the step's image"),
        ("train.spot=true", "set cluster.provider"),
        ("train.accelerator={kind: gpu, topology: 2x2}", "only TPUs"),
        ("train.accelerator={kind: tpu, topology: 2x2}", "needs its type"),
        (f"train.accelerator={{{TPU}}}", "needs the shape"),
        (f"train.accelerator={{{TPU}, topology: 2x2, count: 3}}", "do not split"),
        (f"collect.accelerator={{{TPU}, topology: 4x4, count: 4}}", "is one pod"),
        ("defaults.accelerator.kind=gpu", "cheap steps never hold"),
        ("report.accelerator.kind=gpu", "cheap steps never hold"),
        ("defaults.tolerations=[{key: nvidia.com/gpu}]", "on accelerator nodes"),
        ("ingest.node_selector={cloud.google.com/gke-accelerator: l4}", "on accelerator nodes"),
    ],
)
def test_refusal(setting, message):
    with pytest.raises(InputError) as refusal:
        cluster(setting)
    assert message in str(refusal.value)


@pytest.mark.parametrize("name", ["WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "HF_TOKEN"])
def test_a_credential_among_the_plain_variables_is_refused_and_not_printed(name):
    with pytest.raises(InputError, match=f"cluster.secrets.{name}") as refusal:
        cluster(f"env.{name}=s3cr3t")
    assert "s3cr3t" not in str(refusal.value)


def test_quantities_and_labels_become_text_that_kubernetes_reads_alike():
    pod = cluster(
        "train={cpu: 0.5, memory: 1.5Gi, node_selector: {fast: true, rack: 7}}",
        "train.accelerator={kind: gpu, count: 2}",
    ).placement("train")
    assert pod.node_selector == {"fast": "true", "rack": "7"}
    assert pod.resources() == {
        "requests": {"cpu": "0.5", "memory": "1536Mi", "nvidia.com/gpu": "2"},
        "limits": {"memory": "1536Mi", "nvidia.com/gpu": "2"},
    }


def test_a_stage_replaces_the_defaults_key_by_key():
    settings = cluster(
        "provider=eks",
        "defaults={cpu: 1, memory: 1Gi, spot: true, retries: 4, node_selector: {pool: small}}",
        "train={cpu: 8, spot: false, retries: 0, node_selector: {}}",
    )
    train, report = settings.placement("train"), settings.placement("report")
    assert (train.cpu, train.memory, train.retries, train.node_selector) == ("8", "1Gi", 0, {})
    assert report.node_selector == {"pool": "small", "eks.amazonaws.com/capacityType": "SPOT"}


@pytest.mark.parametrize(
    "name", ["generic", "gke-gpu", "gke-h100", "gke-h100x8", "gke-tpu", "gke-tpu-v6e"]
)
def test_an_example_profile_loads_under_the_recipes_keys_and_survives_storage(name):
    profile = str(ROOT / f"k8s/profiles/{name}.yaml")
    recipe = load_recipe("go-small", ["cluster.train.cpu=3"], profile=profile)
    assert recipe.cluster.train.cpu == "3"
    assert recipe.cluster.train.memory is not None
    assert recipe_from_json(recipe.to_json()) == recipe


@pytest.mark.parametrize(
    ("defaults", "train", "own"),
    [("all", "null", None), ("all", "all", None), ("null", "gpus", None), ("cpus", "gpus", "cpus")],
)
def test_a_step_that_starts_workers_takes_none_of_their_queues_quota(defaults, train, own):
    queues = [f"cluster.defaults.queue={defaults}", f"cluster.train.queue={train}"]
    cluster = load_recipe("go-small", queues).cluster
    assert cluster.step("train", hosts=2).queue == own
    assert cluster.step("train", hosts=1).queue in ("all", "gpus")
