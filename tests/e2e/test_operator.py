"""`pause`, `resume`, `reclaim --all` and `observeOnly`."""

import pytest

from slackwater.declaration.model import Part
from testkit.project import eventually, example_project
from testkit.tide_cluster import TideCluster

NO_BACKEND = {"PULUMI_BACKEND_URL": "file:///nowhere"}


@pytest.fixture
def project(tmp_path):
    with example_project(tmp_path / "project") as project:
        yield project


@pytest.fixture
def east(project):
    return TideCluster(project.sandbox)


@pytest.fixture
def fleet(project):
    """Returns a function that rewrites fleet.yaml, each time from its original text."""
    file = project.path / "stacks/demo/fleet.yaml"
    original = file.read_text()
    return lambda change: file.write_text(change(original))


def observing(*parts):
    return lambda text: f"{text}\nobserveOnly: [{', '.join(parts)}]\n" if parts else text


def specs(project):
    """The version of whatever we could write to. A Deployment's status moves by itself, so it gives its generation."""
    reads = [
        ("east", "nodes,crd,ns", "resourceVersion"),
        ("admiral", "federatedclusters", "resourceVersion"),
        *((member, "deploy", "generation") for member in ("east", "west")),
    ]
    return [
        project.kubectl(context, "get", kinds, "-A", "-o", f"custom-columns=:.metadata.name,:.metadata.{field}").stdout
        for context, kinds, field in reads
    ]


def check_what_is_observed_is_planned_and_reported_but_not_written(project, fleet):
    fleet(observing(*Part))
    before = specs(project)

    project.up()

    plan = project.plan()
    assert plan["clusters"]["east"]["pools"]["general"]["moves"]
    assert plan["clusters"]["east"]["mid"]["east-1"]["cpu"] > 0
    assert sum(plan["workloads"]["shop/web"]["replicas"].values()) == 6
    assert not plan["changed"]
    assert project.slackwater("drift").returncode == 0
    assert specs(project) == before


def check_each_part_is_switched_on_by_itself(project, east, fleet):
    fleet(observing("tide", "workloads"))

    project.up()

    assert "kubernetes.io/mid-cpu" in project.kubectl("east", "get", "nodes", "-o", "yaml").stdout
    assert east.lent() == east.pods("web") == []


def check_an_observed_part_is_not_removed_even_when_it_leaves_git(project, east, fleet):
    fleet(observing())
    project.up()
    project.sandbox.settle()
    fleet(lambda _: observing(*Part)("host: {context: admiral}\nclusters: {east: {}, west: {}}"))
    before = specs(project)

    assert "nothing would reclaim its offline nodes" in project.up(check=False).output

    assert east.lent()
    assert specs(project) == before


def test_observe_only_from_adoption_to_leaving_git(project, east, fleet):
    check_what_is_observed_is_planned_and_reported_but_not_written(project, fleet)
    check_each_part_is_switched_on_by_itself(project, east, fleet)
    check_an_observed_part_is_not_removed_even_when_it_leaves_git(project, east, fleet)


def check_reclaim_all_needs_no_backend_or_manifest_and_every_writer_obeys_its_pause(project, east):
    project.up()
    assert len(east.lent()) > 1
    pools = project.path / "stacks/demo/pools.yaml"
    pools.rename(pools.with_suffix(".away"))

    reclaimed = project.slackwater("reclaim", "--all", "--reason", "checkout is slow", env=NO_BACKEND)

    pools.with_suffix(".away").rename(pools)
    assert "east: reclaimed east-" in reclaimed.stdout
    assert east.lent() == []
    eventually(lambda: not east.running("transcode"))
    assert project.slackwater("drift").returncode == 0


def check_a_pause_holds_every_node_until_resume(project, east, fleet, tmp_path):
    fleet(lambda text: f"{text}  cooldown: 0s\n")
    project.slackwater("-C", tmp_path, "pause", "--context", "east", "--reason", "checkout is slow", env=NO_BACKEND)

    assert "checkout is slow" in project.up().output
    assert east.lent() == []
    held = project.plan()["clusters"]["east"]["pools"]["general"]["held"]
    assert all("paused" in each["reason"] for each in held)
    assert held

    assert "east: lending is resumed" in project.slackwater("resume", env=NO_BACKEND).stdout
    project.up()
    assert len(east.lent()) > 1


def check_reclaims_go_on_during_a_pause_and_a_dead_member_does_not_stop_it(project, east, fleet):
    fleet(observing())
    project.sandbox.stop_api_server("west")
    paused = project.slackwater("pause", check=False)
    project.sandbox.start_api_server("west")
    assert (paused.returncode, paused.stdout) == (1, "east: lending is paused; reclaims go on\n")
    assert "cluster west" in paused.stderr
    east.run("peak", 12, cpu=4)
    assert east.starting("peak")

    project.up()

    eventually(lambda: len(east.running("peak")) == 12)


def test_reclaim_all_then_resume_then_pause(project, east, fleet, tmp_path):
    check_reclaim_all_needs_no_backend_or_manifest_and_every_writer_obeys_its_pause(project, east)
    check_a_pause_holds_every_node_until_resume(project, east, fleet, tmp_path)
    check_reclaims_go_on_during_a_pause_and_a_dead_member_does_not_stop_it(project, east, fleet)
