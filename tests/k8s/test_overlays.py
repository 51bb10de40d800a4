"""The overlays, applied to a real API server."""

import pytest

from tests.support import ROOT
from tests.support.kube import api_server

pytestmark = pytest.mark.slow

NAMESPACES = {
    "argo": "argo",
    "generic": "kubeflow",
    "gke": "kubeflow",
    "multi-user": "kubeflow-user-example-com",
}
ALLOWED = [
    "create workflowtaskresults.argoproj.io",
    "patch workflowtaskresults.argoproj.io",
    "get configmaps/kfp-launcher",
    "get secrets/mlpipeline-minio-artifact",
    "get pods",
    "get workflows.argoproj.io",
    "list workflows.argoproj.io",
]
REFUSED = [
    "list pods",
    "patch pods --subresource=status",
    "get pods --subresource=log",
    "create jobsets.jobset.x-k8s.io",
    "get secrets/mysql-secret",
    "list secrets",
    "update configmaps/kfp-launcher",
    "create pods",
    "delete pods",
    "patch pods",
    "patch workflows.argoproj.io",
    "create pods --subresource=exec",
    "create jobs.batch",
    "create rolebindings",
    "patch jobsets.jobset.x-k8s.io",
    "create jobsets.jobset.x-k8s.io --namespace=default",
    "list nodes",
]


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kube")) as kube:
        kube.install_argo_crds()
        kube.install_jobset_crd()
        for namespace in set(NAMESPACES.values()):
            kube.kubectl("create", "namespace", namespace)
        yield kube


def apply(kube, overlay):
    return kube.kubectl("apply", "--validate=strict", "-k", ROOT / "k8s/overlays" / overlay)


def allowed(kube, account, namespace, questions):
    who = [f"--as=system:serviceaccount:{namespace}:{account}", f"--namespace={namespace}"]
    answers = [kube.kubectl("auth", "can-i", *who, *q.split(), check=False) for q in questions]
    assert all(answer.stdout.strip() in ("yes", "no") for answer in answers)
    assert not any("doesn't have a resource type" in answer.stderr for answer in answers)
    return [q for q, answer in zip(questions, answers, strict=True) if answer.returncode == 0]


@pytest.mark.parametrize("overlay", sorted(path.name for path in ROOT.glob("k8s/overlays/*")))
def test_an_overlay_applies_strictly_and_without_warnings(kube, overlay):
    assert apply(kube, overlay).stderr == ""
    kube.kubectl("get", "serviceaccount", "sparring-worker", "-n", NAMESPACES[overlay])


def test_steps_may_do_what_they_need_and_no_more(kube):
    apply(kube, "generic")
    assert allowed(kube, "sparring", "kubeflow", ALLOWED + REFUSED) == ALLOWED


def test_workers_may_do_nothing(kube):
    apply(kube, "generic")
    assert allowed(kube, "sparring-worker", "kubeflow", ALLOWED) == []


def test_a_profiles_editor_gains_only_what_the_report_needs(kube):
    apply(kube, "multi-user")
    gained = allowed(kube, "default-editor", NAMESPACES["multi-user"], ALLOWED)
    assert gained == ALLOWED[ALLOWED.index("get workflows.argoproj.io") :]


def test_steps_and_workers_on_gke_have_the_same_google_account(kube):
    apply(kube, "gke")
    accounts = kube.request("GET", "/api/v1/namespaces/kubeflow/serviceaccounts")["items"]
    google = [
        item["metadata"]["annotations"]["iam.gke.io/gcp-service-account"] for item in accounts
    ]
    assert google == ["sparring@PROJECT.iam.gserviceaccount.com"] * 3


def test_the_service_selects_the_pods_that_serve(kube):
    assert kube.kubectl("apply", "--validate=strict", "-k", ROOT / "k8s/serving").stderr == ""
    service = kube.request("GET", "/api/v1/namespaces/kubeflow/services/sparring-serve")["spec"]
    path = "/apis/apps/v1/namespaces/kubeflow/deployments/sparring-serve"
    pod = kube.request("GET", path)["spec"]["template"]
    assert service["selector"] == pod["metadata"]["labels"]
    [container] = pod["spec"]["containers"]
    assert service["ports"][0]["targetPort"] == container["ports"][0]["name"]
    settings = container["envFrom"][0]["configMapRef"]["name"]
    assert (
        "LINE" in kube.request("GET", f"/api/v1/namespaces/kubeflow/configmaps/{settings}")["data"]
    )
