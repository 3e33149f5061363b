import os
import socket
import subprocess

from slackwater.engine.recovery import is_locked, read_locks


def locks(host, pid):
    return read_locks(
        "error: the stack is currently locked by 1 lock(s). Either wait for the other process(es) to end.\n"
        f"  file:///state/.pulumi/locks/a.json: created by ci@{host} (pid {pid}) at 2030-01-01T00:00:00Z\n"
    )


def test_a_lock_is_abandoned_only_when_its_process_on_this_host_has_gone():
    with subprocess.Popen(["true"]) as ended:
        ended.wait()
    holders = [(socket.gethostname(), ended.pid), (socket.gethostname(), os.getpid()), ("elsewhere", ended.pid)]

    assert [lock.is_abandoned() for holder in holders for lock in locks(*holder)] == [True, False, False]


def test_other_errors_name_no_lock():
    assert read_locks("error: created by ci@host (pid 1) at noon") == []


def test_pulumi_clouds_conflict_is_a_lock_that_names_no_holder():
    conflict = "error: [409] Conflict: Another update is currently in progress.\nTo learn more about possible reasons"

    assert (is_locked(conflict), read_locks(conflict)) == (True, [])
    assert is_locked(conflict.replace("Another update is currently in progress", "in other words"))
    assert not is_locked("error: [409] Conflict: Stack 'prod' already exists")
