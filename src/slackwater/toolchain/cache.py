"""The per-user cache. An entry is a folder that is either complete or absent."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from slackwater.errors import SlackwaterError


def cache_root() -> Path:
    return Path(os.environ.get("SLACKWATER_CACHE") or platformdirs.user_cache_dir("slackwater")).absolute()


def cached(name: str, *, fill: Callable[[Path], None]) -> Path:
    """Return the entry's folder, first calling `fill` on an empty one if there is none yet."""
    entry = cache_root() / name
    if entry.is_dir():
        return entry
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(f"{entry}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            say(f"Waiting for another process that is fetching {name}")
            lock.acquire()
        try:
            if not entry.is_dir():
                _fill_then_rename(entry, fill)
        finally:
            lock.release()
    except OSError as error:
        raise SlackwaterError(f"cannot write {entry}: {error}. Set SLACKWATER_CACHE to use another folder") from error
    return entry


def _fill_then_rename(entry: Path, fill: Callable[[Path], None]) -> None:
    partial = Path(f"{entry}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # left by a run that was killed
    partial.mkdir()
    try:
        fill(partial)
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def say(message: str, *, end: str = "\n") -> None:
    print(message, end=end, file=sys.stderr, flush=True)
