import os
import signal
import subprocess
import sys

import psutil
import pytest

from slackwater import toolchain
from slackwater.engine.runner import Engine
from slackwater.errors import SlackwaterError
from testkit.project import eventually

# As Pulumi does, it gives the plugin a process group and pipes of its own.
KILLED_ENGINE = f"""#!{sys.executable}
import os, pathlib, subprocess
plugin = subprocess.Popen(["sleep", "90"], process_group=0, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
pathlib.Path("plugin").write_text(str(plugin.pid))
os.kill(os.getpid(), 9)
"""


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_plugins_of_a_killed_engine_are_ended(tmp_path, monkeypatch):
    (tmp_path / "Pulumi.yaml").touch()
    (tmp_path / "pulumi").write_text(KILLED_ENGINE)
    (tmp_path / "pulumi").chmod(0o755)
    monkeypatch.setattr(toolchain, "engine_environment", lambda: {"PATH": f"{tmp_path}:{os.environ['PATH']}"})

    with pytest.raises(SlackwaterError, match="`pulumi stack export` failed"):
        Engine(tmp_path, should_stop=lambda: False).export_state("test")

    assert eventually(lambda: has_ended(int((tmp_path / "plugin").read_text())))


# It ends on SIGINT without stopping its plugin, which ignores that signal.
WORKING_ENGINE = f"""#!{sys.executable}
import os, pathlib, signal, subprocess, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
plugin = subprocess.Popen(["sleep", "90"], process_group=0, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
signal.signal(signal.SIGINT, lambda *_: pathlib.Path("interrupted").touch() or os._exit(1))
time.sleep(1)
pathlib.Path("plugin").write_text(str(plugin.pid))
time.sleep(90)
"""
APPLY = """
import os, sys
from slackwater import toolchain
from slackwater.cli import main
toolchain.engine_environment = lambda: {"PATH": f"{os.getcwd()}:{os.environ['PATH']}"}
sys.exit(main(["apply", "saved.json"]))
"""


@pytest.mark.parametrize("reaches_the_engine", [False, True])
def test_sigterm_to_apply_leaves_no_plugin_and_no_temporary_file(offline, reaches_the_engine):
    offline.on_snapshot("plan", "--out=saved.json")
    offline.write("Pulumi.yaml", "name: test")
    offline.write("pulumi", WORKING_ENGINE)
    (offline.path / "pulumi").chmod(0o755)
    temporary = offline.path / "temporary"
    temporary.mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    plugin = offline.path / "plugin"
    with subprocess.Popen([sys.executable, "-c", APPLY], cwd=offline.path, env=environment, process_group=0) as apply:
        eventually(lambda: apply.poll() is not None or (plugin.exists() and plugin.read_text()))
        assert list(temporary.iterdir())

        (os.killpg if reaches_the_engine else os.kill)(apply.pid, signal.SIGTERM)

    assert (apply.returncode, list(temporary.iterdir())) == (1, [])
    assert (offline.path / "interrupted").exists() != reaches_the_engine
    assert eventually(lambda: has_ended(int(plugin.read_text())))
