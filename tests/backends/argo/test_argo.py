"""The Argo back end against a real API server. No controller runs; `make e2e` has one."""

import json
import re

import pytest
import yaml

from sparring.backends.argo.manifests import object_name
from sparring.recipe.loading import load_recipe
from sparring.store.line import Line
from sparring.store.store import Store
from tests.support import ROOT, sparring
from tests.support.kube import api_server

ARGO = ["--backend", "argo", "--namespace", "argo"]
BY_STAGE = "cluster.pack=stage"
CRON_WORKFLOWS = "/apis/argoproj.io/v1alpha1/namespaces/argo/cronworkflows"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kube")) as kube:
        kube.install_argo_crds()
        kube.kubectl("create", "namespace", "argo")
        kube.install_chart("argo")
        yield kube


@pytest.fixture
def kube(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    yield cluster
    cluster.kubectl("delete", "workflows,cronworkflows", "--all", "-n", "argo", "--wait=false")


@pytest.fixture
def compiled(cli, tmp_path):
    def run(*arguments):
        cli("compile", *arguments, *ARGO[:2], "-o", tmp_path / "workflow.yaml")
        spec = yaml.safe_load((tmp_path / "workflow.yaml").read_text())["spec"]
        return spec, {each["name"]: each for each in spec["templates"]}

    return run


def as_the_pod_sees(text, values):
    """Argo's substitution, and then the kubelet's."""
    text = re.sub(r"\{\{(.*?)\}\}", lambda found: values[found[1]], text)
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: values[found[1]] if found[1] else "$", text)


@pytest.mark.slow
def test_the_workflows_commands_train_a_line_in_the_order_of_its_dag(compiled, tmp_path):
    store = tmp_path / "a {{b}} $(HOME) $$"
    overrides = ["evaluate.gate.kind=always", "description='{{workflow.name}} $(HOME)'"]
    spec, templates = compiled("meta-chain", "--smoke", *overrides, "--store", store)
    values = {"workflow.name": "night-1", "SPARRING_EMPTY": ""}
    values |= {
        f"workflow.parameters.{p['name']}": p["value"] for p in spec["arguments"]["parameters"]
    }
    done = set()
    for task in (
        each for dag in ("run", spec["onExit"]) for each in templates[dag]["dag"]["tasks"]
    ):
        assert set(task.get("dependencies", [])) <= done
        given = task.get("arguments", {}).get("parameters", [])
        inputs = {f"inputs.parameters.{each['name']}": each["value"] for each in given}
        container = templates[task["template"]]["container"]
        words = [as_the_pod_sees(word, values | inputs) for word in container["args"]]
        sparring(*container["command"][1:], *words)
        done.add(task["name"])
    line = Line(Store.open(str(store)), "meta-chain-smoke")
    trained = line.manifest(line.registry().champion, "train")
    assert (line.registry().champion, trained.run_id) == (1, "night-1")
    assert trained.recipe["description"] == "{{workflow.name}} $(HOME)"


def test_each_stage_has_its_own_placement(compiled, recipe):
    train = "cluster.train={accelerator: {kind: gpu, count: 2}, retries: 5, timeout_seconds: 90}"
    _, templates = compiled(*recipe, train, "collect.shards=3", "generations=2", BY_STAGE)
    train, promote = templates["train"], templates["promote"]
    assert int(train["container"]["resources"]["limits"]["nvidia.com/gpu"]) == 2
    assert [each["key"] for each in train["tolerations"]] == ["nvidia.com/gpu"]
    assert (train["retryStrategy"]["limit"], train["activeDeadlineSeconds"]) == (5, 90)
    assert "nvidia" not in json.dumps(promote)
    tasks = {each["name"]: each for each in templates["run"]["dag"]["tasks"]}
    assert tasks["collect-2"]["withSequence"] == {"count": 3}
    assert set(tasks["train-2"]["dependencies"]) == {"promote", "collect-2"}


