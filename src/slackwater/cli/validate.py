"""`slackwater validate`"""

from argparse import Namespace
from pathlib import Path

from slackwater.cli.messages import tell_all
from slackwater.declaration.project import load_declaration
from slackwater.declaration.stacks import stack_names, unread_files
from slackwater.text import counted


def run(arguments: Namespace) -> int:
    project = Path()
    tell_all("warning", unread_files(project))
    for stack in ([] if arguments.stack else stack_names(project)) or [arguments.stack]:
        declaration = load_declaration(project, stack)
        contents = (
            counted(len(declaration.clusters), "cluster"),
            counted(sum(len(cluster.pools) for cluster in declaration.clusters), "pool"),
            counted(len(declaration.workloads), "workload"),
        )
        print(f"Stack {declaration.stack} is valid: {', '.join(contents)}")
    return 0
