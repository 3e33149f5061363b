"""What Helm and kubectl accept is read as they would read it."""

import json

import pytest

from slackwater.declaration.manifests import read_manifest
from slackwater.declaration.yaml.documents import DeclarationError, read_objects
from slackwater.kube.objects import Kind, Object
from testkit.manifests import deployment, manifest

CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "a.yaml").write_text(content if isinstance(content, str) else json.dumps(content))
        (document,) = read_objects(tmp_path / "a.yaml", last_key_wins=True)
        return read_manifest(document, namespace="shop")

    return read


@pytest.fixture
def container(read):
    def container(**fields):
        written = deployment()
        written["spec"]["template"]["spec"]["containers"][0] |= fields
        return read(written)["spec"]["template"]["spec"]["containers"][0]

    return container


def test_the_last_of_a_repeated_key_wins_unless_two_objects_have_run_together(read):
    assert read(CONFIG_MAP + "data: {a: x, b: x, a: z}")["data"] == {"a": "z", "b": "x"}
    with pytest.raises(DeclarationError, match=r"a\.yaml:6: duplicate key 'metadata'.*`---` missing"):
        read(CONFIG_MAP + CONFIG_MAP.replace("name: a", "name: b"))


def test_a_bindings_name_may_have_any_character_that_a_path_can_carry(read):
    name = "system:leader binding?#é"
    assert read(manifest("RoleBinding", name))["metadata"]["name"] == name
    bindings = Kind(api_version="rbac.authorization.k8s.io/v1", name="RoleBinding", plural="rolebindings", view=Object)
    assert bindings.path(name).endswith("/rolebindings/system:leader%20binding%3F%23%C3%A9")


@pytest.mark.parametrize(("kind", "name"), [("Role", "a/b"), ("Role", "a%20"), ("Role", ".."), ("Secret", "a b")])
def test_a_name_that_kubernetes_refuses_is_an_error(read, kind, name):
    with pytest.raises(DeclarationError, match=r"metadata\.name: must be a name"):
        read(manifest(kind, name))


@pytest.mark.parametrize(
    ("kind", "field"),
    [("Secret", "data"), ("Secret", "stringData"), ("ConfigMap", "data"), ("ConfigMap", "binaryData")],
)
def test_a_key_with_nothing_after_it_is_empty(read, kind, field):
    assert read(manifest(kind, **{field: {"a": None}}))[field] == {"a": ""}


def test_a_null_stays_in_a_custom_object_only(read):
    spec = {"values": {"resources": None, "list": [{"a": None}]}, "template": {"metadata": {"creationTimestamp": None}}}
    release = manifest("HelmRelease", api_version="helm.toolkit.fluxcd.io/v2", spec=spec)
    release["metadata"]["annotations"] = None

    assert read(release)["spec"] == spec | {"template": {"metadata": {}}}
    assert read(manifest("Service", spec={"selector": None}))["spec"] == {}


def test_a_custom_objects_key_with_nothing_after_it_stays_only_in_a_charts_values(read):
    text = "apiVersion: example.com/v1\nkind: App\nmetadata: {name: a}\nspec: {a: , b: null, values: {c: }}"
    assert read(text)["spec"] == {"b": None, "values": {"c": None}}


def test_a_secrets_unknown_key_is_named_without_its_values(read):
    with pytest.raises(DeclarationError, match=r"a\.yaml:4: stringdata: unknown key; did you mean 'stringData'\?$"):
        read(CONFIG_MAP.replace("ConfigMap", "Secret") + "stringdata: {password: hunter2}")


def test_an_exported_token_is_left_to_each_member(read):
    account = {"kubernetes.io/service-account.name": "ci"}
    data = dict.fromkeys(("token", "ca.crt", "namespace", "own"), "aGk=")
    secret = manifest("Secret", type="kubernetes.io/service-account-token", data=data)
    secret["metadata"]["annotations"] = account | {"kubernetes.io/service-account.uid": "6f2a"}

    found = read(secret)

    assert (found["metadata"]["annotations"], found["data"]) == (account, {"own": "aGk="})


def variables(*definitions):
    pairs = (text.partition("=") for text in definitions)
    source = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    return [{"name": name} | ({"value": value} if has_value else source) for name, has_value, value in pairs]


@pytest.mark.parametrize(
    ("written", "applied"),
    [
        (["A=1", "B=2", "A=3"], ["B=2", "A=3"]),
        (["A=1", "B=$(A) $$(A)", "A=$(A)2", "C=$(A)"], ["B=1 $$(A)", "A=12", "C=$(A)"]),
        (["A", "A=1"], ["A=1"]),
        (["A", "A=$(A)-x"], ["SLACKWATER_0_A", "A=$(SLACKWATER_0_A)-x"]),
        (["A", "B=$(A)", "B=1", "A=2"], ["B=1", "A=2"]),
    ],
)
def test_a_variable_is_listed_once_and_keeps_its_meaning(container, written, applied):
    assert container(env=variables(*written))["env"] == variables(*applied)


def test_a_default_for_an_optional_key_is_not_dropped_in_silence(container):
    optional = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "a", "key": "a", "optional": True}}}
    assert container(env=[optional, optional])["env"] == [optional]
    with pytest.raises(DeclarationError, match=r"env\[1\]\.name: is listed twice"):
        container(env=[*variables("A=1"), optional])


def test_a_port_is_listed_once_unless_a_name_would_be_lost(container):
    named = {"containerPort": 53, "protocol": "TCP", "name": "dns"}
    udp = {"containerPort": 53, "protocol": "UDP"}
    assert container(ports=[{"containerPort": 53}, udp, named])["ports"] == [named, udp]
    with pytest.raises(DeclarationError, match=r"ports\[1\]\.name: the port 53/TCP is listed with another name"):
        container(ports=[named, named | {"name": "other"}])


def test_pull_secrets_and_host_aliases_are_listed_once(read):
    written = deployment()
    aliases = [{"ip": "192.0.2.1", "hostnames": [name]} for name in "ab"]
    written["spec"]["template"]["spec"] |= {"imagePullSecrets": [{"name": "a"}] * 2, "hostAliases": aliases}

    pod = read(written)["spec"]["template"]["spec"]

    assert pod["imagePullSecrets"] == [{"name": "a"}]
    assert pod["hostAliases"] == [{"ip": "192.0.2.1", "hostnames": ["a", "b"]}]
