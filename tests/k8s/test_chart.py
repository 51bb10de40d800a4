"""The Helm chart, installed by Helm on a real API server that enforces `restricted` and a quota."""

import base64
import json

import pytest
import yaml

from sparring.recipe.cluster import Cluster
from sparring.recipe.schema import LINE_NAME
from tests.support import ROOT, in_process, in_process_json
from tests.support.kube import CHART, api_server, helm
from tests.support.kubeflow import kubeflow_server

pytestmark = pytest.mark.slow

SERVERS = (
    '--set-json=servers={"go": {}, "Go_2": {"replicas": 2, "generation": 0, "monitor": false}}'
)
GOOGLE = "sparring@project.iam.gserviceaccount.com"
INSTALLS = {
    "kubeflow": [],
    "argo": ["--set=store.uri=s3://b/s,store.accessKeyId=id,store.secretAccessKey=key"],
    "team": ["--set=platform=kubeflow-multi-user,store.uri="],
    "gke": [f'--set-json=accountAnnotations={{"iam.gke.io/gcp-service-account": "{GOOGLE}"}}'],
}
OF_EVERY_STEP = [
    "create argoproj.io workflowtaskresults",
    "patch argoproj.io workflowtaskresults",
    "get argoproj.io workflows",
    "list argoproj.io workflows",
]
OF_THE_LAUNCHER = ["get - pods", "get - configmaps kfp-launcher"]
OF_THE_LAUNCHER += ["get - secrets mlpipeline-minio-artifact"]
REFUSED = [
    *(f"{verb} - pods" for verb in ("list", "create", "patch", "update", "delete")),
    *("patch - pods/status", "get - pods/log", "create - pods/exec", "create - pods/eviction"),
    *("get - secrets mysql-secret", "get - secrets sparring-rewards", "list - secrets"),
    *("patch - configmaps sparring-profile", "create - configmaps", "create batch jobs"),
    *("create jobset.x-k8s.io jobsets", "patch jobset.x-k8s.io jobsets"),
    *("create argoproj.io workflows", "patch argoproj.io workflows"),
    *("create - serviceaccounts/token", "create rbac.authorization.k8s.io rolebindings"),
    "create pipelines.kubeflow.org jobs",
]
QUOTA = {"requests.cpu": "100", "requests.memory": "1Ti", "limits.memory": "1Ti"}


def make_namespace(kube, name, hard=QUOTA):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    kube.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    quotas = f"/api/v1/namespaces/{name}/resourcequotas"
    kube.request("POST", quotas, {"metadata": {"name": "plain"}, "spec": {"hard": hard}})
    # No controller runs here, and admission reads the status that it would write.
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}
    kube.request("PATCH", f"{quotas}/plain/status", {"status": status})


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kube")) as kube:
        kube.install_argo_crds()
        for namespace, options in INSTALLS.items():
            make_namespace(kube, namespace)
            assert kube.install_chart(namespace, SERVERS, *options).stderr == ""
        yield kube


@pytest.fixture
def kube(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    return cluster


def every(kube, namespace, kind):
    api = "apis/apps/v1" if kind == "deployments" else "api/v1"
    items = kube.request("GET", f"/{api}/namespaces/{namespace}/{kind}")["items"]
    return {item["metadata"]["name"]: item for item in items}


def admit(kube, namespace, spec):
    pod = {"metadata": {"generateName": "tried-"}, "spec": spec}
    return kube.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)


def allowed(kube, namespace, account, questions):
    def may(verb, group, resource, name=""):
        resource, _, subresource = resource.partition("/")
        asked = {"verb": verb, "group": group.strip("-"), "resource": resource, "name": name}
        spec = {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "groups": ["system:serviceaccounts", "system:authenticated"],
            "resourceAttributes": asked | {"subresource": subresource, "namespace": namespace},
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return kube.request("POST", path, {"spec": spec})["status"]["allowed"]

    return [question for question in questions if may(*question.split())]


def findings(namespace, check, *more):
    arguments = ["doctor", "--namespace", namespace, "--store", ROOT / ".pytest_cache/none", *more]
    found = json.loads(in_process(*arguments, "--json", code=1).stdout)["findings"]
    return [each for each in found if each["check"] == check]


def test_helm_finds_nothing_to_lint():
    values = "--set=image=images.test/cpu:1,prometheus.operator=true,grafana.dashboard=true"
    helm("lint", "--strict", CHART, "--namespace=kubeflow", values, SERVERS)


def test_the_schema_knows_the_recipes_keys_and_names():
    schema = json.loads((CHART / "values.schema.json").read_text())
    known = schema["properties"]
    the_charts_own = {"profile", "backend", "namespace", "image"}
    assert (
        set(known["cluster"]["propertyNames"]["enum"]) == {*Cluster.model_fields} - the_charts_own
    )
    for key, field in Cluster.model_fields.items():
        if fields := getattr(field.annotation, "model_fields", None):
            section = known["cluster"]["properties"][key]
            section = schema["definitions"]["placement"] if "$ref" in section else section
            assert section["propertyNames"]["enum"] == list(fields)
    assert known["servers"]["propertyNames"]["pattern"] == f"^{LINE_NAME}$"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("image=", "/image"),
        ("stor.uri=s3://b/s", "stor"),
        ("cluster.train.memry=1Gi", "memry"),
        ("store.uri=/a/folder", "/store/uri"),
        ("cluster.defaluts.cpu=1", "defaluts"),
        ("servers.go.replica=2", "replica"),
        ("platform=argo", "Argo has no store of its own"),
        ("kubeflow.namespace=other", "--namespace other"),
        ("store.accessKeyId=id", "Give both"),
        ("store.uri=gs://b/s,store.existingSecret.name=keys", "are for s3://"),
    ],
)
def test_bad_values_are_refused_with_their_cause(values, message):
    given = ["--namespace=kubeflow", "--set=image=images.test/cpu:1", f"--set={values}"]
    result = helm("template", CHART, *given, check=False)
    assert result.returncode
    assert message in result.stderr


