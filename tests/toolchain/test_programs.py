import os
import shutil
from pathlib import Path

import pytest

from slackwater.errors import SlackwaterError
from slackwater.toolchain import control_plane_programs, engine_environment, plugin_path, sandbox_pulumi

PROVIDER = "pulumi-resource-kubernetes"
DOWNLOADS = f'd="$PULUMI_HOME/plugins/resource-$4-v$5"; /bin/mkdir -p "$d"; echo released > "$d/{PROVIDER}"'
BUILDS = 'until [ "$1" = -o ]; do shift; done; echo built > "$2"; /bin/chmod +x "$2"'


@pytest.fixture(autouse=True)
def machine(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A machine whose PATH holds only what a test installs."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION", raising=False)
    return tmp_path


def install(machine: Path, **scripts: str) -> None:
    for name, script in scripts.items():
        (machine / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (machine / "bin" / name).chmod(0o755)


def test_the_users_pulumi_is_used_and_downloads_the_provider(machine: Path, cache: Path) -> None:
    install(machine, pulumi=DOWNLOADS)
    environment = engine_environment()
    assert shutil.which("pulumi", path=environment["PATH"]) == str(machine / "bin/pulumi")
    assert plugin_path(machine / "home").read_text() == "released\n"
    assert not cache.exists()


def test_after_a_failed_download_the_build_is_on_path_and_not_in_the_users_home(machine: Path) -> None:
    install(machine, pulumi="exit 1", go=BUILDS)
    assert Path(shutil.which(PROVIDER, path=engine_environment()["PATH"])).read_text() == "built\n"
    assert not (machine / "home").exists()


def test_once_built_nothing_is_tried_again(machine: Path) -> None:
    install(machine, pulumi="exit 1", go=BUILDS)
    first = sandbox_pulumi()
    install(machine, pulumi=DOWNLOADS, go="exit 1")
    assert sandbox_pulumi() == first


def test_a_forbidden_download_is_not_tried(machine: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION", "true")
    install(machine, pulumi=DOWNLOADS, go=BUILDS)
    assert sandbox_pulumi().kubernetes_plugin.read_text() == "built\n"


def test_the_sandbox_downloads_into_the_cache(machine: Path, cache: Path) -> None:
    install(machine, pulumi=DOWNLOADS)
    assert sandbox_pulumi().kubernetes_plugin.is_relative_to(cache)
    assert not (machine / "home").exists()


@pytest.mark.parametrize(("go", "message"), [({}, "needs Go"), ({"go": "echo disk full >&2; exit 1"}, "disk full")])
def test_a_build_that_fails_says_why(machine: Path, go: dict[str, str], message: str) -> None:
    install(machine, pulumi="exit 1", **go)
    with pytest.raises(SlackwaterError, match=message):
        engine_environment()


def test_another_platform_uses_path_and_names_what_is_missing(machine: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    install(machine, **dict.fromkeys(("kubectl", "kube-apiserver", "kube-controller-manager"), ""))
    with pytest.raises(SlackwaterError, match=r"not on PATH: etcd, kube-scheduler\. .* Darwin"):
        control_plane_programs()

    install(machine, **dict.fromkeys(("etcd", "kube-scheduler"), ""))
    assert {str(path.parent) for path in control_plane_programs().values()} == {os.environ["PATH"]}
