"""Writes Pulumi projects that run on this installation of Slackwater."""

from slackwater.scaffold.files import EXAMPLE_STACK, write_example_stack, write_program

__all__ = ["EXAMPLE_STACK", "write_example_stack", "write_program"]
