import dataclasses
import hashlib
import os
import tarfile
from pathlib import Path

import pytest

from slackwater.errors import SlackwaterError
from slackwater.toolchain.fetch import Package, fetch


@pytest.fixture
def archive(tmp_path: Path) -> Path:
    program = tmp_path / "program"
    program.write_text("#!/bin/sh\n")
    program.chmod(0o755)
    path = tmp_path / "tool-1.0-0.tar.bz2"
    with tarfile.open(path, "w:bz2") as tar:
        tar.add(program, "bin/tool")
        tar.add(program, "bin/python")
    return path


@pytest.fixture
def package(archive: Path) -> Package:
    return Package(url=archive.as_uri(), sha256=hashlib.sha256(archive.read_bytes()).hexdigest(), programs=("tool",))


def test_only_the_wanted_programs_are_exposed(package: Package, capsys: pytest.CaptureFixture[str]) -> None:
    folder = fetch("tool", (package,))
    assert list(folder.iterdir()) == [folder / "tool"]
    assert os.access(folder / "tool", os.X_OK)
    output = capsys.readouterr()
    assert output.out == ""
    assert "Fetching tool-1.0-0.tar.bz2" in output.err


def test_a_second_run_fetches_nothing(package: Package, archive: Path) -> None:
    first = fetch("tool", (package,))
    archive.unlink()
    assert fetch("tool", (package,)) == first


def test_a_changed_pin_is_fetched_anew_and_a_wrong_checksum_refused(package: Package, cache: Path) -> None:
    good = fetch("tool", (package,))
    with pytest.raises(SlackwaterError, match="not the pinned 0000"):
        fetch("tool", (dataclasses.replace(package, sha256="0" * 64),))
    assert [path for path in cache.iterdir() if path.is_dir()] == [good]


def test_a_failed_download_names_its_address(package: Package, archive: Path) -> None:
    archive.unlink()
    with pytest.raises(SlackwaterError, match=r"cannot download file://.*tool-1\.0-0"):
        fetch("tool", (package,))
