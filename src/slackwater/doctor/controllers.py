"""Finds other controllers among a cluster's Deployments. Their flags may hold secrets, and are never shown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from slackwater.kube.objects import Kind, Object, View
from slackwater.kube.state import ClusterState


class _Container(View):
    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _PodSpec(View):
    containers: tuple[_Container, ...] = ()


class _Template(View):
    spec: _PodSpec = _PodSpec()


class _Spec(View):
    replicas: int = 1
    template: _Template = _Template()


class _Deployment(Object):
    spec: _Spec = _Spec()


CONTROLLERS = Kind(api_version="apps/v1", name="Deployment", plural="deployments", view=_Deployment)


@dataclass(frozen=True)
class Controller:
    deployment: str
    _command_line: str

    def values(self, flag: str) -> list[str]:
        """Each value given for a flag, as `--flag=value` or `--flag value`. A bare switch gives "true"."""
        found = re.finditer(rf"""(?<!\S)--?{flag}(?:(?:=|\s+(?!-))["']?([^\s"']*)["']?)?(?!\S)""", self._command_line)
        return ["true" if match[1] is None else match[1] for match in found]

    def enables(self, flag: str, part: str) -> bool:
        """Read a list flag such as `*,-part`. The first mention of `part` decides, or else `*`, the default."""
        names = [name for value in self.values(flag) for name in value.split(",")] or ["*"]
        return next((name == part for name in names if name.removeprefix("-") == part), "*" in names)


def find_controllers(state: ClusterState, name: str) -> Iterator[Controller]:
    """Match `name` against each running container's name, image and command."""
    for deployment in state.all(CONTROLLERS):
        for container in deployment.spec.template.spec.containers if deployment.spec.replicas else ():
            paths = (container.name, container.image, *container.command[:1])
            if name in (re.split("[:@]", path.rpartition("/")[2])[0] for path in paths):
                yield Controller(deployment.key, " ".join(container.command + container.args))
