import textwrap
from pathlib import Path

import pytest

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.project import load_declaration
from slackwater.declaration.units import Share
from slackwater.declaration.yaml.documents import DeclarationError

FLEET = "clusters:\n  east:\n    manifests: [pools.yaml]\n"
POOL = """\
apiVersion: tide.katalyst.kubewharf.io/v1alpha1
kind: TideNodePool
metadata: {name: general}
spec:
  nodeConfigs:
    nodeSelector: {pool: general}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(fleet=FLEET, pools=POOL, stack=None):
        folder = tmp_path / "stacks/prod"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "fleet.yaml").write_text(textwrap.dedent(fleet))
        (folder / "pools.yaml").write_text(pools)
        return load_declaration(Path(), stack)

    return load


def test_only_clusters_is_required(load):
    declaration = load("clusters:\n  west:\n  east: {context: arn:aws:eks}\ntide:\n")

    assert [(each.name, each.context) for each in declaration.clusters] == [("east", "arn:aws:eks"), ("west", "west")]
    assert (declaration.stack, declaration.host_context, declaration.health_timeout) == ("prod", None, 15)


def test_a_pool_has_safe_rails_and_no_reserves_by_default(load):
    (pool,) = load().clusters[0].pools

    assert (pool.reserve_online, pool.reserve_offline, pool.rails) == (Share(0), Share(0), GuardRails())
    assert (pool.rails.min_online_nodes, str(pool.rails.headroom), pool.rails.cooldown) == (1, "10%", 600)


def test_a_pools_rails_are_laid_over_the_stacks(load):
    fleet = FLEET + "    pools:\n      general: {headroom: 20%}\ntide: {headroom: 5%, cooldown: 1h30m}\n"

    rails = load(fleet).clusters[0].pools[0].rails

    assert (str(rails.headroom), rails.cooldown) == ("20%", 5400)


def test_what_kubectl_prints_is_applied_without_what_the_server_keeps(load):
    metadata = """{name: general, uid: u, resourceVersion: "7", finalizers: [tide.katalyst.kubewharf.io/finalizer],
      managedFields: [{}], annotations: {kubectl.kubernetes.io/last-applied-configuration: x, team: a}}"""

    (pool,) = load(pools=POOL.replace("{name: general}", metadata) + "status: {tideNodes: {}}\n").clusters[0].pools

    assert pool.manifest.keys() == {"apiVersion", "kind", "metadata", "spec"}
    assert pool.manifest["metadata"] == {"name": "general", "annotations": {"team": "a"}}


def test_custom_labels_and_taints_replace_katalysts(load):
    custom = """\
    onlineLabel: {key: tier, value: serving}
  evictStrategy:
    type: watermark
    watermark: {evictOnlinePodTaint: {key: lent, value: "1"}}
"""
    keys = load(pools=POOL + custom).clusters[0].pools[0].keys

    assert (keys.online_label.key, keys.offline_label.value) == ("tier", "offline")
    assert str(keys.evict_online_taint) == "lent=1:NoExecute"


@pytest.mark.parametrize(
    ("fleet", "message"),
    [
        ("", "fleet.yaml:1: the file is empty"),
        ("clusters: {}", "fleet.yaml:1: clusters: must be a mapping with at least one cluster"),
        ("cluster: {east: }", "fleet.yaml:1: cluster: unknown key; did you mean 'clusters'"),
        ("clusters: {../east: }", "fleet.yaml:1: clusters: must be a cluster name"),
        (FLEET + "tide:\n  coolDown: 5m", "fleet.yaml:5: tide.coolDown: unknown key; did you mean 'cooldown'"),
        (FLEET + "tide:\n  cooldown: 5", "fleet.yaml:5: tide.cooldown: must be a duration with a unit"),
        (FLEET + "tide:\n  headroom: 0.1", "fleet.yaml:5: tide.headroom: must be a percentage"),
        (FLEET + "tide:\n  headroom: 10", "fleet.yaml:5: tide.headroom: must be a percentage"),
        (FLEET + "tide:\n  maxDrainsPerRun: 120%", "fleet.yaml:5: .* from 0% to 100%"),
        (FLEET + "tide:\n  windows:\n  - {name: a, timeZone: Mars}", "fleet.yaml:6: .*'Mars' is not a time zone"),
        (FLEET + "clusterHealthCheckPeriod: 10s", "fleet.yaml:4: .*at least 15s"),
        (FLEET + "    resourcePlugins: [katalyst]", r"fleet.yaml:4: .*no resource plugin 'katalyst'"),
        (FLEET + "    pools: {genral: {}}", "fleet.yaml:4: .*did you mean 'general'"),
        (FLEET + "  west: {context: east}", "fleet.yaml:4: .*'east' has the same context"),
        (FLEET + "adopt: [shop/web]", "fleet.yaml:4: .*no workload 'shop/web' is declared"),
        (FLEET.replace("pools.yaml", "pool.yaml"), "fleet.yaml:3: .*did you mean 'pools.yaml'"),
    ],
)
def test_a_fault_in_the_fleet_names_its_line(load, fleet, message):
    with pytest.raises(DeclarationError, match=f"^stacks/prod/{message}"):
        load(fleet)


@pytest.mark.parametrize(
    ("pools", "message"),
    [
        (POOL + "    reserve: {online: -1}", "7: .*reserve.online: must be a count of 0 or more"),
        (POOL + "    reserve: {offline: half}", "7: .*reserve.offline: must be .*percentage"),
        (POOL + "    reserve: {offline: 101%}", "7: .*reserve.offline: must be .*percentage"),
        (POOL.replace("{pool: general}", "{}"), "6: .*an empty selector would take every node"),
        (POOL.replace("    nodeSelector: {pool: general}", "    reserve: {}"), "5: .*'nodeSelector' is missing"),
        (POOL.replace("{pool: general}", "{tide: true}"), "6: .*in quotes"),
        (
            POOL + "    onlineLabel: {key: a, value: b}\n    offlineLabel: {key: a, value: b}",
            "8: .*clashes with online",
        ),
        (
            POOL + "    tideLabel: {key: tide.katalyst.kubewharf.io/node-type, value: t}",
            "7: .*clashes with onlineLabel",
        ),
        (POOL + "    tideLabel: {key: tide.katalyst.kubewharf.io/reserve, value: t}", "7: .*clashes with the label"),
        (POOL + "    onlineLabel: {key: pool, value: t}", "6: .*clashes with a label that the pool 'general' writes"),
        (POOL + "---\n" + POOL, "10: .*already declared at stacks/prod/pools.yaml:1"),
        (POOL + "---\n" + POOL.replace("name: general", "name: b"), "13: .*'b' and 'general' .*select the same nodes"),
        (POOL.replace("TideNodePool", "Service"), "2: kind: .*not a Service"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_in_a_pool_names_its_line(load, pools, message):
    with pytest.raises(DeclarationError, match=f"^stacks/prod/pools.yaml:{message}"):
        load(pools=pools)


def test_a_stack_must_be_named_when_there_are_several(load, tmp_path):
    (tmp_path / "stacks/staging").mkdir(parents=True)
    (tmp_path / "stacks/staging/fleet.yaml").touch()

    with pytest.raises(DeclarationError, match=r"several stacks \(prod, staging\)"):
        load()
    with pytest.raises(DeclarationError, match="did you mean 'prod'"):
        load(stack="prd")
    assert load(stack="prod").stack == "prod"
