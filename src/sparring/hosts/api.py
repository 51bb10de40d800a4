"""The few calls to Kubernetes that a launcher makes, in its own namespace."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import client, config

from sparring.errors import SparringError, TerminatedError
from sparring.hosts.jobset import CONTAINER, GROUP, JOB, VERSION

Object = dict[str, Any]

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REQUEST_SECONDS = 30


class RefusedError(SparringError):
    """Kubernetes answered, and the same call would get the same answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """An API server that is away, as during an upgrade, is tried for `patience` seconds."""

    def __init__(self, patience: float, stop: Callable[[], bool]) -> None:
        self._client, self.namespace = _connect()
        self._patience = patience
        self._stop = stop
        self._jobsets = f"/apis/{GROUP}/{VERSION}/namespaces/{self.namespace}/jobsets"
        self._jobs = f"/apis/batch/v1/namespaces/{self.namespace}/jobs"
        self._pods = f"/api/v1/namespaces/{self.namespace}/pods"

    def create(self, manifest: Object) -> Object | None:
        """None if the name is taken."""
        try:
            query = {"fieldValidation": "Strict"}
            return self._object("POST", self._jobsets, query, manifest, absent=(409,))
        except RefusedError as error:
            if error.status != 404:
                raise
            raise SparringError(
                "Training on many hosts needs JobSet, which this cluster lacks. Install it "
                "(docs/cluster-setup.md), or set train.hosts=1."
            ) from error

    def jobset(self, name: str) -> Object | None:
        return self._object("GET", f"{self._jobsets}/{name}")

    def delete(self, jobset: Object) -> None:
        """Deletes this very JobSet, never a successor. It stays until its pods have gone."""
        metadata = jobset["metadata"]
        body = {"propagationPolicy": "Foreground", "preconditions": {"uid": metadata["uid"]}}
        self._object("DELETE", f"{self._jobsets}/{metadata['name']}", {}, body, absent=(404, 409))

    def job(self, name: str) -> Object | None:
        return self._object("GET", f"{self._jobs}/{name}-{JOB}-0")

    def pods(self, name: str) -> list[Object]:
        query = {"labelSelector": f"jobset.sigs.k8s.io/jobset-name={name}"}
        return list(json.loads(self._call("GET", self._pods, query))["items"])

    def log(self, pod: str, query: dict[str, str]) -> str:
        """Lines that start with their time. Tried once: a log is not worth waiting for."""
        query = query | {"container": CONTAINER, "timestamps": "true"}
        return self._call("GET", f"{self._pods}/{pod}/log", query, retry=False)

    def _object(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None = None,
        body: Object | None = None,
        absent: tuple[int, ...] = (404,),
    ) -> Object | None:
        try:
            return dict(json.loads(self._call(method, path, query or {}, body)))
        except RefusedError as error:
            if error.status in absent:
                return None
            raise

    def _call(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        body: Object | None = None,
        *,
        retry: bool = True,
    ) -> str:
        deadline, pause = time.monotonic() + self._patience, 0.25
        while True:
            try:
                response = self._client.call_api(
                    path,
                    method,
                    query_params=list(query.items()),
                    header_params={"Content-Type": "application/json"},
                    body=body,
                    auth_settings=["BearerToken"],
                    _return_http_data_only=True,
                    _preload_content=False,
                    _request_timeout=_REQUEST_SECONDS,
                )
                return str(response.data.decode(errors="replace"))
            except client.ApiException as error:
                cause = _message(error)
                if 400 <= error.status < 500 and error.status != 429:
                    raise RefusedError(error.status, _advice(error.status, cause)) from error
            except urllib3.exceptions.HTTPError as error:
                cause = str(error)
            if not retry or time.monotonic() + pause > deadline:
                raise SparringError(f"Kubernetes did not answer {method} {path}: {cause}")
            if self._stop():
                raise TerminatedError(f"Told to stop while Kubernetes did not answer: {cause}")
            time.sleep(pause)
            pause = min(2 * pause, 5)


def _connect() -> tuple[client.ApiClient, str]:
    settings = client.Configuration()
    settings.retries = False
    try:
        if path := os.environ.get("KUBECONFIG"):
            config.load_kube_config(path, client_configuration=settings, persist_config=False)
            _, current = config.list_kube_config_contexts(path)
            namespace = current["context"].get("namespace", "default")
        else:
            config.load_incluster_config(settings)
            namespace = _OWN_NAMESPACE.read_text().strip()
    except (config.ConfigException, OSError) as error:
        raise SparringError(
            f"The train step cannot reach Kubernetes to start its workers: {error} It needs its "
            "pod's service account token, or $KUBECONFIG."
        ) from error
    return client.ApiClient(settings), namespace


def _message(error: client.ApiException) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (TypeError, ValueError, KeyError):
        return f"{error.status} {error.reason}"


def _advice(status: int, cause: str) -> str:
    if status in (401, 403):
        return (
            f"Kubernetes refused the train step: {cause}. Apply an overlay from k8s/ to this "
            "namespace, and set cluster.service_account to the account that it names."
        )
    return f"Kubernetes refused the train step: {cause}"