def test_a_tenants_settings_make_a_pod_that_kubernetes_accepts(compiled, recipe, kube):
    volumes = "[{path: /a, claim: a, read_only: true}, {path: /dev/shm, memory: 1Gi}]"
    own = f"{{volumes: {volumes}, priority_class: system-node-critical, ephemeral_storage: 2Gi}}"
    train = compiled(*recipe, f"cluster.train={own}", f"name={'x' * 62}-long", BY_STAGE)[1]["train"]
    spec = {key: train[key] for key in ("volumes", "priorityClassName")}
    spec |= {
        "containers": [train["container"] | {"name": "main"}],
        "serviceAccountName": "sparring",
    }
    pod = {"metadata": train["metadata"] | {"name": "trial"}, "spec": spec}
    made = kube.request(
        "POST", "/api/v1/namespaces/argo/pods?dryRun=All&fieldValidation=Strict", pod
    )
    assert made["metadata"]["labels"] == {"sparring/line": "x" * 62, "sparring/stage": "train"}
    (container,) = made["spec"]["containers"]
    assert container["resources"]["limits"]["ephemeral-storage"] == "2Gi"
    assert container["volumeMounts"][0] == {"name": "volume-0", "mountPath": "/a", "readOnly": True}
    assert made["spec"]["volumes"][1]["emptyDir"] == {"medium": "Memory", "sizeLimit": "1Gi"}


@pytest.mark.parametrize("pack", ["auto", "stage", "generation", "run"])
def test_a_hundred_generations_pass_the_schema(cli, kube, recipe, pack):
    cli("submit", *recipe, "generations=100", f"cluster.pack={pack}", *ARGO)
    (workflow,) = kube.request("GET", CRON_WORKFLOWS.replace("cron", ""))["items"]
    templates = {each["name"]: each for each in workflow["spec"]["templates"]}
    dags = [each["dag"]["tasks"] for each in templates.values() if "dag" in each]
    for tasks in dags:
        assert len(tasks) <= 200  # The limit of the full schema of Argo 4.
        names = {task["name"] for task in tasks}
        assert all(names.issuperset(task.get("dependencies", [])) for task in tasks)
    pods = [task for tasks in dags for task in tasks if "container" in templates[task["template"]]]
    assert len(pods) == {"auto": 3, "stage": 402, "generation": 102, "run": 3}[pack]


def test_names_that_kubernetes_would_confuse_stay_apart():
    names = [object_name(line) for line in ("a-b", "a_b", "a.b", "A-b", "x" * 60, "x" * 61)]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch("[a-z0-9-]{1,51}[a-z0-9]", name) for name in names)


def test_submit_creates_one_workflow_that_wait_can_follow(cli, kube, recipe):
    answer = cli("submit", *recipe, *ARGO, "--json").json
    path = CRON_WORKFLOWS.replace("cron", "")
    (workflow,) = kube.request("GET", path)["items"]
    assert workflow["metadata"]["name"] == answer["run_id"]
    assert {"name": "store", "value": "gs://b/s"} in workflow["spec"]["arguments"]["parameters"]
    assert "--host names a Kubeflow" in cli("submit", *recipe, *ARGO, "--host", "x", code=2).err
    elsewhere = cli("submit", *recipe, *ARGO[:2], "--namespace", "absent", code=1)
    assert "cluster.namespace" in elsewhere.err


def test_a_line_has_one_schedule_which_is_changed_in_place(cli, kube, recipe):
    def schedule(*arguments, code=0):
        output = cli("schedule", *arguments, *ARGO, "--json", code=code)
        return output.err if code else output.json

    crons = ["0 2 * * *", "0 2 * * *", "0 3 * jan sun"]
    outcomes = [schedule("create", *recipe, "--cron", cron)["outcome"] for cron in crons]
    assert outcomes == ["created", "unchanged", "replaced"]
    (stored,) = kube.request("GET", CRON_WORKFLOWS)["items"]
    assert stored["spec"]["schedules"] == ["0 3 * 1 0"]
    assert stored["spec"]["concurrencyPolicy"] == "Forbid"
    assert stored["spec"]["startingDeadlineSeconds"] == 12 * 3600
    other = [*recipe[:-1], "gs://b/other", "--cron", "@daily"]
    assert "already scheduled with the store gs://b/s" in schedule("create", *other, code=2)
    assert [each["state"] for each in schedule("pause", "go-small")] == ["paused"]
    assert [each["state"] for each in schedule("resume", "go-small")] == ["active"]
    assert schedule("delete", "go-small")["deleted"] == [stored["metadata"]["name"]]
    assert schedule("list") == []


