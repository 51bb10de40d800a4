"""Makes and shows a train step's JobSet, for a step that has no rights to JobSets, pods or logs.

A step chooses only the generation and the number of hosts. The image, the account, the command and
the placement come from its run's Workflow, which it cannot change.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from sparring.backends.outline import ClusterRun
from sparring.common.errors import InputError
from sparring.common.kube import Kubernetes, Object
from sparring.recipe.sections.training import Train
from sparring.runtime.hosts.api import JobSetApi, every_jobset
from sparring.runtime.hosts.jobset import RUN_ID, build_jobset, jobset_name


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    call: Literal["name", "create", "jobset", "delete", "job", "refusal", "pods", "log"]
    run_id: str
    generation: int = Field(ge=0, lt=10**9)
    hosts: int = Field(ge=2, le=1024)
    """Those of the generation's plan, which may be older than the run's recipe."""
    uid: str = ""
    pod: str = ""
    since_seconds: int | None = Field(None, gt=0)


def answer(kubernetes: Kubernetes, run: ClusterRun, request: Request) -> object:
    api = JobSetApi(kubernetes, jobset_name(run.store, run.recipe.name, request.generation))
    match request.call:
        case "name":
            return api.name
        case "create":
            for other in every_jobset(kubernetes):  # A run has one set of workers at a time.
                metadata = other["metadata"]
                if metadata["annotations"].get(RUN_ID) == run.id and metadata["name"] != api.name:
                    JobSetApi(kubernetes, metadata["name"]).delete(other)
            return api.create(_manifest(run, request))
        case "delete":
            api.delete({"metadata": {"uid": request.uid}})
            return None
        case "log":
            if request.pod not in (pod["metadata"]["name"] for pod in api.pods()):
                raise InputError(f"{request.pod} is no worker of the JobSet {api.name}.")
            return api.log(request.pod, request.since_seconds)
    return getattr(api, request.call)()


def _manifest(run: ClusterRun, request: Request) -> Object:
    if unread := run.recipe.unread:
        raise InputError(
            f"Sparring's controller cannot read cluster.{unread[0]}, so it could misplace the "
            "workers. Upgrade the chart to the run's release."
        )
    recipe = run.recipe.model_copy(update={"train": Train.model_construct(hosts=request.hosts)})
    command = ["python", "-m", "sparring.loop.worker"]
    command += [run.store, recipe.name, str(request.generation), run.id]
    manifest = build_jobset(recipe, run.store, request.generation, run.id, command)
    owner = {key: run.resource["metadata"][key] for key in ("name", "uid")}
    owner |= {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"}
    manifest["metadata"]["ownerReferences"] = [owner]
    return manifest
