"""Calls to Kubeflow Pipelines, with time limits, paging, and failures that name their fix."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import kfp_server_api
import urllib3
from tenacity import Retrying

from sparring.backends.kubeflow.credentials import CA_FILE, COOKIE, TOKEN, TOKEN_FILE, Credentials
from sparring.common.errors import InputError, ServerError
from sparring.common.kube import Kubernetes
from sparring.common.retry import retrying
from sparring.recipe.cluster import Cluster, check_host

HOST_VARIABLE = "SPARRING_KFP_HOST"
FIRST_PAUSE = 0.5

_CONNECT_SECONDS = 10
_HEALTH_SECONDS = 10
_ANSWER_SECONDS = 120
_PAGE_SIZE = 100
_PORT_FORWARD = "kubectl port-forward -n kubeflow svc/ml-pipeline-ui 8080:80"
_FORWARDED = "http://localhost:8080"
_PROXIED = re.compile(r"https://.+/api/v1/namespaces/[^/]+/services/[^/]+/proxy")
_ADDRESS_ADVICE = (
    "Give the address of the Pipelines UI or API; behind Kubeflow's gateway it ends in /pipeline."
)

Resource = dict[str, Any]
"""An experiment, pipeline, version, run or recurring run, as the API's JSON."""


def _retrying() -> Retrying:
    def may_pass(error: BaseException) -> bool:
        # A host that is down or silent (to urllib3, both time-outs) is reported at once.
        absent = isinstance(error.__cause__, urllib3.exceptions.TimeoutError)
        return isinstance(error, ServerError) and error.transient and not absent

    return retrying(may_pass, attempts=4, first_pause=FIRST_PAUSE)


def choose_host(given: str | None, cluster: Cluster) -> str:
    """The address to use: the one given, else $SPARRING_KFP_HOST, else `cluster.host`."""
    host = given or os.environ.get(HOST_VARIABLE) or cluster.host
    if not host:
        raise InputError(
            f"No Kubeflow host is set. Give --host (HOST= with make), ${HOST_VARIABLE} or "
            f"cluster.host; after `{_PORT_FORWARD}` it is {_FORWARDED}."
        )
    try:
        return check_host(host)
    except ValueError as error:
        raise InputError(f"The Kubeflow host cannot be used: {error}.") from error


def _api_client(host: str, credentials: Credentials) -> kfp_server_api.ApiClient:
    """The generated client, since `kfp.Client` guesses: kubeconfig, Google login, ~/.config/kfp."""
    config = kfp_server_api.Configuration(host=host)
    config.ssl_ca_cert = os.environ.get(CA_FILE) or None
    if config.ssl_ca_cert and not Path(config.ssl_ca_cert).is_file():
        raise InputError(f"${CA_FILE} names no file: {config.ssl_ca_cert}")
    # Only the caller knows what is safe to repeat, and a redirect leads to a login page.
    config.retries = urllib3.Retry(total=0, redirect=False, respect_retry_after_header=False)
    if credentials.token():
        config.api_key["authorization"] = "read before each request"
        config.api_key_prefix["authorization"] = "Bearer"
        config.refresh_api_key_hook = lambda current: current.api_key.update(
            authorization=credentials.token()
        )
    client = kfp_server_api.ApiClient(config, cookie=credentials.cookie)
    if not credentials.source and _PROXIED.fullmatch(host):
        _sign_in_to_kubernetes(client, host)
    return client


def _sign_in_to_kubernetes(client: kfp_server_api.ApiClient, host: str) -> None:
    """The kubeconfig's credentials go to its own API server, and to no other host."""
    kubernetes = Kubernetes()
    if not host.startswith(kubernetes.proxy_prefix):
        return
    client.rest_client.pool_manager = kubernetes.client.rest_client.pool_manager
    if (signed := kubernetes.client.configuration.auth_settings)():
        client.configuration.api_key["authorization"] = "read before each request"
        client.configuration.refresh_api_key_hook = lambda current: current.api_key.update(
            authorization=signed()["BearerToken"]["value"]
        )


