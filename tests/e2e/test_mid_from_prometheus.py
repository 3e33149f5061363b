"""Mid on a cluster with no NodeMetric CRD, from a real Prometheus, and guarded by `watch` with the roles of `init`."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

from slackwater import scaffold
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.mid.marks import MID_CPU, MID_MEMORY, Published
from slackwater.sandbox import STOP_AFTER, USAGE, Cluster, Prometheus, Sandbox, node
from testkit.project import eventually
from testkit.watching import Watch
from tests.e2e.with_roles import WithRoles
from tests.support.offline import colocation

URL = "http://prometheus.invalid"
FLEET = {"clusters": {"east": {"manifests": ["mid.yaml"], "midSource": "prometheus", "prometheus": {"url": URL}}}}


def deploy(east, name, resources, *, annotations=None, **spec):
    metadata = {"labels": {"app": name}, "annotations": annotations or {}}
    template = {
        "metadata": metadata,
        "spec": {"containers": [{"name": "main", "image": "pause", "resources": resources}], **spec},
    }
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    east.create(DEPLOYMENTS.path(namespace="default"), {"metadata": {"name": name}, "spec": spec})


def pods(east, app):
    return east.list(PODS, label_selector=f"app={app}")


def offers(east):
    return {each.name: (values := Published.on(each).values) and values.cpu for each in east.list(NODES)}


def check_the_scheduler_binds_mid_pods_to_what_prometheus_shows_to_be_spare(project, east):
    for name, on in (("web", "n1"), ("db", "n2")):
        deploy(east, name, {"requests": {"cpu": "12", "memory": "48Gi"}}, nodeSelector={"kubernetes.io/hostname": on})
    for name, priority in (("cheap", -20), ("dear", -10)):
        east.create("/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": name}, "value": priority})
        resources = {"limits": {MID_CPU: "2k", MID_MEMORY: "8Gi", "memory": "8Gi"}, "requests": {"memory": "0"}}
        options = {
            "priorityClassName": name,
            "terminationGracePeriodSeconds": 3600,
            "annotations": {STOP_AFTER: "3600"},
        }
        deploy(east, name, resources, nodeSelector={"kubernetes.io/hostname": "n1"}, **options)
    project.sandbox.settle()
    eventually(lambda: all(each and each["cpu"] for each in project.plan()["clusters"]["east"]["mid"].values()))
    project.slackwater("snapshot", "saved")
    planned = project.plan()["clusters"]["east"]["mid"]

    project.up()

    # 12 cores, less the 6 that are used and 5% of those, and less a fifth since the revision is new.
    assert offers(east) == {"n1": 4560, "n2": 4560}
    eventually(lambda: all(pods(east, name)[0].ready for name in ("cheap", "dear")))
    assert "Nothing must be fixed" in project.slackwater("doctor").stdout
    return planned


def check_a_full_node_loses_one_mid_pod_that_does_not_come_back(project, east, watcher):
    (web,), (cheap,), (dear,) = (pods(east, name) for name in ("web", "cheap", "dear"))
    # With the other two pods and the system's 1 GiB, that is 60 of 64 GiB.
    east.merge_patch(
        PODS.path(cheap.name, namespace="default"), {"metadata": {"annotations": {USAGE["memory"]: "31Gi"}}}
    )

    watcher.says(f"evict the Mid pod {cheap.key} from n1: it uses 94% of its memory")

    stopping = east.get_json(PODS.path(cheap.name, namespace="default"))
    assert stopping["metadata"]["deletionGracePeriodSeconds"] == 30
    eventually(lambda: any(each.refusal for each in pods(east, "cheap")))
    eventually(
        lambda: (
            project.kubectl("east", "get", "events", "--field-selector=reason=MidPodEvicted").stdout.count(cheap.name)
            >= 3
        )
    )
    for _ in range(2):  # the victim takes its time to stop, and uses as much as before
        watcher.wait_for_a_reconcile()
    assert [each.metadata.deletion_timestamp for each in (*pods(east, "web"), *pods(east, "dear"))] == [None, None]
    assert [each.name for each in (*pods(east, "web"), *pods(east, "dear"))] == [web.name, dear.name]
    assert watcher.metric("slackwater_mid_evictions_total") == 1


def check_a_blip_takes_no_mid_and_an_outage_takes_all(project, east):
    before = offers(east)
    project.sandbox.stop_prometheus()

    assert "Mid stays as it is for now" in project.up().output

    assert offers(east) == before
    assert project.plan("--now", _in(seconds=1000))["clusters"]["east"]["mid"] == {"n1": None, "n2": None}


def test_mid_is_offered_guarded_and_withdrawn_with_no_koordlet(tmp_path):
    cluster = Cluster("east", nodes=[node("n1"), node("n2")], prometheus=Prometheus(URL, {}, usage=True))
    with Sandbox([cluster]) as sandbox:
        (tmp_path / "project").mkdir()
        project = WithRoles(tmp_path / "project", sandbox, {"fleet.yaml": FLEET, "mid.yaml": colocation({})})
        shutil.copytree(Path(scaffold.__file__).parents[1] / "template/repository/deploy", project.path / "deploy")
        project.make_roles()
        east = sandbox.client("east")
        planned = check_the_scheduler_binds_mid_pods_to_what_prometheus_shows_to_be_spare(project, east)
        watcher = Watch(project, tmp_path / "watch.log", "--period=3s", env={"KUBECONFIG": str(tmp_path / "apply")})
        try:
            watcher.wait_for_a_reconcile()
            check_a_full_node_loses_one_mid_pod_that_does_not_come_back(project, east, watcher)
        finally:
            watcher.stop()
        check_a_blip_takes_no_mid_and_an_outage_takes_all(project, east)
        assert project.plan("--snapshot=saved")["clusters"]["east"]["mid"] == planned


def _in(*, seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
