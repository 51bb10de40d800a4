"""The controller's calls to Kubernetes about JobSets."""

from sparring.common.errors import SparringError
from sparring.common.kube import Custom, Kubernetes, KubernetesError, Object
from sparring.runtime.hosts.jobset import CONTAINER, GROUP, JOB, LEAST_VERSION, VERSION

_JOBSETS = {"group": GROUP, "version": VERSION, "plural": "jobsets"}
_INSTALL = f"Install JobSet {LEAST_VERSION} or newer (docs/cluster-setup.md), or set train.hosts=1."


def every_jobset(kube: Kubernetes) -> list[Object]:
    """Sparring's. A cluster without JobSet has none."""
    listing, own = kube.custom.list_namespaced_custom_object, "app.kubernetes.io/name=sparring"
    return list((kube.find(listing, label_selector=own, **_JOBSETS) or {}).get("items", []))


class JobSetApi:
    def __init__(self, kube: Kubernetes, name: str) -> None:
        self.name = name
        self._kube, self._jobsets = kube, Custom(kube, _JOBSETS)

    def create(self, manifest: Object) -> Object | None:
        """None if the name is taken."""
        try:
            return self._jobsets.create(manifest)
        except KubernetesError as error:
            if error.status == 409:
                return None
            if error.status == 404:
                raise SparringError(f"This cluster has no JobSet. {_INSTALL}") from error
            if "unknown field" in str(error):
                raise SparringError(
                    f"This cluster's JobSet is too old. {_INSTALL} {error}"
                ) from error
            raise

    def jobset(self) -> Object | None:
        return self._jobsets.find(self.name)

    def delete(self, jobset: Object) -> None:
        """Deletes this very JobSet, never a successor. It stays until its pods have gone."""
        same = {"uid": jobset["metadata"]["uid"]}
        try:
            self._jobsets.delete(self.name, propagationPolicy="Foreground", preconditions=same)
        except KubernetesError as error:
            if error.status != 409:
                raise

    def job(self) -> Object | None:
        return self._kube.find(self._kube.batch.read_namespaced_job, name=f"{self.name}-{JOB}-0")

    def refusal(self) -> str:
        """Why the Job could last not make a pod. Only an event tells."""
        about = f"involvedObject.name={self.name}-{JOB}-0,reason=FailedCreate"
        found = self._kube.call(self._kube.core.list_namespaced_event, field_selector=about)[
            "items"
        ]
        newest: Object = max(found, key=lambda event: event.get("lastTimestamp") or "", default={})
        return str(newest.get("message", ""))

    def pods(self) -> list[Object]:
        selector = f"jobset.sigs.k8s.io/jobset-name={self.name}"
        found = self._kube.call(self._kube.core.list_namespaced_pod, label_selector=selector)
        return list(found["items"])

    def log(self, pod: str, since_seconds: int | None = None) -> str:
        """Lines that start with their time. Tried once: a log is not worth waiting for."""
        read = self._kube.core.read_namespaced_pod_log
        limits = {"since_seconds": since_seconds} if since_seconds else {}
        return self._kube.text(read, name=pod, container=CONTAINER, timestamps=True, **limits)
