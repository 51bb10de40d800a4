import datetime
import ipaddress
import json
import socket
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sparring.backends.kubeflow import client
from sparring.backends.kubeflow.credentials import Credentials
from tests.support import shared, sparring
from tests.support.kubeflow import API, SWAGGER, Fault, kubeflow_server, model_faults
from tests.support.s3 import closed_port
from tests.support.swagger import Swagger


@pytest.fixture
def send(cli, server, recipe):
    return lambda *more, code=0: cli("submit", *recipe, "--host", server.url, *more, code=code)


def counts(server):
    return [len(server.stored[kind]) for kind in ("experiments", "pipelines", "versions", "runs")]


def test_the_real_command_starts_a_run_and_ignores_kfps_saved_context(
    server, recipe, tmp_path, tmp_path_factory
):
    context = tmp_path / ".config/kfp/context.json"
    context.parent.mkdir(parents=True)
    stale = json.dumps({"namespace": "stale", "client_authentication_cookie": "old=cookie"})
    context.write_text(stale)
    server.namespaces = {"team"}
    more = ["seed=7", "cluster.service_account=runner", "--namespace", "team", "--json"]

    env = {"HOME": str(tmp_path), "KUBECONFIG": server.kubeconfig(tmp_path_factory.mktemp("kube"))}
    result = sparring("submit", *recipe, *more, "--host", server.url, env=env)

    (run,) = server.stored["runs"]
    answer = json.loads(result.stdout)
    assert answer["run_id"] == run["run_id"]
    assert answer["url"] == f"{server.url}/#/runs/details/{run['run_id']}"
    assert result.stderr == ""
    assert run["runtime_config"]["parameters"] == {"store": "gs://b/s", "seed": 7, "overrides": ""}
    assert run["service_account"] == "runner"
    assert server.stored["experiments"][0]["namespace"] == "team"
    assert server.stored["pipelines"][0]["namespace"] == "team"
    assert not any("Cookie" in headers or "Authorization" in headers for headers in server.headers)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [context]
    assert context.read_text() == stale


def test_only_a_changed_pipeline_gets_a_new_version(send, server):
    first, second = send("--json").json, send("--json").json
    assert counts(server) == [1, 1, 1, 2]
    changed = send("train.steps=7", "--json").json
    assert counts(server) == [1, 1, 2, 3]
    assert first["version"] == second["version"] != changed["version"]
    assert first["name"] != second["name"]


