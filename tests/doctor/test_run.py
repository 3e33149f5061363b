import pytest

from slackwater.declaration.colocation import Colocation, Strategy
from slackwater.declaration.model import Cluster, Declaration
from slackwater.declaration.pools import Pool, PoolKeys
from slackwater.declaration.workloads import WorkloadFile, read_workloads
from slackwater.declaration.yaml.documents import Document
from slackwater.doctor.autoscalers import NODE_POOL_LABEL, NODE_POOLS, SCALE_DOWN_DISABLED
from slackwater.doctor.findings import Severity
from slackwater.doctor.run import HOST, inspect, kinds_to_inspect
from slackwater.federation.model.kinds import HOST_KINDS
from slackwater.kube.pods import SAFE_TO_EVICT
from slackwater.kube.state import Snapshot
from slackwater.kube.taints import Taint
from slackwater.mid.marks import MID_CPU
from slackwater.tide.model.marks import FENCE
from testkit.manifests import deployment, federated_cluster, placed, program, workload
from testkit.objects import LENT_TAINT, NO_EXECUTE, NOW, RECLAIMED_TAINT, daemon, node, pod, toleration
from testkit.project import pool_manifest
from tests.federation.world import state_with
from tests.support.offline import node_metric

LENT, RECLAIMED = LENT_TAINT["key"], RECLAIMED_TAINT["key"]
POOL = Pool(name="general", node_selector={"pool": "general"})
STRICT = Pool(name="general", node_selector={"pool": "general"}, keys=NO_EXECUTE)
MID = Colocation(strategy=Strategy(enable=True))
STATUS_TAINTS = [f"--status-taint={key}" for key in (LENT, RECLAIMED, FENCE)]
PROTECTED = node("n1", annotations={SCALE_DOWN_DISABLED: "true"})


def findings(*objects, workloads=(), adopt=(), host=None, **settings):
    east = Cluster(name="east", context="east", **{"pools": (POOL,)} | settings)
    declaration = Declaration(
        stack="test",
        clusters=(east,),
        host_context=None if host is None else "host",
        objects=read_workloads(
            [WorkloadFile([Document(each, "shop.yaml") for each in workloads])], members=None, adopt=adopt
        ),
    )
    if not any(each["kind"] == "Node" for each in objects):
        objects = (*objects, PROTECTED, node_metric("n1"))
    state = state_with(objects, (*kinds_to_inspect(declaration, east), NODE_POOLS))
    snapshot = Snapshot(clusters={"east": state}, host=None if host is None else state_with(host, HOST_KINDS))
    found = inspect(declaration, snapshot, now=NOW)["east" if host is None else HOST]
    assert all(each.problem and each.remedy for each in found)
    return found


def faults(*objects, **options):
    return [each for each in findings(*objects, **options) if each.severity is Severity.FAULT]


def test_a_cluster_in_order_has_no_finding():
    pods = [pod("web-1", "n1"), pod("job-1", side="offline"), daemon("logs-1", "n1")]
    assert findings(node("n1"), node_metric("n1"), *pods, colocation=MID, workloads=workload()) == []


@pytest.mark.parametrize(
    ("lacking", "owner", "keys"),
    [
        (daemon("logs-1", "n1", tolerations=[toleration(LENT_TAINT)]), "DaemonSet shop/logs", {LENT, RECLAIMED}),
        (pod("web-1", "n1", tolerations=[]), "ReplicaSet shop/web", {RECLAIMED}),
        (pod("web-x1-a", tolerations=[], labels={"pod-template-hash": "x1"}), "Deployment shop/web", {RECLAIMED}),
        (
            pod("a", "n1", owner=None, tolerations=[{"operator": "Exists", "tolerationSeconds": 9}]),
            "shop/a",
            {RECLAIMED},
        ),
        (pod("job-1", side="offline", owner="Job", tolerations=[]), "Job shop/job", {LENT}),
    ],
)
def test_a_missing_toleration_names_the_owner_and_what_to_add(lacking, owner, keys):
    (fault,) = faults(node("n1"), lacking, pools=(STRICT,))
    assert owner in fault.problem
    assert {key for key in (LENT, RECLAIMED) if f"key: {key}," in fault.remedy} == keys


@pytest.mark.parametrize(
    "harmless",
    [
        daemon("logs-1", "n1", tolerations=[], annotations={SAFE_TO_EVICT: "true"}),
        daemon("logs-1", "other", tolerations=[]),
        pod("web-1", "other", tolerations=[]),
        pod("web-1", tolerations=[], nodeSelector={"pool": "gpu"}),
    ],
)
def test_a_pod_that_the_taints_cannot_harm_is_no_finding(harmless):
    assert findings(node("n1"), node("other", pool="gpu"), harmless, pools=(STRICT,)) == []


