"""Finds Pulumi's state backend, and prunes its history.

A file or bucket backend keeps a copy of the state for every update, for ever. Only the updates that Slackwater ran are
pruned, and their message identifies them.
"""

import gzip
import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
from ruamel.yaml import YAML

from slackwater.errors import SlackwaterError
from slackwater.plan.model import Plan
from slackwater.report.review import Review
from slackwater.text import grouped

if TYPE_CHECKING:
    from obstore.store import ObjectStore

KEPT = 20
_OURS = "Run by Slackwater: "
# Ours are pruned as they come, so older updates are other people's, and there may be years of them.
_DEEPEST = 300
_FILE = re.compile(r"(?P<update>.*-\d+)\.(history|checkpoint)\.json(\.gz)?(\.attrs)?")


@dataclass(frozen=True)
class Backend:
    project: Path
    url: str
    """Empty where Pulumi is not logged in."""

    @property
    def folder(self) -> Path | None:
        """The folder of a file backend, or `None` for any other."""
        if not self.url.startswith("file://"):
            return None
        return self.project / Path(unquote(self.url.removeprefix("file://").partition("?")[0])).expanduser()

    @property
    def project_name(self) -> str:
        return str(YAML(typ="safe").load(self.project / "Pulumi.yaml")["name"])


def find_backend(project: Path, environment: Mapping[str, str]) -> Backend:
    if url := environment.get("PULUMI_BACKEND_URL"):
        return Backend(project, url)
    asked = subprocess.run(["pulumi", "whoami", "--json"], cwd=project, env=environment, capture_output=True)
    return Backend(project, "" if asked.returncode else json.loads(asked.stdout)["url"])


class _Update(msgspec.Struct):
    message: str = ""


def message_for(plan: Plan) -> str:
    return _OURS + Review(plan.written).headline


def prune_history(backend: Backend, stack: str) -> None:
    """Delete our updates except for the newest `KEPT`. Pulumi Cloud is left alone."""
    # obstore is slow to import, and most commands never need it.
    from obstore.exceptions import BaseError

    try:
        if store := _open(backend):
            # A backend from before Pulumi 3.61 has no folder for the project.
            for folder in (f"{backend.project_name}/{stack}", stack):
                if old := list(_outdated(store, f".pulumi/history/{folder}")):
                    store.delete(old)
    except (BaseError, OSError, msgspec.DecodeError) as error:
        cause = str(error).partition("\n")[0]
        raise SlackwaterError(f"old updates were not pruned from the state backend: {cause}") from error


def _outdated(store: "ObjectStore", folder: str) -> Iterator[str]:
    paths = sorted(each["path"] for each in store.list_with_delimiter(folder)["objects"])
    updates = grouped((file["update"], path) for path in paths if (file := _FILE.fullmatch(path)))
    for update in sorted(updates, reverse=True)[KEPT:_DEEPEST]:
        records = (path for path in updates[update] if path.endswith((".history.json", ".history.json.gz")))
        if any(_message(store, path).startswith(_OURS) for path in records):
            yield from updates[update]


def _message(store: "ObjectStore", path: str) -> str:
    content = bytes(store.get(path).bytes())
    return msgspec.json.decode(gzip.decompress(content) if path.endswith(".gz") else content, type=_Update).message


def _open(backend: Backend) -> "ObjectStore | None":
    """Open a file or bucket backend, with credentials from the environment or the workload's cloud identity."""
    from obstore.store import AzureStore, GCSStore, LocalStore, S3Store

    if backend.folder:
        return LocalStore(backend.folder)
    url = urlsplit(backend.url)
    query, retries = dict(parse_qsl(url.query)), {"max_retries": 2, "retry_timeout": timedelta(seconds=30)}
    options: dict[str, Any] = {"prefix": url.path.strip("/") or None, "retry_config": retries}
    if url.scheme == "s3":
        options |= {"region": query["region"]} if "region" in query else {}
        if endpoint := query.get("endpoint"):
            scheme = "http" if "true" in (query.get("disableSSL"), query.get("disable_https")) else "https"
            options["endpoint"] = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
            options["client_options"] = {"allow_http": options["endpoint"].startswith("http:")}
        return S3Store(url.netloc, **options)
    if url.scheme == "azblob":
        if account := query.get("storage_account") or os.environ.get("AZURE_STORAGE_ACCOUNT"):
            options["account_name"] = account
        return AzureStore(url.netloc, **options)
    return GCSStore(url.netloc, **options) if url.scheme == "gs" else None
