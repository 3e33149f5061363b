"""A night and a morning in the life of the example stack, on a sandbox."""

from slackwater.demo.story import run_demo

__all__ = ["run_demo"]
