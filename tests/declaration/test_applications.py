"""Workload files with objects of any kind: folders, Helm's output, overrides and errors."""

import json
from pathlib import Path

import pytest

from slackwater.declaration.overrides import overridden
from slackwater.declaration.project import load_declaration
from slackwater.declaration.yaml.documents import DeclarationError
from testkit.manifests import deployment, job, manifest, mounts, overridden_by, override_policy, policy, service

SECRET = "hunter2-hunter2"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(files, workloads=None, more=None):
        fleet = {"clusters": {"east": {"labels": {"tier": "gold"}}, "west": {}}, "workloads": workloads or list(files)}
        for name, content in {**files, "fleet.yaml": [fleet | (more or {})]}.items():
            path = tmp_path / "stacks/prod" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else "\n---\n".join(map(json.dumps, content)))
        return load_declaration(Path(), "prod")

    return load


def errors(load, *files):
    with pytest.raises(DeclarationError) as raised:
        load(*files)
    return str(raised.value).replace("stacks/prod/", "").split("\n")


def unlabelled(document):
    del document["metadata"]["labels"], document["metadata"]["namespace"]
    return document


def test_a_folder_is_read_to_any_depth_without_hidden_files_and_a_files_own_entry_wins(load):
    files = {
        "apps/a.yaml": [unlabelled(deployment("a"))],
        "apps/deep/b.YML": [unlabelled(deployment("b"))],
        "apps/c.json": [unlabelled(deployment("c"))],
        "apps/policy.yaml": [policy(), policy("web", namespace="other", schedulingMode="Duplicate")],
        "apps/.#a.yaml": "{",
        "apps/README.md": "{",
    }
    entries = [
        {"path": "./apps/c.json", "policy": "web", "namespace": "other"},
        {"path": "apps/", "policy": "web", "namespace": "shop"},
    ]
    assert [(each.short_key, each.policy.divide) for each in load(files, entries).workloads] == [
        ("other/c", False),
        ("shop/a", True),
        ("shop/b", True),
    ]


def test_a_files_policy_is_for_all_but_followers_and_what_has_its_own(load):
    chart = [
        unlabelled(deployment(volumes=mounts(configMap="settings"))),
        manifest("ConfigMap", "settings", namespace=""),
        manifest("ConfigMap", "dashboard", namespace="monitoring"),
        manifest("ClusterRole", api_version="rbac.authorization.k8s.io/v1"),
        job(),
        manifest("Pod", "test", annotations={"helm.sh/hook": "test-success"}),
        job("cleanup") | {"metadata": {"name": "cleanup", "annotations": {"helm.sh/hook": "pre-delete"}}},
    ]
    files = {"chart.yaml": chart, "policy.yaml": [policy(), policy("encode", maxClusters=1)]}

    declared = load(files, [{"path": "chart.yaml", "policy": "web", "adopt": True}, "policy.yaml"]).objects

    assert {each.key: each.policy and (each.policy.max_clusters or "all") for each in declared} == {
        "ClusterRole web": "all",
        "ConfigMap default/settings": None,
        "ConfigMap monitoring/dashboard": "all",
        "Deployment default/web": "all",
        "Job shop/encode": 1,
    }
    assert all(each.adopt for each in declared)


def test_a_list_of_one_kind_is_expanded_and_a_custom_kind_with_such_a_name_is_not(load):
    roles = {
        "kind": "RoleList",
        "items": [manifest("Role", name, api_version="rbac.authorization.k8s.io/v1", policy="web") for name in "ab"],
    }
    custom = manifest("AllowList", api_version="example.com/v1", policy="web", items=["10.0.0.0/8"])
    keys = [each.key for each in load({"a.yaml": [roles, custom, policy()]}).objects]
    assert keys == ["AllowList.example.com shop/web", "Role shop/a", "Role shop/b"]


def test_what_an_exporting_cluster_allocated_is_dropped(load):
    exported = [service(policy="web"), service("headless", policy="web"), job(policy="web")]
    for each in exported:
        each["metadata"]["uid"] = "6f2a"
    exported[0]["spec"] |= {"clusterIP": "10.0.0.7", "clusterIPs": ["10.0.0.7"]}
    exported[1]["spec"] |= {"clusterIP": "None"}
    exported[2]["spec"]["selector"] = {"matchLabels": {"controller-uid": "6f2a"}}
    exported[2]["spec"]["template"]["metadata"]["labels"]["controller-uid"] = "6f2a"

    specs = [each.manifest["spec"] for each in load({"a.yaml": [*exported, policy()]}).objects]

    assert specs == [job()["spec"], exported[1]["spec"], service()["spec"]]


