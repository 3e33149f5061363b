"""Stands in for many distant API servers: one server on loopback that answers from a snapshot, after a delay."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

ROUND_TRIP_SECONDS = 0.1


@contextmanager
def serving(snapshot: Path) -> Iterator[Path]:
    """A kubeconfig with a context for each file of the snapshot. The host's is `host`."""
    lists = {file.stem.removeprefix("_"): _by_plural(file) for file in snapshot.glob("*.json")}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            _, cluster, *_, plural = urlsplit(self.path).path.split("/")
            body = b"ok" if plural == "healthz" else lists[cluster].get(plural, b'{"metadata": {}, "items": []}')
            time.sleep(ROUND_TRIP_SECONDS)
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        config = {
            "clusters": [{"name": name, "cluster": {"server": f"{url}/{name}"}} for name in lists],
            "contexts": [{"name": name, "context": {"cluster": name, "user": "anyone"}} for name in lists],
            "users": [{"name": "anyone", "user": {"token": "unchecked"}}],
        }
        kubeconfig = snapshot.with_name("kubeconfig")
        kubeconfig.write_text(json.dumps(config))
        yield kubeconfig
        server.shutdown()


def _by_plural(file: Path) -> dict[str, bytes]:
    items: dict[str, list[dict]] = {}
    for item in json.loads(file.read_bytes())["items"]:
        items.setdefault(f"{item['kind'].lower()}s", []).append(item)
    return {plural: json.dumps({"metadata": {}, "items": found}).encode() for plural, found in items.items()}
