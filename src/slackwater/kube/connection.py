"""A kubeconfig context as a pool of connections that trusts, identifies and is routed as kubectl's would be."""

import ipaddress
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import urllib3
from requests.utils import get_environ_proxies, select_proxy
from urllib3.contrib.socks import SOCKSProxyManager
from urllib3.util import create_urllib3_context, make_headers, parse_url

from slackwater.kube.credentials import certificate_expiry, token_expiry
from slackwater.kube.kubeconfig import Context, open_context
from slackwater.kube.objects import FIELD_MANAGER

_TOKEN_FILE_LIFE = timedelta(minutes=1)


@dataclass(frozen=True)
class Connection:
    server: str
    pool: urllib3.PoolManager
    headers: urllib3.HTTPHeaderDict = field(repr=False)
    renew_at: datetime | None
    """When newer credentials are to be had."""
    expiry: Callable[[], datetime | None] = field(repr=False)
    """When the credentials end, if nothing renews them."""


def connect(name: str, *, kubeconfig: str | None, connections: int, was_refused: bool = False) -> Connection:
    """No key is left on disk once this returns."""
    with open_context(name, kubeconfig, was_refused=was_refused) as context:
        server = context.configuration.host
        local = _is_loopback(parse_url(server).host or "")
        proxy = context.cluster.get("proxy-url") or (not local and select_proxy(server, get_environ_proxies(server)))
        options: dict[str, Any] = {"maxsize": connections}
        if server.startswith("https:"):
            options |= {"ssl_context": _tls(context.configuration)}
            options |= {"server_hostname": context.cluster.get("tls-server-name") or None}
        pool = _through(proxy, options) if proxy else urllib3.PoolManager(**options)
        compress = not (local or context.cluster.get("disable-compression"))
        return Connection(server, pool, _headers(context, compress=compress), _renew_at(context), _expiry(context))


def _authorization(context: Context) -> str:
    # The library's releases differ in their name for it, and a token file usually ends in a newline.
    return str(next(iter(context.configuration.api_key.values()), "")).strip()


def _renew_at(context: Context) -> datetime | None:
    if context.printed:
        return context.printed.renew_at
    return datetime.now(UTC) + _TOKEN_FILE_LIFE if context.user.get("tokenFile") else None


def _expiry(context: Context) -> Callable[[], datetime | None]:
    """Put off, since loading the parser of certificates would slow every command."""
    if context.printed or context.user.get("auth-provider"):
        return lambda: None
    if certificate := context.configuration.cert_file:
        return partial(certificate_expiry, Path(certificate).read_bytes())
    return partial(token_expiry, _authorization(context), from_file=not context.user.get("token"))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _tls(configuration: Any) -> ssl.SSLContext:
    tls = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if configuration.verify_ssl else ssl.CERT_NONE)
    # Python 3.13 would refuse the authorities of many older clusters, which kubectl accepts.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not configuration.verify_ssl:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    elif configuration.ssl_ca_cert:
        tls.load_verify_locations(configuration.ssl_ca_cert)
    else:
        tls.load_default_certs()
    if configuration.cert_file:
        tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    return tls


def _through(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
    url = parse_url(proxy if "://" in proxy else f"http://{proxy}")
    if url.scheme in ("socks5", "socks5h"):
        # The `h` has the proxy resolve the server's name.
        return SOCKSProxyManager(url._replace(scheme="socks5h").url, **options)
    login = make_headers(proxy_basic_auth=unquote(url.auth)) if url.auth else None
    return urllib3.ProxyManager(url._replace(auth=None).url, proxy_headers=login, **options)


def _headers(context: Context, *, compress: bool) -> urllib3.HTTPHeaderDict:
    headers = urllib3.HTTPHeaderDict({"Accept": "application/json", "User-Agent": FIELD_MANAGER})
    if compress:
        headers["Accept-Encoding"] = "gzip"
    if credential := _authorization(context):
        if not (credential.isascii() and credential.isprintable()):
            raise ValueError("its token holds a line break or another character that no token has")
        headers["Authorization"] = credential
    user = context.user
    impersonated = {"User": [user.get("as")], "Uid": [user.get("as-uid")], "Group": user.get("as-groups") or ()}
    for part, values in impersonated.items():
        for value in filter(None, values):
            headers.add(f"Impersonate-{part}", value)
    return headers
