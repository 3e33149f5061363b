"""`doctor` reads the history too, since the forecast keeps nodes online."""

import json
import time

from slackwater.sandbox import Cluster, Sandbox
from testkit.project import Project, pool_manifest
from testkit.tide_cluster import TideCluster, fleet
from tests.support.prometheus import serving

MINUTES = 3 * 1440 + 120
SERIES = 'kube_deployment_spec_replicas{namespace="default",deployment="web"}'


def test_doctor_counts_no_node_as_lendable_that_the_forecast_keeps(tmp_path):
    """On each of the last three days, `web` grew from 4 pods to 20 half an hour from now."""
    now = int(time.time()) // 60 * 60
    lines = [f"{SERIES} {20 if 30 <= -ago % 1440 < 90 else 4} {now - 60 * ago}\n" for ago in range(MINUTES, -1, -1)]
    for folder in ("prometheus", "project"):
        (tmp_path / folder).mkdir()
    with serving(tmp_path / "prometheus", lines) as url, Sandbox([Cluster("east")]) as sandbox:
        declared = fleet(forecast={"lead": "1h", "confidence": "99%"})
        declared["clusters"]["east"]["prometheus"] = {"url": url}
        project = Project(tmp_path / "project", sandbox, {"fleet.yaml": declared, "pools.yaml": pool_manifest()})
        east = TideCluster(sandbox)
        east.reset("online", *["offline"] * 4)
        east.run("web", 4)

        examined = json.loads(project.slackwater("doctor", "--format=json", check=False).stdout)

    assert examined["pools"]["east/general"]["lendable"] == 2
