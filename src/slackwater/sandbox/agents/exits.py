"""Decides when and how the containers of a simulated pod exit."""

import math
from collections.abc import Iterable, Set

from slackwater.kube.objects import Kind, Object
from slackwater.kube.pods import Pod
from slackwater.sandbox.description import EXIT_CODE, RUN_FOR

_HOOK = "helm.sh/hook"
_HOOK_SECONDS = 1.0
# A real kubelet backs off for longer. This only keeps a pod that fails at once from flooding the API server.
_SECONDS_BETWEEN_RESTARTS = 1.0

JOBS = Kind(api_version="batch/v1", name="Job", plural="jobs", view=Object, annotations=(_HOOK,), metadata_only=True)


def hook_uids(jobs: Iterable[Object]) -> set[str]:
    return {job.metadata.uid for job in jobs if _HOOK in job.metadata.annotations}


def run_time(pod: Pod, hook_jobs: Set[str]) -> float:
    """The seconds from the start of the pod's containers until they exit."""
    default = _HOOK_SECONDS if _is_hook(pod, hook_jobs) else math.inf
    try:
        seconds = float(pod.metadata.annotations.get(RUN_FOR, default))
    except ValueError:  # "never"
        return math.inf
    return max(seconds, _SECONDS_BETWEEN_RESTARTS) if is_restarted(pod) else seconds


def exit_code(pod: Pod) -> int:
    """Anything but a code that a process can have is a failure, so that a slip does not pass for success."""
    code = pod.metadata.annotations.get(EXIT_CODE, "0")
    return int(code) if code.isdecimal() and int(code) <= 255 else 1


def is_restarted(pod: Pod) -> bool:
    """Whether the containers start again after they exit. Success ends any pod, so a bare one needs no policy."""
    return exit_code(pod) != 0 and pod.spec.restart_policy != "Never" and not pod.metadata.deletion_timestamp


def _is_hook(pod: Pod, hook_jobs: Set[str]) -> bool:
    if owner := pod.metadata.controller:
        return owner.uid in hook_jobs
    return _HOOK in pod.metadata.annotations
