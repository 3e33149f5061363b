"""Defines the commands and their options. Imports stay light, so that `--help` is fast."""

import sys
from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import NoReturn

_FORMATS = ["text", "json", "markdown", "html"]
_DESCRIPTION = "Puts idle Kubernetes capacity to work: lends nodes, publishes Mid resources and splits replicas."


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse would exit 2, which is reserved for changes or drift.
        self.print_usage(sys.stderr)
        self.exit(1, f"error: {message}\n")


class _Version(Action):
    """Looks the version up only when asked. argparse's own action would slow down every command."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(f"slackwater {version('slackwater')}")
        parser.exit()


def build_parser() -> ArgumentParser:
    parser = _Parser(prog="slackwater", description=_DESCRIPTION)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    _add_directory(parser, default=Path())
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, stack: bool = True) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        _add_directory(added)
        if stack:
            _add_stack(added)
        return added

    plan = command("plan", "Show what would change. Writes nothing to a cluster.")
    _add_source(plan)
    _add_overrides(plan)
    _add_rebalance(plan)
    plan.add_argument("--format", choices=_FORMATS, default="text")
    plan.add_argument("--detail", action="store_true", help="list every move, eviction and hold in the text")
    plan.add_argument("--out", metavar="FILE", type=Path, help="also save the plan, for `apply FILE`")
    plan.add_argument("--base", metavar="REF", help="tell what changes since this git ref cause from what demand does")
    plan.add_argument("--no-preview", action="store_true", help="leave out Pulumi's own preview")
    plan.add_argument("--detailed-exitcode", action="store_true", help="exit 2 if there are changes")

    apply = command("apply", "Plan once, and apply that plan through Pulumi.")
    apply.add_argument("file", metavar="FILE", type=Path, nargs="?", help="a plan saved by `plan --out`")
    _add_overrides(apply)
    _add_rebalance(apply)
    apply.add_argument("--wait", metavar="2m", type=_duration, default=120.0, help="for another run's lock")
    apply.add_argument("-y", "--yes", action="store_true", help="do not ask")

    drift = command("drift", "Compare live state with git and the last apply. Exits 2 on drift.")
    _add_source(drift)
    _add_overrides(drift)
    drift.add_argument("--format", choices=_FORMATS, default="text")

    backtest = command("backtest", "Replay past demand through the planner. Needs only read access.")
    _add_snapshot(backtest)
    backtest.add_argument("--history", metavar="FILE", type=Path, help="a CSV of replica counts, instead of Prometheus")
    backtest.add_argument("--time-zone", metavar="ZONE", type=_zone, help="of the file's times that name none")
    backtest.add_argument("--from", dest="start", metavar="RFC3339", type=_timestamp, help="the first minute to replay")
    backtest.add_argument(
        "--delay", metavar="5m", type=_duration, default=300.0, help="until a reclaimed node takes pods"
    )
    backtest.add_argument("--base", metavar="REF", help="also replay the declaration at this git ref")
    backtest.add_argument("--if-changed", action="store_true", help="do nothing with no history, or the base's pools")
    backtest.add_argument("--price", metavar="NUMBER", type=_price, help="of a node-hour, in any currency")
    backtest.add_argument("--format", choices=_FORMATS, default="text")

    watch = command("watch", "Keep reconciling, and reclaim nodes as soon as online pods need them.")
    watch.add_argument("--ref", help="follow this git ref instead of reading the working folder")
    watch.add_argument("--period", metavar="1m", type=_interval, default=60.0, help="between runs")
    watch.add_argument(
        "--listen", metavar="HOST:PORT", type=_address, help="for /healthz and /metrics; default: 127.0.0.1:9464"
    )
    _add_overrides(watch)

    pause = command("pause", "Stop every loan until `resume`. Reclaims go on.")
    resume = command("resume", "Allow loans again.")
    reclaim = command("reclaim", "Pause, and bring every lent node back at once.")
    reclaim.add_argument("--all", action="store_true", required=True, help="ends all offline work on lent nodes")
    for control in (pause, resume, reclaim):
        control.add_argument("--context", action="append", help="act here, and read no files; may be repeated")
    for control in (pause, reclaim):
        control.add_argument("--reason", default="", help="shown in every plan until `resume`")

    explain = command("explain", "Say why a node has its role and Mid values, or a workload or object its members.")
    explain.add_argument("subject", metavar="NODE|NAMESPACE/NAME")
    _add_source(explain)
    _add_overrides(explain)

    snapshot = command("snapshot", "Save what the planner reads, and nothing secret.")
    snapshot.add_argument("folder", metavar="DIR", type=Path)

    command("validate", "Check a stack's files, offline.")

    forget = command("forget", "Let go of a member that will not return, without contacting it.")
    forget.add_argument("member", metavar="MEMBER")
    _add_overrides(forget)
    forget.add_argument("-y", "--yes", action="store_true", help="do not ask")

    doctor = command("doctor", "Check the clusters before adopting them. Writes nothing; exits 1 on a fault.")
    _add_overrides(doctor)
    doctor.add_argument("--plan-only", action="store_true", help="the credentials need not be allowed to apply")
    doctor.add_argument("--format", choices=["text", "json"], default="text")

    comment = command("comment", "Post a Markdown report on the pull request, and to the step summary.")
    comment.add_argument("file", metavar="FILE", type=Path)
    comment.add_argument("--pull-request", metavar="NUMBER", type=int, help="default: the workflow event's")
    comment.add_argument("--author", metavar="LOGIN", help="whose comment to update; default: the token's owner")

    init = command("init", "Write a repository that works at once.")
    init.add_argument("folder", metavar="DIR", type=Path, nargs="?", default=Path())
    init.add_argument("--from-cluster", metavar="CONTEXT", action="append", help="import its pools and settings")

    sandbox = command("sandbox", "Start or remove local control planes for a stack.")
    actions = sandbox.add_subparsers(dest="action", required=True)
    for name, summary in (("up", "start them, and leave them running"), ("down", "stop them, and delete DIR")):
        action = actions.add_parser(name, help=summary)
        action.add_argument("folder", metavar="DIR", type=Path, nargs="?", default=Path(".sandbox"))
        _add_directory(action)
        _add_stack(action, default=SUPPRESS)

    command("demo", "Tell the whole story on a sandbox, and remove it.", stack=False)
    return parser


def _add_directory(parser: ArgumentParser, default: object = SUPPRESS) -> None:
    help = "run in DIR, the folder that holds stacks/"
    parser.add_argument("-C", dest="directory", metavar="DIR", type=Path, default=default, help=help)


def _add_stack(parser: ArgumentParser, default: object = None) -> None:
    parser.add_argument(
        "-s", "--stack", default=default, help="NAME or ORG/NAME; may be left out when there is only one"
    )


def _add_snapshot(parser: ArgumentParser) -> None:
    parser.add_argument("--snapshot", metavar="DIR", type=Path, help="read these files instead of the clusters")


def _add_source(parser: ArgumentParser) -> None:
    _add_snapshot(parser)
    parser.add_argument(
        "--now", metavar="RFC3339", type=_timestamp, help="plan as of this time; default: the snapshot's"
    )


def _add_rebalance(parser: ArgumentParser) -> None:
    parser.add_argument("--rebalance", action="store_true", help="split every workload afresh")


def _add_overrides(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--enable-katalyst-support",
        metavar="true|false",
        type=_boolean,
        nargs="?",
        const=True,
        help="overrides enableKatalystSupport",
    )
    parser.add_argument(
        "--cluster-health-check-period",
        metavar="30s",
        type=_health_check_period,
        help="overrides clusterHealthCheckPeriod",
    )


def _duration(text: str) -> float:
    from slackwater.declaration.units import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from error


def _interval(text: str) -> float:
    if not (seconds := _duration(text)):
        raise ArgumentTypeError("must be more than 0s")
    return seconds


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) < 2**16):
        raise ArgumentTypeError(f"must be a host and a port, such as :9464 or [::1]:9464, not {text!r}")
    return host.strip("[]"), int(port)


def _price(text: str) -> float:
    whole, _, cents = text.partition(".")
    if not ((whole + cents).isascii() and (whole + cents).isdigit() and len(whole) < 10):
        raise ArgumentTypeError(f"must be a number, such as 0.35, not {text!r}")
    return float(text)


def _zone(text: str) -> tzinfo:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        return ZoneInfo(text)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ArgumentTypeError(f"must be an IANA name, such as Europe/Berlin, not {text!r}") from error


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ArgumentTypeError(f"must be true or false, not {text!r}")
    return text.lower() == "true"


def _health_check_period(text: str) -> float:
    from slackwater.declaration.model import health_check_period

    try:
        return health_check_period(_interval(text))
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from error


def _timestamp(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise ArgumentTypeError(f"must be a time with its zone, such as 2030-01-15T03:00:00Z, not {text!r}")
    return moment.astimezone(UTC)
