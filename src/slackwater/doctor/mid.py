"""Checks what Mid from Prometheus relies on: the series, enough history, and Mid pods that a plain kubelet contains."""

from collections.abc import Iterable, Iterator

import numpy as np

from slackwater.declaration.colocation import MidSource
from slackwater.declaration.model import Cluster
from slackwater.doctor.findings import Check, Finding
from slackwater.kube.mid import asks_for_mid
from slackwater.kube.pods import Pod
from slackwater.kube.quantity import milli
from slackwater.kube.state import ClusterState
from slackwater.kube.usage import CPU_SERIES, HOURS, MEMORY_SERIES, OWNER_SERIES, WHOLE_NODE, Usage
from slackwater.kube.workloads import workload_of
from slackwater.mid.shortage import why_never_evicted
from slackwater.text import counted, grouped, listed

SCRAPE_REMEDY = (
    f"have Prometheus keep {CPU_SERIES} and {MEMORY_SERIES} from each kubelet's /metrics/cadvisor, with the labels "
    f"node, namespace, pod and container, and {OWNER_SERIES} from kube-state-metrics; check `prometheus.selector`"
)
_LOW_PRIORITY = "give them a PriorityClass with a negative value and `preemptionPolicy: Never`"


def check_mid_from_prometheus(cluster: Cluster, state: ClusterState) -> Iterator[Finding]:
    if cluster.has_mid_from_prometheus:
        yield from _check_series(state.usage) if state.usage else ()
        yield from _check_pods(state)
    elif cluster.mid_source is MidSource.PROMETHEUS:
        yield Check.METRICS.advice(
            "midSource is set, but the cluster declares no slo-controller-config, so no node will offer Mid",
            'list that ConfigMap under `manifests`, with "enable": true',
        )


def _check_series(usage: Usage) -> Iterator[Finding]:
    if usage.fault or usage.samples is None or not usage.peaks:
        yield Check.METRICS.fault(
            usage.fault or "Prometheus did not answer in time",
            "check `prometheus` in fleet.yaml. kube-prometheus's NetworkPolicy admits only its own pods, so add "
            "the watcher's",
        )
        return
    if usage.missing:
        yield Check.METRICS.fault(f"Prometheus has no {' and no '.join(usage.missing)}", SCRAPE_REMEDY)
        return
    if not any(WHOLE_NODE in pods for pods in usage.samples.values()):
        yield Check.METRICS.advice(
            'Prometheus has no series with id="/", so what runs outside pods is taken to stay within the kubelet\'s '
            "reservation",
            "in kube-prometheus-stack, take the rule that drops series with no pod out of cAdvisorMetricRelabelings",
        )
    firsts = (np.argmax(~np.isnan(each[1])) for each in usage.peaks.workloads.values())
    if (hours := HOURS - 1 - int(min(firsts, default=HOURS - 1))) < HOURS - 1:
        effect = "every pod counts at its full request" if hours < 24 else "weekly peaks may be missed"
        yield Check.METRICS.advice(
            f"Prometheus has only {counted(hours, 'hour')} of usage, so {effect}",
            "keep 8 days or more, on a persistent volume; kube-prometheus keeps one day by default",
        )


def _check_pods(state: ClusterState) -> Iterator[Finding]:
    by_tier = grouped((asks_for_mid(group.example), group) for group in state.pod_groups)
    pods = [pod for group in by_tier.get(True, ()) for pod in group.pods]
    # Placeholders and batch work often have negative priorities, and are not what a Mid pod must yield to.
    priorities = (group.example.spec.priority or 0 for group in by_tier.get(False, ()))
    lowest = min((each for each in priorities if each >= 0), default=0)
    if unlimited := _named(pod for pod in pods if not _has_memory_limit(pod)):
        yield Check.MID_PODS.fault(
            f"these ask for Mid and have a container with no memory limit, so they can fill a node: {unlimited}",
            "give each container a `memory` limit, and a `memory` request of 0",
        )
    for reason, exempt in grouped((why_never_evicted(pod), pod) for pod in pods).items():
        if reason:
            yield Check.MID_PODS.fault(
                f"a pod that asks for Mid is never evicted if {reason}: {_named(exempt)}",
                f"have them ask for ordinary resources; or, if they are Mid work, {_LOW_PRIORITY}",
            )
    evictable = [pod for pod in pods if not why_never_evicted(pod)]
    if above := _named(pod for pod in evictable if (pod.spec.priority or 0) > lowest):
        yield Check.MID_PODS.fault(
            f"these ask for Mid and have a higher priority than production pods ({lowest}), so a kubelet that runs out "
            f"of memory may evict those first: {above}",
            _LOW_PRIORITY,
        )
    if equal := _named(pod for pod in evictable if (pod.spec.priority or 0) == lowest):
        yield Check.MID_PODS.advice(
            f"these ask for Mid and have production's priority ({lowest}), so it cannot preempt them: {equal}",
            _LOW_PRIORITY,
        )


def _has_memory_limit(pod: Pod) -> bool:
    spec = pod.spec
    if spec.resources and milli(spec.resources.limits.get("memory", 0)):
        return True
    return all(milli(each.resources.limits.get("memory", 0)) for each in (*spec.init_containers, *spec.containers))


def _named(pods: Iterable[Pod]) -> str:
    """Name each workload, which is what must be edited, with one of its pods."""
    examples = sorted({workload_of(pod): pod.name for pod in pods}.items())
    return listed([str(name) if name.kind == "Pod" else f"{name} ({pod})" for name, pod in examples])