@pytest.mark.parametrize("namespace", INSTALLS)
def test_users_code_may_do_what_a_step_needs_and_no_more(kube, namespace):
    questions = OF_EVERY_STEP + OF_THE_LAUNCHER + REFUSED
    needed = OF_EVERY_STEP + OF_THE_LAUNCHER * (namespace in ("kubeflow", "team"))
    assert allowed(kube, namespace, "sparring", questions) == needed
    assert allowed(kube, namespace, "sparring-worker", questions) == []


@pytest.mark.parametrize("namespace", INSTALLS)
def test_the_charts_pods_are_admitted_and_find_their_secrets(kube, namespace):
    secrets = {name: set(each["data"]) for name, each in every(kube, namespace, "secrets").items()}
    secrets["mlpipeline-minio-artifact"] = {"accesskey", "secretkey"}
    pods = [each["spec"]["template"] for each in every(kube, namespace, "deployments").values()]
    for pod in pods:
        (container,) = admit(kube, namespace, pod["spec"])["spec"]["containers"]
        for source in (each.get("valueFrom", {}) for each in container["env"]):
            if wanted := source.get("secretKeyRef"):
                assert wanted["key"] in secrets[wanted["name"]]
        in_process(*container["command"][1:], "--help")
    for service in every(kube, namespace, "services").values():
        selector = service["spec"]["selector"].items()
        assert sum(selector <= pod["metadata"]["labels"].items() for pod in pods) == 1


@pytest.mark.parametrize("name", ["generic", "small"])
def test_a_profile_for_kubeflows_own_store_names_the_charts_keys(name):
    given = ["--namespace=kubeflow", "--set=image=images.test/cpu:1"]
    made = helm("template", CHART, *given, "--show-only=templates/profile.yaml").stdout
    of_chart = yaml.safe_load(yaml.safe_load(made)["data"]["profile.yaml"])
    profile = yaml.safe_load((ROOT / f"k8s/profiles/{name}.yaml").read_text())
    assert (profile["env"], profile["secrets"]) == (of_chart["env"], of_chart["secrets"])


def test_each_line_gets_its_server(kube):
    found = every(kube, "argo", "deployments").values()
    commands = {
        " ".join(each["spec"]["template"]["spec"]["containers"][0]["command"][1:3]): each["spec"]
        for each in found
    }
    assert {name for name in commands if "--" not in name} == {
        "serve go",
        "serve Go_2@0",
        "monitor go",
    }
    assert commands["serve Go_2@0"]["replicas"] == 2


def test_all_accounts_get_the_google_account(kube):
    accounts = every(kube, "gke", "serviceaccounts").values()
    key = "iam.gke.io/gcp-service-account"
    assert [each["metadata"]["annotations"][key] for each in accounts] == [GOOGLE] * 3


def test_the_rewards_token_outlives_upgrades_and_the_controller_can_be_narrowed(kube):
    def token():
        return base64.b64decode(every(kube, "gke", "secrets")["sparring-rewards"]["data"]["token"])

    before, asked = token(), ["get - secrets hook", "get - secrets mysql-secret"]
    assert allowed(kube, "gke", "sparring-controller", asked) == asked
    kube.install_chart("gke", *INSTALLS["gke"], "--set-json=controller.secrets=[]")
    assert allowed(kube, "gke", "sparring-controller", asked) == []
    hook = '--set-json=cluster.secrets={"HOOK": {"name": "hook", "key": "url"}}'
    kube.install_chart("gke", *INSTALLS["gke"], SERVERS, hook, "--set-json=controller.secrets=[]")
    assert allowed(kube, "gke", "sparring-controller", asked) == asked[:1]
    assert (token(), len(before)) == (before, 40)
    kube.install_chart("gke", *INSTALLS["gke"], SERVERS)


