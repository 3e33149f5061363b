import msgspec
import pytest

from slackwater.kube.pods import Pod, PodSpec, effective_requests, resized


def asks(cpu, field="requests", **container):
    return {"resources": {field: {"cpu": cpu}}, **container}


SIDECAR = asks("1", restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        pytest.param({"containers": [asks("1"), asks("500m")]}, 1500, id="containers add up"),
        pytest.param({"containers": [asks("2", "limits")]}, 2000, id="a limit alone is the request"),
        pytest.param({"containers": [asks("1")], "initContainers": [asks("3"), asks("2")]}, 3000, id="largest init"),
        pytest.param({"containers": [asks("1")], "initContainers": [SIDECAR]}, 2000, id="a sidecar keeps running"),
        pytest.param({"containers": [asks("1")], "initContainers": [SIDECAR, asks("3")]}, 4000, id="sidecar first"),
        pytest.param({"containers": [asks("1")], "initContainers": [asks("3"), SIDECAR]}, 3000, id="sidecar last"),
        pytest.param({"containers": [asks("1")], "overhead": {"cpu": "250m"}}, 1250, id="overhead"),
        pytest.param({"containers": [asks("1")], **asks("4")}, 4000, id="a pod-level request replaces the sum"),
        pytest.param({"containers": [asks("1")], **asks("4", "limits")}, 1000, id="a pod-level limit does not"),
        pytest.param({"containers": [{}], **asks("4", "limits")}, 4000, id="unless no container asks"),
    ],
)
def test_a_pod_takes_what_the_scheduler_counts(spec, millicores):
    assert effective_requests(msgspec.convert(spec, PodSpec)) == {"cpu": millicores}


def test_a_request_of_zero_beside_a_limit_takes_nothing():
    spec = {"containers": [{"resources": {"requests": {"cpu": "0"}, "limits": {"cpu": "2", "example.com/gpu": 1}}}]}

    assert effective_requests(msgspec.convert(spec, PodSpec)) == {"example.com/gpu": 1}


INFEASIBLE = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}


@pytest.mark.parametrize(
    ("spec", "status", "millicores"),
    [
        pytest.param(asks("2"), asks("6"), 6000, id="shrinking"),
        pytest.param(asks("6"), asks("2"), 6000, id="growing"),
        pytest.param(asks("2"), {"allocatedResources": {"cpu": "5"}, **asks("3")}, 5000, id="set aside"),
        pytest.param(asks("64"), asks("2") | INFEASIBLE, 2000, id="infeasible"),
        pytest.param(asks("2") | {"overhead": {"cpu": "1"}}, asks("3"), 3000, id="overhead counts once"),
        pytest.param({}, asks("6"), 1000, id="no pod-level request"),
    ],
)
def test_a_resize_of_the_whole_pod_counts_with_the_larger_size(spec, status, millicores):
    made = {"metadata": {"name": "web"}, "spec": {"containers": [asks("1")], **spec}, "status": status}
    pod = msgspec.convert(made, Pod)

    assert effective_requests(resized(pod.spec, pod)) == {"cpu": millicores}
