"""Pulumi through a proxy that fails its writes."""

import re

import pytest

from slackwater.federation.model.kinds import FEDERATED_CLUSTERS
from slackwater.kube.api.client import read_cluster_id
from testkit.project import TIDE, nodes_of_type
from testkit.proxy import WRITES, answer, hang, lose_the_answer, reset
from tests.e2e import fault_cluster
from tests.e2e.fault_project import fault_project

ROLE = r"PATCH /api/v1/nodes/n\d\?"
MID = r"PATCH /api/v1/nodes/n\d/status"
EVICTION = "POST .*/eviction"
WORKLOAD = "(POST|PATCH) /apis/apps/v1/"
STATUS = "PATCH /apis/.*/status"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Applied once. Each test that shares it begins by starting over."""
    with fault_project(tmp_path_factory.mktemp("project")) as project:
        project.up()
        yield project


def test_lasting_faults_are_named_and_leave_no_node_lent_or_fenced(project):
    project.make_every_write_due()
    project.proxy.fail(EVICTION, answer(403, "evictions are forbidden"))
    project.proxy.fail(MID, answer(500, "etcd is full"))
    project.proxy.fail(WORKLOAD, answer(409, "always modified"))

    result = project.up(check=False)

    assert result.returncode
    for cause in ("403: evictions are forbidden", "500: etcd is full", "409: always modified"):
        assert any("east" in line and cause in line for line in result.output.splitlines()), result.output
    assert project.lent() == set()


def test_a_write_that_hangs_is_tried_again_and_then_an_error(project):
    project.make_every_write_due()
    once = project.proxy.fail(ROLE, hang, times=1)
    project.proxy.fail(MID, hang)

    result = project.up(check=False)

    assert result.returncode
    assert re.search(f"east: no answer to {MID}: The read operation timed out", result.output), result.output
    assert once.hits == 1
    assert len(project.lent()) == 1


def test_a_pools_crd_that_goes_after_the_plan_is_named_and_the_next_update_converges(project):
    project.start_over()
    project.declare(online=3, pool_labels={"team": "platform"})
    project.proxy.fail(f"[A-Z]+ /apis/{TIDE}v1alpha1/tidenodepools/", answer(404, "no such resource"))

    result = project.up(check=False)

    assert result.returncode
    assert 'TideNodePool::east/general" failed: no such resource' in result.output
    assert len(project.lent()) == 1
    project.proxy.reset()
    project.up()
    project.assert_converged()


def test_a_members_crd_that_goes_after_the_plan_holds_up_nothing(project):
    project.start_over()
    project.client.merge_patch(FEDERATED_CLUSTERS.path("east", subresource="status"), {"status": None})
    gone = project.proxy.fail("[A-Z]+ /apis/core.kubeadmiral.io/v1alpha1/[a-z]+/", answer(404, "no such resource"))

    project.up()

    assert gone.hits
    project.assert_converged()


@pytest.mark.parametrize("asked", ["GET /api/v1/pods", "GET /apis/policy/v1/"])
def test_a_list_that_begins_to_fail_after_the_plan_lends_nothing(project, asked):
    project.start_over()
    project.proxy.fail(asked, answer(500, "etcd is slow"), after=1)

    result = project.up(check=False)

    assert result.returncode
    assert "500: etcd is slow" in result.output
    assert project.lent() == set()
    assert project.proxy.seen(EVICTION) == []


def test_two_applies_at_once_corrupt_nothing(project):
    project.start_over()

    runs = [project.start("slackwater", "apply", "--yes") for _ in range(2)]

    outputs = [run.communicate(timeout=300)[0] for run in runs]
    for run, output in zip(runs, outputs, strict=True):
        assert run.returncode == 0 or "the stack is locked" in output, output
    project.lent()
    if all(run.returncode for run in runs):
        project.up()
    project.assert_converged()


def check_passing_faults_do_not_keep_the_first_update_from_its_end(project):
    proxy, token = project.proxy, project.path / "token"
    token.write_text(proxy.token)
    proxy.log_in(fault_cluster.credential_program(token))

    def expire(exchange):
        token.write_text("second")
        proxy.token = "second"
        exchange.relay()

    passing = [answer(429, "slow down", retry_after=1), answer(500, "etcd is slow"), reset, lose_the_answer]
    rules = [proxy.fail(asked, fault, times=1) for asked in (ROLE, MID, WORKLOAD, STATUS) for fault in passing]
    rules += [proxy.fail(ROLE, answer(409, "modified"), times=3), proxy.fail(ROLE, expire, times=1)]
    rules += [proxy.fail(EVICTION, fault, times=1) for fault in passing[:2]]

    project.up()

    assert [rule for rule in rules if not rule.hits] == []
    project.assert_converged()


def check_an_update_with_nothing_to_do_writes_nothing_and_asks_for_no_single_node(project):
    # The workload's pods have started since, which changes the member's free resources.
    project.up()
    project.proxy.reset()

    project.up()

    assert project.proxy.seen(WRITES) == []
    assert project.proxy.seen("GET /api/v1/nodes") == ["GET /api/v1/nodes?limit=1000"]
    assert project.proxy.seen(".*nodeName") == []


def check_a_different_cluster_is_refused_before_any_write_until_it_is_accepted(project):
    first, second = (read_cluster_id(project.sandbox.client(context)) for context in ("east", "other"))
    project.proxy.reset()
    project.proxy.lead_to("other")

    refusals = [project.up(check=False), project.destroy(check=False), project.slackwater("apply", "-y", check=False)]

    for result in refusals:
        assert result.returncode
        assert f"east was {first}, and the context east now leads to {second}" in result.output
        assert f"SLACKWATER_ACCEPT_CLUSTERS={second}" in result.output
    assert project.proxy.seen(WRITES) == []

    project.up(env={"SLACKWATER_ACCEPT_CLUSTERS": second})
    assert nodes_of_type(project.sandbox.client("other"), "offline")
    project.destroy()
    assert not nodes_of_type(project.sandbox.client("other"), "offline")
    assert nodes_of_type(project.client, "offline")


def test_a_first_update_a_second_and_then_a_different_cluster(tmp_path):
    with fault_project(tmp_path, "other") as project:
        check_passing_faults_do_not_keep_the_first_update_from_its_end(project)
        check_an_update_with_nothing_to_do_writes_nothing_and_asks_for_no_single_node(project)
        check_a_different_cluster_is_refused_before_any_write_until_it_is_accepted(project)
