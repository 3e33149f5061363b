"""`slackwater validate`: checks the stacks' files offline."""

from argparse import Namespace
from pathlib import Path

from slackwater.cli.messages import tell_all
from slackwater.declaration.project import load_declaration
from slackwater.declaration.stacks import stack_names, unread_files
from slackwater.text import counted


def run(arguments: Namespace) -> int:
    project = Path()
    tell_all("warning", unread_files(project))
    stacks = [arguments.stack] if arguments.stack else stack_names(project)
    for stack in stacks or [arguments.stack]:  # With no stack at all, loading gives the error.
        declaration = load_declaration(project, stack)
        others = len(declaration.objects) - len(declaration.workloads)
        contents = (
            counted(len(declaration.clusters), "cluster"),
            counted(sum(len(cluster.pools) for cluster in declaration.clusters), "pool"),
            counted(len(declaration.workloads), "workload"),
            *([counted(others, "other object")] if others else []),
        )
        print(f"Stack {declaration.stack} is valid: {', '.join(contents)}")
    return 0
