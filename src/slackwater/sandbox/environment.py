"""Gives a sandbox its own Pulumi home, backend and stack settings, and the variables that point commands at them."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from slackwater import toolchain
from slackwater.errors import SlackwaterError
from slackwater.history import STAND_INS
from slackwater.sandbox.folder import Folder

_ENGINE = "pulumi-engine"
# Inherited variables with this prefix could name the user's login, backend, stack or passphrase.
_FOREIGN_PREFIX = "PULUMI_"

# A stack's settings name its secrets provider, and Pulumi writes a salt into those that name none. So the sandbox can
# neither read nor write the project's file, and only a flag points Pulumi at another.
_LAUNCHER = """#!/bin/sh
# Runs Pulumi with the sandbox's copy of the stack's settings, so that the project's own are left alone.
sandbox={sandbox}
previous=
for word do
    case $previous in -C|--cwd|-s|--stack|-v|--verbose|--color) previous=; continue ;; esac
    case $word in
        -*) previous=$word; continue ;;
        up|update|preview|pre|refresh|destroy|down|dn|import|watch|config|logs)
            [ -f "$sandbox/stack-settings.yaml" ] && set -- --config-file="$sandbox/stack-settings.yaml" "$@" ;;
    esac
    break
done
# The Automation API runs this after every update. It reads the settings too, but lacks the flag.
case " $* " in *" stack history "*) [ . -ef "$sandbox/project" ] && cd "$sandbox/stand-in" ;; esac
exec {engine} "$@"
"""


def install(folder: Folder, *, prometheus_urls: Mapping[str, str]) -> dict[str, str]:
    """Set up Pulumi and write the `env` file. Return this process's environment as if it had sourced that file."""
    _install_pulumi(folder)
    variables = {
        "KUBECONFIG": str(folder.kubeconfig),
        "KUBECACHEDIR": str(folder.root / "kubectl-cache"),
        "PULUMI_PYTHON_CMD": sys.executable,
        "PULUMI_HOME": str(folder.root / "pulumi"),
        # Without metadata, a kill cannot leave a file half written.
        "PULUMI_BACKEND_URL": f"{(folder.root / 'state').as_uri()}?metadata=skip",
        "PULUMI_CONFIG_PASSPHRASE": "sandbox",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        STAND_INS: json.dumps(prometheus_urls),
    }
    path = os.pathsep.join([str(folder.bin), str(toolchain.scripts_folder())])
    lines = [
        "# Source this file to point pulumi, kubectl and slackwater at the sandbox.",
        f"for _name in $(env | sed -n 's/^\\({_FOREIGN_PREFIX}[A-Za-z0-9_]*\\)=.*/\\1/p'); do unset \"$_name\"; done",
        "unset _name",
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f'export PATH={shlex.quote(path)}:"$PATH"',
    ]
    (folder.root / "env").write_text("\n".join(lines) + "\n")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN_PREFIX)}
    return inherited | variables | {"PATH": os.pathsep.join([path, *os.get_exec_path()])}


def select_stack(folder: Folder, *, project_dir: Path, stack: str, environment: Mapping[str, str]) -> None:
    project = _read(project_dir / "Pulumi.yaml")
    if "name" not in project:
        raise SlackwaterError(f"{project_dir} has no Pulumi.yaml that names a project")
    real_settings = _read(project_dir / project.get("stackConfigDir", ".") / f"Pulumi.{stack}.yaml")
    # `stack init` takes no --config-file, so it runs in a stand-in project of the same name.
    stand_in = folder.root / "stand-in"
    stand_in.mkdir(exist_ok=True)
    (stand_in / "Pulumi.yaml").write_text(json.dumps({"name": project["name"], "runtime": "python"}))
    _pulumi("stack", "select", "--create", stack, cwd=stand_in, environment=environment)
    plain = {key: value for key, value in (real_settings.get("config") or {}).items() if not _holds_secret(value)}
    salt = _read(stand_in / f"Pulumi.{stack}.yaml")
    YAML(typ="safe").dump(salt | {"config": plain}, folder.root / "stack-settings.yaml")
    (folder.root / "project").unlink(missing_ok=True)
    (folder.root / "project").symlink_to(project_dir.resolve())
    _pulumi("stack", "select", stack, cwd=project_dir, environment=environment)


def _install_pulumi(folder: Folder) -> None:
    programs = toolchain.sandbox_pulumi()
    (folder.root / "state").mkdir()
    plugin = toolchain.plugin_path(folder.root / "pulumi")
    plugin.parent.mkdir(parents=True)
    plugin.symlink_to(programs.kubernetes_plugin)
    # In a shell that is set up for another sandbox, `pulumi` is that one's launcher, which may be deleted first.
    behind_launcher = programs.engine.with_name(_ENGINE)
    engine = behind_launcher.readlink() if behind_launcher.is_symlink() else programs.engine
    (folder.bin / _ENGINE).symlink_to(engine)
    launcher = folder.bin / "pulumi"
    launcher.write_text(_LAUNCHER.format(sandbox=shlex.quote(str(folder.root)), engine=shlex.quote(str(engine))))
    launcher.chmod(0o755)


def _holds_secret(value: object) -> bool:
    if isinstance(value, dict):
        return "secure" in value or any(map(_holds_secret, value.values()))
    return isinstance(value, list) and any(map(_holds_secret, value))


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(YAML(typ="safe").load(path) or {}) if path.exists() else {}
    except (YAMLError, TypeError, ValueError) as error:
        raise SlackwaterError(f"cannot read {path}: {error}") from error


def _pulumi(*arguments: str, cwd: Path, environment: Mapping[str, str]) -> None:
    command = ["pulumi", *arguments, "--non-interactive"]
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise SlackwaterError(f"`{shlex.join(command)}` failed: {result.stderr.strip()}")
