"""The Pulumi program. Everything that it does is declared in stacks/<stack>/."""

from pulumi_slackwater import Fleet

Fleet("fleet")
