import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from slackwater.declaration.model import Cluster, Declaration
from slackwater.errors import SlackwaterError
from slackwater.federation.katalyst import CNRS, KatalystPlugin
from slackwater.federation.members.member import member_kinds
from slackwater.federation.plugins import KATALYST
from testkit.manifests import placed, workload
from tests.federation.licences import SEATS, files_in_the_manual, install, licence
from tests.federation.world import World, nodes


def test_the_manuals_plugin_works_once_installed_as_a_package_of_its_own(tmp_path):
    stack = {"fleet.yaml": files_in_the_manual()["fleet.yaml"] + "  west: {}\nworkloads: [shop.yaml]\n"}
    stack["shop.yaml"] = "\n---\n".join(
        map(json.dumps, workload("web", 3, rules=placed(east=1, west=1), requests={SEATS: "2"}))
    )
    listed = json.dumps({"items": [*nodes(2), licence("n0", 6), licence("n1", "many")]})
    snapshot = {"east.json": listed, "west.json": listed}
    for folder, contents in {"stacks/test": stack, "snapshot": snapshot}.items():
        (tmp_path / folder).mkdir(parents=True)
        for name, text in contents.items():
            (tmp_path / folder / name).write_text(text)

    def plan(**variables):
        command = [Path(sys.executable).with_name("slackwater"), "plan", "--snapshot", "snapshot", "--format", "json"]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)

    assert re.search(r"fleet.yaml:3: .*no resource plugin 'licences.example.com'", plan().stderr)
    planned = json.loads(plan(**install(tmp_path)).stdout)
    assert planned["clusters"]["east"]["resources"]["allocatable"][SEATS] == "6"
    assert SEATS not in planned["clusters"]["west"]["resources"]["allocatable"]
    assert planned["workloads"]["shop/web"]["replicas"] == {"east": 3}
    assert "node n1" in planned["warnings"][0]


@pytest.mark.parametrize(
    ("support", "plugins", "read"), [(True, (KATALYST,), True), (False, (KATALYST,), False), (True, (), False)]
)
def test_cnrs_are_read_only_where_the_plugin_runs(support, plugins, read):
    east = Cluster(name="east", context="east", resource_plugins=plugins)
    assert (CNRS in member_kinds(Declaration(clusters=(east,), enable_katalyst_support=support), east)) == read


def test_an_unknown_plugin_is_an_error():
    world = World()
    world.settings["east"] = {"resource_plugins": ("nobody.example.com",)}
    with pytest.raises(SlackwaterError, match=r"no resource plugin 'nobody\.example\.com'"):
        world.plan()


def test_a_plugin_that_raises_costs_only_its_own_figures(monkeypatch):
    monkeypatch.setattr(KatalystPlugin, "allocatable", lambda self, state: {}["missing"])
    world = World().declare()
    world.settings["east"] = {"resource_plugins": (KATALYST,)}
    assert "failed" in world.plan().members["east"].warnings[0]
    assert world.web().replicas == {"east": 5, "west": 5}
