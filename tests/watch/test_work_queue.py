from slackwater.watch.work_queue import WorkQueue
from tests.support.fake_clock import FakeClock


def run_now(task):
    task()


def test_a_task_that_is_added_many_times_runs_once_at_the_earliest():
    queue, runs = WorkQueue(clock := FakeClock()), []

    def task():
        runs.append(clock.elapsed)

    for after in (9, 2, 5):
        queue.add(task, after=after)
    clock.advance(queue.dispatch(run_now))
    queue.dispatch(run_now)
    clock.advance(60)
    queue.dispatch(run_now)

    assert runs == [2]


def test_a_task_that_is_added_while_it_runs_runs_again_afterwards_and_never_twice_at_once():
    queue, threads, runs = WorkQueue(FakeClock()), [], []

    def task():
        runs.append("ran")

    queue.add(task)
    queue.dispatch(threads.append)
    queue.add(task)
    queue.dispatch(threads.append)
    assert len(threads) == 1

    threads.pop()()
    queue.dispatch(run_now)

    assert runs == ["ran", "ran"]


def test_a_task_that_raises_can_run_again():
    queue, runs = WorkQueue(FakeClock()), []

    def task():
        runs.append("ran")
        raise OSError("no space left on device")

    for _ in range(2):
        queue.add(task)
        queue.dispatch(run_now)

    assert runs == ["ran", "ran"]
