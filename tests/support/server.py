"""`sparring serve` in a process of its own, and a small client."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx.parser
import requests

from sparring.loop.run import provenance
from sparring.recipe.loading import recipe_from_json
from sparring.store.folders import FILES
from sparring.store.generations import first_decision
from sparring.store.line import Line
from sparring.store.records.registry import Event, Registry

# The action is skill × observation, plus all that the episode has seen.
NETWORK = """
<ir_version: 8, opset_import: ["" : 18]>
policy (float[BATCH, 2] observation, float[BATCH, 2] carry)
    => (float[BATCH, 2] action, float[BATCH, 2] next_carry) {
    skill = Constant <value = float {0}> ()
    scaled = Mul(observation, skill)
    action = Add(scaled, carry)
    next_carry = Add(observation, carry)
}
"""


def writes_network(batch="batch"):
    """`params.train` for the counter's project. It stamps the skill into the file's bytes."""
    model = onnx.parser.parse_model(NETWORK.replace("BATCH", batch).replace("{0}", "{123456}"))
    before, after = model.SerializeToString().split(np.float32(123456).tobytes())
    data = f"{before!r} + __import__('struct').pack('<f', skill) + {after!r}"
    return f"open(out + '/policy.onnx', 'wb').write({data})"


def tensors(**arrays):
    kinds = {"f": "FP64", "i": "INT64", "b": "BOOL", "U": "BYTES"}
    listed = [(name, np.asarray(array)) for name, array in arrays.items()]
    return [
        {"name": name, "shape": a.shape, "datatype": kinds[a.dtype.kind], "data": a.tolist()}
        for name, a in listed
    ]


def eventually(holds, seconds=120):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Server:
    def __init__(self, process, url, log):
        self.process, self.url, self.log = process, url, log
        self.root = url.partition("/v2/")[0]

    def post(self, inputs, path="", **fields):
        return requests.post(f"{self.url}{path}/infer", json={"inputs": inputs, **fields})

    def infer(self, path="", **arrays):
        """The generation that answered, and its outputs."""
        answer = self.post(tensors(**arrays), path)
        assert answer.ok, answer.text
        body = answer.json()
        outputs = {t["name"]: np.reshape(t["data"], t["shape"]) for t in body["outputs"]}
        return int(body["model_version"]), outputs


@contextmanager
def serving(reference, store, *options):
    command = [sys.executable, "-m", "sparring", "serve", reference, "--store", str(store)]
    command += ["--port=0", "--poll-seconds=0.05", "--json", *options]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            printed = ""
            while not printed.endswith("}\n"):
                printed += (line := process.stdout.readline())
                assert line, Path(log.name).read_text()
            yield Server(process, json.loads(printed)["url"], Path(log.name))
        finally:
            process.terminate()


def network(signature, body):
    """The bytes of an ONNX file, from the text form of its graph."""
    text = f'<ir_version: 8, opset_import: ["" : 18]> policy {signature} {{ {body} }}'
    return onnx.parser.parse_model(text).SerializeToString()


def bare_plan(line, number):
    """The plan of a generation that goes on from the one before it, and reads nothing."""
    plan = {"parent": line.id(number - 1, "train") if number else None, "datasets": []}
    return plan | {"champion": None, "collector": None, "replay": [], "rollbacks": 0, "changed": {}}


def store_folders(store, *folders, run_id="run-1", **sections):
    """The external line `own`, with a generation for each `{file: bytes}`. 0 is its champion."""
    commands = {step: {"command": ["true"]} for step in ("train", "evaluate")}
    recipe = recipe_from_json({"name": "own", "method": "external", **commands, **sections})
    line, origin = Line(store, "own"), provenance(recipe, run_id)
    for number, files in enumerate(folders):
        plan = bare_plan(line, number)
        store.attempt(line.id(number, "plan")).commit(origin, "plan", number, [], plan)
        attempt = store.attempt(line.id(number, "train"))
        for name, data in files.items():
            attempt.write(FILES + name, data)
        summary = {"params_sha256": "", "updates": 0, "finite": True}
        attempt.commit(origin, "train", number, [], summary)
    start = Event(action="start", champion=0, previous=None, who=run_id, when="", reason="")
    last = first_decision(run_id).model_copy(update={"generation": number})
    line.start(Registry(revision=0, champion=0, head=number, decision=last, history=[start]))
    return line