def test_a_schedule_is_applied_as_a_manifest(cli, kube, recipe, tmp_path):
    label = "cluster.workflow_labels={workflows.argoproj.io/controller-instanceid: ours}"
    cli(
        "compile",
        *recipe,
        label,
        "name=applied",
        "cluster.namespace=argo",
        *ARGO[:2],
        "--cron",
        "@daily",
        "-o",
        tmp_path / "s",
    )
    kube.kubectl("apply", "-f", tmp_path / "s")
    (stored,) = kube.request("GET", CRON_WORKFLOWS)["items"]
    for metadata in (stored["metadata"], stored["spec"]["workflowMetadata"]):
        assert metadata["labels"]["workflows.argoproj.io/controller-instanceid"] == "ours"
    (row,) = cli("schedule", "list", *ARGO, "--json").json
    assert (row["cron"], row["images"]) == ("0 0 * * *", ["images.test/cpu:1"])
    moved = cli("schedule", "upgrade", "--image", "images.test/cpu:2", *ARGO, code=1)
    assert "comes from a manifest" in moved.out
    kube.request("DELETE", f"{CRON_WORKFLOWS}/{row['id']}")


def test_a_released_schedule_is_upgraded_and_its_run_cancelled(cli, kube):
    released = json.loads((ROOT / "tests/support/recorded/schedule-0.1.json").read_text())
    kube.request("POST", CRON_WORKFLOWS, released)
    run = {
        "apiVersion": released["apiVersion"],
        "kind": "Workflow",
        "spec": released["spec"]["workflowSpec"],
    }
    metadata = released["spec"]["workflowMetadata"] | {"name": "sparring-go-old-1"}
    kube.request("POST", CRON_WORKFLOWS.replace("cron", ""), run | {"metadata": metadata})
    cli("schedule", "upgrade", "--image", "images.test/cpu:2", *ARGO)
    (row,) = cli("schedule", "list", *ARGO, "--json").json
    assert (row["images"], row["cron"]) == (["images.test/cpu:2"], "0 2 * * *")
    assert [each["run_id"] for each in row["blocking"]] == [metadata["name"]]
    cli("cancel", "go-old", *ARGO)
    (workflow,) = kube.request("GET", CRON_WORKFLOWS.replace("cron", ""))["items"]
    assert workflow["spec"]["shutdown"] == "Terminate"
    kube.request("DELETE", f"{CRON_WORKFLOWS}/{row['id']}")


def test_compile_refuses_a_namespace_whose_chart_it_cannot_see(cli, recipe, tmp_path):
    out = ["-o", tmp_path / "nightly.yaml"]
    assert "chart were found in argo" in cli("compile", *recipe, *ARGO, *out, code=2).err
    assert not out[1].exists()
    cli("compile", *recipe, "cluster.namespace=argo", *ARGO[:2], *out)


def test_init_less_pods_are_patched_by_their_own_containers_names(compiled, recipe):
    spec, _ = compiled(*recipe, "cluster.non_root=true", "cluster.initless_pods=true")
    patch = json.loads(spec["podSpecPatch"])
    assert [each["name"] for each in patch["containers"]] == ["supervisor", "main"]
    assert "initContainers" not in patch


def test_a_strangers_cron_workflow_is_left_alone(cli, kube, recipe):
    theirs = {"metadata": {"name": "sparring-theirs"}, "spec": {"schedules": ["@daily"]}}
    kind = {"apiVersion": "argoproj.io/v1alpha1", "kind": "CronWorkflow"}
    kube.request("POST", CRON_WORKFLOWS, kind | theirs)
    create = ["schedule", "create", *recipe, "name=theirs", *ARGO, "--cron", "0 2 * * *"]
    assert "not Sparring's" in cli(*create, code=2).err
    assert kube.request("GET", f"{CRON_WORKFLOWS}/sparring-theirs")["spec"] == theirs["spec"]


def test_doctor_holds_the_chart_and_the_user_to_their_rights(cli, kube, bucket, monkeypatch):
    def findings(account):
        arguments = ["go-small", f"cluster.service_account={account}", *ARGO]
        found = cli("doctor", *arguments, "--store", "gs://absent/s", "--json", code=1).json
        return [(each["check"], each["status"]) for each in found["findings"]]

    good = findings("sparring")
    assert {("rights", "ok"), ("crds", "ok"), ("controller", "warning")} <= set(good)
    assert ("account", "failed") not in good
    assert ("account", "failed") in findings("sparring-worker")
    monkeypatch.setenv("KUBECONFIG", str(kube.kubeconfig_of("sparring", "argo")))
    assert ("rights", "failed") in findings("sparring")


def test_the_profile_names_what_the_chart_makes(kube):
    cluster = load_recipe("go-small", profile=str(ROOT / "k8s/profiles/argo.yaml")).cluster
    kube.kubectl("get", "serviceaccount", cluster.service_account, "-n", cluster.namespace)
    assert cluster.backend == "argo"
