import time
from contextlib import closing

import msgspec

from slackwater.declaration.prometheus import Prometheus
from slackwater.history.prometheus_api import Api
from slackwater.history.usage import read_current, read_peaks
from slackwater.kube.nodes import Node
from slackwater.kube.pods import Pod
from slackwater.sandbox import CADVISOR, USAGE
from slackwater.sandbox import Prometheus as Wanted
from slackwater.sandbox.agents.cadvisor import TARGETS_FILE, Cadvisor, Target
from slackwater.sandbox.agents.usage import Usage
from slackwater.sandbox.processes import Servers
from slackwater.sandbox.prometheus import start_all
from tests.support.usage import GI, node, production


def test_a_pod_uses_half_or_what_it_is_told_and_has_a_week_until_its_node_opts_out(tmp_path, request):
    request.addfinalizer((servers := Servers(tmp_path)).stop_all)
    (url,) = start_all([Wanted("https://prometheus.invalid", {})], servers, run=tmp_path).values()
    (tmp_path / TARGETS_FILE).write_bytes(msgspec.json.encode({"east": Target(url, {"cluster": "east"})}))
    agent, pod = Cadvisor("east", tmp_path), production("web-1", 8, annotations={USAGE["memory"]: "7Gi"})

    def scrape(**annotations):
        agent.step(
            [msgspec.convert(node(annotations=annotations), Node)], lambda: Usage([msgspec.convert(pod, Pod)], [])
        )
        return read_current(api, now=int(time.time()) + 1).samples

    with closing(Api(Prometheus(url=url, selector={"cluster": "east"}), timeout=60)) as api:
        assert {key: each.memory for key, each in scrape()["n1"].items()} == {"shop/web-1": 7 * GI, "": 8 * GI}
        *_, peaks = read_peaks(api, None, now=int(time.time()))
        assert peaks.workloads["shop/StatefulSet/web"][:, 0].tolist() == [4000, 4 * GI]
        assert scrape(**{CADVISOR: "false"}) == {}