def test_one_command_schedules_a_line_whose_pods_are_admitted(kube):
    in_process("schedule", "create", "go-small", "--cron", "0 2 * * *", "--namespace", "argo")
    (row,) = in_process_json("schedule", "list", "--namespace", "argo")
    assert (row["store"], row["images"]) == ("s3://b/s", ["images.test/cpu:1"])
    path = f"/apis/argoproj.io/v1alpha1/namespaces/argo/cronworkflows/{row['id']}"
    spec = kube.request("GET", path)["spec"]["workflowSpec"]
    for main in (each["container"] for each in spec["templates"] if "container" in each):
        assert {"name": "sparring-store", "key": "AWS_ACCESS_KEY_ID", "optional": False} in [
            each.get("valueFrom", {}).get("secretKeyRef") for each in main["env"]
        ]
        # Argo builds this pod, and then applies the patch by a strategic merge.
        bare = {
            "serviceAccountName": spec["serviceAccountName"],
            "initContainers": [{"name": "init", "image": "argoexec:1"}],
            "containers": [{"name": "wait", "image": "argoexec:1"}, main | {"name": "main"}],
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": bare}
        patch = f'--patch={{"spec": {spec["podSpecPatch"]}}}'
        merged = kube.kubectl("patch", "--local", "-f-", patch, "-ojson", body=pod).stdout
        patched = json.loads(merged)["spec"]
        assert admit(kube, "argo", patched)
    del patched["initContainers"][0]["resources"]
    with pytest.raises(OSError, match="must specify"):
        admit(kube, "argo", patched)


def test_a_recipe_and_a_profile_win_over_the_chart(kube, tmp_path):
    def compiled(*more):
        in_process("compile", "go-small", *more, "--namespace=argo", "-o", tmp_path / "out")
        return (tmp_path / "out").read_text()

    own = compiled("cluster.image=own.test/cpu:2", "store=s3://own/s")
    assert ("images.test" in own, "s3://b/s" in own, "sparring-store" in own) == (
        False,
        False,
        True,
    )
    (tmp_path / "profile.yaml").write_text("backend: argo\nimage: own.test/cpu:2\n")
    for named in ("--profile", "cluster.profile"):
        text = compiled(f"{named}={tmp_path}/profile.yaml")
        assert ("s3://b/s" in text, "sparring-store" in text) == (False, False)


def test_kubeflow_is_asked_through_the_api_server_with_the_kubeconfig(kube, monkeypatch):
    listing = ["schedule", "list", "--namespace", "kubeflow"]
    said = in_process(*listing, code=1).stderr
    assert f"{kube.url}/api/v1/namespaces/kubeflow/services/ml-pipeline:8888/proxy" in said
    assert "answered 404" in said  # The API server has let it in, and has no such Service.
    with kubeflow_server() as server:
        create = ["schedule", "create", "go-small", "generations=1", "--cron", "@daily"]
        in_process(*create, "--namespace", "kubeflow", "--host", server.url)
        (row,) = in_process_json(*listing, "--host", server.url)
    assert (row["store"], row["images"]) == ("s3://mlpipeline/sparring", ["images.test/cpu:1"])


def test_doctor_gives_the_patch_that_lets_kubeflows_pods_past_a_quota(kube):
    controller = every(kube, "kubeflow", "deployments")["sparring-controller"]
    pod = controller["spec"]["template"]["spec"]
    del pod["containers"][0]["resources"]  # Argo's containers have none.
    with pytest.raises(OSError, match="must specify"):
        admit(kube, "kubeflow", pod)
    assert findings("argo", "quota") == []
    with kubeflow_server() as server:
        (found,) = findings("kubeflow", "quota", "--host", server.url)
        assert "every team's containers" in found["fix"]
        kube.kubectl("apply", "-nkubeflow", "-f-", body=json.loads(found["fix"].split("'")[-2]))
        assert findings("kubeflow", "quota", "--host", server.url) == []
    assert admit(kube, "kubeflow", pod)


def test_the_objects_of_the_released_overlay_are_adopted(kube):
    make_namespace(kube, "old")
    kube.kubectl("apply", "-nold", "-f", ROOT / "tests/support/recorded/overlay-0.1.yaml")
    options = ["--set=servers.go.service=sparring-serve"]
    assert "cannot be imported" in kube.install_chart("old", *options, check=False).stderr
    kube.install_chart("old", *options, "--take-ownership", "--force-conflicts")
    kube.install_chart("old", *options)
    selector = every(kube, "old", "services")["sparring-serve"]["spec"]["selector"]
    assert selector == {"app": "sparring-serve-go"}
    (found,) = findings("old", "privilege")
    assert "patch pods/status, get pods/log, create jobsets" in found["detail"]
    kube.kubectl(*found["fix"].partition("kubectl ")[2].split())
    assert findings("old", "privilege") == []
    assert allowed(kube, "old", "sparring", OF_EVERY_STEP + REFUSED) == OF_EVERY_STEP
