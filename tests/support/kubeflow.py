"""A stand-in for the Kubeflow Pipelines API on loopback. It stores things and runs nothing.

Runs are replayed from `recorded/`. It also answers the few calls made to Kubernetes itself.
Whatever it stores must fit the models of KFP's generated client. The 2.17 server's own swagger is
not part of the repository: where it lies in ../shared, whole requests and answers must fit it too.
"""

import email
import json
import re
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlsplit

import kfp_server_api
import yaml
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2

from sparring.loop.parameters import pack
from tests.support import ROOT
from tests.support.swagger import Swagger

SWAGGER = "schemas/kfp_api_single_file.swagger.json"
API = "/apis/v2beta1/"
_RECORDED = ROOT / "tests/support/recorded"
_PAGE_SIZE = 2
CONTROLLER = "deployments/sparring-controller"
# Each collection: the field that a list has it in, the field of its id, and its model.
_KINDS = {
    "experiments": ("experiments", "experiment_id", "V2beta1Experiment"),
    "pipelines": ("pipelines", "pipeline_id", "V2beta1Pipeline"),
    "versions": ("pipeline_versions", "pipeline_version_id", "V2beta1PipelineVersion"),
    "runs": ("runs", "run_id", "V2beta1Run"),
    "recurringruns": ("recurringRuns", "recurring_run_id", "V2beta1RecurringRun"),
}
_TYPES = {"STRING": str, "NUMBER_INTEGER": int}


class RefusedError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


@dataclass
class Fault:
    request: str
    """A pattern for the whole of `METHOD path`, the path without its fixed start."""
    status: int | None
    """None hangs up without an answer."""
    applied: bool = False
    """Whether the request takes effect all the same."""
    times: int = 10**6
    after: int = 0
    """How many such requests pass first."""
    body: str | None = None


def recorded(name):
    return json.loads((_RECORDED / f"{name}.json").read_text())


def recorded_for(name, recipe, store):
    """A recorded run as one of this recipe's, whose parameters are nested as Kubeflow does it."""
    given = {"parameterValues": {"overrides": "", "seed": 0, "store": store}}
    task = {"inputs": {"parameters": {"recipe": {"runtimeValue": {"constant": pack(recipe)}}}}}
    arguments = [{"name": "task", "value": json.dumps(each)} for each in (given, task)]
    workflow = recorded(name)
    workflow["spec"].setdefault("templates", []).append({"arguments": {"parameters": arguments}})
    return workflow


@cache
def _swagger():
    path = ROOT.parent / "shared" / SWAGGER
    return Swagger(path) if path.exists() else None


def model_faults(value, name):
    """What in a JSON value does not fit the type `name`, as KFP's generated client spells it."""
    plain = {"str": str, "datetime": str, "bool": bool, "int": int, "dict": dict, "object": object}
    if name.startswith("list["):
        return [fault for each in value for fault in model_faults(each, name[5:-1])]
    if kind := plain.get(name.partition("(")[0]):
        return [] if isinstance(value, kind) else [f"{value!r} is no {name}"]
    model = getattr(kfp_server_api, name)
    if choices := getattr(model, "allowable_values", None):
        return [] if value in choices else [f"{value!r} is none of {choices}"]
    types = {model.attribute_map[field]: kind for field, kind in model.openapi_types.items()}
    unknown = [f"{name} has no {field}" for field in value.keys() - types.keys()]
    known = [field for field in value.keys() & types.keys() if value[field] is not None]
    return unknown + [
        fault for field in known for fault in model_faults(value[field], types[field])
    ]


