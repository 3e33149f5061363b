"""Takes programs out of pinned conda packages. They are static, so nothing is solved and no Python comes along."""

import hashlib
import http.client
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from slackwater.errors import SlackwaterError
from slackwater.toolchain.cache import cached, say

_MEGABYTE = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Package:
    url: str
    sha256: str
    programs: tuple[str, ...]

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch(name: str, packages: tuple[Package, ...]) -> Path:
    """Return a cached folder that holds the packages' programs and nothing else."""

    def fill(folder: Path) -> None:
        for package in packages:
            _unpack(package, into=folder)

    pins = hashlib.sha256(repr([(package.sha256, package.programs) for package in packages]).encode())
    return cached(f"{name}-{pins.hexdigest()[:8]}", fill=fill)


def _unpack(package: Package, *, into: Path) -> None:
    from rattler.package_streaming import extract  # slow to import, and needed once per machine

    with tempfile.TemporaryDirectory(dir=into) as scratch:
        archive, contents = Path(scratch, package.file_name), Path(scratch, "contents")
        _download(package, to=archive)
        with archive.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if digest != package.sha256:
            raise SlackwaterError(f"{package.url} has SHA-256 {digest}, not the pinned {package.sha256}; try again")
        extract(archive, contents)
        for program in package.programs:
            (contents / "bin" / program).rename(into / program)


def _download(package: Package, *, to: Path) -> None:
    say(f"Fetching {package.file_name} ", end="")
    try:
        with urllib.request.urlopen(package.url, timeout=60) as response, to.open("wb") as file:
            while chunk := response.read(2 * _MEGABYTE):
                file.write(chunk)
                say(".", end="")
        say(f" {to.stat().st_size / _MEGABYTE:.0f} MB", end="")
    except (OSError, http.client.HTTPException) as error:
        raise SlackwaterError(f"cannot download {package.url}: {error}") from error
    finally:
        say("")
