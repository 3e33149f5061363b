import subprocess

from slackwater.toolchain import scripts_folder


def test_the_demo_tells_its_story_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    demo = subprocess.run([scripts_folder() / "slackwater", "demo"], capture_output=True, text=True, cwd=tmp_path)

    assert demo.returncode == 0, demo.stdout + demo.stderr
    for claim in ("ok: east has lent east-", "ok: east has reclaimed east-", "edited by kubectl-label"):
        assert claim in demo.stdout
    assert not list(tmp_path.glob("slackwater*"))