def test_a_declared_workload_is_judged_before_it_has_pods_and_only_where_it_may_go():
    online = {"labels": {"tide.katalyst.kubewharf.io/pod-type": "online"}}
    (fault,) = faults(node("n1"), workloads=workload(**online), pools=(STRICT,))
    assert "Deployment shop/web" in fault.problem
    assert faults(node("n1"), workloads=workload(rules=placed(west=1), **online), pools=(STRICT,)) == []


def test_ordinary_pods_need_nothing_and_a_daemon_set_with_no_toleration_gets_advice():
    (found,) = findings(node("n1"), pod("dns-1", "n1", side=None), daemon("logs-1", "n1", tolerations=[]))
    assert (found.severity, "DaemonSet shop/logs keep running" in found.problem) == (Severity.ADVICE, True)


def test_metrics_are_judged_on_ready_nodes_that_have_not_opted_out():
    opted_out = node("out", annotations={"node.koordinator.sh/colocation-strategy": '{"enable": false}'})
    nodes = [*map(node, ("fresh", "old", "none")), node("down", ready=False), opted_out]
    none, old = faults(*nodes, node_metric("fresh"), node_metric("old", minutes_old=16), colocation=MID)
    assert none.problem.endswith("it has no NodeMetric, as on none")
    assert old.problem.endswith("(degradeTimeMinutes), as on old")
    assert faults(*nodes) == []


@pytest.mark.parametrize(
    ("metadata", "remedy"),
    [
        ({"finalizers": ["tide.katalyst.kubewharf.io/finalizer"]}, "--controllers=*,-tide"),
        ({"annotations": {"argocd.argoproj.io/tracking-id": "pools"}}, "Application"),
        ({"annotations": {"slackwater.dev/pool": '{"stack": "other", "digest": "", "created": true}'}}, "that stack"),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "pools"}}, "Kustomization"),
    ],
)
def test_a_pool_that_someone_else_runs(metadata, remedy):
    live = pool_manifest()
    live["metadata"] |= metadata
    (fault,) = faults(node("n1"), live)
    assert remedy in fault.remedy


@pytest.mark.parametrize(
    ("manager", "competes"),
    [
        (program("koord-manager"), True),
        (program("koord-manager", "--noderesource-plugins=MidResource,-MidResource"), True),
        (program("koord-manager", "--noderesource-plugins=*,-MidResource"), False),
        (program("koord-manager", "--noderesource-plugins", "BatchResource"), False),
        (program("koord-manager", "-controllers='*,-noderesource'", "--v=4"), False),
        (program("koord-manager", replicas=0), False),
        (program("koord-manager-docs"), False),
    ],
)
def test_koord_manager_competes_unless_its_flags_turn_mid_off(manager, competes):
    assert ["-MidResource" in each.remedy for each in faults(manager, colocation=MID)] == [True] * competes
    assert faults(manager) == []


def test_koordinators_keys_need_the_take_over():
    theirs = node("n1", resources={MID_CPU: "1k"})
    owned = {"f:status": {"f:allocatable": {f"f:{MID_CPU}": {}}}}
    theirs["metadata"]["managedFields"] = [{"manager": "koordinator-manager", "fieldsV1": owned}]
    (fault,) = faults(theirs, node_metric("n1"), colocation=MID)
    assert "takeOverMid" in fault.remedy
    assert faults(theirs, node_metric("n1"), colocation=MID, take_over_mid=True) == []


@pytest.mark.parametrize(
    ("label", "problem", "remedy"),
    [
        ("kubeadmiral.io/managed", "KubeAdmiral", "orphan"),
        ("argocd.argoproj.io/instance", "Argo CD", "Application"),
        ("helm.toolkit.fluxcd.io/name", "Flux", "HelmRelease"),
        ("team", "someone else's", "adopt"),
    ],
)
def test_a_deployment_that_is_not_ours(label, problem, remedy):
    live = deployment()
    live["metadata"]["labels"] = {label: "true"}
    (fault,) = faults(live, workloads=workload())
    assert (problem in fault.problem, remedy in fault.remedy) == (True, True)
    assert bool(faults(live, workloads=workload(), adopt=["shop/web"])) == (label != "team")


def test_the_host_needs_each_members_object_and_may_be_kubeadmirals():
    (missing,) = faults(host=[])
    assert missing.problem.endswith("no FederatedCluster for east")
    probed = {"conditions": [{"type": "Ready", "status": "True", "lastProbeTime": NOW.isoformat()}]}
    (kept_up,) = findings(host=[federated_cluster("east", status=probed)])
    assert (kept_up.severity, "--enable-katalyst-support" in kept_up.remedy) == (Severity.ADVICE, True)


