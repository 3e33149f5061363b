"""The commands and their options."""

import argparse
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

_DESCRIPTION = "Puts idle Kubernetes capacity to work: lends nodes, publishes Mid resources and splits replicas."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # Not argparse's 2, which here only ever means changes or drift.
        self.print_usage(sys.stderr)
        self.exit(1, f"error: {message}\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="slackwater", description=_DESCRIPTION)
    _add_directory(parser, default=Path())
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, stack: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        _add_directory(added)
        if stack:
            _add_stack(added)
        return added

    plan = command("plan", "Show what would change. Writes nothing to a cluster.")
    _add_source(plan)
    _add_overrides(plan)
    _add_rebalance(plan)
    plan.add_argument("--format", choices=["text", "json"], default="text")
    plan.add_argument("--detailed-exitcode", action="store_true", help="exit 2 if there are changes")

    apply = command("apply", "Plan once, and apply that plan through Pulumi.")
    _add_overrides(apply)
    _add_rebalance(apply)
    apply.add_argument("-y", "--yes", action="store_true", help="do not ask")

    explain = command("explain", "Say why a node has its role and Mid values, or a workload its split.")
    explain.add_argument("subject", metavar="NODE|NAMESPACE/WORKLOAD")
    _add_source(explain)
    _add_overrides(explain)

    snapshot = command("snapshot", "Save what the planner reads, and nothing secret.")
    snapshot.add_argument("folder", metavar="DIR", type=Path)

    command("validate", "Check a stack's files, offline.")

    sandbox = command("sandbox", "Start or remove local control planes for a stack.")
    actions = sandbox.add_subparsers(dest="action", required=True)
    for name, summary in (("up", "start them, and leave them running"), ("down", "stop them, and delete DIR")):
        action = actions.add_parser(name, help=summary)
        action.add_argument("folder", metavar="DIR", type=Path, nargs="?", default=Path(".sandbox"))
        _add_directory(action)
        _add_stack(action, default=argparse.SUPPRESS)

    command("demo", "Tell the whole story on a sandbox, and remove it.", stack=False)
    return parser


def _add_directory(parser: argparse.ArgumentParser, default: object = argparse.SUPPRESS) -> None:
    help = "run in DIR, the folder that holds stacks/"
    parser.add_argument("-C", dest="directory", metavar="DIR", type=Path, default=default, help=help)


def _add_stack(parser: argparse.ArgumentParser, default: object = None) -> None:
    parser.add_argument("-s", "--stack", default=default, help="may be left out when there is only one")


def _add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--snapshot", metavar="DIR", type=Path, help="read these files instead of the clusters")
    parser.add_argument("--now", metavar="RFC3339", type=_moment, help="plan as of this time")


def _add_rebalance(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rebalance", action="store_true", help="split every workload afresh")


def _add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--enable-katalyst-support",
        metavar="true|false",
        type=_boolean,
        nargs="?",
        const=True,
        help="overrides enableKatalystSupport",
    )
    parser.add_argument(
        "--cluster-health-check-period", metavar="30s", type=_period, help="overrides clusterHealthCheckPeriod"
    )


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"must be true or false, not {text!r}")
    return text.lower() == "true"


def _period(text: str) -> float:
    from slackwater.declaration.model import health_check_period
    from slackwater.declaration.units import parse_duration

    try:
        return health_check_period(parse_duration(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise argparse.ArgumentTypeError(f"must be a time with its zone, such as 2030-01-15T03:00:00Z, not {text!r}")
    return moment.astimezone(UTC)
