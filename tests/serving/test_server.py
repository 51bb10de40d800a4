import asyncio
import gzip
import json
import shutil
import socket
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse
from urllib.parse import urlsplit

import numpy as np
import onnx.parser
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from sparring.common.errors import SparringError
from sparring.export.models import Model
from sparring.serving.batching import Batcher
from sparring.store.line import Line
from sparring.store.store import Store
from sparring.store.upkeep import history
from tests.support import sparring
from tests.support.server import NETWORK, eventually, serving, store_folders, tensors

SEEN = [[1.0, 2.0]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Generation N has the skill N. The first has no network, and the third takes single rows."""
    folder = tmp_path_factory.mktemp("served") / "store"
    texts = [
        NETWORK.replace("{0}", f"{{{n}}}").replace("BATCH", "1" if n == 3 else "batch")
        for n in (1, 2, 3)
    ]
    files = [{"policy.onnx": onnx.parser.parse_model(text).SerializeToString()} for text in texts]
    line = store_folders(Store.open(str(folder)), {"skill.json": b"0"}, *files)
    for number in (1, 2, 3):
        line.update(lambda registry, n=number: registry.after("promote", n, "", "", ""))
    return folder


@pytest.fixture
def line(trained, tmp_path):
    return Line(Store.open(str(shutil.copytree(trained, tmp_path / "copy"))), "own")


@pytest.fixture(scope="module")
def server(trained):
    with serving("own", trained, "--max-batch=4", "--max-body-mib=1") as server:
        yield server


def metrics(server):
    families = text_string_to_metric_families(requests.get(f"{server.root}/metrics").text)
    return {(s.name, s.labels.get("code")): s.value for each in families for s in each.samples}


def test_health_and_metadata(server):
    assert server.url.startswith("http://127.0.0.1:")
    assert requests.get(f"{server.root}/v2/health/live").json() == {"live": True}
    assert requests.get(f"{server.root}/v2/health/ready").json() == {"ready": True}
    assert requests.get(f"{server.root}/v2").json()["extensions"] == ["binary_tensor_data"]
    assert requests.get(f"{server.url}/ready").json() == {"name": "own", "ready": True}
    about = requests.get(server.url).json()
    assert about["versions"] == ["0", "1", "2", "3"]
    assert {"name": "observation", "datatype": "FP32", "shape": [-1, 2]} in about["inputs"]
    assert [each["name"] for each in about["outputs"]] == ["action", "carry"]
    for path in ("other", "own/versions/4", "own/versions/latest/ready"):
        answer = requests.get(f"{server.root}/v2/models/{path}")
        assert (answer.status_code, list(answer.json())) == (404, ["error"])


@pytest.mark.parametrize(("path", "skill"), [("", 3), ("/versions/2", 2)])
def test_memory_travels_in_the_request(server, path, skill):
    seen = np.array([[1.0, 2.0], [10.0, 20.0]])
    generation, first = server.infer(path, observation=seen)
    assert (generation, first["action"].tolist()) == (skill, (skill * seen).tolist())
    _, second = server.infer(path, observation=seen, carry=first["carry"], reset=[False, True])
    assert second["action"].tolist() == (seen * [[skill + 1], [skill]]).tolist()


def test_binary_tensors_and_chosen_outputs(server):
    tensor = {"name": "observation", "shape": [1, 2], "datatype": "FP32"}
    wanted = [{"name": "action", "parameters": {"binary_data": True}}]
    asked = {"id": "é", "inputs": [tensor | {"parameters": {"binary_data_size": 8}}]}
    head = json.dumps(asked | {"outputs": wanted}).encode()

    def post(raw, length=None):
        headers = {"Inference-Header-Content-Length": length or str(len(head))}
        return requests.post(f"{server.url}/infer", head + raw, headers=headers)

    answer = post(np.float32(SEEN).tobytes())
    end = int(answer.headers["Inference-Header-Content-Length"])
    body = json.loads(answer.content[:end])
    assert (body["id"], [each["name"] for each in body["outputs"]]) == ("é", ["action"])
    assert np.frombuffer(answer.content[end:], "<f4").tolist() == [3, 6]
    for wrong in (post(bytes(4)), post(bytes(12)), post(bytes(8), "-1"), post(bytes(8), "999")):
        assert wrong.status_code == 400


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([], "lacks the input 'observation'"),
        (tensors(obs=SEEN), "'obs' is unknown. Use: reset, observation, carry"),
        (tensors(observation=SEEN) * 2, "comes twice"),
        (tensors(observation=[1.0, 2.0]), "shape [batch, 2], but has [2]"),
        (tensors(observation=SEEN * 5), "1 to 4 rows (--max-batch), not 5"),
        (tensors(observation=np.zeros((0, 2))), "not 0"),
        (tensors(observation=SEEN, carry=SEEN * 2), "one batch size"),
        (tensors(observation=[[1e300, 0]]), "finite numbers that fit FP32"),
        (tensors(observation=SEEN, reset=[2]), "fit BOOL"),
        ([tensors(observation=SEEN)[0] | {"data": [1]}], "the 2 values"),
        ([tensors(observation=SEEN)[0] | {"data": [1, [2]]}], "the 2 values"),
        ([tensors(observation=SEEN)[0] | {"data": ["1", None]}], "finite numbers"),
        ([tensors(observation=SEEN)[0] | {"datatype": "float"}], "Use FP32"),
        ([{"name": "observation"}], "inputs.0.shape: Field required"),
    ],
)
def test_a_bad_request_is_told_its_cause(server, inputs, cause):
    answer = server.post(inputs)
    assert answer.status_code == 400
    assert cause in answer.json()["error"]


def test_a_large_body_is_refused_before_it_is_sent_or_once_it_has_grown(server):
    before = metrics(server).get(("sparring_request_seconds_count", "413"), 0)
    url = urlsplit(server.url)
    with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
        head = f"POST {url.path}/infer HTTP/1.1\r\nHost: x\r\nContent-Length: {2**20 + 1}\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    zipped = {"data": gzip.compress(b" " * 2**21), "headers": {"Content-Encoding": "gzip"}}
    for options in ({"data": iter([b" " * 2**19] * 3)}, zipped):
        assert "--max-body-mib" in requests.post(f"{server.url}/infer", **options).json()["error"]
    assert "Invalid JSON" in requests.post(f"{server.url}/infer", b"{").json()["error"]
    assert metrics(server)["sparring_request_seconds_count", "413"] == before + 3


def test_a_compressed_body_inflates_only_to_what_the_model_could_need(server):
    def post(data, encoding):
        return requests.post(f"{server.url}/infer", data, headers={"Content-Encoding": encoding})

    body = json.dumps({"inputs": tensors(observation=SEEN)}).encode()
    assert post(gzip.compress(body), "gzip").ok
    assert post(zlib.compress(body), "deflate").ok
    assert post(zlib.compress(body, wbits=-15), "deflate").ok
    refused = [
        post(gzip.compress(body + b" " * 2**19), "gzip"),
        post(gzip.compress(body)[:-9], "gzip"),
        post(body, "br"),
    ]
    assert [(each.status_code, *each.json()) for each in refused] == [
        (status, "error") for status in (413, 400, 415)
    ]


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ("GET /v2/models/own/config HTTP/1.1", 404),
        ("GET /v2/models/own/infer HTTP/1.1", 405),
        ("POST /v2/models/own/infer HTTP/1.1\r\nExpect: more", 417),
        ("POST /v2/models/own/infer HTTP/1.1\r\nContent-Length: many", 400),
        ("nonsense", 400),
    ],
)
def test_every_error_is_json(server, head, status):
    url = urlsplit(server.url)
    with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
        connection.sendall(f"{head}\r\nHost: x\r\n\r\n".encode())
        (answer := HTTPResponse(connection)).begin()
        assert (answer.status, list(json.load(answer))) == (status, ["error"])
        assert answer.headers["Content-Type"].startswith("application/json")


@pytest.mark.slow
def test_it_follows_the_champion_under_load_and_outlives_the_store(line, tmp_path):
    over = threading.Event()

    def ask(value):
        while not over.is_set():
            generation, outputs = server.infer(observation=[[value, 0]])
            assert outputs["action"].tolist() == [[generation * value, 0]]

    def serves(generation):
        eventually(lambda: server.infer(observation=SEEN)[0] == generation)

    with serving("own", line.store.uri) as server, ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask, value) for value in (1, 10, 100)]
        try:
            history.rollback(line, "")
            serves(2)
            history.promote(line, 1, "")
            serves(1)
            history.promote(line, 0, "")
            eventually(lambda: "own@0 cannot be served" in server.log.read_text())
            serves(1)
            (tmp_path / "copy").rename(tmp_path / "away")
            eventually(lambda: "There is no line" in server.log.read_text())
            assert requests.get(f"{server.root}/v2/health/ready").ok
            assert metrics(server)["sparring_staleness_seconds", None] > 1
            (tmp_path / "away").rename(tmp_path / "copy")
            history.promote(line, 3, "")
            serves(3)
        finally:
            over.set()
        for client in clients:
            client.result()
        assert metrics(server)["sparring_generation", None] == 3
    assert server.process.returncode == 0


def test_what_cannot_be_served_is_refused_at_the_start(trained, server):
    def refusal(*arguments):
        return sparring("serve", *arguments, "--store", trained, code=2, timeout=120).stderr

    assert "has no policy.onnx" in refusal("own@0", "--port=0")
    assert "Choose another --port" in refusal("own", "--port", urlsplit(server.url).port)


@pytest.mark.usefixtures("toy")
def test_a_jax_policy_with_memory_and_chance(store):
    seen = {"observation/pixels": np.ones((3, 2, 2), int), "observation/body/speed": np.eye(3)}
    with serving("toy@0", store.uri, "--max-batch=4") as server:
        _, first = server.infer(**seen)
        carry = {name: array for name, array in first.items() if name.startswith("carry/")}
        _, second = server.infer(**seen, **carry)
        step = (4 + np.eye(3)) * [1, 2, 3]
        assert second["action/total"].tolist() == (100 + 2 * step).tolist()
        assert second["carry/steps"].tolist() == [2, 2, 2]
        assert len({*first["action/dice"], *second["action/dice"]}) > 4
        half = server.post(tensors(**seen, **{"carry/steps": [0, 0, 0]}))
        assert "Send all of the memory" in half.json()["error"]
        scaled = server.post(tensors(**seen | {"observation/pixels": np.full((3, 2, 2), 0.5)}))
        assert "fit UINT8" in scaled.json()["error"]


def test_waiting_requests_share_a_call_but_not_a_failure():
    calls = []

    def root(inputs):
        calls.append(len(inputs["x"]))
        with np.errstate(invalid="ignore"):
            return {"y": np.sqrt(inputs["x"])}

    async def ask(*values):
        model, batcher = Model(0, "", {"x": None}, {}, {}, root), Batcher(most_rows=3)
        asked = [batcher.submit(model, {"x": np.array([x])}, 1) for x in values]
        return await asyncio.gather(*asked, return_exceptions=True)

    *good, bad = asyncio.run(ask(1.0, 4.0, 9.0, 16.0, -1.0))
    assert [each["y"].tolist() for each in good] == [[1], [2], [3], [4]]
    assert isinstance(bad, SparringError)
    assert calls == [3, 2, 1, 1]


def test_requests_for_another_model_do_not_cut_a_call_short():
    calls = []

    async def ask():
        def run(inputs):
            calls.append(inputs["x"].tolist())
            return inputs

        models, batcher = [Model(n, "", {"x": None}, {}, {}, run) for n in (0, 1)], Batcher(3)
        await asyncio.gather(*(batcher.submit(models[x % 2], {"x": [x]}, 1) for x in range(8)))

    asyncio.run(ask())
    assert calls == [[0, 2, 4], [1, 3, 5], [6], [7]]


@pytest.mark.parametrize(("gone", "expected"), [(False, [[1, 2, 3]]), (True, [[1], [3]])])
def test_only_rows_whose_client_still_waits_are_finished(gone, expected):
    finished, asked = [], []

    def finish(model, inputs, outputs):
        finished.append(inputs["x"].tolist())
        return {"y": -outputs["y"]}

    async def ask():
        loop = asyncio.get_running_loop()

        def run(inputs):
            if gone:
                loop.call_soon_threadsafe(asked[1].cancel)
            return {"y": inputs["x"]}

        model, batcher = Model(0, "", {"x": None}, {}, {}, run), Batcher(most_rows=3)
        asked.extend(batcher.submit(model, {"x": np.array([x])}, 1, finish) for x in (1, 2, 3))
        return [(await asked[index])["y"].tolist() for index in (0, 2)]

    assert asyncio.run(ask()) == [[-1], [-3]]
    assert finished == expected
