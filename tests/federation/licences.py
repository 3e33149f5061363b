"""The plugin that docs/resource-plugins.md shows, built and installed as a third party would."""

import os
import re
import subprocess
import sys
from pathlib import Path

PLUGIN = "licences.example.com"
SEATS = "example.com/seats"

_MANUAL = Path(__file__).parents[2] / "docs" / "resource-plugins.md"


def files_in_the_manual():
    return dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", _MANUAL.read_text(), re.DOTALL))


def install(folder):
    """Returns the environment variables under which it is found."""
    (folder / "package").mkdir()
    for name, text in files_in_the_manual().items():
        (folder / "package" / name).write_text(text)
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--quiet")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", "site", "./package"], cwd=folder, check=True
    )
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))}


def licence(node, seats):
    return {"apiVersion": "example.com/v1", "kind": "NodeLicence", "metadata": {"name": node}, "spec": {"seats": seats}}
