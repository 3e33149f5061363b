"""Runs a kubeconfig's exec credential plugin, and finds when static tokens and certificates expire."""

import base64
import json
import os
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec

from slackwater.kube.objects import Time

_SECONDS_UNATTENDED, _SECONDS_TO_LOG_IN = 30, 300
_MARGIN = timedelta(seconds=10)
_EXTENSION = "client.authentication.k8s.io/exec"


class Credential(msgspec.Struct, frozen=True, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Time | None = None

    @property
    def renew_at(self) -> datetime | None:
        return self.expiration_timestamp and self.expiration_timestamp - _MARGIN


class _ExecCredential(msgspec.Struct):
    status: Credential


_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
_cache: dict[str, Credential] = {}


def program_credential(
    program: Mapping[str, Any], cluster: Mapping[str, Any], *, folder: Path, was_refused: bool
) -> Credential:
    """Run the plugin, and cache its credential until that expires or is refused.

    Kubernetes' library would run it for each client, and wait for it for ever.
    """
    key = json.dumps([program, cluster, os.fspath(folder)], sort_keys=True, default=str)
    with _locks[key]:
        cached = _cache.get(key)
        if cached is None or was_refused or (cached.renew_at and cached.renew_at <= datetime.now(UTC)):
            _cache.pop(key, None)
            _cache[key] = _run(program, cluster, folder)
        return _cache[key]


def _run(program: Mapping[str, Any], cluster: Mapping[str, Any], folder: Path) -> Credential:
    interactive = os.isatty(0) and sys.stderr.isatty() and program.get("interactiveMode") != "Never"
    seconds = _SECONDS_TO_LOG_IN if interactive else _SECONDS_UNATTENDED
    try:
        spec: dict[str, Any] = {"interactive": interactive}
        if program.get("provideClusterInfo"):
            extensions = {each["name"]: each["extension"] for each in cluster.get("extensions") or ()}
            spec["cluster"] = {**cluster, "config": extensions.get(_EXTENSION)}
        request = json.dumps({"apiVersion": program["apiVersion"], "kind": "ExecCredential", "spec": spec}, default=str)
        variables = {each["name"]: str(each["value"]) for each in program.get("env") or ()}
        result = subprocess.run(
            [program["command"], *map(str, program.get("args") or ())],
            cwd=folder,
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": request},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else subprocess.PIPE,
            timeout=seconds,
        )
        if not result.returncode:
            return msgspec.json.decode(result.stdout, type=_ExecCredential).status
        fault = f"it exited with {result.returncode}: {(result.stderr or b'').decode(errors='replace').strip()}"
    except subprocess.TimeoutExpired:
        fault = f"it did not finish in {seconds}s"
    except KeyError as error:
        fault = f"`exec` lacks the key {error}"
    except msgspec.DecodeError as error:
        fault = f"it printed no ExecCredential: {error}"
    except OSError as error:
        fault = str(error)
    raise ValueError(f"its credential program failed: {fault}")


class _Binding(msgspec.Struct):
    pod: dict[str, str] | None = None


class _Claims(msgspec.Struct):
    exp: float | None = None
    binding: _Binding = msgspec.field(name="kubernetes.io", default_factory=_Binding)


def token_expiry(token: str, *, from_file: bool) -> datetime | None:
    """Return a JWT's expiry. `None` if it has none, or is a pod's projected token, which the kubelet renews."""
    try:
        claims = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), type=_Claims)
        renews = from_file and claims.binding.pod
        return None if renews or claims.exp is None else datetime.fromtimestamp(claims.exp, UTC)
    except (IndexError, ValueError, OverflowError, msgspec.DecodeError):
        return None


def certificate_expiry(pem: bytes) -> datetime:
    from cryptography import x509

    return x509.load_pem_x509_certificate(pem).not_valid_after_utc
