"""A real Prometheus over samples that promtool has backfilled."""

import json
import subprocess
from contextlib import contextmanager

from slackwater.sandbox.processes import Servers
from slackwater.sandbox.prometheus import free_port, is_ready
from slackwater.toolchain import prometheus_program
from tests.support.programs import require_program

START = 1_700_006_400
"""A midnight, UTC."""


def scrapes(metric, labels, values, *, every=60):
    """OpenMetrics lines for a series from `START` on. A value of `None` is a scrape that lacks it."""
    name = (
        metric + "{" + ",".join(f"{key}={json.dumps(text, ensure_ascii=False)}" for key, text in labels.items()) + "}"
    )
    return [f"{name} {value} {START + index * every}\n" for index, value in enumerate(values) if value is not None]


@contextmanager
def serving(folder, lines, *flags):
    """Yield the server's URL."""
    (folder / "samples").write_text("".join([*lines, "# EOF\n"]), "utf-8")
    (folder / "config").write_text("{}")
    backfill = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=2000h", "samples", "data"]
    subprocess.run([require_program("promtool"), *backfill], cwd=folder, check=True, capture_output=True)
    servers, address = Servers(folder), f"127.0.0.1:{free_port()}"
    own = [
        "--config.file=config",
        "--storage.tsdb.path=data",
        "--storage.tsdb.retention.time=10y",
        f"--web.listen-address={address}",
    ]
    try:
        servers.start("prometheus", [prometheus_program(), *own, *flags])
        servers.wait_until(lambda: is_ready(f"http://{address}"), what="Prometheus")
        yield f"http://{address}"
    finally:
        servers.stop_all()
