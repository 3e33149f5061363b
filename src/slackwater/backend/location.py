"""Where a project's state is kept."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from ruamel.yaml import YAML


@dataclass(frozen=True)
class Backend:
    project: Path
    url: str
    """Empty where Pulumi is not logged in."""

    @property
    def folder(self) -> Path | None:
        """That of a file backend."""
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
