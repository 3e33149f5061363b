import pytest

from slackwater.declaration.propagation import Preferences
from slackwater.declaration.workloads import WorkloadFile, read_workloads
from slackwater.declaration.yaml.documents import DeclarationError, read_documents

SHOP = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
  labels:
    kubeadmiral.io/propagation-policy-name: spread
spec:
  replicas: 4
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: main
          image: web:1
          env: [{name: PIN, value: "4711"}]
          resources:
            requests: {cpu: 0.5}
---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: spread, namespace: shop}
spec:
  schedulingMode: Divide
  placement:
    - cluster: east
      preferences: {weight: 2, minReplicas: 1}
    - cluster: west
"""
MODE = "  schedulingMode: Divide\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, *, adopt=()):
        (tmp_path / "shop.yaml").write_text(text)
        return read_workloads(
            [WorkloadFile(read_documents(tmp_path / "shop.yaml"))], members={"east": {}, "west": {}}, adopt=adopt
        )

    return read


def test_a_deployment_is_joined_to_the_policy_that_its_label_names(read):
    (web,) = read(SHOP, adopt=["shop/web"])
    assert (web.short_key, web.replicas, web.adopt, web.policy.divide) == ("shop/web", 4, True, True)
    assert web.policy.placement == {"east": Preferences(weight=2, min_replicas=1), "west": Preferences()}
    assert "replicas" not in web.manifest["spec"]
    assert web.manifest["spec"]["template"]["spec"]["containers"][0]["resources"] == {"requests": {"cpu": "0.5"}}


def test_a_cluster_policy_serves_any_namespace_and_no_count_is_made_up(read):
    text = SHOP.replace("  namespace: shop\n", "").replace("  replicas: 4\n", "")
    text = text.replace("io/propagation", "io/cluster-propagation").replace("kind: Prop", "kind: ClusterProp")
    (web,) = read(text)
    assert (web.short_key, web.replicas, list(web.policy.placement)) == ("default/web", None, ["east", "west"])


def test_what_kubectl_prints_reads_as_what_was_written(read):
    server_metadata = """\
  uid: 6f2a
  resourceVersion: "12"
  generation: 3
  creationTimestamp: 2026-01-01T00:00:00Z
  finalizers: [kubeadmiral.io/federate-controller]
  managedFields: [{manager: kubectl}]
  annotations:
    deployment.kubernetes.io/revision: "3"
    kubectl.kubernetes.io/last-applied-configuration: "{}"
    slackwater.dev/workload: "{}"
"""
    defaults = """\
  replicasStrategy: Spread
  disableFollowerScheduling: false
  reschedulePolicy:
    replicaRescheduling: {avoidDisruption: true}
    rescheduleWhen: {policyContentChanged: true, clusterJoined: false}
"""
    printed = SHOP.replace("  name: web\n", f"  name: web\n{server_metadata}").replace(MODE, MODE + defaults)
    printed = printed.replace("    metadata:\n", "    metadata:\n      creationTimestamp: null\n")
    assert read(printed.replace("---", "status: {replicas: 4}\n---") + "status: {refCount: 1}\n") == read(SHOP)


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("kubeadmiral.io/propagation-policy-name: spread", "team: a", 6, "has no policy"),
        ("policy-name: spread", "policy-name: spraed", 7, "did you mean 'spread'"),
        ("{name: spread, namespace: shop}", "{name: spread}", 7, "in the namespace 'shop'"),
        ("cluster: west", "cluster: wset", 30, "did you mean 'west'"),
        ("cluster: west", "cluster: east", 30, "listed twice"),
        ("minReplicas: 1", "minReplicas: 3, maxReplicas: 2", 29, "more than maxReplicas"),
        ("weight: 2", "weight: -2", 29, "whole number"),
        ("placement:", "placements:", 27, "did you mean 'placement'"),
        ("Divide", "Split", 26, "'Duplicate' or 'Divide'"),
        ("replicas: 4", "replicas: four", 9, "whole number"),
        ("replicas: 4", "replica: 4", 9, "did you mean 'replicas'"),
        ("resources:", "resource:", 19, "did you mean 'resources'"),
        ("cpu: 0.5", "cpu: half", 20, "not a Kubernetes quantity"),
        ("cpu: 0.5", "cpu: -1", 20, "negative"),
        ("labels: {app: web}", "labels: {app: web, canary: yes}", 13, "quotes"),
        ("labels: {app: web}", "labels: {app: api}", 10, "does not match"),
        ("{matchLabels: {app: web}}", "{}", 10, "every pod"),
        ("  name: web\n", "  name: web\n  annotations: {kubeadmiral.io/maxClusters: '1'}\n", 5, "not supported"),
        ("  labels:\n", "  labels:\n    kubeadmiral.io/managed: 'true'\n", 7, "KubeAdmiral manages"),
        (MODE, MODE + "  clusterAffinity: [{matchExpressions: [{key: a, operator: In}]}]\n", 27, "one value"),
    ],
)
def test_a_fault_is_reported_with_its_file_and_line(read, old, new, line, words):
    with pytest.raises(DeclarationError, match=f"^shop.yaml:{line}: .*{words}"):
        read(SHOP.replace(old, new))


@pytest.mark.parametrize(
    "field",
    [
        "replicasStrategy: Binpack",
        "schedulingProfile: mine",
        "reschedulePolicy: {disableRescheduling: true}",
        "reschedulePolicy: {rescheduleWhen: {policyContentChanged: false}}",
        "reschedulePolicy: {rescheduleWhen: {clusterJoined: true}, replicaRescheduling: {avoidDisruption: false}}",
    ],
)
def test_a_field_that_would_change_the_result_is_never_ignored(read, field):
    with pytest.raises(DeclarationError, match=r"^shop.yaml:27: .*not supported"):
        read(SHOP.replace(MODE, f"{MODE}  {field}\n"))


def test_an_environment_value_that_is_not_text_is_refused_without_being_shown(read):
    with pytest.raises(DeclarationError, match=r"^shop.yaml:18: .*quotes") as raised:
        read(SHOP.replace('"4711"', "4711"))
    assert "4711" not in str(raised.value)


def test_a_second_object_of_one_name_is_refused(read):
    with pytest.raises(DeclarationError, match=r"^shop.yaml:35: .*already declared at shop.yaml:1"):
        read(f"{SHOP}---\n{SHOP}")
