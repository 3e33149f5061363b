"""Turns a kubeconfig context into a connection pool with the same TLS, credentials and proxy as kubectl's."""

import ipaddress
import os
import socket
import ssl
import threading
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import unquote

import urllib3
import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException
from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader, KubeConfigMerger
from requests.utils import get_environ_proxies, select_proxy
from urllib3.contrib.socks import SOCKSProxyManager
from urllib3.util import create_urllib3_context, make_headers, parse_url

from slackwater.errors import SlackwaterError
from slackwater.kube.api.credentials import Credential, certificate_expiry, program_credential, token_expiry
from slackwater.kube.objects import FIELD_MANAGER

# macOS has its own name for the idle time.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPALIVE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3}
_TOKEN_FILE_LIFE = timedelta(minutes=1)
# Kubernetes' library shares its temporary files between threads, and hands one out before it has been written.
_LIBRARY = threading.Lock()


class Context(NamedTuple):
    configuration: Any
    """From Kubernetes' library. Its key and certificate files exist only while the context is open."""
    cluster: dict[str, Any]
    user: dict[str, Any]
    """The raw kubeconfig entries, for the settings that the library ignores."""
    printed: Credential | None
    """The output of the user's credential plugin, if there is one."""


@contextmanager
def open_context(name: str, kubeconfig: str | None, *, was_refused: bool = False) -> Iterator[Context]:
    files = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        with _LIBRARY:
            merged = _merged(files, _versions(files))
        context = merged["contexts"].get_with_name(name)
        cluster = merged["clusters"].get_with_name(context["context"]["cluster"])
        user, printed = _user(merged, context["context"].safe_get("user"), cluster["cluster"], was_refused=was_refused)
        alone = {"contexts": [context], "clusters": [cluster], "users": [user]}
        with _LIBRARY, TemporaryDirectory() as keys:
            configuration = Configuration()
            KubeConfigLoader(alone, name, config_base_path=None, temp_file_path=keys).load_and_set(configuration)
            configuration.host = cluster["cluster"]["server"].rstrip("/")
            yield Context(configuration, cluster["cluster"].value, user["user"].value, printed)
    except yaml.MarkedYAMLError as error:
        # The library's own message would quote the line, which may hold a token.
        mark = error.problem_mark
        raise SlackwaterError(f"{mark.name}:{mark.line + 1}: the kubeconfig is not valid YAML") from None
    except (ConfigException, OSError, ValueError, yaml.YAMLError) as error:
        raise SlackwaterError(f"cannot use the kubeconfig context {name!r}: {error}") from error


def _versions(files: str) -> tuple[tuple[int, int], ...]:
    paths = (Path(file).expanduser() for file in files.split(os.pathsep) if file)
    return tuple((path.stat().st_mtime_ns, path.stat().st_size) for path in paths if path.exists())


@lru_cache(maxsize=4)
def _merged(files: str, versions: object) -> Any:
    """Parse and merge the files. `versions` is only a cache key, so that a changed file is parsed again."""
    if not versions:
        raise ConfigException(f"there is no file {files}")
    try:
        return KubeConfigMerger(files).config
    except (AttributeError, KeyError, TypeError) as error:
        raise ConfigException(f"{files} is not a kubeconfig") from error


def _user(merged: Any, name: str | None, cluster: Any, *, was_refused: bool) -> tuple[Any, Credential | None]:
    """Return the user's entry, with its credential plugin replaced by the plugin's output."""
    entry = merged["users"].get_with_name(name, safe=True)
    user, printed = dict(entry.safe_get("user") or {}) if entry else {}, None
    # Left to the library, a program that fails would be logged and the requests sent without credentials.
    if (program := user.pop("exec", None)) and not (user.get("token") or user.get("tokenFile")):
        printed = program_credential(program, cluster.value, folder=Path(entry.path).parent, was_refused=was_refused)
        if printed.token:
            user["token"] = printed.token
        keys = {"client-certificate-data": printed.client_certificate_data, "client-key-data": printed.client_key_data}
        user |= {key: b64encode(pem.encode()) for key, pem in keys.items() if pem}
    return ConfigNode("user", {"name": name, "user": user}, entry.path if entry else None), printed


@dataclass(frozen=True)
class Connection:
    server: str
    pool: urllib3.PoolManager
    headers: urllib3.HTTPHeaderDict = field(repr=False)
    renew_at: datetime | None
    """When to load the credentials again."""
    expiry: Callable[[], datetime | None] = field(repr=False)
    """When the credentials end, if nothing renews them."""


def connect(name: str, *, kubeconfig: str | None, connections: int, was_refused: bool = False) -> Connection:
    """No key is left on disk once this returns."""
    with open_context(name, kubeconfig, was_refused=was_refused) as context:
        server = context.configuration.host
        local = _is_loopback(parse_url(server).host or "")
        proxy = context.cluster.get("proxy-url") or (not local and select_proxy(server, get_environ_proxies(server)))
        options: dict[str, Any] = {"maxsize": connections, "socket_options": _socket_options()}
        if server.startswith("https:"):
            options |= {"ssl_context": _tls(context.configuration)}
            options |= {"server_hostname": context.cluster.get("tls-server-name") or None}
        pool = proxy_pool(proxy, options) if proxy else urllib3.PoolManager(**options)
        compress = not (local or context.cluster.get("disable-compression"))
        return Connection(server, pool, _headers(context, compress=compress), _renew_at(context), _expiry(context))


def _socket_options() -> list[tuple[int, int, int]]:
    """Keep-alives cost the API server no request, and show within seconds that a quiet watch has lost its peer."""
    options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
    for name, value in _KEEP_ALIVE.items():
        if hasattr(socket, name):
            options.append((socket.IPPROTO_TCP, getattr(socket, name), value))
    return options


def _authorization(context: Context) -> str:
    # The library's releases differ in their name for it, and a token file usually ends in a newline.
    return str(next(iter(context.configuration.api_key.values()), "")).strip()


def _renew_at(context: Context) -> datetime | None:
    if context.printed:
        return context.printed.renew_at
    return datetime.now(UTC) + _TOKEN_FILE_LIFE if context.user.get("tokenFile") else None


def _expiry(context: Context) -> Callable[[], datetime | None]:
    """Return a function, since importing the certificate parser would slow every command."""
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


def proxy_pool(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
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
