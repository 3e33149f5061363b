"""Promise 9, for the objects that pods need."""

import base64

from tests.simulation.applications.checks.audit import Audit, Check, Run, Write, described, is_marked
from tests.simulation.applications.checks.replicas import serving_in
from tests.simulation.applications.histories.manifests import WORKLOADS, key_of, workload
from tests.simulation.applications.histories.model import Application
from tests.simulation.cluster.objects import Json, uid_of


class Companions(Check):
    """Pods have their Service, and start with the ConfigMap and Secret of their own release."""

    promise = 9

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._written: set[str] = set()

    def on_write(self, write: Write) -> None:
        application = write.application
        self._written.add(uid_of(write.item))
        if application and write.rolls_out:
            self._check_sources(write, application)
        if application and write.kind == "Service" and not write.after:
            self._check_pods(write, application)

    def on_end_of_run(self, run: Run, state: Json) -> None:
        for write in () if run.failures else run.writes:
            needs_one = write.kind in WORKLOADS and not write.before and "Service" in write.application.parts
            if needs_one and not write.cluster.find(("Service", *write.key[1:])):
                self.fail("a workload arrives without its Service", str(write))

    def _check_pods(self, write: Write, application: Application) -> None:
        """A workload that is released goes on running, and loses its Service once its successor serves."""
        served = write.cluster.find((application.kind, *write.key[1:]))
        successors = (cluster.find(key_of(workload(application))) for cluster in self.world.clusters.values())
        was_released = served and uid_of(served) in self._written
        if serving_in(served) and (is_marked(served) or (was_released and not any(map(serving_in, successors)))):
            self.fail("a Service goes before its pods", str(write))

    def _check_sources(self, write: Write, application: Application) -> None:
        for kind in sorted({"ConfigMap", "Secret"} & set(application.parts)):
            key = (kind, *write.key[1:])
            live = write.cluster.find(key)
            is_unseen = kind == "Secret" and application.layout == "ignored" and write.run.is_unattended
            if live is None or not (is_unseen or _values(live) == _values(write.run.declared[key])):
                self.fail("a workload rolls out without its settings", f"{write} lacks the new {described(key)}")


def _values(item: Json) -> str:
    if item["kind"] == "ConfigMap":
        return item["data"]["version"]
    return item["stringData"]["url"] if "stringData" in item else base64.b64decode(item["data"]["url"]).decode()


CHECKS = (Companions,)
