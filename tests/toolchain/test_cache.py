import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from slackwater.errors import SlackwaterError
from slackwater.toolchain.fetch import cached


def write_program(folder: Path) -> None:
    (folder / "program").write_text("whole")


def test_an_interrupted_fetch_leaves_nothing(cache: Path) -> None:
    def interrupted(folder: Path) -> None:
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("tool", fill=interrupted)
    assert [path for path in cache.iterdir() if path.is_dir()] == []


def test_a_killed_fetch_is_begun_again() -> None:
    script = (
        "import signal; from slackwater.toolchain.fetch import cached\n"
        "cached('tool', fill=lambda folder: [(folder / 'half').touch(), signal.raise_signal(signal.SIGKILL)])"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert [path.name for path in cached("tool", fill=write_program).iterdir()] == ["program"]


def test_a_concurrent_fetch_waits_for_the_first(monkeypatch: pytest.MonkeyPatch) -> None:
    second_is_waiting = threading.Event()
    monkeypatch.setattr("slackwater.toolchain.fetch.say", lambda _: second_is_waiting.set())
    fills = []

    def fill(folder: Path) -> None:
        fills.append(folder)
        assert second_is_waiting.wait(60)
        write_program(folder)

    with ThreadPoolExecutor() as pool:
        seen = list(pool.map(lambda _: (cached("tool", fill=fill) / "program").read_text(), range(2)))
    assert (seen, len(fills)) == (["whole", "whole"], 1)


def test_a_cache_that_cannot_be_written_names_the_way_out(cache: Path) -> None:
    cache.write_text("a file is in the way")
    with pytest.raises(SlackwaterError, match="SLACKWATER_CACHE"):
        cached("tool", fill=write_program)