def test_an_autoscaler_must_spare_the_pools_nodes_and_ignore_our_taints():
    autoscaler = program("cluster-autoscaler", "--status-taint", FENCE, "--token=hunter2")
    removal, copying = faults(node("n1"), node("other", pool=None), autoscaler)
    assert removal.problem.endswith(": n1")
    assert removal.remedy.endswith(f"-l pool=general {SCALE_DOWN_DISABLED}=true")
    assert copying.remedy == f"run it with --status-taint={LENT}"
    assert "hunter2" not in str(findings(node("n1"), autoscaler))
    assert findings(node("n1"), autoscaler, pools=()) == []


def test_an_autoscaler_that_is_set_up_leaves_only_advice():
    assert faults(PROTECTED, program("cluster-autoscaler", *STATUS_TAINTS)) == []
    assert faults(node("n1"), program("cluster-autoscaler", *STATUS_TAINTS, "--scale-down-enabled=false")) == []
    balancing = program("cluster-autoscaler", "--balance-similar-node-groups", *STATUS_TAINTS)
    remedies = " ".join(each.remedy for each in findings(PROTECTED, balancing))
    assert all(words in remedies for words in ("--new-pod-scale-up-delay", "--balancing-label", "fixed size"))


@pytest.mark.parametrize("flag", [f"--ignore-taint={LENT}", f"--startup-taint={LENT}", "--startup-taint-prefix=tide."])
def test_a_startup_taint_is_the_wrong_remedy(flag):
    (fault,) = faults(PROTECTED, program("cluster-autoscaler", flag, *STATUS_TAINTS))
    assert "unready" in fault.problem


def test_a_taint_named_as_a_status_taint_needs_no_flag():
    lent = Taint(key="status-taint.cluster-autoscaler.kubernetes.io/lent", effect="NoExecute")
    pool = Pool(name="general", node_selector={"pool": "general"}, keys=PoolKeys(evict_online_taint=lent))
    assert faults(PROTECTED, program("cluster-autoscaler", *STATUS_TAINTS[1:]), pools=(pool,)) == []


@pytest.mark.parametrize(("renewed", "seen"), [(NOW.isoformat(), True), ("2020-01-01T00:00:00Z", False)])
def test_a_clouds_autoscaler_is_known_by_its_lease(renewed, seen):
    spec = {"holderIdentity": "a", "leaseDurationSeconds": 15, "renewTime": renewed}
    lease = {"kind": "Lease", "metadata": {"name": "cluster-autoscaler", "namespace": "kube-system"}, "spec": spec}
    assert [SCALE_DOWN_DISABLED in each.remedy for each in faults(node("n1"), lease)] == [True] * seen


@pytest.mark.parametrize(
    ("labels", "remedy"), [({"pool": "generl"}, "did you mean 'generl'"), ({}, "no node has the label pool")]
)
def test_a_pool_that_selects_no_node_is_a_fault(labels, remedy):
    (fault,) = faults(node("n1", pool=None, labels=labels))
    assert (fault.problem, remedy in fault.remedy) == ("the pool general selects no node", True)


def test_two_pools_that_select_one_node_are_a_fault():
    (fault,) = faults(node("n1", labels={"gpu": "yes"}), pools=(POOL, Pool(name="gpu", node_selector={"gpu": "yes"})))
    assert "general and gpu select the same nodes" in fault.problem


@pytest.mark.parametrize(
    ("spec", "removes"),
    [
        (None, True),
        ({}, True),
        ({"disruption": {"consolidateAfter": "24h"}}, True),
        ({"disruption": {"budgets": [{"nodes": "0", "schedule": "@daily", "duration": "1h"}]}}, True),
        ({"disruption": {"budgets": [{"nodes": "0", "reasons": ["Drifted"]}]}}, True),
        ({"disruption": {"budgets": [{"nodes": "0"}]}}, False),
        ({"disruption": {"consolidateAfter": "Never"}}, False),
        ({"replicas": 4}, False),
    ],
)
def test_karpenter_must_not_consolidate_the_pools_nodes(spec, removes):
    theirs = [] if spec is None else [{"kind": "NodePool", "metadata": {"name": "default"}, "spec": spec}]
    provisioned = {NODE_POOL_LABEL: "default"}

    found = faults(node("n1", labels=provisioned), node("outside", pool=None, labels=provisioned), *theirs)

    assert [each.problem.endswith(": n1") and '"Never"' in each.remedy for each in found] == [True] * removes


def test_the_remedy_for_kubeadmiral_saves_what_follows_the_deployment():
    live = deployment()
    live["metadata"]["labels"] = {"kubeadmiral.io/managed": "true"}
    (fault,) = faults(live, workloads=workload())
    assert fault.remedy.index("Secrets") < fault.remedy.index("orphan")
