"""Finds a context in the kubeconfig, and its credentials, through the official library."""

import os
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException
from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader, KubeConfigMerger

from slackwater.errors import SlackwaterError
from slackwater.kube.credentials import Credential, program_credential

# The library shares its temporary files between threads, and hands one out before it has been written.
_LIBRARY = threading.Lock()


class Context(NamedTuple):
    configuration: Any
    """The library's. The key and certificate files that it names last only while the context is open."""
    cluster: dict[str, Any]
    user: dict[str, Any]
    """These two are as the kubeconfig has them, for the settings that the library passes over."""
    printed: Credential | None
    """By the user's credential program, if it has one."""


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
    """Parsed once for all the members that it names, and again when a file changes."""
    if not versions:
        raise ConfigException(f"there is no file {files}")
    try:
        return KubeConfigMerger(files).config
    except (AttributeError, KeyError, TypeError) as error:
        raise ConfigException(f"{files} is not a kubeconfig") from error


def _user(merged: Any, name: str | None, cluster: Any, *, was_refused: bool) -> tuple[Any, Credential | None]:
    """The user's entry, with what its credential program printed in place of the program."""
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
