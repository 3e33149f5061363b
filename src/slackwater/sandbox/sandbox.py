"""Starts, populates and stops the clusters of a sandbox."""

import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import msgspec

from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client
from slackwater.kube.objects import NAMESPACES
from slackwater.sandbox import environment, objects, prometheus
from slackwater.sandbox.agents import metrics_api
from slackwater.sandbox.agents.cadvisor import TARGETS_FILE, Target
from slackwater.sandbox.control_plane import ControlPlane, kubeconfig
from slackwater.sandbox.description import Cluster, Host
from slackwater.sandbox.folder import create, remove
from slackwater.sandbox.processes import Servers
from slackwater.sandbox.settling import Settling
from slackwater.toolchain import control_plane_programs


class Sandbox:
    """Starts when it is constructed. Ends with `down()`, its `with` block, or the process that made it."""

    def __init__(self, clusters: Sequence[Cluster], *, host: Host | None = None, directory: Path | None = None) -> None:
        self._clusters = {cluster.context: cluster for cluster in clusters}
        if len(self._clusters) < len(clusters):
            raise SlackwaterError("each cluster of a sandbox needs a context of its own")
        self._host = host
        self._programs = control_plane_programs()
        contexts = dict.fromkeys([*self._clusters, *([host.context] if host else [])])
        self._folder = create(directory or Path(tempfile.mkdtemp(prefix="slackwater-")))
        self._servers = Servers(self._folder.run)
        self._planes: dict[str, ControlPlane] = {}
        self.directory = self._folder.root
        self.kubeconfig = self._folder.kubeconfig
        try:
            self._planes = {context: ControlPlane(context, number=n) for n, context in enumerate(contexts, 1)}
            self._start()
            self._populate()
            histories = [cluster.prometheus for cluster in clusters if cluster.prometheus]
            self.prometheus_urls = prometheus.start_all(histories, self._servers, run=self._folder.run)
            """Where the sandbox serves each declared URL."""
            self._start_scrapes()
        except BaseException:
            self.down()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.down()

    def client(self, context: str) -> Client:
        return self._clients[context]

    @cached_property
    def environment(self) -> Mapping[str, str]:
        """A whole environment in which programs work on the sandbox. Its first use sets up Pulumi."""
        return environment.install(self._folder, prometheus_urls=self.prometheus_urls)

    def select_stack(self, stack: str, *, project_dir: Path) -> None:
        """Create the stack in the sandbox's backend, and select it for that project. Writes nothing in the project."""
        environment.select_stack(self._folder, project_dir=project_dir, stack=stack, environment=self.environment)

    def settle(self, *contexts: str) -> None:
        """Wait until pods run or are refused, deleted ones are gone, and NodeMetrics and CNRs reflect that."""
        for context in contexts or self._clusters:
            self._servers.wait_until(Settling(self.client(context)).is_done, what=f"{context} to settle")

    def stop_api_server(self, context: str) -> None:
        self._servers.stop(f"{self._planes[context].name}-kube-apiserver")

    def start_api_server(self, context: str) -> None:
        """Start it again on the same port, with the same objects."""
        plane = self._planes[context]
        self._run(plane, "kube-apiserver", plane.api_server())
        self._wait_until_ready(context)

    def stop_prometheus(self) -> None:
        """End every Prometheus for good."""
        for number in range(1, len(self._clusters) + 1):
            self._servers.stop(f"prometheus-{number}")

    def leave_running(self) -> None:
        """Let the sandbox outlive this process."""
        self._servers.leave_running()

    def down(self) -> None:
        self._servers.stop_all()
        remove(self.directory)
        for plane in self._planes.values():
            plane.release_port()

    def _start(self) -> None:
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(kubeconfig(self._planes.values()))
        (self._folder.bin / "kubectl").symlink_to(self._programs["kubectl"])
        for plane in self._planes.values():
            plane.write_files(self._folder.run)
        self._servers.start_keeper(self.directory, {context: self._planes[context].name for context in self._clusters})
        for plane in self._planes.values():
            self._run(plane, "etcd", plane.etcd())
            self._run(plane, "kube-apiserver", plane.api_server())
        self._clients = {context: Client(context, kubeconfig=str(self.kubeconfig)) for context in self._planes}

    def _populate(self) -> None:
        for context, plane in self._planes.items():
            client, cluster = self.client(context), self._clusters.get(context)
            self._wait_until_ready(context)
            objects.install_crds(client, cluster=cluster, is_host=bool(self._host and self._host.context == context))
            self._servers.wait_until(partial(objects.serves_its_crds, client), what=f"the CRDs of {context}")
            if cluster:
                self._run(plane, "kube-scheduler", plane.scheduler())
                objects.create_nodes(client, cluster)
                # Controllers that discover the APIs while one of them is down look again only after 30 s.
                self._servers.wait_until(partial(_serves_metrics, client), what=f"the metrics API of {context}")
                self._run(plane, "kube-controller-manager", plane.controller_manager())
        if self._host:
            for member, context in self._host.members.items():
                objects.join_member(self.client(self._host.context), member, url=self._planes[context].url)
        self.settle()

    def _start_scrapes(self) -> None:
        targets = {
            context: Target(url, dict(wanted.labels))
            for context, cluster in self._clusters.items()
            if (wanted := cluster.prometheus) and wanted.usage and (url := self.prometheus_urls.get(wanted.url))
        }
        (draft := self._folder.run / f"{TARGETS_FILE}.new").write_bytes(msgspec.json.encode(targets))
        draft.rename(self._folder.run / TARGETS_FILE)
        for context in (context for context in targets if self._clusters[context].nodes):
            self._servers.wait_until(partial(prometheus.has_usage, targets[context].url), what="the first scrape")

    def _run(self, plane: ControlPlane, program: str, flags: list[str]) -> None:
        self._servers.start(f"{plane.name}-{program}", [self._programs[program], *flags])

    def _wait_until_ready(self, context: str) -> None:
        client = self.client(context)
        self._servers.wait_until(
            lambda: client.request("GET", "/readyz", retry=False) and client.get(NAMESPACES, "default"),
            what=f"the API server of {context}",
        )


def _serves_metrics(client: Client) -> bool:
    return bool(client.request("GET", metrics_api.ROOT, retry=False))
