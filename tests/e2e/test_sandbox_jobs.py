"""Pods that end, and the real controllers that act on that."""

from collections.abc import Iterator
from typing import Any

import pytest

from slackwater.kube.api.client import Client
from slackwater.kube.pods import PODS
from slackwater.sandbox import EXIT_CODE, RUN_FOR, STOP_AFTER, Cluster, Sandbox, node
from testkit.project import eventually
from tests.e2e.sandbox_pods import create_pod, phase

JOBS = "/apis/batch/v1/namespaces/default/jobs"
HOOK = {"helm.sh/hook": "pre-install"}


@pytest.fixture(scope="module")
def sandbox() -> Iterator[Sandbox]:
    with Sandbox([Cluster("east", nodes=[node("n1")])]) as running:
        yield running


@pytest.fixture
def east(sandbox: Sandbox) -> Client:
    return sandbox.client("east")


def job_spec(annotations: dict[str, str], *, restart: str = "Never", **spec: Any) -> dict[str, Any]:
    pod = {"restartPolicy": restart, "containers": [{"name": "work", "image": "work"}]}
    return {"template": {"metadata": {"annotations": annotations}, "spec": pod}, **spec}


def outcome(client: Client, name: str) -> tuple[str, str] | None:
    conditions = client.get_json(f"{JOBS}/{name}")["status"].get("conditions", ())
    ends = [condition for condition in conditions if condition["type"] in ("Complete", "Failed")]
    return (ends[0]["type"], ends[0]["reason"]) if ends else None


COMPLETE = ("Complete", "CompletionsReached")
OUT_OF_TRIES = ("Failed", "BackoffLimitExceeded")
FAIL_ON_42 = {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}]}
ENDINGS = {
    "timed": ({}, job_spec({RUN_FOR: "0.2"}, completions=2), COMPLETE),
    "hook": (HOOK, job_spec({}), COMPLETE),
    "failing-hook": (HOOK, job_spec({EXIT_CODE: "1"}, backoffLimit=0), OUT_OF_TRIES),
    "mistyped": (HOOK, job_spec({EXIT_CODE: "failure"}, backoffLimit=0), OUT_OF_TRIES),
    "restarted": (HOOK, job_spec({EXIT_CODE: "1"}, restart="OnFailure", backoffLimit=2), OUT_OF_TRIES),
    "policy": (HOOK, job_spec({EXIT_CODE: "42"}, podFailurePolicy=FAIL_ON_42), ("Failed", "PodFailurePolicy")),
    "plain": ({}, job_spec({}), None),
    "long": ({}, job_spec({RUN_FOR: "3600"}), None),
    "stuck-hook": (HOOK, job_spec({RUN_FOR: "never"}), None),
}


def test_a_job_ends_as_its_pods_do(sandbox: Sandbox, east: Client) -> None:
    for name, (annotations, spec, _) in ENDINGS.items():
        east.create(JOBS, {"metadata": {"name": name, "annotations": annotations}, "spec": spec})
    expected = {name: ending for name, (_, _, ending) in ENDINGS.items()}

    eventually(lambda: all(outcome(east, name) for name, ending in expected.items() if ending))
    sandbox.settle()
    assert {name: outcome(east, name) for name in expected} == expected


def test_a_bare_hook_succeeds(east: Client) -> None:
    create_pod(east, "bare-hook", on="n1", annotations=HOOK)
    eventually(lambda: phase(east, "bare-hook") == "Succeeded")
    assert not east.get(PODS, "bare-hook", namespace="default").ready


def test_a_pod_can_finish_within_its_grace_period(sandbox: Sandbox, east: Client) -> None:
    path = PODS.path("finishing", namespace="default")
    create_pod(east, "finishing", on="n1", annotations={STOP_AFTER: "never"})
    east.merge_patch(path, {"metadata": {"finalizers": ["example.com/kept"]}})
    sandbox.settle()
    east.delete(path)

    east.merge_patch(path, {"metadata": {"annotations": {RUN_FOR: "0"}}})
    eventually(lambda: phase(east, "finishing") == "Succeeded")
    east.merge_patch(path, {"metadata": {"finalizers": None}})
    eventually(lambda: phase(east, "finishing") is None)


def test_a_cron_job_makes_a_job_that_is_deleted_once_it_has_finished(east: Client) -> None:
    cron_jobs = "/apis/batch/v1/namespaces/default/cronjobs"
    template = {"metadata": {"labels": {"from": "cron"}}, "spec": job_spec({RUN_FOR: "0.2"}, ttlSecondsAfterFinished=2)}
    east.create(cron_jobs, {"metadata": {"name": "often"}, "spec": {"schedule": "@every 5s", "jobTemplate": template}})

    def made() -> set[str]:
        return {job["metadata"]["name"] for job in east.get_json(JOBS)["items"] if "from" in job["metadata"]["labels"]}

    first = eventually(made)
    east.merge_patch(f"{cron_jobs}/often", {"spec": {"suspend": True}})
    eventually(lambda: not first & made())
    assert "lastSuccessfulTime" in east.get_json(f"{cron_jobs}/often")["status"]
