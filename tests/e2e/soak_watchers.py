"""The soak's two replicas of `slackwater watch`: it ends and restarts them, and measures what they hold."""

import re
import threading
import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from itertools import groupby
from statistics import median
from typing import NamedTuple

import psutil

from testkit.watching import Watch

# A kubelet waits this long between SIGTERM and SIGKILL, by the manifest that `init` writes.
_GRACE_SECONDS = 60
# The watcher logs an exception that it did not expect with the name of its class.
_UNEXPECTED = re.compile(r"^.*(?:Traceback|error: [A-Z]\w+(?:Error|Exception): ).*$", re.MULTILINE)


class Usage(NamedTuple):
    mebibytes: float
    threads: float
    descriptors: float


class Watchers:
    def __init__(self, project, kubeconfig, logs):
        self._project, self._logs = project, logs
        # What a killed watcher leaves in its temporary folder then goes with the sandbox.
        (scratch := project.sandbox.directory / "tmp").mkdir()
        self._environment = {"KUBECONFIG": str(kubeconfig), "TMPDIR": str(scratch)}
        self.running, self._started, self._have_led, self._offspring = [], [], set(), set()
        self._samples = defaultdict(list)
        self._changing = threading.Lock()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for watch in self._started:
            watch.kill()
        for process in self.orphans():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def start(self):
        log = self._logs / f"watch-{len(self._started) + 1}.log"
        watch = Watch(self._project, log, "--period=1s", "--listen=127.0.0.1:0", env=self._environment)
        self._started.append(watch)
        self.running.append(watch)

    def leader(self):
        return next((watch for watch in self.running.copy() if _leads(watch)), None)

    def replace_leader(self, end):
        """End the leader with one of the functions below, and start another replica. Return whether one was leading."""
        if not (leader := self.leader()):
            return False
        self._note_offspring(leader)
        with self._changing:
            self.running.remove(leader)
        end(leader)
        self.start()
        return True

    def kill_child(self, is_victim, *, age):
        """Return whether the leader had a descendant with such a command line, at least so many seconds old.

        A retry is spared. Kills that lay in wait for each one would push the back-off to minutes, with nothing moving.
        """
        if not (leader := self.leader()):
            return False
        for process in self._note_offspring(leader):
            with suppress(psutil.NoSuchProcess):
                if (
                    is_victim(process.cmdline())
                    and time.time() - process.create_time() >= age
                    and not _is_retrying(leader)
                ):
                    self._note_offspring(leader)
                    process.kill()
                    return True
        return False

    def stop(self):
        while self.running:
            self._note_offspring(self.running[-1])
            terminate(self.running.pop())

    def orphans(self):
        """The processes that ran under a watcher at the time of a kill, and still run."""
        found = []
        for process in self._offspring:
            with suppress(psutil.NoSuchProcess):
                found += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
        return found

    def unexpected_errors(self):
        return [line for watch in self._started for line in _UNEXPECTED.findall(watch.log)]

    def sample(self):
        """A replica that begins to lead loads more code and caches, so its samples start a new series."""
        with self._changing:
            for watch in self.running:
                assert watch.process.poll() is None, f"a watcher has ended by itself:\n{watch.log[-3000:]}"
                if watch not in self._have_led and _leads(watch):
                    self._have_led.add(watch)
                process = psutil.Process(watch.process.pid)
                name = f"watcher {self._started.index(watch) + 1}, {'leader' if watch in self._have_led else 'standby'}"
                usage = Usage(process.memory_info().rss / 2**20, process.num_threads(), process.num_fds())
                self._samples[name].append((time.monotonic(), usage))

    def usage(self):
        """Each series' baseline, minute by minute."""
        return {name: list(_by_minute(samples)) for name, samples in self._samples.items()}

    def _note_offspring(self, watch):
        children = psutil.Process(watch.process.pid).children(recursive=True)
        self._offspring.update(children)
        return children


def _by_minute(samples):
    for _, minute in groupby(samples, key=lambda sample: (sample[0] - samples[0][0]) // 60):
        yield baseline(usage for _, usage in minute)


def baseline(usages):
    """An update takes threads and descriptors for a while, so a leak of those shows in their lowest count."""
    mebibytes, threads, descriptors = zip(*usages, strict=True)
    return Usage(median(mebibytes), min(threads), min(descriptors))


def _leads(watch):
    return re.findall(r"Z (leading|standing by)$", watch.log, re.MULTILINE)[-1:] == ["leading"]


def _is_retrying(watch):
    failures = re.findall(r"^(\S+) trying again in", watch.log, re.MULTILINE)
    return bool(failures) and last_success(watch) < datetime.fromisoformat(failures[-1]).timestamp() + 1


def last_success(watch):
    return watch.metric("slackwater_last_success_timestamp_seconds")


def terminate(watch):
    watch.process.terminate()
    assert watch.process.wait(_GRACE_SECONDS) == 0, watch.log[-3000:]


def kill_with_pulumi(watch):
    watch.kill()


def kill_alone(watch):
    watch.process.kill()
    watch.process.wait()


def is_engine(command):
    return any(word.endswith("/pulumi") for word in command[:1]) and "up" in command


def is_provider(command):
    return any(word.endswith("pulumi-resource-slackwater") for word in command[:2])