def test_all_errors_are_reported_at_once_and_none_shows_a_secret(load):
    text = f"""\
kind: Service
metadata: {{name: a/b, labels: {{version: 1.5}}}}
---
apiVersion: v1
kind: Secret
metadata: {{name: a}}
data: {{password: {SECRET}}}
---
apiVersion: v1
kind: Secret
metadata: {{name: b}}
stringData: {{pin: 4711}}
---
apiVersion: batch/v1
kind: Job
metadata: {{name: a}}
spec: {{}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{name: a}}
---
{json.dumps(policy(schedulingMode="Split", maxClusters=-1))}
---
{json.dumps(deployment())}
"""
    found = errors(load, {"a.yaml": text})

    assert [line.split(": ")[:2] for line in found] == [
        ["a.yaml:1", "the key 'apiVersion' is missing"],
        ["a.yaml:2", "metadata.name"],
        ["a.yaml:2", "metadata.labels.version"],
        ["a.yaml:7", "data.password"],
        ["a.yaml:12", "stringData.pin"],
        ["a.yaml:17", "spec"],
        ["a.yaml:21", "metadata.labels"],
        ["a.yaml:23", "spec.schedulingMode"],
        ["a.yaml:23", "spec.maxClusters"],
    ]
    assert not any(value in line for line in found for value in (SECRET, "4711"))


@pytest.mark.parametrize("start", ["*", "!", "@", "`", "[", '"', "&a *"])
def test_a_password_that_breaks_the_yaml_is_not_shown(load, start):
    (error,) = errors(load, {"a.yaml": f"kind: Secret\nstringData:\n  password: {start}{SECRET}\n"})
    assert (error.startswith("a.yaml:"), SECRET in error) == (True, False)


def annotated(document, **annotations):
    document["metadata"]["annotations"] = annotations
    return document


FOLLOWERS = "kubeadmiral.io/followers"


