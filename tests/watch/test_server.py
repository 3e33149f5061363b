import re
import socket
from http.client import HTTPConnection

import pytest

from slackwater.cli.parser import build_parser
from slackwater.watch.log import log_to_stderr
from slackwater.watch.server import serve


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6_loopback(), reason="needs IPv6")
@pytest.mark.parametrize(
    ("listen", "hosts"),
    [
        (":0", ["127.0.0.1", "::1"]),
        ("0.0.0.0:0", ["127.0.0.1", "::1"]),
        ("[::]:0", ["127.0.0.1", "::1"]),
        ("[::1]:0", ["::1"]),
    ],
)
def test_the_probes_answer_on_both_families(listen, hosts, capsys):
    log_to_stderr()
    with serve(build_parser().parse_args(["watch", "--listen", listen]).listen, lambda: True):
        port = int(re.search(r"\]:(\d+)$", capsys.readouterr().err)[1])
        for host in hosts:
            connection = HTTPConnection(host, port)
            connection.request("GET", "/healthz")
            assert connection.getresponse().read() == b"ok"
            connection.close()
