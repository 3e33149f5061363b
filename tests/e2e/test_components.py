"""The components in a program of someone's own, with no stacks/ folder and no `Fleet`."""

import json
import re
from pathlib import Path

from slackwater.sandbox import Cluster, Sandbox, node
from testkit.project import Project, nodes_of_type
from tests.support.offline import web

DOCS = Path(__file__).parents[2] / "docs/components.md"
MORE = """
from pulumi_slackwater import CnrPlugin, FederatedWorkload

pulumi.export("mid", mid.nodes)
pulumi.export("resources", east.resources)
pulumi.export("cnr", CnrPlugin("cnr", context="east").allocatable)
after_the_pool = pulumi.ResourceOptions(depends_on=[pool])
pulumi.export("replicas", FederatedWorkload("web", manifests={manifests}, members=[east], opts=after_the_pool).replicas)
"""


def test_each_component_works_alone_as_the_docs_show(tmp_path):
    nodes = [node(f"n{number}", labels={"pool": "general"}) for number in range(4)]
    documented = re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1]
    with Sandbox([Cluster("east", nodes=nodes, cnrs=True, node_metrics=True)]) as sandbox:
        project, east = Project(tmp_path, sandbox), sandbox.client("east")
        (tmp_path / "__main__.py").write_text(documented + MORE.format(manifests=json.dumps(web(3))))

        project.pulumi("up", "--yes")

        outputs = json.loads(project.pulumi("stack", "output", "--json").stdout)
        assert [name for name, role in outputs["roles"].items() if role == "offline"] == nodes_of_type(east, "offline")
        assert sorted(outputs["roles"].values()) == ["offline", "offline", "online", "reserve-online"]
        assert sorted(outputs["mid"]) == ["n0", "n1", "n2", "n3"]
        assert outputs["resources"]["allocatable"]["cpu"] == "64"
        assert "resource.katalyst.kubewharf.io/reclaimed_millicpu" in outputs["cnr"]
        assert outputs["replicas"] == {"east": 3}
        assert east.get_json("/apis/apps/v1/namespaces/default/deployments/web")["spec"]["replicas"] == 3
