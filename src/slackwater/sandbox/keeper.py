"""The sandbox's one Python process. It runs the agents, and ends the sandbox when nobody else is left to.

Its standard input is a pipe from whoever started the sandbox. The pipe closes however that process ends, even by
SIGKILL, and the sandbox then goes too, unless it was told to stay.
"""

import sys
import time
from pathlib import Path

from slackwater.kube.client import Client
from slackwater.sandbox import processes
from slackwater.sandbox.agents.threads import start_agents
from slackwater.sandbox.folder import Folder, remove


def main(root: str, *contexts: str) -> None:
    folder = Folder(Path(root))
    for context in contexts:
        start_agents(Client(context, kubeconfig=str(folder.kubeconfig)))
    told_to_stay = sys.stdin.read()
    if not told_to_stay:
        remove(folder.root)
        return
    # Deleting the folder, as `git clean -xd` does, deletes the pid files that `down` would need.
    servers = processes.running(folder.run)
    while folder.run.is_dir() and folder.run.samefile("."):
        time.sleep(1)
    processes.end(servers)


if __name__ == "__main__":
    main(*sys.argv[1:])
