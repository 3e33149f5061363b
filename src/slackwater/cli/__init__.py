"""The `slackwater` command.

`main` parses the arguments (parser.py), imports the module named after the command, and calls its `run`, which
returns the exit code. `pause`, `resume` and `reclaim` share controls.py. The planning commands get their declaration,
snapshot and time from inputs.py. Results go to stdout, and everything else to stderr (messages.py).

Exit codes: 0 for success, 1 for any error, and 2 only for changes or drift.
"""

import io
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from slackwater.cli.messages import tell
from slackwater.cli.parser import build_parser
from slackwater.errors import SlackwaterError, Terminated
from slackwater.gc_tuning import reduce_gc

_CONTROLS = ("pause", "resume", "reclaim")
_QUALIFIED_STACK = re.compile(r"(\w[-\w.]*(?:/\w[-\w.]*)?)/([-\w.]+)")


def main(argv: Sequence[str] | None = None) -> int:
    reduce_gc()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Always write UTF-8, because the locale may be unable to encode a name in a report.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    # Pulumi Cloud's `org/prod` and `org/project/prod` both stand for stacks/prod/.
    qualified = _QUALIFIED_STACK.fullmatch(vars(arguments).get("stack") or "")
    arguments.organization = qualified[1] if qualified else ""
    if qualified:
        arguments.stack = qualified[2]
    try:
        os.chdir(arguments.directory)
        # Each command imports only what it needs, so that the offline ones start quickly.
        command = arguments.command
        module, function = ("controls", f"run_{command}") if command in _CONTROLS else (command, "run")
        with _unwinding_on_sigterm():
            exit_code: int = getattr(import_module(f"slackwater.cli.{module}"), function)(arguments)
        sys.stdout.flush()
        return exit_code
    except SlackwaterError as error:
        tell(f"error: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        tell(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except KeyboardInterrupt:
        tell("interrupted")
    return 1


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends Python at once, which would leave Pulumi running and temporary files in place."""

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)  # a second one must not cut the tidying short
        raise Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
