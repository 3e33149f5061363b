"""`slackwater watch`: runs the controller until SIGTERM or SIGINT."""

import signal
import sys
import tempfile
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from slackwater.cli import inputs
from slackwater.declaration.stacks import choose_stack
from slackwater.watch.controller import Watcher
from slackwater.watch.server import serve
from slackwater.watch.source import Source


def run(arguments: Namespace) -> int:
    stack = arguments.stack if arguments.stack and arguments.ref else choose_stack(Path(), arguments.stack)
    # A full run plans for seconds in Python, and a reclaim waits for the interpreter after each of its requests.
    sys.setswitchinterval(0.0005)
    with tempfile.TemporaryDirectory(prefix="slackwater-watch-") as scratch:
        overrides = inputs.overrides(arguments)
        source = Source(Path(), stack=stack, ref=arguments.ref, overrides=overrides, scratch=Path(scratch))
        watcher = Watcher(source, period=arguments.period, organization=arguments.organization)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: watcher.stop())
        # Run off the main thread, so that a signal handler never interrupts code that holds a lock it needs.
        with serve(arguments.listen, watcher.is_healthy), ThreadPoolExecutor(1) as thread:
            running = thread.submit(watcher.run)
            # Poll, because only the main thread runs handlers, and a signal to another thread does not wake it.
            while not wait([running], timeout=0.2).done:
                pass
            running.result()
    return 0
