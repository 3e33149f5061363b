"""Credentials that will stop working."""

from collections.abc import Iterator
from datetime import datetime

from slackwater.doctor.findings import Check, Finding
from slackwater.kube.client import Client


def check_expiry(client: Client, *, now: datetime) -> Iterator[Finding]:
    if expiry := client.credential_expiry:
        hours = max(0, (expiry - now).total_seconds()) / 3600
        left = f"{hours:,.0f} hours" if hours < 100 else f"{hours / 24:,.0f} days"
        yield Check.CREDENTIALS.advice(
            f"the credential of the context {client.context} expires at {expiry.isoformat(timespec='seconds')}, "
            f"in {left}, and does not renew; a watcher that has it then reclaims nothing",
            "give `watch` and the workflows the pod's own service account, a credential program, or a token Secret",
        )
