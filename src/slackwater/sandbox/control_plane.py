"""The keys, the port and the command lines of one cluster's servers."""

import base64
import json
import re
import secrets
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import trustme

from slackwater.sandbox.agents import metrics_server

_CONTROLLERS = (
    "clusterrole-aggregation-controller",
    "cronjob-controller",
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "endpointslice-controller",
    "ephemeral-volume-controller",
    "garbage-collector-controller",
    "horizontal-pod-autoscaler-controller",
    "job-controller",
    "namespace-controller",
    "node-lifecycle-controller",  # without it, taint eviction silently does nothing
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "serviceaccount-token-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "resourcequota-controller",
    "statefulset-controller",
    "taint-eviction-controller",
    "ttl-after-finished-controller",
)
_SCHEDULER_NAMES = ("default-scheduler", "koord-scheduler", "katalyst-scheduler")
_NO_HEARTBEAT_NEEDED = "87600h"
_SCHEDULER_QPS = 1000
# The defaults, 15 s and 5 minutes, are too slow for a test.
_AUTOSCALER_PERIOD = "5s"
_SCALE_DOWN_WINDOW = "15s"


class ControlPlane:
    """Paths are relative to the working folder, which keeps a socket's path under the kernel's limit."""

    def __init__(self, context: str, *, number: int) -> None:
        self.context = context
        # A context can be a long ARN, with slashes and colons.
        self.name = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', context)[-30:]}"
        self._authority = trustme.CA()
        self._token = secrets.token_urlsafe(32)
        # This socket never listens. It reserves the port until the API server starts, and while that is stopped.
        self._reservation = socket.socket()
        self._reservation.bind(("127.0.0.1", 0))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._port = self._reservation.getsockname()[1]
        self.url = f"https://127.0.0.1:{self._port}"

    def release_port(self) -> None:
        self._reservation.close()

    def write_files(self, run: Path) -> None:
        files = run / self.name
        files.mkdir()
        self._authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(files / "server.pem")
        self._authority.cert_pem.write_to_path(files / metrics_server.AUTHORITY_FILE)
        metrics = self._authority.issue_cert(metrics_server.HOST_NAME)
        metrics.private_key_and_cert_chain_pem.write_to_path(files / metrics_server.CERTIFICATE_FILE)
        trustme.CA().private_key_pem.write_to_path(files / "service-accounts.key")
        (files / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        (files / "kubeconfig").write_text(kubeconfig([self]))
        (files / "scheduler.json").write_text(json.dumps(self._scheduler_settings()))

    def etcd(self) -> list[str]:
        return [
            f"--data-dir={self.name}/etcd",
            f"--listen-client-urls={self._socket('etcd')}",
            f"--advertise-client-urls={self._socket('etcd')}",
            f"--listen-peer-urls={self._socket('peer')}",
            f"--initial-advertise-peer-urls={self._socket('peer')}",
            f"--initial-cluster=default={self._socket('peer')}",
            "--enable-grpc-gateway=false",
            "--unsafe-no-fsync",
            "--logger=zap",
        ]

    def api_server(self) -> list[str]:
        return [
            f"--etcd-servers={self._socket('etcd')}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--permit-port-sharing",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self.name}/server.pem",
            f"--tls-private-key-file={self.name}/server.pem",
            f"--proxy-client-cert-file={self.name}/server.pem",
            f"--proxy-client-key-file={self.name}/server.pem",
            f"--token-auth-file={self.name}/tokens.csv",
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.name}/service-accounts.key",
            f"--service-account-signing-key-file={self.name}/service-accounts.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--allow-privileged",
            "--enable-priority-and-fairness=false",
        ]

    def scheduler(self) -> list[str]:
        return [f"--config={self.name}/scheduler.json", "--secure-port=0"]

    def controller_manager(self) -> list[str]:
        return [
            f"--kubeconfig={self.name}/kubeconfig",
            f"--controllers={','.join(_CONTROLLERS)}",
            f"--service-account-private-key-file={self.name}/service-accounts.key",
            f"--node-monitor-grace-period={_NO_HEARTBEAT_NEEDED}",
            f"--node-startup-grace-period={_NO_HEARTBEAT_NEEDED}",
            f"--horizontal-pod-autoscaler-sync-period={_AUTOSCALER_PERIOD}",
            f"--horizontal-pod-autoscaler-downscale-stabilization={_SCALE_DOWN_WINDOW}",
            f"--flex-volume-plugin-dir={self.name}/flex-volumes",  # the default is a system folder, which it creates
            "--leader-elect=false",
            "--secure-port=0",
        ]

    def kubeconfig_entries(self) -> dict[str, dict[str, Any]]:
        authority = base64.b64encode(self._authority.cert_pem.bytes()).decode()
        return {
            "cluster": {"server": self.url, "certificate-authority-data": authority},
            "user": {"token": self._token},
            "context": {"cluster": self.context, "user": self.context},
        }

    def _socket(self, role: str) -> str:
        # etcd insists on host:port, and makes a socket of that name in its working folder.
        return f"unix://{self.name}-{role}:0"

    def _scheduler_settings(self) -> dict[str, Any]:
        # Katalyst's resources are on CNRs, not nodes, so Katalyst's scheduler has this plugin skip them too.
        fit = {"name": "NodeResourcesFit", "args": {"ignoredResourceGroups": ["resource.katalyst.kubewharf.io"]}}
        return {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {
                "kubeconfig": f"{self.name}/kubeconfig",
                "qps": _SCHEDULER_QPS,
                "burst": _SCHEDULER_QPS,
            },
            "leaderElection": {"leaderElect": False},
            "podMaxBackoffSeconds": 1,
            "profiles": [{"schedulerName": name, "pluginConfig": [fit]} for name in _SCHEDULER_NAMES],
        }


def kubeconfig(planes: Iterable[ControlPlane]) -> str:
    entries = {plane.context: plane.kubeconfig_entries() for plane in planes}
    sections = {
        f"{section}s": [{"name": context, section: entry[section]} for context, entry in entries.items()]
        for section in ("cluster", "user", "context")
    }
    return json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": next(iter(entries)), **sections})
