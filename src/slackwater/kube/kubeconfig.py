"""Kubeconfig, credentials and TLS, all left to the official library."""

import os
from typing import Any

import urllib3

from slackwater.errors import SlackwaterError


def connect(context: str, *, kubeconfig: str | None, connections: int) -> tuple[Any, urllib3.PoolManager]:
    """The library's configuration for a context, and a connection pool that trusts and identifies as it says."""
    # Importing the library takes half a second, which offline commands should not pay.
    import yaml
    from kubernetes import client, config

    configuration = client.Configuration()
    files = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        config.load_kube_config(files, context=context, client_configuration=configuration, persist_config=False)
    except config.ConfigException as error:
        raise SlackwaterError(f"cannot use the kubeconfig context {context!r}: {error}") from error
    except yaml.MarkedYAMLError as error:
        # The library's own message would quote the line, which may hold a token.
        mark = error.problem_mark
        raise SlackwaterError(f"{mark.name}:{mark.line + 1}: the kubeconfig is not valid YAML") from None
    return configuration, client.rest.RESTClientObject(configuration, maxsize=connections).pool_manager