@pytest.mark.parametrize(
    ("change", "cause", "fix"),
    [
        (["--store", "/data/store"], "'/data/store' is not a bucket", "gs://BUCKET/PREFIX"),
        (["--store", "gs://"], "gs://", "BUCKET"),
        (["data.sources=/data/games"], "/data/games is not in a bucket", "Copy it"),
        (["cluster.image=null"], "No image is set", "make images"),
        (["cluster.image=REGISTRY/cpu:1"], "REGISTRY/cpu:1", "Replace REGISTRY"),
        (["cluster.image=null", "cluster.train.image=a/b"], "ingest, collect", "cluster.image"),
        (["--store", "gs://b/[[ScheduledTime]]"], "[[ScheduledTime]]", "Remove it"),
        (["data.sources=gs://b/{{$.pipeline_job_uuid}}"], "{{$.pipeline_job_uuid}}", "Remove it"),
        (["--host", "localhost:8080"], "host cannot be used", "http://localhost:8080"),
        (["--host", ""], "No Kubeflow host", "port-forward"),
        (["--namespace", "Team_A"], "cluster.namespace", "lower-case"),
        (["train.hosts=3"], "does not divide over 3 devices", "126 or 129"),
        (["cluster.train.accelerator={kind: gpu, count: 6}"], "over 6 devices", "126 or 132"),
        (["generations=1000", "cluster.train.cpu=4"], "generations", "schedule"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(send, server, change, cause, fix):
    error = send(*change, code=2).err
    assert cause in error
    assert fix in error
    assert server.requests == []


def test_a_very_long_recipe_is_refused_before_any_request(send, server):
    send(f"description={'long ' * 40_000}", code=2)
    assert server.requests == []


def test_a_multi_user_server_needs_a_namespace_of_ones_own(send, server):
    server.namespaces = {"team"}
    assert "Set cluster.namespace" in send(code=2).err
    error = send("--namespace", "other", code=1).err
    assert "403" in error
    assert "access to the namespace other" in error
    assert counts(server) == [0, 0, 0, 0]


def test_an_archived_experiment_is_named(send, server):
    server.add("experiments", display_name="Sparring", storage_state="ARCHIVED")
    assert "'sparring' is archived" in send(code=2).err


@pytest.mark.parametrize(
    ("status", "advice"),
    [
        (302, "login page"),
        (401, "SPARRING_KFP_TOKEN"),
        (403, "cluster.service_account"),
        (409, "Try again"),
        (500, "does not list it"),
        (503, "does not list it"),
        (None, "closed the connection"),
    ],
)
@pytest.mark.parametrize("call", ["experiments", "pipelines", "pipelines/upload_version", "runs"])
def test_a_refusal_is_explained_and_the_next_try_starts_one_run(send, server, call, status, advice):
    server.faults = [Fault(f"POST {call}", status)]
    error = send(code=1).err
    assert advice in error
    assert f"{server.url} answered {status}" in error or status is None
    assert [request for request, _ in server.requests].count(f"POST {call}") == 1
    assert server.stored["runs"] == []

    server.faults = []
    send()
    assert counts(server) == [1, 1, 1, 1]


@pytest.mark.parametrize("status", [409, 500, 504, None])
def test_creations_whose_answers_were_lost_are_found_and_not_repeated(send, server, status):
    send()
    server.faults = [Fault("POST .*", status, applied=True)]
    answer = send("name=other", "cluster.experiment=new", "--json").json
    assert counts(server) == [2, 2, 2, 2]
    assert answer["run_id"] == server.stored["runs"][1]["run_id"]


def test_an_earlier_run_is_not_taken_for_one_that_failed_to_start(send, server):
    send()
    server.faults = [Fault("POST runs", 500)]
    send(code=1)


def test_a_run_whose_fate_is_unknown_is_not_sent_again(send, server):
    server.faults = [Fault("POST runs", 502, applied=True), Fault("GET runs", 502)]
    error = send(code=1).err
    assert "could not be checked" in error
    assert server.stored["runs"][0]["display_name"] in error
    assert len(server.stored["runs"]) == 1


def test_reads_are_repeated_after_a_passing_fault(send, server):
    server.faults = [Fault("GET healthz", 503, times=2), Fault("GET pipelines", None, times=1)]
    send()
    assert counts(server) == [1, 1, 1, 1]


def test_a_dead_host(send):
    with closed_port() as port:
        error = send("--host", f"http://127.0.0.1:{port}", code=1).err
    assert f"127.0.0.1:{port} is unreachable (Connection refused)" in error
    assert "kubectl port-forward" in error


def test_a_host_that_never_answers(send, monkeypatch):
    monkeypatch.setattr(client, "_HEALTH_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "did not answer in time" in send("--host", host, code=1).err


def test_a_web_page_is_not_taken_for_the_api(send, server):
    assert "ends in /pipeline" in send("--host", f"{server.url}/dashboard", code=1).err


def test_an_error_page_is_not_printed(send, server):
    server.faults = [Fault("GET healthz", 502, body="<html>Bad Gateway</html>")]
    assert "answered 502. Try again" in send(code=1).err


@pytest.mark.parametrize(
    ("variable", "value", "header"),
    [
        ("SPARRING_KFP_TOKEN", "s3cr3t\n", {"Authorization": "Bearer s3cr3t"}),
        ("SPARRING_KFP_COOKIE", "session=s3cr3t", {"Cookie": "session=s3cr3t"}),
    ],
)
def test_credentials_are_sent_and_kept_nowhere(send, server, monkeypatch, variable, value, header):
    server.required = header
    assert "Sign in by setting" in send(code=1).err
    monkeypatch.setenv(variable, value)
    assert "s3cr3t" not in f"{send()} {server.stored} {server.packages}"


@pytest.mark.parametrize(
    ("variable", "value", "code", "advice"),
    [
        ("SPARRING_KFP_TOKEN", "s3cr3t", 1, "renew them"),
        ("SPARRING_KFP_TOKEN", "s3cr3t\nmore", 2, "one line"),
        ("SPARRING_KFP_TOKEN_FILE", "s3cr3t", 2, "cannot be read"),
        ("SPARRING_KFP_COOKIE", "s3cr3t", 2, "NAME=VALUE"),
    ],
)
def test_bad_credentials_are_not_printed(send, server, monkeypatch, variable, value, code, advice):
    server.required = {"Authorization": "Bearer other"}
    monkeypatch.setenv(variable, value)
    error = send(code=code).err
    assert variable in error
    assert advice in error
    assert "s3cr3t" not in error


def test_a_password_in_the_address_is_refused_and_not_printed(send, server):
    assert "s3cr3t" not in send("--host", server.url.replace("//", "//me:s3cr3t@"), code=2).err


def test_a_token_file_is_read_again_for_each_request(server, monkeypatch, tmp_path):
    token = tmp_path / "token"
    token.write_text("first")
    monkeypatch.setenv("SPARRING_KFP_TOKEN_FILE", str(token))
    kubeflow = client.Kubeflow(server.url, client.Cluster())
    token.write_text("second")
    kubeflow.call("ask", kubeflow.experiments.experiment_service_list_experiments)
    assert [sent["Authorization"] for sent in server.headers] == ["Bearer first", "Bearer second"]


def test_a_pods_token_is_offered_to_services_of_its_cluster_only(monkeypatch, tmp_path):
    (tmp_path / "token").write_text("projected")
    monkeypatch.setenv("KF_PIPELINES_SA_TOKEN_PATH", str(tmp_path / "token"))
    assert Credentials.for_host("http://ml-pipeline.kubeflow.svc:8888").token() == "projected"
    assert Credentials.for_host("https://kubeflow.svc.example.com").token() is None


def test_a_private_certificate_is_trusted_only_when_named(cli, recipe, monkeypatch, tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (tmp_path / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key")

    with kubeflow_server(tls) as server:
        assert "SPARRING_KFP_CA_FILE" in cli("submit", *recipe, "--host", server.url, code=1).err
        monkeypatch.setenv("SPARRING_KFP_CA_FILE", str(tmp_path / "ca.pem"))
        cli("submit", *recipe, "--host", server.url)
    assert len(server.stored["runs"]) == 1


@pytest.mark.parametrize("through_the_ui", [False, True])
@pytest.mark.parametrize(
    ("release", "change", "words"),
    [
        ("2.15.0", [], "Upgrade it to 2.16"),
        ("2.5.0", [], "Upgrade it to 2.16"),
        ("2.17.0", ["cluster.retry_policy=Always"], "does not know cluster.retry_policy"),
    ],
)
def test_what_a_server_cannot_run_is_refused(send, server, through_the_ui, release, change, words):
    server.release, server.through_the_ui = release, through_the_ui
    assert words in send(*change, code=2).err
    assert counts(server) == [0, 0, 0, 0]


def test_a_server_that_knows_no_deadline_gets_a_pipeline_without(send, server):
    server.release = "2.16.1"
    assert "cannot apply cluster.run_timeout_seconds" in send().err
    assert counts(server) == [1, 1, 1, 1]


def test_a_ui_whose_api_is_slow_is_not_taken_for_a_single_user_server(send, server):
    server.namespaces = {"team"}
    server.faults = [Fault("GET healthz", 200, body='{"apiServerReady": false}', times=2)]
    send("--namespace", "team")
    assert server.stored["experiments"][0]["namespace"] == "team"


def test_an_experiment_is_found_again_whatever_its_name(send, server):
    for _ in range(2):
        send("cluster.experiment=c++ at 100%")
    assert counts(server) == [1, 1, 1, 2]


def test_smoke_submits_one_tiny_generation_of_another_line(send):
    assert send("--smoke", "--json").json["name"].startswith("go-small-smoke ")


@pytest.mark.parametrize(
    ("method", "path", "query", "body"),
    [
        ("POST", "runs", {}, {"name": "a field of the old API"}),
        ("POST", "recurringruns", {}, {"max_concurrency": 1}),
        ("POST", "recurringruns", {}, {"mode": "ON"}),
        ("POST", "pipelines/upload_version", {"name": "no file"}, None),
        ("GET", "runs", {"pagesize": "1"}, None),
        ("GET", "runs", {"filter": '{"predicates": [{"operation": "LIKE"}]}'}, None),
        ("GET", "jobs", {}, None),
    ],
)
def test_the_stand_in_holds_requests_to_the_swagger(method, path, query, body):
    assert Swagger(shared(SWAGGER)).request_faults(method, API + path, query, body)


@pytest.mark.parametrize(
    "body", [{"name": "old"}, {"max_concurrency": 1}, {"mode": "ON"}, {"trigger": {"cron": "*"}}]
)
def test_the_stand_in_holds_what_it_stores_to_the_clients_models(body):
    assert len(model_faults(body, "V2beta1RecurringRun")) == 1
