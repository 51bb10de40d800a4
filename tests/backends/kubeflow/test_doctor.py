import pytest

from tests.support.gcs import BUCKET
from tests.support.kubeflow import CONTROLLER
from tests.support.s3 import closed_port

PINNED = f"cluster.image=images.test/cpu@sha256:{'0' * 64}"


@pytest.fixture
def doctor(cli, server, bucket, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", server.kubeconfig(tmp_path))

    def run(*more, code=0):
        sound = ["generations=1", PINNED, "--store", f"gs://{BUCKET}/s", "--host", server.url]
        answer = cli("doctor", "go-small", *sound, *more, "--json", code=code).json
        assert answer["ok"] == (code == 0)
        assert all((found["status"] == "ok") != bool(found["fix"]) for found in answer["findings"])
        return answer["findings"]

    return run


def complaint(findings):
    """The one finding that is not ok, as text."""
    (found,) = (found for found in findings if found["status"] != "ok")
    return "{check} {status}: {detail} {fix}".format(**found)


def test_a_sound_set_up_passes_and_nothing_is_left_behind(doctor, server, bucket):
    findings = doctor()
    assert {found["check"]: found["status"] for found in findings} == dict.fromkeys(
        ["store", "image", "pipeline", "host", "auth", "namespace", "sparring"], "ok"
    )
    assert bucket.objects == {}
    assert all(request.startswith("GET") for request, _ in server.requests)


@pytest.mark.parametrize(
    ("change", "code", "start"),
    [
        (["cluster.image=images.test/cpu:1"], 0, "image warning: images.test/cpu:1"),
        (["cluster.image=null"], 1, "image failed: No image"),
        (["cluster.train.accelerator.kind=gpu"], 0, "image warning: train takes a GPU"),
        ([f"data.sources=gs://{BUCKET}/games"], 1, "data failed: There is no object"),
        (["wandb.mode=online"], 0, "secrets warning: wandb.mode=online needs $WANDB_API_KEY"),
        (["cluster.retry_policy=Always"], 1, "version failed"),
        (["cluster.service_account=nobody"], 1, "account failed: kubeflow has no"),
        (["cluster.secrets.HOOK={name: hook, key: url}"], 1, "secrets failed: kubeflow has no"),
        (["generations=1000", "cluster.train.cpu=4"], 1, "pipeline failed"),
        (["--store", "gs://absent/s"], 1, "store failed"),
    ],
)
def test_each_fault_gives_one_finding(doctor, change, code, start):
    assert complaint(doctor(*change, code=code)).startswith(start)


def test_a_cluster_lacks_the_controller_and_without_a_kubeconfig_nobody_knows(
    doctor, server, monkeypatch
):
    del server.objects[CONTROLLER]
    assert "controller is not installed" in complaint(doctor(code=1))
    monkeypatch.setenv("KUBECONFIG", "/no/such/file")
    unknown = [found["check"] for found in doctor() if found["status"] == "warning"]
    assert unknown == ["cluster", "sparring"]


def test_a_store_that_ignores_conditions(doctor, bucket):
    bucket.ignores = {"replace"}
    assert "ignores conditional writes" in complaint(doctor(code=1))


def test_host_credentials_and_namespace_are_told_apart(doctor, server, monkeypatch):
    with closed_port() as port:
        dead = doctor("--host", f"http://127.0.0.1:{port}", code=1)
    assert complaint(dead).startswith("host failed")
    server.required, server.namespaces = {"Authorization": "Bearer t0ken"}, {"team"}
    assert complaint(doctor(code=1)).startswith("auth failed")
    monkeypatch.setenv("SPARRING_KFP_TOKEN", "t0ken")
    assert complaint(doctor(code=1)).startswith("namespace failed: The server needs")
    assert complaint(doctor("--namespace", "other", code=1)).startswith("namespace failed: Could")
    assert "t0ken" not in str(doctor("--namespace", "team"))


def test_a_bucket_inside_the_cluster_is_not_looked_for_elsewhere(doctor, monkeypatch):
    monkeypatch.setattr("sparring.backends.doctor._store", pytest.fail)
    with closed_port() as port:
        inside = f"cluster.env.AWS_ENDPOINT_URL=http://127.0.0.1:{port}"
        assert "was not checked" in complaint(doctor(inside, "--store", "s3://bucket/s"))


def test_without_a_cluster_a_folder_is_healthy_and_is_not_created(cli, tmp_path):
    output = cli("doctor", "--store", tmp_path / "new/store").out
    assert "honours write conditions" in output
    assert "Fix: To check a cluster too" in output
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "file").touch()
    assert "failed" in cli("doctor", "--store", tmp_path / "file/store", code=1).out