@cache
def documents(package):
    """A compiled pipeline's specification and its platform's, parsed as strictly as KFP does."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    spec, platform, *_ = *yaml.load_all(package, loader), {}
    json_format.ParseDict(spec, pipeline_spec_pb2.PipelineSpec())
    json_format.ParseDict(platform, pipeline_spec_pb2.PlatformSpec())
    return spec, platform


class KubeflowServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.namespaces = None
        """Those that the caller may use, which makes the server multi-user."""
        self.required = {}
        """Headers without which a request gets 401."""
        self.faults = []
        self.release = "2.17.0"
        self.through_the_ui = False
        self.workflows = []
        """What a run's Workflow is each time it is asked for; the last stays."""
        self.log = ""
        pod = {"spec": {"containers": [{"image": "images.test/cpu:1"}]}}
        self.objects = {CONTROLLER: {"spec": {"template": pod}, "status": {"availableReplicas": 1}}}
        """Of Kubernetes, such as `secrets/NAME`."""
        self.objects |= {kind: {"items": []} for kind in ("resourcequotas", "limitranges")}
        self.objects["localsubjectaccessreviews"] = {"status": {"allowed": False}}
        self.patches = []
        self.stored = {kind: [] for kind in _KINDS}
        self.packages = {}
        self.requests = []
        self.headers = []
        self.violations = []
        self.lock = threading.Lock()
        self._clock = datetime(2030, 1, 1, tzinfo=UTC)

    def active(self):
        """The cron expressions that would fire."""
        return [
            schedule["trigger"]["cron_schedule"]["cron"]
            for schedule in self.stored["recurringruns"]
            if schedule["status"] == "ENABLED"
        ]

    def firing(self, run):
        """The package and the parameters that a run, or a schedule's run, would start with."""
        version = run["pipeline_version_reference"]["pipeline_version_id"]
        return self.packages[version], run["runtime_config"]["parameters"]

    def replay(self, name):
        log = _RECORDED / f"{name}.log"
        self.workflows, self.log = [recorded(name)], log.read_text() if log.exists() else ""

    def kubeconfig(self, folder):
        context = {"name": "one", "context": {"cluster": "one", "namespace": "kubeflow"}}
        cluster = {"name": "one", "cluster": {"server": self.url}}
        settings = {"current-context": "one", "contexts": [context], "clusters": [cluster]}
        (folder / "kubeconfig").write_text(json.dumps(settings))
        return str(folder / "kubeconfig")

    def add(self, kind, **fields):
        self._clock += timedelta(seconds=1)
        stamps = {_KINDS[kind][1]: str(uuid.uuid4()), "created_at": f"{self._clock:%FT%TZ}"}
        self.violations += model_faults(fields | stamps, _KINDS[kind][2])
        self.stored[kind].append(fields | stamps)
        return self.stored[kind][-1]

    def answer(self, method, url, headers, data):
        path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        if not path.startswith(("/api", "/k8s/")):
            return 200, "<!doctype html><title>Kubeflow Central Dashboard</title>"
        request = f"{method} {path.removeprefix(API)}"
        self.requests.append((request, query))
        self.headers.append(headers)
        fault = self._fault(request)
        try:
            if any(headers.get(name) != value for name, value in self.required.items()):
                raise RefusedError(401, f"{headers.get('Authorization')} is not a known token")
            if not path.startswith(API):
                result = fault or self._beside(method, path, query, data)
            elif fault is None or fault.applied:
                result = self._checked(method, path, query, headers, data)
        except RefusedError as error:
            return error.status, json.dumps({"message": str(error)})
        if fault:
            return fault.status, fault.body or json.dumps({"message": "injected fault"})
        return 200, result if isinstance(result, str) else json.dumps(result)

    def _beside(self, method, path, query, data):
        """What is not in the second API."""
        if path.startswith("/k8s/pod/logs" if self.through_the_ui else "/apis/v1alpha1/runs/"):
            return self.log
        if path.startswith("/apis/v1beta1/runs/") or "/workflows" in path:
            workflow = self.workflows.pop(0) if len(self.workflows) > 1 else self.workflows[0]
            if path.endswith("/workflows"):
                return {"items": [workflow]}
            if "/workflows/" in path:
                return workflow
            return {"pipeline_runtime": {"workflow_manifest": json.dumps(workflow)}}
        name = path.partition("/namespaces/")[2].partition("/")[2]
        if method == "PATCH":
            self.patches.append((name, json.loads(data)))
            return {}
        if name not in self.objects:
            raise RefusedError(404, f"{name} not found")
        return self.objects[name]

    def _fault(self, request):
        for fault in self.faults:
            if re.fullmatch(fault.request, request):
                fault.after -= 1
                if fault.after < 0 < fault.times:
                    fault.times -= 1
                    return fault
        return None

    def _checked(self, method, path, query, headers, data):
        body, files = None, {}
        if headers.get_content_type() == "multipart/form-data":
            head = f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode()
            for part in email.message_from_bytes(head + data).get_payload():
                name = part.get_param("name", header="Content-Disposition")
                files[name] = part.get_payload(decode=True).decode()
        elif data:
            body = json.loads(data)
        swagger = _swagger()
        if swagger and (faults := swagger.request_faults(method, path, query, body, files)):
            self.violations += faults
            raise RefusedError(400, "; ".join(faults))
        result = self._route(method, re.split("[/:]", path.removeprefix(API)), query, body, files)
        # As protobuf's JSON does, leave out what is empty, zero or false.
        result = {field: value for field, value in result.items() if value}
        if path.endswith("healthz"):  # The swagger lacks the version, and the UI has other names.
            ui = {"apiServerReady": True, "apiServerTagName": self.release}
            return result | (ui if self.through_the_ui else {"tag_name": self.release})
        if swagger:
            self.violations += swagger.answer_faults(method, path, result)
        return result

    def _route(self, method, parts, query, body, files):
        match method, *parts:
            case "GET", "healthz":
                return {"multi_user": self.namespaces is not None, "pipeline_store": "database"}
            case "GET", "pipelines", pipeline, "versions":
                return self._page("versions", query, pipeline_id=pipeline)
            case "GET", "pipelines", _, "versions", version:
                spec, platform = documents(self.packages[version])
                both = {"pipeline_spec": spec, "platform_spec": platform}
                return self._one("versions", version) | {"pipeline_spec": both}
            case "GET", ("runs" | "recurringruns") as kind, identifier:
                return self._one(kind, identifier)
            case "POST", "runs", _, "terminate":
                return {}
            case "GET", kind:
                return self._page(kind, query, namespace=self._namespace(query.get("namespace")))
            case "POST", "pipelines", "upload_version":
                self._require_known_fields(files["uploadfile"])
                pipeline = self._one("pipelines", query["pipelineid"])["pipeline_id"]
                names = {"name": query["name"], "display_name": query["display_name"]}
                version = self._unique("versions", names, pipeline_id=pipeline)
                self.packages[version["pipeline_version_id"]] = files["uploadfile"]
                return version
            case "POST", ("experiments" | "pipelines") as kind:
                return self._unique(kind, body, namespace=self._namespace(body.get("namespace")))
            case "POST", ("runs" | "recurringruns") as kind:
                return self._start(kind, body)
            case "POST", "recurringruns", schedule, verb:
                self._one("recurringruns", schedule)["status"] = f"{verb.upper()}D"
                return {}
            case "DELETE", "recurringruns", schedule:
                self.stored["recurringruns"].remove(self._one("recurringruns", schedule))
                return {}
        raise RefusedError(501, "the stand-in lacks this call")

    def _require_known_fields(self, package):
        documents(package)
        first_known = {"activeDeadlineSeconds: 604800": "2.17", "policy: POLICY_": "2.18"}
        if any(field in package and self.release < since for field, since in first_known.items()):
            raise RefusedError(400, "unknown template format")

    def _namespace(self, namespace):
        if self.namespaces is None:
            return None
        if not namespace:
            raise RefusedError(400, "a namespace is required in multi-user mode")
        if namespace not in self.namespaces:
            raise RefusedError(403, f"the user may not use the namespace {namespace}")
        return namespace

    def _one(self, kind, identifier):
        for item in self.stored[kind]:
            if item[_KINDS[kind][1]] == identifier:
                return item
        raise RefusedError(404, f"{identifier} not found")

    def _within(self, kind, name, scope):
        def holder(item):
            return self._one("experiments", item["experiment_id"]) if kind == "runs" else item

        return [
            item
            for item in self.stored[kind]
            if all(holder(item).get(key) == value for key, value in scope.items())
            and (name is None or item["display_name"].lower() == name.lower())  # as in MySQL
        ]

    def _page(self, kind, query, **scope):
        name, part = None, ""
        if "filter" in query:
            (predicate,) = json.loads(unquote_plus(query["filter"]))["predicates"]
            assert predicate["key"] == "display_name"
            value = predicate["string_value"]
            name, part = {"EQUALS": (value, ""), "IS_SUBSTRING": (None, value)}[
                predicate["operation"]
            ]
        items = [item for item in self._within(kind, name, scope) if part in item["display_name"]]
        if query.get("sort_by") == "created_at desc":
            items.reverse()
        start = int(query.get("page_token", 0))
        end = start + min(int(query.get("page_size", _PAGE_SIZE)), _PAGE_SIZE)
        return {
            _KINDS[kind][0]: items[start:end],
            "total_size": len(items),
            "next_page_token": str(end) if end < len(items) else "",
        }

    def _unique(self, kind, fields, **scope):
        if self._within(kind, fields["display_name"], scope):
            raise RefusedError(409, f"the name {fields['display_name']} already exists")
        return self.add(kind, **fields | {key: value for key, value in scope.items() if value})

    def _start(self, kind, body):
        namespace = self._one("experiments", body["experiment_id"]).get("namespace")
        package, parameters = self.firing(body)
        declared = documents(package)[0]["root"]["inputDefinitions"]["parameters"]
        for name, value in parameters.items():
            if name not in declared or type(value) is not _TYPES[declared[name]["parameterType"]]:
                raise RefusedError(400, f"the pipeline does not take {name}={value!r}")
        fields = {"service_account": "pipeline-runner"} | body
        if kind == "recurringruns":
            fields["status"] = f"{body['mode']}D"
            fields |= {"namespace": namespace} if namespace else {}
        return self.add(kind, **fields)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, text = self.server.answer(self.command, self.path, self.headers, data)
        if status is None:
            return
        self.send_response(status)
        if 300 <= status < 400:
            self.send_header("Location", f"{self.server.url}{API}login")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def kubeflow_server(tls=None):
    with KubeflowServer() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
    assert server.violations == []
