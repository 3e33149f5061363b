import json

import msgspec
import pytest

from slackwater.errors import SlackwaterError
from slackwater.kube.files import load_state, save_state
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS, SAFE_TO_EVICT
from slackwater.kube.state import Unreachable

KINDS = [NODES, PODS]


def item(kind, name, *, api_version="v1", metadata=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def written(tmp_path, *items):
    path = tmp_path / "east.json"
    path.write_text(json.dumps({"kind": "List", "items": items}, indent=1))
    return path


def test_objects_are_sorted_and_unknown_kinds_are_passed_over(tmp_path):
    foreign = item("Node", "c", api_version="longhorn.io/v1", spec=5)
    path = written(tmp_path, item("Node", "b"), item("Service", "s"), foreign, item("Node", "a"))

    assert [node.name for node in load_state(path, KINDS).nodes] == ["a", "b"]


def test_a_saved_state_reads_back_the_same_and_holds_nothing_secret(tmp_path):
    annotations = {SAFE_TO_EVICT: "false", "kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    container = {"name": "c", "env": [{"name": "PASSWORD", "value": "hunter2"}], "args": ["--key=hunter2"]}
    pod = item("Pod", "p", metadata={"annotations": annotations}, spec={"nodeName": "a", "containers": [container]})
    state = load_state(written(tmp_path, pod, item("Node", "a")), KINDS)

    save_state(tmp_path / "saved.json", state)

    assert "hunter2" not in (tmp_path / "saved.json").read_text()
    saved = load_state(tmp_path / "saved.json", KINDS)
    assert (saved.nodes, saved.pods[0].spec) == (state.nodes, state.pods[0].spec)
    assert saved.pods[0].metadata.annotations == {SAFE_TO_EVICT: "false"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_powershell_reads_the_same(tmp_path, encoding):
    path = written(tmp_path, item("Node", "a"))
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))

    assert [node.name for node in load_state(path, KINDS).nodes] == ["a"]


def test_keys_come_in_any_order_and_null_is_a_key_left_out(tmp_path):
    pod = item("Pod", "p", metadata={"labels": None}, spec={"nodeName": "a", "tolerations": None})

    [read] = load_state(written(tmp_path, dict(reversed(pod.items())), pod), KINDS).pods

    assert (read.metadata.labels, read.spec.node_name, read.spec.tolerations) == ({}, "a", ())


def test_pods_of_one_workload_share_their_parts_and_keep_their_differences(tmp_path):
    def pod(name, *, cpu="1", **labels):
        spec = {"nodeName": f"node-{name}", "containers": [{"resources": {"requests": {"cpu": cpu}}}]}
        return item("Pod", name, metadata={"ownerReferences": [{"uid": "web"}], "labels": labels}, spec=spec)

    pods = [pod("a", tier="x"), pod("b", tier="x"), pod("c", cpu="2", tier="x"), pod("d", tier="y")]

    a, b, c, d = load_state(written(tmp_path, *pods), KINDS).pods

    assert [a, b, c, d] == [msgspec.convert(each, PODS.view) for each in pods]
    assert a.spec.containers is b.spec.containers is d.spec.containers
    assert a.metadata.labels is b.metadata.labels is c.metadata.labels


def test_an_unreachable_cluster_keeps_its_cause(tmp_path):
    save_state(tmp_path / "west.json", Unreachable("timed out"))

    assert json.loads((tmp_path / "west.json").read_text()) == {"unreachable": "timed out"}
    assert load_state(tmp_path / "west.json", KINDS) == Unreachable("timed out")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", r"east.json:1: not valid JSON"),
        ('{"items": [\n{"kind": \n', r"east.json:3: not valid JSON"),
        ('\n// made by hand\n{"items": []}', r"east.json:2: not valid JSON: invalid character '/'"),
        ('{"items": [], "metadata": {"continue": "x"}}', r"east.json:1: this is one page of a longer list"),
        ('{"items": [\n{"apiVersion": "v1", "kind": "PodList", "items": []}]}', r"east.json:2: .*PodList inside"),
        (
            json.dumps({"items": [item("Node", "a"), item("Node", "a", spec={"unschedulable": True})]}),
            "a is listed twice",
        ),
        ('{"items": [], "x": ' + "[" * 10**6, r"east.json:1: values nest too deeply"),
        ("{}", r"east.json:1: not a Kubernetes List"),
        ("[]", r"east.json:1: not a Kubernetes List"),
        ('{"items": [\n\n{"kind": "Pod"}]}', r"east.json:3: items\[0\]: .*apiVersion"),
        ('{"items": [\n' + json.dumps(item("Pod", "p", spec={"nodeName": 4})) + "]}", r"east.json:2: .*spec.nodeName"),
    ],
    ids=lambda value: value[:40],
)
def test_a_broken_file_is_an_error_with_its_line(tmp_path, content, message):
    (tmp_path / "east.json").write_text(content)

    with pytest.raises(SlackwaterError, match=message):
        load_state(tmp_path / "east.json", KINDS)
