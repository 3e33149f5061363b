"""Promise 12: a green plan applies, and shows what it changes."""

import re

from tests.simulation.applications.checks.audit import Audit, Check, Run, Write, described, is_marked
from tests.simulation.applications.checks.convergence import Convergence
from tests.simulation.applications.histories.events import INJECTED_CA, ROLLOUT_KEY
from tests.simulation.applications.histories.manifests import INVALID, image_of, key_of
from tests.simulation.applications.member.admission import IMMUTABLE
from tests.simulation.applications.member.cluster import MemberCluster
from tests.simulation.applications.member.controllers import STALLED
from tests.simulation.cluster.objects import annotations_of, labels_of
from tests.simulation.cluster.server import Request
from tests.simulation.cluster.store import Change
from tests.simulation.runtime.kernel import KERNEL


class Accepted(Check):
    promise = 12

    def on_refused(self, cluster: MemberCluster, request: Request, run: Run) -> None:
        if IMMUTABLE in request.message:
            self.fail("a green plan changes an immutable field", request.message)
        elif INVALID not in annotations_of(request.body):
            self.fail("a server refuses what Helm would apply", request.message)

    def on_write(self, write: Write) -> None:
        application = write.application
        if not (application and write.after and write.key in write.run.declared):
            return
        is_unseen = application.flaw == "Secret" and application.layout == "ignored"
        if write.rolls_out and write.before and application.flaw in ("Secret", "Service") and not is_unseen:
            self.fail("half of a release goes out", f"{write}, though its {application.flaw} is invalid")
        if write.kind == "Secret" and application.quirk == "empty key" and "optional" not in write.after["data"]:
            self.fail("a null is not applied as Helm would: in a Secret", str(write))
        is_null_sent = write.kind == "Database" and application.quirk == "null value"
        if is_null_sent and "limits" not in write.after["spec"]["values"]:
            self.fail("a null is not applied as Helm would: in values", str(write))


class Reported(Check):
    promise = 12

    def on_write(self, write: Write) -> None:
        if write.kind != "Deployment" or not (write.before and write.after):
            return
        printed = write.run.printed
        is_helms = labels_of(write.before).get("app.kubernetes.io/managed-by") == "Helm"
        is_first_review = write.run is self.audit.runs[0] and not write.run.is_unattended
        if is_helms and is_first_review and "helm uninstall" not in printed:
            self.fail("no warning of Helm's uninstall", str(write))
        old = image_of(write.before)
        new = image_of(write.after)
        if old == new or not is_marked(write.before):
            return
        if "rolled out" not in printed:
            self.fail("a rollout is not in the headline", str(write))
        # An apply that has waited for the lock may show an older image as the one before.
        if not write.run.is_unattended and not re.search(rf"image: \S+ -> {new}\b", printed):
            self.fail("a new image is not shown", str(write))


class Drift(Check):
    promise = 12

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._stalled_since: dict[tuple, float] = {}

    def on_change(self, cluster: MemberCluster, change: Change) -> None:
        if change.plural != "deployments":
            return
        copy = (cluster, key_of(change.new or change.old))
        if change.new and STALLED in change.new.get("status", {}).get("conditions", ()):
            self._stalled_since.setdefault(copy, KERNEL.now)
        else:
            self._stalled_since.pop(copy, None)

    def on_outcome(self, outcome) -> None:
        if outcome.arguments[0] != "drift" or outcome.exit_code:
            return
        head = self.world.product.repository.head
        members = {member.cluster for member in head.members}
        current = {(application.kind, application.namespace, application.release) for application in head.applications}
        for (cluster, key), since in self._stalled_since.items():
            if since < outcome.began and key in current and cluster.name in members:
                self.fail("`drift` misses a stalled rollout", f"{described(key)} in {cluster.name}")


class ControllersFields(Check):
    promise = 12

    def on_write(self, write: Write) -> None:
        if not (write.before and write.after):
            return
        before = write.before.get("spec", {})
        after = write.after.get("spec", {})
        if write.kind == "Service" and ROLLOUT_KEY in before["selector"].keys() - after["selector"].keys():
            self.fail("a controller's field is erased: a selector's key", str(write))
        if before.get("caBundle") == INJECTED_CA != after.get("caBundle"):
            self.fail("a controller's field is erased: a CA", str(write))


CHECKS = (Accepted, Reported, Drift, ControllersFields, Convergence)
