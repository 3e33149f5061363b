"""Promise 14: a secret stays secret."""

import base64
import json
import re

from tests.simulation.applications.checks.audit import Audit, Check, Run, Write
from tests.simulation.applications.histories.manifests import PASSWORD
from tests.simulation.cluster.objects import Json, annotations_of

_DIGEST = re.compile(r"\b[0-9a-f]{16,}\b")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{40,}")


class Leaks(Check):
    """A digest that a Secret has in its cluster lets its holder test a guess, so it counts as the value does."""

    promise = 14

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._digests: set[str] = set()

    def on_write(self, write: Write) -> None:
        if write.kind == "Secret" and write.after:
            self._digests.update(_DIGEST.findall(" ".join(annotations_of(write.after).values())))

    def on_end_of_run(self, run: Run, state: Json) -> None:
        self._search("Pulumi's state", json.dumps(state))

    def on_end(self) -> None:
        for process in self.world.product.processes:
            self._search("the output", "".join(process.output))
        for saved in self.audit.files:
            for file in saved.iterdir() if saved.is_dir() else [saved] if saved.exists() else []:
                self._search("a snapshot" if saved.is_dir() else "a saved plan", file.read_text())

    def _search(self, place: str, text: str) -> None:
        decoded = (base64.b64decode(word[: len(word) // 4 * 4]) for word in _BASE64.findall(text))
        if PASSWORD in text or any(PASSWORD.encode() in word for word in decoded):
            self.fail(f"a secret value is in {place}", text[max(text.find(PASSWORD) - 200, 0) :][:220])
        if any(digest in text for digest in self._digests):
            self.fail(f"a secret's digest is in {place}", "")


class Previews(Check):
    promise = 14

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._digests_at: dict[float, Json] = {}

    def on_outcome(self, outcome) -> None:
        if outcome.arguments[0] != "plan":
            return
        errors = [line for line in outcome.output.splitlines() if line.startswith("error: ")]
        if refused := [line for line in errors if "secrets is forbidden" in line or "cannot be written in" in line]:
            self.fail("a preview needs to list Secrets", refused[0])
        saved = next((file for file in self.audit.files if str(file) in outcome.arguments and file.exists()), None)
        # Two that begin together differ only in a secret value.
        digests = saved and json.loads(saved.read_text())["digests"]
        if digests and self._digests_at.setdefault(outcome.began, digests) != digests:
            self.fail("a saved plan depends on a secret value", "")


CHECKS = (Leaks, Previews)
