"""The CrossGuard pack. A stack's limits are in <stack>.yaml beside this file; without one it has none."""

from pathlib import Path

from pulumi_policy import PolicyPack

from pulumi_slackwater.policies import slackwater_policies

PolicyPack("slackwater", policies=slackwater_policies(Path(__file__).resolve().parent))
