"""Mends Pulumi's file backend after a kill.

A state file is replaced atomically, but the `.attrs` file beside it is written in place. If that is left empty, every
Pulumi command fails, `pulumi cancel` too. It holds only a content type and a checksum, and may be absent.
"""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

TORN = "failed to load checkpoint: EOF"


def remove_torn_attributes(project: Path, environment: Mapping[str, str]) -> bool:
    """Says whether there were any."""
    asked = subprocess.run(["pulumi", "whoami", "--json"], cwd=project, env=environment, capture_output=True)
    url = "" if asked.returncode else json.loads(asked.stdout)["url"]
    if not url.startswith("file://"):
        return False
    folder = project / Path(unquote(url.removeprefix("file://").partition("?")[0])).expanduser() / ".pulumi"
    torn = [file for file in folder.glob("stacks/**/*.attrs") if not file.stat().st_size]
    for file in torn:
        file.unlink(missing_ok=True)
    return bool(torn)
