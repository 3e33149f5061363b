"""The commands and their options."""

import argparse
import sys
from pathlib import Path
from typing import NoReturn

from slackwater.cli import options

_FORMATS = ["text", "json", "markdown", "html"]
_DESCRIPTION = "Puts idle Kubernetes capacity to work: lends nodes, publishes Mid resources and splits replicas."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # Not argparse's 2, which here only ever means changes or drift.
        self.print_usage(sys.stderr)
        self.exit(1, f"error: {message}\n")


class _Version(argparse.Action):
    """Unlike argparse's own, it costs the other commands no search through the installed packages."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(f"slackwater {version('slackwater')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="slackwater", description=_DESCRIPTION)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    options.add_directory(parser, default=Path())
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, stack: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        options.add_directory(added)
        if stack:
            options.add_stack(added)
        return added

    plan = command("plan", "Show what would change. Writes nothing to a cluster.")
    options.add_source(plan)
    options.add_overrides(plan)
    options.add_rebalance(plan)
    plan.add_argument("--format", choices=_FORMATS, default="text")
    plan.add_argument("--detail", action="store_true", help="list every move, eviction and hold in the text")
    plan.add_argument("--out", metavar="FILE", type=Path, help="also save the plan, for `apply FILE`")
    plan.add_argument("--base", metavar="REF", help="tell what changes since this git ref cause from what demand does")
    plan.add_argument("--no-preview", action="store_true", help="leave out Pulumi's own preview")
    plan.add_argument("--detailed-exitcode", action="store_true", help="exit 2 if there are changes")

    apply = command("apply", "Plan once, and apply that plan through Pulumi.")
    apply.add_argument("file", metavar="FILE", type=Path, nargs="?", help="a plan saved by `plan --out`")
    options.add_overrides(apply)
    options.add_rebalance(apply)
    options.add_wait(apply)
    apply.add_argument("-y", "--yes", action="store_true", help="do not ask")

    drift = command("drift", "Compare live state with git and the last apply. Exits 2 on drift.")
    options.add_source(drift)
    options.add_overrides(drift)
    drift.add_argument("--format", choices=_FORMATS, default="text")

    watch = command("watch", "Keep reconciling, and reclaim nodes as soon as online pods need them.")
    watch.add_argument("--ref", help="follow this git ref instead of reading the working folder")
    options.add_watching(watch)
    options.add_overrides(watch)

    pause = command("pause", "Stop every loan until `resume`. Reclaims go on.")
    resume = command("resume", "Allow loans again.")
    reclaim = command("reclaim", "Pause, and bring every lent node back at once.")
    reclaim.add_argument("--all", action="store_true", required=True, help="ends all offline work on lent nodes")
    for control in (pause, resume, reclaim):
        control.add_argument("--context", action="append", help="act here, and read no files; may be repeated")
    for control in (pause, reclaim):
        control.add_argument("--reason", default="", help="shown in every plan until `resume`")

    explain = command("explain", "Say why a node has its role and Mid values, or a workload its split.")
    explain.add_argument("subject", metavar="NODE|NAMESPACE/WORKLOAD")
    options.add_source(explain)
    options.add_overrides(explain)

    snapshot = command("snapshot", "Save what the planner reads, and nothing secret.")
    snapshot.add_argument("folder", metavar="DIR", type=Path)

    command("validate", "Check a stack's files, offline.")

    forget = command("forget", "Let go of a member that will not return, without contacting it.")
    forget.add_argument("member", metavar="MEMBER")
    options.add_overrides(forget)
    forget.add_argument("-y", "--yes", action="store_true", help="do not ask")

    doctor = command("doctor", "Check the clusters before adopting them. Writes nothing; exits 1 on a fault.")
    options.add_overrides(doctor)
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
        options.add_directory(action)
        options.add_stack(action, default=argparse.SUPPRESS)

    command("demo", "Tell the whole story on a sandbox, and remove it.", stack=False)
    return parser
