import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from slackwater.errors import SlackwaterError
from slackwater.sandbox import down, folder, processes


@pytest.fixture
def bystander() -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


def test_down_ends_the_recorded_processes_and_deletes_the_folder(tmp_path: Path) -> None:
    made = folder.create(tmp_path / "sandbox")
    with processes.spawn("server", ["sleep", "600"], run=made.run) as server:
        while not processes.running(made.run):
            assert server.poll() is None
        assert down(made.root)
        assert server.poll() is not None
    assert not made.root.exists()


def test_down_spares_a_process_that_got_a_recorded_pid(tmp_path: Path, bystander: subprocess.Popen[bytes]) -> None:
    made = folder.create(tmp_path / "sandbox")
    (made.run / "etcd.pid").write_text(str(bystander.pid))
    (made.run / "cut-short.pid").touch()
    assert down(made.root)
    assert bystander.poll() is None


def test_down_follows_no_link_out_of_the_sandbox(tmp_path: Path) -> None:
    made = folder.create(tmp_path / "sandbox")
    (tmp_path / "notes").touch()
    (made.root / "link").symlink_to(tmp_path)
    down(made.root)
    assert list(tmp_path.iterdir()) == [tmp_path / "notes"]


def test_down_without_a_sandbox_does_nothing(tmp_path: Path) -> None:
    assert not down(tmp_path / "absent")


@pytest.mark.parametrize("command", [folder.create, down])
@pytest.mark.parametrize("target", [".", "notes"])
def test_what_is_not_a_sandbox_is_refused_and_kept(tmp_path: Path, command, target: str) -> None:
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(SlackwaterError, match="sandbox"):
        command(tmp_path / target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_sandbox_that_is_just_starting_is_not_taken(tmp_path: Path) -> None:
    folder.create(tmp_path)
    with pytest.raises(SlackwaterError, match="already up"):
        folder.create(tmp_path)


def test_a_sandbox_whose_processes_died_is_replaced(tmp_path: Path) -> None:
    stale = folder.create(tmp_path / "sandbox")
    processes.spawn("server", ["true"], run=stale.run).wait()
    assert list(folder.create(stale.root).run.iterdir()) == []


def test_git_sees_nothing_of_a_sandbox(tmp_path: Path) -> None:
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    folder.create(tmp_path / "any-name").kubeconfig.touch()
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path) == b""
