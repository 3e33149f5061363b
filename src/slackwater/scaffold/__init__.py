"""Writes the Pulumi projects that `slackwater init` and `slackwater demo` create.

files.py fills in the files under template/, and installation.py links the project to this installation.
For `init --from-cluster`, importer.py turns live clusters into a stack, with pool manifests from first_pools.py.
"""

from slackwater.scaffold.files import EXAMPLE_STACK, write_example_stack, write_program

__all__ = ["EXAMPLE_STACK", "write_example_stack", "write_program"]
