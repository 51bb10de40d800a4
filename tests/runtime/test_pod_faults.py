import pytest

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
