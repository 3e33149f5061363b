"""Spreads work over forked processes. `multiprocessing`'s pools need real threads, which a simulation has replaced."""

import os
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from tempfile import TemporaryFile

_SETTINGS = {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}


def seed_range(text: str) -> range:
    first, _, end = text.partition(":")
    return range(int(first), int(end))


def make_repeatable() -> None:
    """Start again with a fixed hash seed, so that sets of strings have the same order in every run."""
    if not _SETTINGS.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | _SETTINGS)


def in_workers(work: Callable, items: Sequence, *, jobs: int) -> list:
    """Return the results in no particular order."""
    workers = []
    for number in range(jobs):
        file = TemporaryFile()  # noqa: SIM115
        if not (pid := os.fork()):
            _work(work, items[number::jobs], file)
        workers.append((pid, file))
    statuses = [os.waitpid(pid, 0)[1] for pid, _ in workers]
    if any(statuses):
        raise SystemExit("a worker has failed")
    results = []
    for _, file in workers:
        with file:
            file.seek(0)
            results += pickle.load(file)
    return results


def _work(work: Callable, items: Sequence, file) -> None:
    exit_code = 1
    try:
        pickle.dump([work(item) for item in items], file)
        file.flush()
        exit_code = 0
    except Exception:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(exit_code)
