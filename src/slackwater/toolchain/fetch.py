"""Fills the per-user cache from conda packages and Go sources. An entry is a folder, either complete or absent."""

import hashlib
import http.client
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from slackwater.errors import SlackwaterError

_MEGABYTE = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Package:
    """A conda package of static programs, which needs no solver and no other package."""

    url: str
    sha256: str
    programs: tuple[str, ...]

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


def cache_root() -> Path:
    return Path(os.environ.get("SLACKWATER_CACHE") or platformdirs.user_cache_dir("slackwater")).absolute()


def cached(name: str, *, fill: Callable[[Path], None]) -> Path:
    """Return the entry's folder, first calling `fill` on an empty one if there is none yet."""
    entry = cache_root() / name
    if entry.is_dir():
        return entry
    import filelock  # slow to import, and needed once per machine

    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(f"{entry}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            say(f"Waiting for another process that is fetching {name}")
            lock.acquire()
        partial = Path(f"{entry}.partial")
        try:
            if not entry.is_dir():
                shutil.rmtree(partial, ignore_errors=True)  # left by a run that was killed
                partial.mkdir()
                fill(partial)
                partial.rename(entry)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            lock.release()
    except OSError as error:
        raise SlackwaterError(f"cannot write {entry}: {error}. Set SLACKWATER_CACHE to use another folder") from error
    return entry


def say(message: str, *, end: str = "\n") -> None:
    print(message, end=end, file=sys.stderr, flush=True)


def fetch(name: str, packages: tuple[Package, ...]) -> Path:
    """Return a cached folder that holds the packages' programs and nothing else."""

    def fill(folder: Path) -> None:
        for package in packages:
            _unpack(package, into=folder)

    pins = hashlib.sha256(repr([(package.sha256, package.programs) for package in packages]).encode())
    return cached(f"{name}-{pins.hexdigest()[:8]}", fill=fill)


def build(*, module: str, package: str, version_variable: str, version: str, output: Path) -> None:
    """Build a program from a Go module beside this file, whose go.sum pins every source."""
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
