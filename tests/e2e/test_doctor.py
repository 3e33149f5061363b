"""`doctor` as a service account that starts with no rights. Each step applies the remedies that it prints."""

import json
import re

import pytest
from ruamel.yaml import YAML

from slackwater.federation.model.kinds import FEDERATED_CLUSTERS
from slackwater.federation.plugins import KATALYST
from slackwater.kube.nodes import NODES
from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.mid.marks import MID_CPU
from slackwater.sandbox import Cluster, Host, Sandbox, node
from slackwater.sandbox.description import KOORDLET
from testkit.manifests import deployment, program, workload
from testkit.project import NO_GUARD_RAILS, Project, eventually, nodes_of_type, pool_manifest
from tests.support.offline import colocation

RBAC = "/apis/rbac.authorization.k8s.io/v1"
DAEMON_SETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"
EAST = {"manifests": ["east.yaml"]}
FLEET = {"host": {"context": "east"}, "clusters": {"east": EAST}, "workloads": ["shop.yaml"], "tide": NO_GUARD_RAILS}


class Patient(Project):
    def __init__(self, path, sandbox):
        files = {"fleet.yaml": FLEET, "east.yaml": [pool_manifest(), colocation({})]}
        super().__init__(path, sandbox, files | {"shop.yaml": workload("web", 2, tolerations=[{"operator": "Exists"}])})
        self.admin = sandbox.client("east")
        accounts = "/api/v1/namespaces/default/serviceaccounts"
        self.admin.create(accounts, {"metadata": {"name": "newcomer"}})
        issued = json.loads(self.admin.create(f"{accounts}/newcomer/token", {"spec": {}}))
        config = json.loads(sandbox.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": issued["status"]["token"]}
        (path / "kubeconfig").write_text(json.dumps(config))
        self.as_newcomer = {"KUBECONFIG": str(path / "kubeconfig")}

    def faults(self, *arguments):
        run = self.slackwater("doctor", "--format", "json", *arguments, env=self.as_newcomer, check=False)
        found = [each for findings in json.loads(run.stdout)["clusters"].values() for each in findings]
        faults = [each for each in found if each["severity"] == "fault"]
        assert run.returncode == bool(faults), run.output
        return faults

    def grant(self, name, faults):
        rules = [rule for each in faults for rule in YAML(typ="safe").load(each["remedy"].partition("\n")[2])]
        self.admin.create(f"{RBAC}/clusterroles", {"metadata": {"name": name}, "rules": rules})
        subject = {"kind": "ServiceAccount", "name": "newcomer", "namespace": "default"}
        binding = {"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [subject]}
        self.admin.create(f"{RBAC}/clusterrolebindings", {"metadata": {"name": name}, **binding})
        return {verb for rule in rules for verb in rule["verbs"]}


@pytest.fixture
def patient(tmp_path):
    east = Cluster("east", nodes=[node(f"n{n}", labels={"pool": "general"}) for n in (1, 2, 3)], node_metrics=True)
    with Sandbox([east], host=Host("east", {"east": "east"})) as sandbox:
        yield Patient(tmp_path, sandbox)


def check_it_prints_the_rules_for_reading_and_needs_no_more_than_those_itself(patient):
    faults = patient.faults("--plan-only")
    assert {each["check"] for each in faults} == {"access"}
    assert patient.grant("read", faults) == {"list"}
    assert patient.faults("--plan-only") == []
    assert patient.plan(env=patient.as_newcomer)["changed"]


def check_it_finds_what_is_wrong_in_a_live_cluster_and_is_content_once_that_is_fixed(patient):
    admin, system = patient.admin, DEPLOYMENTS.path(namespace="kube-system")
    logs = {key: deployment("logs")["spec"][key] for key in ("selector", "template")}
    admin.create(DAEMON_SETS, {"metadata": {"name": "logs"}, "spec": logs})
    admin.create(system, program("koord-manager"))
    admin.create(system, program("cluster-autoscaler"))
    admin.create(NODES.path(), node("silent"))
    patient.write("fleet.yaml", FLEET | {"clusters": {"east": EAST | {"resourcePlugins": [KATALYST]}, "typo": {}}})
    eventually(lambda: admin.get_json(f"{DAEMON_SETS}/logs")["status"]["numberReady"] == 4)

    run = patient.slackwater("doctor", "--plan-only", check=False)

    assert run.returncode == 1
    for words in (
        "fault [access] it cannot be checked: cannot use the kubeconfig context 'typo'",
        "fault [crds] CustomNodeResource",
        "fault [crds] there is no FederatedCluster for typo",
        "fault [metrics] a node offers no Mid while it has no NodeMetric, as on silent",
        "advice [tolerations] the pods of DaemonSet kube-system/logs keep running",
        "fault [writers] koord-manager (kube-system/koord-manager)",
        "fault [autoscaler] the autoscaler may remove an idle lent node",
        "7 faults to fix",
        "Pool east/general: 2 nodes idle, 2 can be lent",
    ):
        assert words in run.stdout

    lines = [line.strip() for line in run.stdout.splitlines()]
    patient.kubectl("east", *next(line for line in lines if line.startswith("kubectl annotate")).split()[1:])
    tolerations = [YAML(typ="safe").load(re.search(r"the toleration (\{.*\})", run.stdout)[1])]
    admin.merge_patch(f"{DAEMON_SETS}/logs", {"spec": {"template": {"spec": {"tolerations": tolerations}}}})
    flags = [word for word in run.stdout.split() if word.startswith(("--status-taint=", "--noderesource-plugins="))]
    for name in ("koord-manager", "cluster-autoscaler"):
        admin.merge_patch(f"{system}/{name}", program(name, *flags))
    admin.merge_patch(NODES.path("silent"), {"metadata": {"annotations": {KOORDLET: "true"}}})
    patient.write("fleet.yaml", FLEET)
    eventually(lambda: patient.faults("--plan-only") == [])


def check_the_rules_that_it_prints_for_applying_are_enough_to_apply_and_destroy(patient):
    faults = patient.faults()
    assert all("may not apply" in each["problem"] for each in faults)
    patient.grant("apply", faults)
    assert patient.faults() == []

    patient.up(env=patient.as_newcomer)

    assert nodes_of_type(patient.admin, "offline")
    # Which node stays online depends on where the scheduler put the pods, and a lent one offers no Mid.
    (online,) = nodes_of_type(patient.admin, "online")
    assert MID_CPU in patient.admin.get(NODES, online).status.allocatable
    assert patient.admin.get(DEPLOYMENTS, "web", namespace="shop").spec.replicas == 2
    assert patient.admin.get(FEDERATED_CLUSTERS, "east").status.resources.allocatable
    assert patient.faults() == []
    patient.destroy(env=patient.as_newcomer)
    assert not nodes_of_type(patient.admin, "offline")


def check_the_rights_to_watch_and_pause_are_advised(patient):
    def advised():
        found = json.loads(patient.slackwater("doctor", "--format", "json", env=patient.as_newcomer).stdout)
        return [each for each in found["clusters"]["east"] if each["check"] == "access"]

    assert patient.slackwater("pause", env=patient.as_newcomer, check=False).returncode
    assert "watch" in patient.grant("watch", advised())
    assert advised() == []
    for command in ("pause", "resume"):
        patient.slackwater(command, env=patient.as_newcomer)


def test_its_remedies_lead_from_no_rights_to_a_working_stack(patient):
    check_it_prints_the_rules_for_reading_and_needs_no_more_than_those_itself(patient)
    check_it_finds_what_is_wrong_in_a_live_cluster_and_is_content_once_that_is_fixed(patient)
    check_the_rules_that_it_prints_for_applying_are_enough_to_apply_and_destroy(patient)
    check_the_rights_to_watch_and_pause_are_advised(patient)
