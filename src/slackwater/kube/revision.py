"""The token that makes Pulumi's Kubernetes provider see a hand edit.

That provider compares a program with Pulumi's state and not with the cluster. So the program echoes a token kept on
the object while the object is right, and offers a new one when it is not.
"""

from datetime import datetime

from slackwater.kube.objects import PREFIX, Metadata

REVISION = f"{PREFIX}revision"


def next_revision(live: Metadata | None, *, differs: bool, now: datetime) -> str:
    kept = None if live is None or differs else live.annotations.get(REVISION)
    return kept or now.isoformat()
