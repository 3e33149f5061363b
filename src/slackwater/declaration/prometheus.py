"""A cluster's `prometheus` key: where its history is, and where the credentials for it are found."""

from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from slackwater.declaration.yaml.documents import Document, KeyPath
from slackwater.value import Value


class SecretSource(Value):
    """The name of an environment variable, or the absolute path of a file. It is read anew for each use."""

    env: str | None = None
    file: str | None = None


class BasicAuth(Value):
    username: str
    password: SecretSource


class Prometheus(Value):
    url: str
    """What comes before `/api/v1/`, with no slash at its end."""
    tenant: str | None = None
    tenant_header: str = "X-Scope-OrgID"
    selector: dict[str, str] = {}
    """The labels that tell this cluster's series from those of others."""
    ca_file: str | None = None
    """An absolute path, on the machine that reads the history."""
    ca_data: str | None = None
    """The text of a CA file in the stack's folder, since a checkout may be gone by the time that it is needed."""
    bearer_token: SecretSource | None = None
    basic_auth: BasicAuth | None = None


def read_prometheus(fleet: Document, path: KeyPath, *, folder: Path) -> Prometheus:
    """Read the settings at `path`, which fit the schema. No error shows a value, as it may be a credential."""
    settings = msgspec.convert(fleet.part(*path).data, Prometheus)
    if fault := _url_fault(settings.url):
        raise fleet.error([*path, "url"], fault)
    if settings.bearer_token and settings.basic_auth:
        raise fleet.error([*path, "basicAuth"], "give either bearerToken or basicAuth, not both")
    settings = msgspec.structs.replace(settings, url=settings.url.rstrip("/"))
    if settings.ca_file is None or Path(settings.ca_file).is_absolute():
        return settings
    try:
        # A bundle's comments may hold any letters, and `ssl` takes only ASCII.
        ca_data = (folder / settings.ca_file).read_text(encoding="ascii", errors="ignore")
    except (OSError, ValueError) as error:
        raise fleet.error([*path, "caFile"], "there is no such file in the stack's folder") from error
    if "BEGIN CERTIFICATE" not in ca_data or "PRIVATE KEY" in ca_data:
        raise fleet.error([*path, "caFile"], "the file must hold PEM certificates, and no private key")
    return msgspec.structs.replace(settings, ca_file=None, ca_data=ca_data)


def _url_fault(url: str) -> str | None:
    if "@" in url:
        return "must not hold a user name or a password; use basicAuth, which names a variable or a file"
    if "?" in url or "#" in url:
        return "must not hold a query or a fragment"
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.split() == [url]
    except ValueError:
        is_valid = False
    return None if is_valid else "must be an http or https URL, such as http://prometheus.monitoring:9090"
