import pytest

from sparring.backends.workflow import Workflow
from sparring.recipe.loading import load_recipe
from sparring.runtime.pod_faults import why_waiting

NO_NODE = {"reason": "Unschedulable", "message": "0/1 nodes are available: 1 Insufficient cpu."}
NO_IMAGE = {"reason": "ImagePullBackOff", "message": 'Back-off pulling image "absent:1"'}
UNREADY = {"type": "Ready", "reason": "ContainersNotReady", "message": "containers with unready"}


@pytest.mark.parametrize(
    ("scheduled", "waiting", "said"),
    [
        (NO_NODE, {}, "Unschedulable: 0/1 nodes are available: 1 Insufficient cpu."),
        ({}, NO_IMAGE, 'ImagePullBackOff: Back-off pulling image "absent:1"'),
        ({}, {"reason": "PodInitializing"}, ""),
    ],
)
def test_a_pod_tells_why_it_waits(scheduled, waiting, said):
    status = {
        "conditions": [UNREADY, {"type": "PodScheduled"} | scheduled],
        "containerStatuses": [{"state": {"waiting": waiting}}],
    }
    assert why_waiting({"status": status}) == said


@pytest.mark.parametrize(
    ("phase", "message", "key"),
    [
        ("Pending", "Unschedulable: no node", "under cluster.defaults;"),
        ("Failed", "OOMKilled (exit code 137)", "cluster.defaults.memory"),
        ("Failed", "active longer than the specified deadline", "cluster.train.timeout_seconds"),
    ],
)
def test_a_step_that_starts_workers_names_the_key_that_places_it(phase, message, key):
    node = {"type": "Pod", "id": "w-1", "name": "w.train(0)", "phase": phase, "message": message}
    recipe = load_recipe("go-small", ["train.hosts=2"])
    workflow = Workflow({"status": {"nodes": {"w-1": node}}}, recipe)
    assert key in workflow.cause(workflow.attempts[0])
