"""The `slackwater` resource provider, for everything that depends on live state.

`server` is the plugin's process, `lifecycle` answers Pulumi's calls, and `handlers` maps each type to its writer.
"""

from pulumi_slackwater.provider.server import main

__all__ = ["main"]
