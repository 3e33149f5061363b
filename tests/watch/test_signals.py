import signal
import threading
import time

from slackwater.cli import watch


def test_sigterm_stops_the_watcher_whichever_thread_it_lands_on(offline, monkeypatch):
    heard = []

    class Watcher:
        def __init__(self, *_, **__):
            self._stopping = threading.Event()
            self.stop, self.is_healthy = self._stopping.set, None

        def run(self):
            time.sleep(0.3)  # until the main thread waits
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
            heard.append(self._stopping.wait(30))

    monkeypatch.setattr(watch, "Watcher", Watcher)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        result = offline.run("watch", "--listen=127.0.0.1:0")
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    assert (result.code, heard) == (0, [True])
