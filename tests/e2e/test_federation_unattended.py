"""What a watcher does with applications when nobody reviews its plans."""

import json

from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.writers.applied_commit import Applied
from testkit.manifests import failing_over, mounts, placed, service, stateful_set, workload
from testkit.project import eventually
from testkit.watching import Watch, commit, git
from tests.e2e.application import MEMBERS, Application, two_members

PREFERRING_EAST = {"maxClusters": 1, **placed(east={"priority": 10}, west={"priority": 1})}


def test_a_watcher_holds_the_deletion_of_data_and_fails_over_while_git_is_broken(tmp_path):
    with two_members() as sandbox:
        app = Application(tmp_path, sandbox, "night")
        web, rules = workload("web", 4, namespace="night", rules=placed(east=1, west=1))
        documents = [web, failing_over("1s", rules)]
        app.declare(*documents, stateful_set(namespace="night", policy="web"))
        watch = Watch(app, tmp_path / "watch.log", "--period", "2s", "--listen", "127.0.0.1:0")
        try:
            watch.wait_for_a_reconcile()
            app.declare(*documents)
            watch.says("StatefulSet night/db: it stays in east, west, until a reviewed")
            assert eventually(lambda: watch.metric("slackwater_held_deletions")) == 1
            assert all(app.get(member, "sts/db") for member in MEMBERS)

            app.await_available("east", "web", 2)
            app.write("app.yaml", "kind: [")
            eventually(lambda: watch.metric("slackwater_declaration_rejected"))
            # The first member decides the election, and neither has a pool.
            sandbox.stop_api_server("east")
            eventually(lambda: app.replicas("west", "web") == 4, seconds=180)
            assert (
                watch.metric("slackwater_cluster_reachable")
                == watch.metric("slackwater_cluster_reachable", cluster="west")
                == 1
            )
            assert app.get("west", "sts/db")
        finally:
            watch.stop()

        app.declare(*documents)
        app.slackwater("apply", "--yes")
        assert not app.get("west", "sts/db")


def test_a_rollout_that_has_passed_its_deadline_fails_a_drift_check(tmp_path):
    with two_members() as sandbox:
        app = Application(tmp_path, sandbox, "stuck")
        web, rules = workload("web", 2, namespace="stuck")
        web["spec"]["progressDeadlineSeconds"] = 1
        web["spec"]["template"]["metadata"]["annotations"] = {"sandbox.slackwater.dev/unready": "true"}
        app.declare(web, rules)
        app.up()

        eventually(lambda: "ProgressDeadlineExceeded" in str(app.get("east", "deploy/web")["status"]))
        drift = app.slackwater("drift", check=False)

    assert drift.returncode == 2
    assert "east: the rollout of Deployment stuck/web has passed its progress deadline" in drift.stdout


def test_releases_that_git_has_broken_fail_over_as_they_run_also_after_a_restart(tmp_path):
    def files(version):
        """From version 2, the plan refuses one release, and the API server two."""
        releases = {}
        for name in ("unplanned", "oversized", "misrouted"):
            rules = placed(east=1, west=1) if name == "unplanned" else PREFERRING_EAST
            web, own = workload(name, 4, namespace="broken", image=f"web:{version}", rules=rules)
            releases[name] = [web, failing_over("1s", own), service(name, namespace="broken", policy=name)]
        if version > 1:
            pods = {name: release[0]["spec"]["template"]["spec"] for name, release in releases.items()}
            pods["unplanned"]["volumes"] = mounts(configMap="missing")
            pods["oversized"]["containers"][0]["resources"]["requests"] = {"cpu": "2"}
            releases["misrouted"][2]["spec"]["ports"].append({"port": 9090})
        return releases

    def push(version):
        for name, documents in files(version).items():
            app.write(f"{name}.yaml", documents)
        commit(app)

    def in_west():
        found = json.loads(app.on("west", "get", "deploy", "-o", "json"))["items"]
        return [
            (item["spec"]["template"]["spec"]["containers"][0]["image"], item["spec"]["replicas"]) for item in found
        ]

    def recorded():
        lease = sandbox.client("west").get(LEASES, "slackwater-watch-broken", namespace=OUR_NAMESPACE)
        return Applied.read(lease).behind

    with two_members() as sandbox:
        app = Application(tmp_path / "project", sandbox, "broken")
        app.declare(workloads=[f"{name}.yaml" for name in files(1)])
        git(app, "init", "--initial-branch=main")
        push(1)
        arguments = ("--ref=main", "--period=2s", "--listen=127.0.0.1:0")
        watch = Watch(app, tmp_path / "first.log", *arguments)
        try:
            watch.wait_for_a_reconcile()
            push(2)
            eventually(lambda: len(recorded()) == 3, seconds=180)
        finally:
            watch.stop()

        sandbox.stop_api_server("east")
        watch = Watch(app, tmp_path / "second.log", *arguments)
        try:
            eventually(lambda: in_west() == [("web:1", 4)] * 3, seconds=240, every=1)
            eventually(lambda: app.names("west", "svc") == files(1).keys(), every=1)
        finally:
            watch.stop()
