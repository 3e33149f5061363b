"""Builds a program from one of the Go modules beside this file, whose go.sum pins every source."""

import os
import shutil
import subprocess
from pathlib import Path

from slackwater.errors import SlackwaterError
from slackwater.toolchain.cache import say


def build(*, module: str, package: str, version_variable: str, version: str, output: Path) -> None:
    if not shutil.which("go"):
        raise SlackwaterError(
            f"{output.name} {version} was not downloaded, and building it needs Go: install it from https://go.dev/dl"
        )
    say(f"Building {output.name} {version} with Go. This is done once, and takes about 10 minutes on two cores")
    stamp = f"-s -w -X {version_variable}=v{version}"
    result = subprocess.run(
        ["go", "build", "-mod=readonly", "-trimpath", "-buildvcs=false", "-ldflags", stamp, "-o", output, package],
        cwd=Path(__file__).parent / module,
        env={**os.environ, "CGO_ENABLED": "0", "GOWORK": "off"},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        last_lines = "\n".join(result.stderr.splitlines()[-10:])
        raise SlackwaterError(f"cannot build {output.name} {version}:\n{last_lines}")
