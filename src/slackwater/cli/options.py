"""Options that several commands share."""

import argparse
from datetime import UTC, datetime
from pathlib import Path


def add_directory(parser: argparse.ArgumentParser, default: object = argparse.SUPPRESS) -> None:
    help = "run in DIR, the folder that holds stacks/"
    parser.add_argument("-C", dest="directory", metavar="DIR", type=Path, default=default, help=help)


def add_stack(parser: argparse.ArgumentParser, default: object = None) -> None:
    parser.add_argument(
        "-s", "--stack", default=default, help="NAME or ORG/NAME; may be left out when there is only one"
    )


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--snapshot", metavar="DIR", type=Path, help="read these files instead of the clusters")
    parser.add_argument("--now", metavar="RFC3339", type=_moment, help="plan as of this time")


def add_rebalance(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rebalance", action="store_true", help="split every workload afresh")


def add_overrides(parser: argparse.ArgumentParser) -> None:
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


def add_watching(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--period", metavar="1m", type=_interval, default=60.0, help="between runs")
    parser.add_argument(
        "--listen", metavar="HOST:PORT", type=_address, help="for /healthz and /metrics; default: 127.0.0.1:9464"
    )


def add_wait(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--wait", metavar="2m", type=_duration, default=120.0, help="for another run's lock")


def _duration(text: str) -> float:
    from slackwater.declaration.units import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _interval(text: str) -> float:
    if not (seconds := _duration(text)):
        raise argparse.ArgumentTypeError("must be more than 0s")
    return seconds


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) < 2**16):
        raise argparse.ArgumentTypeError(f"must be a host and a port, such as :9464 or [::1]:9464, not {text!r}")
    return host.strip("[]"), int(port)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"must be true or false, not {text!r}")
    return text.lower() == "true"


def _period(text: str) -> float:
    from slackwater.declaration.model import health_check_period

    try:
        return health_check_period(_interval(text))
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