@pytest.mark.parametrize(
    ("documents", "words"),
    [
        ([service(policy="web"), service(policy="web")], "is already declared at"),
        ([{"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}], "kubectl kustomize"),
        ([manifest("CustomResourceDefinition", spec={"scope": "cluster"})], "must be Namespaced or Cluster"),
        ([{"replicaCount": 2}], "has no kind"),
        ([annotated(deployment(), **{FOLLOWERS: "Service/web"})], "must be a JSON list"),
        ([annotated(deployment(), **{FOLLOWERS: '[{"kind": "Role", "name": "a"}]'})], "no Role 'a' is declared"),
        ([annotated(service(policy="web"), **{"kubeadmiral.io/follows-object": "{}"})], "is not supported"),
        ([annotated(policy("a"), **{"slackwater.dev/failover-after": "5"})], "must be a duration"),
        ([annotated(policy("a"), **{"slackwater.dev/failover": "5m"})], "did you mean"),
        ([policy("a", autoMigration={"when": {"podUnschedulableFor": "soon"}})], "must be a duration"),
        ([overridden_by("wbe", deployment()), override_policy()], "did you mean 'web'"),
        ([override_policy((["wset"], {}))], "did you mean 'west'"),
        ([override_policy(([], {"jsonpatch": [{"path": "/metadata/name", "value": "a"}]}))], "is not supported"),
        ([override_policy(([], {"jsonpatch": [{"path": "spec", "operator": "add"}]}))], "a JSON pointer"),
    ],
)
def test_a_mistake_is_named(load, documents, words):
    (error,) = errors(load, {"a.yaml": [*documents, policy()]})
    assert words in error


def test_an_entry_names_a_policy_that_exists_and_a_folder_that_holds_manifests(load):
    files = {"a.yaml": [deployment(), policy()], "apps/notes.txt": ""}
    assert errors(load, files, [{"path": "a.yaml", "policy": "wbe"}])[0].endswith("did you mean 'web'?")
    assert "has no .yaml, .yml or .json file" in errors(load, files, ["apps"])[0]


def main_container(load, overriders, image="example.com:5000/shop/web:1"):
    web = deployment(image=image, env={"A": "1", "B": "2"})
    web["spec"]["template"]["spec"]["containers"][0]["args"] = ["-v", "-q"]
    (declared,) = load({"a.yaml": [overridden_by("web", web), policy(), override_policy(([], overriders))]}).workloads
    return overridden(declared.manifest, declared.overrides)["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("image", "operation", "result"),
    [
        ("example.com:5000/shop/web:1", ("Registry", "", "mirror.example.com"), "mirror.example.com/shop/web:1"),
        ("shop/web", ("Registry", "addIfAbsent", "localhost"), "localhost/shop/web"),
        ("localhost/web:1@sha256:ab", ("Repository", "overwrite", "api"), "localhost/api:1@sha256:ab"),
        ("web:1@sha256:ab", ("Digest", "delete", ""), "web:1"),
        ("example.com:5000/web", ("Tag", "addIfAbsent", "2"), "example.com:5000/web:2"),
    ],
)
def test_an_image_is_overridden_by_its_parts(load, image, operation, result):
    operations = [dict(zip(("imageComponent", "operator", "value"), operation, strict=True))]
    assert main_container(load, {"image": [{"operations": operations}]}, image)["image"] == result


def variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


@pytest.mark.parametrize(
    ("field", "operator", "value", "result"),
    [
        ("args", "append", ["-x"], ["-v", "-q", "-x"]),
        ("args", "delete", ["-v"], ["-q"]),
        ("command", "overwrite", ["run"], ["run"]),
        ("envs", "", variables(B="3", C="4"), variables(A="1", B="3")),
        ("envs", "addIfAbsent", variables(C="4"), variables(A="1", B="2", C="4")),
        ("envs", "delete", variables(A=""), variables(B="2")),
    ],
)
def test_a_containers_lists_are_overridden_as_by_kubeadmiral(load, field, operator, value, result):
    overriders = {field: [{"containerName": name, "operator": operator, "value": value} for name in ("main", "other")]}
    assert main_container(load, overriders)[field.replace("envs", "env")] == result


def test_the_clusters_policy_comes_first_and_a_secrets_text_may_be_patched(load):
    def setting(value):
        return [], {
            "jsonpatch": [{"path": "/stringData/a", "value": value}],
            "labels": [{"operator": "addIfAbsent", "value": {value: "x"}}],
        }

    secret = overridden_by("web", manifest("Secret", policy="web", stringData={"a": "0"}))
    secret["metadata"]["labels"]["kubeadmiral.io/cluster-override-policy-name"] = "web"
    policies = override_policy(setting("own")), override_policy(setting("all"), kind="ClusterOverridePolicy"), policy()
    (declared,) = load({"a.yaml": [secret, *policies]}).objects

    result = overridden(declared.manifest, declared.overrides)

    assert (result["data"], list(result["metadata"]["labels"])[-2:]) == ({"a": "b3du"}, ["all", "own"])


@pytest.mark.parametrize(
    ("overriders", "words"),
    [
        ({"jsonpatch": [{"path": "/spec/no/such", "value": SECRET}]}, "has no place /spec/no/such"),
        ({"jsonpatch": [{"path": "/spec/paused", "operator": "remove"}]}, "has no place /spec/paused"),
        ({"jsonpatch": [{"path": "/spec/template", "value": SECRET}]}, "is not a mapping"),
        ({"jsonpatch": [{"path": "/spec/replicas", "value": 3}]}, "use minReplicas and maxReplicas"),
        ({"envs": [{"containerName": "main", "operator": "addIfAbsent", "value": variables(A=SECRET)}]}, "A is set"),
        ({"image": [{"imagePath": "/spec/image", "operations": []}]}, "there is no image at /spec/image"),
    ],
)
def test_an_override_that_cannot_be_applied_is_an_error_of_the_file(load, overriders, words):
    with pytest.raises(DeclarationError, match=f"a.yaml:1: .*{words}") as raised:
        main_container(load, overriders)
    assert SECRET not in str(raised.value)


def test_the_files_of_a_chart_and_its_subcharts_are_one_application(load):
    files = {
        "charts/shop/templates/web.yaml": [deployment("web"), policy()],
        "charts/shop/charts/db/templates/db.yaml": [service("db", policy="web")],
        "charts/blog/templates/blog.yaml": [service("blog", policy="web")],
        "charts/other.yaml": [service("other", policy="web")],
    }

    numbers = {each.name: each.application for each in load(files, ["charts"]).objects}

    assert numbers["web"] == numbers["db"]
    assert len(set(numbers.values())) == 3


@pytest.mark.parametrize(
    ("key", "path", "message"),
    [
        ("Deployment shop/wep", "spec.template", "did you mean 'Deployment shop/web'"),
        (
            "Deployment shop/web",
            "spec.template.spec.containers[0].image",
            "'spec.template.spec.containers[main].image'",
        ),
        ("Deployment shop/web", "metadata.name", "has no field 'metadata.name' to ignore"),
        ("Deployment shop/web", "spec.replicas", "kubeadmiral.io/retain-replicas"),
    ],
)
def test_a_field_that_cannot_be_ignored_is_an_error_with_its_line(load, key, path, message):
    [error] = errors(load, {"web.yaml": [deployment(), policy()]}, None, {"ignoreFields": {key: [path]}})

    assert error.startswith("fleet.yaml:1")
    assert message in error


@pytest.mark.parametrize("path", ["data.password", "stringData.password"])
def test_a_secrets_key_is_ignored_under_either_of_its_names(load, path):
    files = {"web.yaml": [manifest("Secret", policy="web", stringData={"password": SECRET}), policy()]}

    [secret] = load(files, None, {"ignoreFields": {"Secret shop/web": [path]}}).objects

    assert secret.ignored == ("data.password",)
