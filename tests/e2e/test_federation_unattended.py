"""What a watcher does with applications when nobody reviews its plans."""

from testkit.manifests import failing_over, placed, stateful_set, workload
from testkit.project import eventually
from testkit.watching import Watch
from tests.e2e.application import MEMBERS, Application, two_members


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
