"""A program's own resources on a member, and what `pulumi-kubernetes` leaves in the state."""

from slackwater.sandbox import Cluster, Host, Sandbox, node
from slackwater.toolchain.pins import KUBERNETES_PLUGIN_VERSION
from testkit.project import Project, pool_manifest

PROGRAM = """
import pulumi
from pulumi_kubernetes.core.v1 import ConfigMap
from pulumi_slackwater import Fleet

for member in Fleet("fleet").members.values():
    context = member.declared.context
    for name in ("first", "second"):
        options = pulumi.ResourceOptions(provider=member.provider)
        ConfigMap(f"{context}-{name}", metadata={"name": name}, data={"on": context}, opts=options)
"""
CONFIG_MAP = "/api/v1/namespaces/default/configmaps/first"
PROVIDER = "pulumi:providers:kubernetes"


def fleet(west="west"):
    clusters = {"east": {"manifests": ["pool.yaml"]}, west: {"context": "west"}}
    return {"host": {"context": "east"}, "clusters": clusters}


def registered(project):
    resources = project.state()["resources"]
    return {(each["type"], each["urn"].split("::")[3]): each for each in resources if "kubernetes" in each["type"]}


def config_maps(sandbox):
    return {context: sandbox.client(context).get_json(CONFIG_MAP) for context in ("east", "west")}


def check_a_stock_program_has_the_types_of_earlier_releases_and_no_members_provider(project):
    project.up()
    assert set(registered(project)) == {
        (PROVIDER, "_host"),
        (PROVIDER, "east"),
        ("kubernetes:apiextensions.k8s.io/v1:CustomResourceDefinition", "east/general"),
        ("kubernetes:tide.katalyst.kubewharf.io/v1alpha1:TideNodePool", "east/general"),
        ("kubernetes:core.kubeadmiral.io/v1alpha1:FederatedClusterPatch", "east"),
        ("kubernetes:core.kubeadmiral.io/v1alpha1:FederatedClusterPatch", "west"),
    }


def check_each_resource_lands_on_its_member(project, sandbox):
    (project.path / "__main__.py").write_text(PROGRAM)
    project.slackwater("apply", "--yes")
    assert {context: each["data"]["on"] for context, each in config_maps(sandbox).items()} == {
        "east": "east",
        "west": "west",
    }


def check_the_state_holds_nothing_of_the_environment(project, sandbox):
    inputs = {name: each["inputs"] for (kind, name), each in registered(project).items() if kind == PROVIDER}
    contexts = {"_host": "east", "east": "east", "east/provider": "east", "west/provider": "west"}
    assert inputs == {name: {"context": each, "version": KUBERNETES_PLUGIN_VERSION} for name, each in contexts.items()}
    moved = project.path / "moved-kubeconfig"
    moved.write_text(sandbox.kubeconfig.read_text())
    project.preview("--expect-no-changes", env={"KUBECONFIG": str(moved), "PULUMI_K8S_DELETE_UNREACHABLE": "true"})


def check_an_outage_and_a_new_key_leave_the_resources_alone(project, sandbox):
    before = config_maps(sandbox)
    sandbox.stop_api_server("west")
    project.up()
    sandbox.start_api_server("west")
    project.write("fleet.yaml", fleet(west="pacific"))
    project.up()
    assert (PROVIDER, "pacific/provider") in registered(project)
    assert config_maps(sandbox) == before


def test_a_program_puts_its_own_resources_on_members(tmp_path):
    nodes = [node(f"n{number}", labels={"pool": "general"}) for number in range(3)]
    host = Host("east", {"east": "east", "west": "west", "pacific": "west"})
    with Sandbox([Cluster("east", nodes=nodes), Cluster("west")], host=host) as sandbox:
        project = Project(tmp_path, sandbox, {"fleet.yaml": fleet(), "pool.yaml": pool_manifest()})
        check_a_stock_program_has_the_types_of_earlier_releases_and_no_members_provider(project)
        check_each_resource_lands_on_its_member(project, sandbox)
        check_the_state_holds_nothing_of_the_environment(project, sandbox)
        check_an_outage_and_a_new_key_leave_the_resources_alone(project, sandbox)

        project.destroy()
        assert config_maps(sandbox) == {"east": None, "west": None}
