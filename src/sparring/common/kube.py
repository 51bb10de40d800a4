"""Calls to Kubernetes, from a pod or with the user's kubeconfig. Answers are the API's JSON."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import client, config

from sparring.common.errors import ServerError
from sparring.common.retry import retrying

Object = dict[str, Any]

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUT_SECONDS = (10, 30)
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class KubernetesError(ServerError):
    """The API server refused a call, or did not answer."""


class Kubernetes:
    """One namespace. An API server that is away, as in an upgrade, is tried for `patience` s."""

    def __init__(
        self,
        namespace: str | None = None,
        patience: float = 3,
        on_retry: Callable[[BaseException], None] = lambda error: None,
        *,
        metadata_only: bool = False,
    ) -> None:
        """With `metadata_only`, every call must be for a list, whose items lack all else."""
        self.client, default = _connect()
        if metadata_only:
            self.client.set_default_header("Accept", _METADATA)
        self.namespace = namespace or default
        self.core = client.CoreV1Api(self.client)
        self.batch = client.BatchV1Api(self.client)
        self.apps = client.AppsV1Api(self.client)
        self.custom = client.CustomObjectsApi(self.client)
        self._retrying = retrying(
            lambda error: isinstance(error, KubernetesError) and error.transient,
            seconds=patience,
            first_pause=0.25,
            longest_pause=5,
            on_retry=on_retry,
        )

    @property
    def proxy_prefix(self) -> str:
        """How an address starts at which the API server passes requests on to a Service."""
        return f"{self.client.configuration.host.rstrip('/')}/api/v1/namespaces/"

    def call(self, method: Callable[..., Any], **arguments: Any) -> Object:
        """A method of `core`, `apps`, `batch` or `custom` that is safe to repeat."""
        return dict(json.loads(self._retrying(self.text, method, **arguments)))

    def find(self, method: Callable[..., Any], **arguments: Any) -> Object | None:
        """As `call`, but None if there is no such object."""
        try:
            return self.call(method, **arguments)
        except KubernetesError as error:
            if error.status != 404:
                raise
            return None

    def text(self, method: Callable[..., Any], **arguments: Any) -> str:
        """One try."""
        try:
            # These two are documented arguments of the generated client, despite their names.
            answer = method(
                **{"namespace": self.namespace} | arguments,
                _preload_content=False,
                _request_timeout=_TIMEOUT_SECONDS,
            )
            return str(answer.data.decode(errors="replace"))
        except client.ApiException as error:
            refusal = f"Kubernetes refused: {_message(error)}"
            raise KubernetesError(refusal, status=error.status) from error
        except urllib3.exceptions.HTTPError as error:
            host = self.client.configuration.host
            raise KubernetesError(f"Kubernetes did not answer at {host}: {error}") from error


class Custom:
    """The namespace's objects of one custom kind. A field that the server lacks fails a write."""

    def __init__(self, kubernetes: Kubernetes, kind: dict[str, str]) -> None:
        """`kind` has the API's `group`, `version` and `plural`."""
        self._kubernetes, self._api, self._kind = kubernetes, kubernetes.custom, kind

    def find(self, name: str) -> Object | None:
        get = self._api.get_namespaced_custom_object
        return self._kubernetes.find(get, name=name, **self._kind)

    def every(self, **selectors: str) -> list[Object]:
        listing = self._api.list_namespaced_custom_object
        # An empty list of metadata has null for its items.
        return list(self._kubernetes.call(listing, **selectors, **self._kind)["items"] or [])

    def create(self, body: Object) -> Object:
        return self._write(self._api.create_namespaced_custom_object, body=body)

    def replace(self, name: str, body: Object) -> Object:
        return self._write(self._api.replace_namespaced_custom_object, name=name, body=body)

    def patch(self, name: str, annotations: Object | None = None, /, **spec: object) -> None:
        """A value of None removes its key."""
        body = {"metadata": {"annotations": annotations or {}}, "spec": spec}
        self._write(self._api.patch_namespaced_custom_object, name=name, body=body)

    def delete(self, name: str, **options: object) -> None:
        delete = self._api.delete_namespaced_custom_object
        self._kubernetes.find(delete, name=name, body=options, **self._kind)

    def _write(self, method: Callable[..., Any], **arguments: Any) -> Object:
        return self._kubernetes.call(method, field_validation="Strict", **arguments, **self._kind)


def _connect() -> tuple[client.ApiClient, str]:
    settings = client.Configuration()
    settings.retries = False
    path = os.environ.get("KUBECONFIG")
    try:
        if not path and _OWN_NAMESPACE.exists():
            config.load_incluster_config(settings)
            return client.ApiClient(settings), _OWN_NAMESPACE.read_text().strip()
        config.load_kube_config(path, client_configuration=settings, persist_config=False)
        _, current = config.list_kube_config_contexts(path)
    except (config.ConfigException, OSError) as error:
        raise KubernetesError(
            f"There is no way to reach Kubernetes: {error}",
            "It takes a kubeconfig ($KUBECONFIG or ~/.kube/config) or, in a pod, the token of its "
            "service account.",
            401,
        ) from error
    return client.ApiClient(settings), current["context"].get("namespace", "default")


def _message(error: client.ApiException) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (TypeError, ValueError, KeyError):
        return f"{error.status} {error.reason}"
