"""The `slackwater` resource provider, for everything that depends on live state."""

from pulumi_slackwater.provider.server import main

__all__ = ["main"]
