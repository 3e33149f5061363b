"""`slackwater snapshot`: saves what the planner reads from the clusters."""

from argparse import Namespace

from slackwater.cli.inputs import read_inputs
from slackwater.cli.messages import tell, tell_all
from slackwater.kube.state import Unreachable
from slackwater.observe.snapshot import save_snapshot


def run(arguments: Namespace) -> int:
    declaration, snapshot, now = read_inputs(arguments)
    save_snapshot(snapshot, declaration, arguments.folder, now=now)
    states = {**snapshot.clusters, "the host": snapshot.host}
    faults = {name: state for name, state in states.items() if isinstance(state, Unreachable)}
    tell_all("warning", (f"{name} is saved as unreachable: {fault.cause}" for name, fault in faults.items()))
    tell(f"Saved the snapshot in {arguments.folder}")
    return 1 if any(fault.refused for fault in faults.values()) else 0
