"""One member's failure must not keep a workload from the others, so failures are gathered and told together."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from slackwater.errors import SlackwaterError
from slackwater.federation.goals import WorkloadGoal


@contextmanager
def noting_failure(failures: dict[str, str], member: str) -> Iterator[None]:
    try:
        yield
    except SlackwaterError as error:
        failures[member] = str(error)


def described(failures: Mapping[str, str], goal: WorkloadGoal) -> str:
    message = f"{goal.key}: " + "; ".join(f"{member}: {failure}" for member, failure in sorted(failures.items()))
    # The API server quotes the values that it rejects.
    for value in sorted(_environment_values(goal.deployment), key=len, reverse=True):
        message = message.replace(f'"{value}"', '"[secret]"')
    return message


def _environment_values(deployment: Mapping[str, Any]) -> Iterator[str]:
    pod = deployment.get("spec", {}).get("template", {}).get("spec", {})
    for container in (*pod.get("initContainers", ()), *pod.get("containers", ())):
        yield from (variable["value"] for variable in container.get("env", ()) if variable.get("value"))
