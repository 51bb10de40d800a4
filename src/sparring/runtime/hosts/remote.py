"""A train step's JobSet, by way of the namespace's controller, which has the rights to it."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

import requests

from sparring.common.errors import ServerError
from sparring.common.retry import retrying

Object = dict[str, Any]

CONTROLLER = "sparring-controller"
"""The name of its Deployment and of its Service."""
ADDRESS_VARIABLE = "SPARRING_CONTROLLER"

_TIMEOUT_SECONDS = (10, 120)


class RemoteJobSet:
    """The calls of `JobSetApi`. A controller that is away is tried for `patience` seconds."""

    def __init__(
        self,
        run_id: str,
        generation: int,
        hosts: int,
        patience: float,
        on_retry: Callable[[BaseException], None] = lambda error: None,
    ) -> None:
        self._subject = {"run_id": run_id, "generation": generation, "hosts": hosts}
        self._address = os.environ.get(ADDRESS_VARIABLE) or f"http://{CONTROLLER}:8080"
        self._retrying = retrying(
            lambda error: isinstance(error, ServerError) and error.transient,
            seconds=patience,
            longest_pause=5,
            on_retry=on_retry,
        )

    @cached_property
    def name(self) -> str:
        return str(self._call("name"))

    def create(self) -> Object | None:
        """None if the name is taken."""
        return self._object("create")

    def jobset(self) -> Object | None:
        return self._object("jobset")

    def delete(self, jobset: Object) -> None:
        self._call("delete", uid=jobset["metadata"]["uid"])

    def job(self) -> Object | None:
        return self._object("job")

    def refusal(self) -> str:
        return str(self._call("refusal"))

    def pods(self) -> list[Object]:
        return list(self._call("pods"))

    def log(self, pod: str, since_seconds: int | None = None) -> str:
        return str(self._once("log", pod=pod, since_seconds=since_seconds))

    def _object(self, call: str) -> Object | None:
        found = self._call(call)
        return dict(found) if found else None

    def _call(self, call: str, **arguments: object) -> Any:
        return self._retrying(self._once, call, **arguments)

    def _once(self, call: str, **arguments: object) -> Any:
        request = self._subject | arguments | {"call": call}
        try:
            with requests.Session() as session:
                session.trust_env = False  # The controller knows a step by its pod's address.
                answer = session.post(self._address, json=request, timeout=_TIMEOUT_SECONDS)
            said = answer.json()
        except requests.RequestException as error:
            raise ServerError(
                f"Sparring's controller, which starts the workers of train.hosts, does not answer "
                f"at {self._address} ({type(error).__name__}).",
                "`sparring doctor` checks it.",
            ) from error
        if not answer.ok:
            raise ServerError(str(said), status=answer.status_code)
        return said