class Kubeflow:
    """One namespace of one server. Connecting checks that the server is there."""

    def __init__(self, host: str, cluster: Cluster) -> None:
        self.host = host
        self.credentials = Credentials.for_host(host)
        self._client = client = _api_client(host, self.credentials)
        self.experiments = kfp_server_api.ExperimentServiceApi(client)
        self.pipelines = kfp_server_api.PipelineServiceApi(client)
        self.uploads = kfp_server_api.PipelineUploadServiceApi(client)
        self.runs = kfp_server_api.RunServiceApi(client)
        self.recurring_runs = kfp_server_api.RecurringRunServiceApi(client)
        self.namespace: str | None = None
        health = _retrying()(self._health)
        self._through_the_ui = "apiServerReady" in health
        self.multi_user = bool(health.get("multi_user"))
        self.release: str = health.get("tag_name") or health.get("apiServerTagName") or "unknown"
        # A single-user server runs everything in its own namespace.
        if self.multi_user:
            self.namespace = cluster.namespace

    def is_before(self, major: int, minor: int) -> bool:
        """A build that has no version is taken to be recent."""
        found = re.match(r"v?(\d+)\.(\d+)", self.release)
        return bool(found and (int(found[1]), int(found[2])) < (major, minor))

    def require_support(self, cluster: Cluster) -> None:
        """The server's own refusal names nothing, or comes when the run is half done."""
        if self.is_before(2, 16):
            raise InputError(
                f"{self.host} runs Kubeflow Pipelines {self.release}, on which runs die after "
                "their first collection. Upgrade it to 2.16 or later."
            )
        if cluster.retry_policy and self.is_before(2, 18):
            raise InputError(
                f"Kubeflow Pipelines {self.release} does not know cluster.retry_policy. Remove "
                "that key: Sparring's controller sees to retries."
            )

    def run_with_workflow(self, run_id: str) -> Resource:
        """Only the first API gives a run's Workflow. The second's task details go stale."""
        return self.call_once("follow the run", self._get(f"/apis/v1beta1/runs/{run_id}"))

    def log(self, run_id: str, pod: str, namespace: str | None) -> str:
        get = self._get(f"/apis/v1alpha1/runs/{run_id}/nodes/{pod}/log")
        if self._through_the_ui:
            get = self._get("/k8s/pod/logs", podname=pod, runid=run_id, podnamespace=namespace)
        return str(_retrying()(self._send, "read a log", get).data.decode(errors="replace"))

    def _get(self, path: str, **query: str | None) -> Any:
        """A call that the generated client lacks."""
        given = [pair for pair in query.items() if pair[1]]
        options = {"auth_settings": ["Bearer"], "_return_http_data_only": True}
        return partial(self._client.call_api, path, "GET", query_params=given, **options)

    def _health(self) -> Resource:
        ask = kfp_server_api.HealthzServiceApi(self._client).healthz_service_get_healthz
        health = self.call_once("check the server", ask, _HEALTH_SECONDS)
        # The UI answers for an API server that took more than a second, and then knows nothing.
        if health.get("apiServerReady") is False:
            raise self._refusal("check the server", 503, "the API server is not ready")
        return health

    def scope(self) -> dict[str, Any]:
        """The namespace, as a call's argument or a resource's field."""
        if self.multi_user and not self.namespace:
            raise InputError(
                f"{self.host} serves several users and needs a namespace. Set cluster.namespace "
                "to your Kubeflow profile's, in the recipe or its cluster profile."
            )
        return {"namespace": self.namespace} if self.namespace else {}

    def url(self, page: str) -> str:
        """A page of the UI, which has an address of its own where `host` is the bare API."""
        default = _FORWARDED if _PROXIED.fullmatch(self.host) else self.host
        return f"{(os.environ.get('KF_PIPELINES_UI_ENDPOINT') or default).rstrip('/')}/#/{page}"

    def call(
        self, purpose: str, method: Any, seconds: int = _ANSWER_SECONDS, **arguments: Any
    ) -> Resource:
        """Makes a call that is safe to repeat, again if the server has a passing fault."""
        return _retrying()(self.call_once, purpose, method, seconds, **arguments)

    def call_once(
        self, purpose: str, method: Any, seconds: int = _ANSWER_SECONDS, **arguments: Any
    ) -> Resource:
        answer = self._send(purpose, method, seconds, **arguments)
        if (resource := _json_object(answer.data)) is None:
            raise ServerError(
                f"Could not {purpose}: {self.host} answered with a page, not as Kubeflow "
                "Pipelines does.",
                f"{_ADDRESS_ADVICE} If it is a login page, set ${COOKIE} or ${TOKEN}.",
                answer.status,
            )
        return resource

    def every(self, kind: str, method: Any, **arguments: Any) -> Iterator[Resource]:
        """The items on all pages of a list, which the answer holds under `kind`."""
        purpose = "list " + kind.replace("_", " ").replace("Runs", " runs")
        token = None
        while True:
            page = self.call(purpose, method, page_size=_PAGE_SIZE, page_token=token, **arguments)
            yield from page.get(kind) or []
            if not (token := page.get("next_page_token")):
                return

    def named(self, name: str, kind: str, method: Any, **arguments: Any) -> Resource | None:
        found = self.every(kind, method, filter=by_name("EQUALS", name), **arguments)
        # Like the server's own test for a name that is taken, this ignores case.
        return next((item for item in found if item["display_name"].lower() == name.lower()), None)

    def create(
        self, purpose: str, method: Any, find: Callable[[], Resource | None], **arguments: Any
    ) -> Resource:
        """Sends a creation once. If the answer leaves its fate open, `find` tells it.

        The API has no idempotency key, so a second try could start the same work twice.
        """
        try:
            return self.call_once(purpose, method, **arguments)
        except ServerError as error:
            if not (error.transient or error.status == HTTPStatus.CONFLICT):
                raise
            failure = error
        try:
            for pauses in (0, 1, 2, 4):
                time.sleep(pauses * FIRST_PAUSE)
                if found := find():
                    return found
        except ServerError as error:
            raise ServerError(
                failure.problem,
                f"Whether it took effect could not be checked: look at {self.url('runs')} before "
                "you try again.",
                failure.status,
            ) from error
        raise ServerError(
            failure.problem, f"The server does not list it. {failure.fix}", failure.status
        )

    def _send(
        self, purpose: str, method: Any, seconds: int = _ANSWER_SECONDS, **arguments: Any
    ) -> Any:
        try:
            # Left to itself, the client turns a login page into an empty answer.
            answer = method(
                **arguments, _preload_content=False, _request_timeout=(_CONNECT_SECONDS, seconds)
            )
            answer.read(cache_content=True)
        except kfp_server_api.ApiException as error:
            raise self._refusal(purpose, error.status, error.body) from None
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", None) or error
            raise self._silence(purpose, cause) from cause
        return answer

    def _refusal(self, purpose: str, status: int, body: str | None) -> ServerError:
        details = _json_object(body or "") or {}
        said = str(details.get("message") or details.get("error_message") or "")
        if not details and "<" not in (body or ""):
            said = body or ""
        said = " ".join(self.credentials.hidden(said).split())[:500].rstrip(".")
        problem = f"Could not {purpose}: {self.host} answered {status}"
        return ServerError(
            f"{problem} ({said})." if said else f"{problem}.", self._fix(status), status
        )

    def _fix(self, status: int) -> str:
        source = self.credentials.source
        sign_in = f"Sign in by setting ${TOKEN}, ${TOKEN_FILE} or ${COOKIE}."
        if source:
            sign_in = f"The credentials in {source} were not accepted: renew them."
        if status == HTTPStatus.UNAUTHORIZED:
            return sign_in
        if 300 <= status < 400:
            return f"A redirect usually leads to a login page. {sign_in} {_ADDRESS_ADVICE}"
        if status == HTTPStatus.FORBIDDEN:
            where = f"the namespace {self.namespace}" if self.namespace else "Kubeflow Pipelines"
            rights = "Check cluster.namespace and cluster.service_account, or ask for access to "
            rights += f"{where}."
            return rights if source else f"{sign_in} {rights}"
        if status == HTTPStatus.NOT_FOUND:
            return _ADDRESS_ADVICE
        if status == HTTPStatus.CONFLICT:
            return "Something of that name exists, or was changed at the same time. Try again."
        if status >= 500 or status == HTTPStatus.TOO_MANY_REQUESTS:
            return "Try again; if it lasts, read `kubectl logs -n kubeflow deploy/ml-pipeline`."
        return "Mend what the server names; `sparring doctor` checks the settings."

    def _silence(self, purpose: str, cause: Exception) -> ServerError:
        if isinstance(cause, urllib3.exceptions.SSLError):
            return ServerError(
                f"Could not {purpose}: the TLS connection to {self.host} failed ({cause}).",
                f"For a private certificate authority set ${CA_FILE}; a port-forward is http://.",
            )
        if isinstance(cause, urllib3.exceptions.NewConnectionError):
            reason = f"is unreachable ({getattr(cause.__cause__, 'strerror', None) or cause})"
        elif isinstance(cause, urllib3.exceptions.TimeoutError):
            reason = "did not answer in time"
        else:
            reason = "closed the connection"
        return ServerError(
            f"Could not {purpose}: {self.host} {reason}.",
            f"Check the address, or open one with `{_PORT_FORWARD}`.",
        )


def by_name(operation: str, name: str) -> str:
    """A list's `filter`. The server unquotes it once more than HTTP does."""
    predicate = {"key": "display_name", "operation": operation, "string_value": name}
    return quote(json.dumps({"predicates": [predicate]}))


def _json_object(text: str | bytes) -> Resource | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
