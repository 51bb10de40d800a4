"""The controller's process."""

import logging
import os
import threading
import time

from sparring.backends.controller.runs import Runs, carrying_on
from sparring.backends.controller.server import Server
from sparring.common.errors import InputError
from sparring.common.kube import Kubernetes
from sparring.common.signals import noting_stop_signals
from sparring.common.version import code_version

_LOOK_SECONDS = 3
_SCHEDULES_SECONDS = 30
_UNHEALTHY_SECONDS = 120

log = logging.getLogger(__name__)


def control(namespace: str | None, host: str, port: int) -> None:
    """Returns when it is told to stop."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    kubernetes = Kubernetes(namespace)
    runs = Runs(kubernetes)
    runs.look()  # A lack of rights, or of Argo, ends the process with its cause.
    looked = time.monotonic()

    def is_healthy() -> bool:
        return time.monotonic() - looked < _UNHEALTHY_SECONDS

    try:
        server = Server((host, port), kubernetes, runs.calling_from, is_healthy)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}.") from error
    with server, noting_stop_signals() as stop:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        if kubeflow := os.environ.get("SPARRING_KFP_HOST"):
            threading.Thread(target=_schedule, args=(kubernetes, kubeflow), daemon=True).start()
        log.info("Sparring %s looks after the runs in %s.", code_version(), kubernetes.namespace)
        while not stop():
            time.sleep(_LOOK_SECONDS)
            with carrying_on("The Workflows"):
                runs.look()
                looked = time.monotonic()
        server.shutdown()
        runs.finish_errands()


def _schedule(kubernetes: Kubernetes, host: str) -> None:
    from sparring.backends.controller.schedules import apply_schedules

    while True:
        with carrying_on("The schedules in ConfigMaps"):
            apply_schedules(kubernetes, host.rstrip("/"))
        time.sleep(_SCHEDULES_SECONDS)
