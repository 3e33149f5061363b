"""The variables that point `pulumi`, `kubectl` and `slackwater` at a sandbox."""

import os
import shlex
import sys
from pathlib import Path

from slackwater.sandbox import pulumi_home
from slackwater.sandbox.folder import Folder
from slackwater.toolchain import scripts_folder

# Any of these could name the user's login, backend, stack or passphrase.
_FOREIGN_PREFIX = "PULUMI_"


def environment(folder: Folder) -> dict[str, str]:
    """This process's whole environment, as it would be after sourcing the env file."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN_PREFIX)}
    return inherited | _variables(folder) | {"PATH": os.pathsep.join([_path(folder), *os.get_exec_path()])}


def write_env_file(folder: Folder) -> Path:
    lines = [
        "# Source this file to point pulumi, kubectl and slackwater at the sandbox.",
        f"for _name in $(env | sed -n 's/^\\({_FOREIGN_PREFIX}[A-Za-z0-9_]*\\)=.*/\\1/p'); do unset \"$_name\"; done",
        "unset _name",
        *(f"export {name}={shlex.quote(value)}" for name, value in _variables(folder).items()),
        f'export PATH={shlex.quote(_path(folder))}:"$PATH"',
    ]
    path = folder.root / "env"
    path.write_text("\n".join(lines) + "\n")
    return path


def _variables(folder: Folder) -> dict[str, str]:
    return {
        "KUBECONFIG": str(folder.kubeconfig),
        "KUBECACHEDIR": str(folder.root / "kubectl-cache"),
        "PULUMI_PYTHON_CMD": sys.executable,
        **pulumi_home.variables(folder),
    }


def _path(folder: Folder) -> str:
    return os.pathsep.join([str(folder.bin), str(scripts_folder())])
