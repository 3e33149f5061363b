"""Kills the engine, the provider or both at seeded points of an apply. `SLACKWATER_KILL_POINTS=50` tries that many."""

import os
import random
import threading
import time
from contextlib import suppress

import psutil
import pytest

from testkit.project import eventually
from testkit.proxy import WRITES, reset
from tests.e2e.fault_project import fault_project

POINTS = int(os.environ.get("SLACKWATER_KILL_POINTS", "3"))
ENGINE, PROVIDER = "/pulumi", "pulumi-resource-slackwater"
VICTIMS = [(ENGINE, PROVIDER), (ENGINE,), (PROVIDER,)]
# Each kind of apply makes at least this many writes.
APPLIES = {"first": 16, "reclaim": 7, "loan": 14}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with fault_project(tmp_path_factory.mktemp("project")) as project:
        yield project


def converge(project, *, online):
    """Every test ends converged, so an update is needed only if the last one declared something else."""
    if project.online != online or not project.state():
        project.declare(online=online)
        project.up()
        project.settle()


def prepare(project, kind):
    project.proxy.reset()
    if kind == "reclaim":
        converge(project, online=2)
        project.declare(online=4)
        return
    if kind == "loan":
        converge(project, online=4)
    elif project.state():
        project.destroy()
    project.start_over()


def running(processes, programs):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] if any(word.endswith(programs) for word in process.cmdline()[:2]) else []
    return found


def apply_until_killed(project, *, victims, write, lands, delay):
    """The kill comes `delay` seconds after that write is sent, which the API server gets only if it `lands`."""
    started, killed, done = [], [], threading.Event()

    def kill(exchange):
        if lands:
            exchange.relay()
        time.sleep(delay)
        started.extend(psutil.Process(run.pid).children(recursive=True))
        killed.extend(running(started, victims))
        for process in killed:
            process.kill()
        reset(exchange)
        done.set()

    project.proxy.fail(WRITES, kill, after=write, times=1)
    with (project.path / "killed.log").open("w") as log:
        run = project.start("slackwater", "apply", "--yes", stdout=log)
    try:
        run.wait(timeout=200)
        assert done.wait(1), project.proxy.seen(WRITES)
        assert len(killed) == len(victims)
        # A provider that outlived its engine would go on writing beside the next run.
        eventually(lambda: not running(started, (PROVIDER,)))
    finally:
        for process in (*started, run):
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.mark.parametrize("seed", range(POINTS))
def test_the_run_after_a_killed_one_converges(project, seed):
    chance, kind = random.Random(seed), list(APPLIES)[seed % 3]
    prepare(project, kind)

    apply_until_killed(
        project,
        victims=VICTIMS[(seed + seed // 3) % 3],
        write=chance.randrange(APPLIES[kind]),
        lands=chance.random() < 0.7,
        delay=chance.choice([0, chance.random() / 10]),
    )
    if seed == 0:
        # What a kill leaves, once in a while, in a file backend that keeps metadata.
        (state,) = project.sandbox.directory.glob("state/.pulumi/stacks/*/test.json")
        state.with_suffix(".json.attrs").touch()
    project.settle()
    project.slackwater("apply", "--yes")

    project.assert_converged()
