"""A current Pulumi engine, for running the end-to-end tests on what users have."""

import shutil
from pathlib import Path

from slackwater.toolchain import go, pins
from slackwater.toolchain.cache import cached
from slackwater.toolchain.programs import pinned_engine


def current_engine_folder() -> Path:
    """A folder to put first on PATH."""
    return cached(f"pulumi-v{pins.CURRENT_ENGINE_VERSION}", fill=_build)


def _build(folder: Path) -> None:
    for program in pins.LANGUAGE_HOST.programs:
        shutil.copy(pinned_engine().parent / program, folder)
    go.build(
        module="current_engine",
        package="github.com/pulumi/pulumi/pkg/v3/cmd/pulumi",
        version_variable="github.com/pulumi/pulumi/sdk/v3/go/common/version.Version",
        version=pins.CURRENT_ENGINE_VERSION,
        output=folder / "pulumi",
    )
