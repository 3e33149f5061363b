"""`slackwater plan` through a proxy that fails its reads, and quantities as the API server reads them."""

import json
import time

import pytest

from slackwater.cli import main
from slackwater.kube.api import client, transport
from slackwater.kube.api.client import ClusterError
from slackwater.kube.nodes import NODES
from slackwater.kube.quantity import QuantityError, milli
from slackwater.sandbox import Sandbox
from testkit.proxy import Proxy, answer, cut_short, hang, reset
from tests.e2e import fault_cluster

PODS = "GET /api/v1/pods"
BUDGETS = "GET /apis/policy/v1/poddisruptionbudgets"
LATER_PAGE = r"\?.*continue="


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox([fault_cluster.cluster()]) as sandbox:
        fault_cluster.start_web(sandbox)
        yield sandbox


@pytest.fixture
def proxy(sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "_PAGE_SIZE", 2)
    monkeypatch.setattr(transport, "_FIRST_PAUSE_SECONDS", 0.001)
    with Proxy(sandbox, "east", tmp_path) as proxy:
        monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        yield proxy


@pytest.fixture
def plan(proxy, tmp_path, monkeypatch, capsys):
    """Returns the exit code, the pool's roles if a plan was printed, and the messages."""
    monkeypatch.chdir(tmp_path)
    (stack := tmp_path / "stacks" / "test").mkdir(parents=True)
    (stack / "fleet.yaml").write_text(json.dumps(fault_cluster.FILES["fleet.yaml"]))
    (stack / "east.yaml").write_text(json.dumps({"kind": "List", "items": fault_cluster.FILES["east.yaml"]}))

    def plan():
        code = main(["plan", "--format", "json"])
        printed, messages = capsys.readouterr()
        return code, json.loads(printed)["clusters"]["east"] if printed else None, messages

    return plan


@pytest.mark.parametrize(
    ("asked", "fault", "times"),
    [
        (PODS, answer(500, "etcd is slow"), 5),
        (PODS + LATER_PAGE, answer(503, "restarting"), 2),
        (PODS + LATER_PAGE, answer(410, "the continue token is too old"), 2),
        (PODS, reset, 3),
        (PODS, cut_short, 1),
        (BUDGETS, answer(429, "slow down"), 9),
        (BUDGETS, answer(401, "Unauthorized"), 1),
        ("GET /healthz", answer(429, "slow down"), 1),
        ("GET /healthz", reset, 1),
    ],
)
def test_a_passing_fault_gives_the_same_plan(proxy, plan, asked, fault, times):
    _, undisturbed, _ = plan()
    rule = proxy.fail(asked, fault, times=times)

    assert plan() == (0, undisturbed, "")
    assert rule.hits == times
    assert any(move["evicts"] for move in undisturbed["pools"]["general"]["moves"])


@pytest.mark.parametrize("asked", [PODS + LATER_PAGE, BUDGETS])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (answer(500, "etcd is slow"), "500: etcd is slow"),
        (answer(429, "slow down", retry_after=3600), "429: slow down"),
        (answer(409, "conflict"), "409: conflict"),
        (answer(410, "too old"), "410: too old"),
        (answer(403, "is forbidden"), "403: is forbidden"),
        (answer(401, "Unauthorized"), "401: Unauthorized"),
        (answer(404, "no such path"), "404: no such path"),
        (answer(302, "log in first"), "302: log in first"),
        (answer(200, "not a list"), "cannot read the answer"),
        (reset, "no answer to GET"),
        (cut_short, "IncompleteRead"),
    ],
)
def test_a_list_that_fails_plans_nothing_and_names_the_cluster_and_the_cause(proxy, plan, asked, fault, cause):
    proxy.fail(asked, fault)

    code, planned, messages = plan()

    assert (code, planned) == (1, None)
    assert "east: " in messages
    assert cause in messages


def test_retry_after_is_obeyed(proxy, plan):
    asked_at = []

    def throttle(exchange):
        asked_at.append(time.monotonic())
        answer(429, "slow down", retry_after=1)(exchange)

    proxy.fail(BUDGETS, throttle, times=2)

    assert plan()[0] == 0
    assert asked_at[1] - asked_at[0] >= 1


def test_a_hang_is_tried_again_and_then_an_error(proxy, plan, monkeypatch):
    monkeypatch.setattr(transport, "_SILENCE_SECONDS", 1.5)
    proxy.fail(PODS, hang, times=1)
    assert plan()[0] == 0

    monkeypatch.setattr(transport, "_RETRY_SECONDS", 1)
    proxy.fail(PODS, hang)
    code, planned, messages = plan()

    assert (code, planned) == (1, None)
    assert "east: no answer to GET /api/v1/pods: The read operation timed out" in messages


def test_a_credential_that_expires_between_two_pages_is_renewed(proxy, plan, tmp_path):
    (token := tmp_path / "token").write_text(proxy.token)
    proxy.log_in(fault_cluster.credential_program(token))

    def expire(exchange):
        token.write_text("second")
        proxy.token = "second"
        exchange.relay()

    proxy.fail(PODS, expire, times=1)

    assert plan()[0] == 0
    assert proxy.token == "second"


def test_a_missing_crd_means_none_of_its_kind(proxy, plan):
    assert any(plan()[1]["mid"].values())
    proxy.fail("GET /apis/slo.koordinator.sh/", answer(404, "no such resource"))

    code, planned, _ = plan()

    assert code == 0
    assert not any(planned["mid"].values())


def test_a_crd_that_goes_between_two_pages_is_an_error(proxy, plan):
    proxy.fail(f"GET /apis/slo.koordinator.sh/.*{LATER_PAGE}", answer(404, "no such resource"))

    assert plan()[:2] == (1, None)


NUMBERS = ["0", "1", "007", "1.5", ".5", "5.", "+2", "0.0001", "1.0000000001", "123456789", "1.2.3", "1,5"]
SUFFIXES = ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
SUFFIXES += ["e3", "E3", "e+2", "e-3", "e0003", "e", "e1.5", "K", "ki", "mi", "i", "B", "GB", " Gi", "Mie3"]
SPELLINGS = [number + suffix for number in NUMBERS for suffix in SUFFIXES]
SPELLINGS += ["", " 1 ", "0x10", "1_000", "٣", "-0", 2, 0.1, 1e3, 1e-7, 1e21, 10**19]


def test_every_spelling_of_a_quantity_reads_as_the_api_server_reads_it(sandbox):
    def theirs(written):
        options = {"query": {"dryRun": "All"}, "content_type": "application/merge-patch+json", "retry": False}
        patch = {"status": {"capacity": {"cpu": written}}}
        try:
            node = sandbox.client("east").request(
                "PATCH", NODES.path("n1", subresource="status"), body=patch, **options
            )
        except ClusterError as error:
            assert "quantit" in error.cause or "suffix" in error.cause  # noqa: PT017
            return None
        return ours(json.loads(node)["status"]["capacity"]["cpu"])

    def ours(written):
        try:
            return milli(written)
        except QuantityError:
            return None

    assert {each: (ours(each), read) for each in SPELLINGS if (read := theirs(each)) != ours(each)} == {}
