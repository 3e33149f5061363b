import pytest
from msgspec.structs import replace

from slackwater.declaration.colocation import MidSource
from slackwater.declaration.model import Declaration
from slackwater.doctor.run import inspect
from slackwater.kube.state import Snapshot
from slackwater.kube.usage import OWNER_SERIES, Usage
from testkit.objects import NOW
from tests.mid import builders
from tests.support.usage import hours, mid_pod, node, production, usage

WEB = production("web-1", 80)
USED, STEADY = {"web-1": 20, "": 30}, [(WEB, hours(20))]
HEALTHY = usage(USED, STEADY)
WITH_SIDECAR = mid_pod("job-1", 1, age=0, initContainers=[{"name": "proxy", "restartPolicy": "Always"}])


def findings(measured, *objects):
    state, cluster = builders.state(node(), WEB, *objects), replace(builders.cluster(), mid_source=MidSource.PROMETHEUS)
    state.usage = measured
    found = inspect(Declaration(clusters=(cluster,)), Snapshot(clusters={"east": state}), now=NOW)["east"]
    return [f"{each.severity} [{each.check}] {each.problem}" for each in found]


def test_a_safe_pod_on_a_measured_node_has_no_finding():
    assert findings(HEALTHY, mid_pod("job-1", 1, age=0), production("filler-1", 0, priority=-99, age=0)) == []


@pytest.mark.parametrize(
    ("pod", "start", "problem"),
    [
        (mid_pod("job-1", 1, limits=False), "fault", "no memory limit"),
        (WITH_SIDECAR, "fault", "no memory limit"),
        (mid_pod("job-1", 1, priority=7500), "fault", "a higher priority than production pods (0)"),
        (mid_pod("job-1", 1, priority=9000), "fault", "never evicted"),
        (mid_pod("job-1", 1, priority=0), "advice", "cannot preempt them"),
    ],
)
def test_an_unsafe_mid_pod_is_named(pod, start, problem):
    (found,) = findings(HEALTHY, pod)

    assert found.startswith(f"{start} [mid-pods]")
    assert problem in found
    assert found.endswith("Job shop/job (job-1)")


@pytest.mark.parametrize(
    ("measured", "objects", "finding"),
    [
        (Usage(fault="it is down"), [], "fault [metrics] it is down"),
        (usage(USED, missing=(OWNER_SERIES,)), [], "fault [metrics] Prometheus has no kube_pod_owner"),
        (HEALTHY, [node("n2")], "no recent CPU and memory usage for it, as on n2"),
        (usage({"web-1": 20}, STEADY), [], 'advice [metrics] Prometheus has no series with id="/"'),
        (usage(USED, [(WEB, hours(20, known=27))]), [], "only 26 hours of usage, so weekly peaks may be missed"),
        (usage(USED, [(WEB, hours(20, known=3))]), [], "every pod counts at its full request"),
    ],
)
def test_what_prometheus_lacks_is_named_once(measured, objects, finding):
    (found,) = findings(measured, *objects)

    assert finding in found
