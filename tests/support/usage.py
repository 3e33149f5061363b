"""Pods and their usage for Mid from Prometheus. Nodes have 100 cores and 100 GiB, so each figure is a percentage."""

from datetime import timedelta

import msgspec
import numpy as np

from slackwater.kube.pods import Pod
from slackwater.kube.usage import HOURS, Peaks, Sample, Usage, history_key
from slackwater.mid.marks import MID_CPU, MID_MEMORY
from testkit import objects
from testkit.objects import NOW, ago, with_status

GI, DAY = 2**30, 86_400


def node(name="n1", **options):
    return objects.node(name, cpu=100, memory="100Gi", pool=None, **options)


def production(name, size, *, on="n1", age=8 * DAY, **options):
    made = objects.pod(name, on, side=None, cpu=size, memory=f"{size}Gi", **{"owner": "StatefulSet"} | options)
    return with_status(made, startTime=ago(age))


def mid_pod(name, size, *, on="n1", age=3600, cpu=1, limits=True, **options):
    """Holds `size` GiB of Mid."""
    asked = {MID_CPU: str(cpu * 1000), MID_MEMORY: f"{size}Gi"}
    made = production(name, 0, on=on, age=age, requests=asked, **{"owner": "Job", "priority": -10} | options)
    made["spec"]["containers"][0]["resources"]["limits"] = asked | ({"memory": f"{size}Gi"} if limits else {})
    return made


def hours(level, *, known=HOURS, at=None):
    """A workload's peaks. `at` gives other levels, by how many hours ago."""
    row = np.full(HOURS, float(level))
    row[: HOURS - known] = np.nan
    for hours_ago, peak in (at or {}).items():
        row[HOURS - 1 - hours_ago] = peak
    return np.array([row * 1000, row * GI], np.float32)


def usage(used, history=(), *, age=0, now=NOW, **fields):
    """`used` gives n1's pods by name, and the whole node as "". `history` pairs a pod with its workload's hours."""
    time = (now - timedelta(seconds=age)).timestamp()
    samples = {name and f"shop/{name}": Sample(time, int(n * 1000), int(n * GI)) for name, n in used.items()}
    peaks = Peaks(end=now.timestamp(), workloads={history_key(msgspec.convert(pod, Pod)): own for pod, own in history})
    return Usage(**{"samples": {"n1": samples}, "owners_at": now.timestamp(), "peaks": peaks} | fields)
